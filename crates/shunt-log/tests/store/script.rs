//! Seeded steps by two processes on one file, for tests that break them off in different ways.

use std::fs::File;
use std::path::Path;

use shunt_log::{At, Error, Options, Placeholder, Result, Stat};

use crate::support::*;

pub const NAME: &str = "f";

#[derive(Clone)]
pub enum Step {
    Write(u64, Vec<u8>),
    Append(Vec<u8>),
    Truncate(u64),
    Punch(u64, u64),
    Read,
    Sync,
    Close,
    Compact,
    Tidy,
    Flatten,
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Write(at, data) => write!(f, "write {} at {at}", data.len()),
            Self::Append(data) => write!(f, "append {}", data.len()),
            Self::Truncate(size) => write!(f, "truncate to {size}"),
            Self::Punch(start, end) => write!(f, "punch {start}..{end}"),
            Self::Read => f.write_str("read"),
            Self::Sync => f.write_str("sync"),
            Self::Close => f.write_str("close"),
            Self::Compact => f.write_str("compact"),
            Self::Tidy => f.write_str("tidy"),
            Self::Flatten => f.write_str("flatten"),
        }
    }
}

impl Step {
    /// Anything but a flattening. One write in thirty is too long for the log inside the control file.
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let (at, most) =
            (random.u64(..6000), if random.u8(..30) == 0 { 90_000 } else { [100, 100, 1500][random.usize(..3)] });
        let len = random.usize(most / 2..=most);
        match random.u8(..100) {
            0..48 => Self::Write(at, random_bytes(random, len)),
            48..62 => Self::Append(random_bytes(random, len)),
            62..67 => Self::Truncate(if random.bool() { at } else { 0 }),
            67..71 => Self::Punch(at, at + len as u64),
            71..75 => Self::Read,
            75..85 => Self::Sync,
            85..93 => Self::Close,
            93..97 => Self::Compact,
            _ => Self::Tidy,
        }
    }

    /// What a file of `before` holds after this step.
    pub fn after(&self, before: &[u8]) -> Vec<u8> {
        let mut model = before.to_vec();
        match self {
            Self::Write(at, data) => write_into(&mut model, *at as usize, data),
            Self::Append(data) => model.extend(data),
            Self::Truncate(size) => model.resize(*size as usize, 0),
            Self::Punch(start, end) => {
                model.iter_mut().take(*end as usize).skip(*start as usize).for_each(|byte| *byte = 0)
            }
            _ => {}
        }
        model
    }
}

/// `count` steps, each with the process that takes it.
pub fn script(seed: u64, count: usize) -> Vec<(usize, Step)> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (random.usize(..2), Step::random(&mut random))).collect()
}

/// The two processes. Each opens the file when it needs to.
pub struct Actors<'a> {
    root: &'a Path,
    options: Options,
    handles: [Option<Handle>; 2],
    processes: [Option<Process>; 2],
}

impl<'a> Actors<'a> {
    pub fn new(root: &'a Path, options: Options) -> Self {
        Self { root, options, handles: [None, None], processes: [None, None] }
    }

    /// `model` is what the file holds before the step.
    pub fn take(&mut self, who: usize, step: &Step, model: &[u8]) -> Result<()> {
        let process = match &mut self.processes[who] {
            Some(process) => process,
            none => none.insert(Process::try_new(self.root, self.options.clone())?),
        };
        let handle = match &mut self.handles[who] {
            Some(handle) => handle,
            none => none.insert(process.try_open(NAME)?),
        };
        match step {
            Step::Write(at, data) => handle.try_write(At::Offset(*at), data),
            Step::Append(data) => handle.try_write(APPEND, data),
            Step::Truncate(size) => handle.truncate(*size),
            Step::Punch(start, end) => handle.punch_hole(*start, *end),
            Step::Read => handle.try_contents().map(|bytes| assert_same(&bytes, model, "a read")),
            Step::Sync => handle.sync(),
            Step::Close => self.handles[who].take().map_or(Ok(()), |handle| handle.flush()),
            Step::Compact => handle.file.compact(&mut |_| Ok(())),
            Step::Tidy => process.tidy()?.pop().map_or(Ok(()), |(_, error)| Err(error)),
            Step::Flatten => handle.file.flatten(&mut |_| Ok(())),
        }
    }
}

/// What a new process reads, whether the file is logged, plain or missing.
pub fn contents(root: &Path, options: &Options) -> Result<Vec<u8>> {
    if !is_logged(root) {
        return Ok(std::fs::read(root.join(NAME)).unwrap_or_default());
    }
    let process = Process::try_new(root, options.clone())?;
    let (attributes, bytes) = (process.attributes(NAME), process.try_open(NAME)?.try_contents()?);
    assert_eq!(attributes?.size, bytes.len() as u64, "stat and read differ");
    Ok(bytes)
}

pub fn is_logged(root: &Path) -> bool {
    let read = |file: File| Placeholder::read(&file, &Stat::of(&file).unwrap());
    File::open(root.join(NAME)).is_ok_and(|file| !matches!(read(file), Ok(None)))
}

/// Checks that the file holds `model`, has no damage, and can still be written and flattened.
#[track_caller]
pub fn assert_sound(root: &Path, options: &Options, model: &[u8], context: &str) {
    let outcome = (|| {
        assert_same(&contents(root, options)?, model, context);
        if root.join(NAME).exists() && !is_logged(root) {
            return Ok(());
        }
        let handle = Process::try_new(root, options.clone())?.try_open(NAME)?;
        assert_eq!(handle.file.verify(&mut |_| Ok(()))?, [], "{context}");
        handle.try_write(APPEND, b"more")?;
        handle.file.flatten(&mut |_| Ok(()))?;
        assert_same(&std::fs::read(root.join(NAME)).unwrap(), &[model, b"more"].concat(), context);
        Ok::<_, Error>(())
    })();
    assert_eq!(outcome, Ok(()), "{context}");
}
