use std::ffi::CString;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use shunt_log::{Created, LoggedFile, Options, Placeholder, Result, Stat, Store, Target, Tuning};

pub const TINY: Tuning = Tuning { ring_bytes: 512, ring_records: 5, direct_writes: 1, garbage_slack: 2048 };
pub const SMALL: Tuning = Tuning { ring_bytes: 16 << 10, ring_records: 200, direct_writes: 0, garbage_slack: 1 << 16 };

/// One process's view of a store.
pub struct Process {
    pub store: Store,
    pub root: PathBuf,
}

/// An open logged file. The descriptor goes last, as in a door.
pub struct Handle {
    pub file: Arc<LoggedFile>,
    pub placeholder: File,
}

pub fn options(tuning: Tuning, host: Option<&str>) -> Options {
    Options { tuning, host: host.map(String::from), ..Options::default() }
}

impl Process {
    pub fn new(root: &Path, options: Options) -> Self {
        Self::try_new(root, options).unwrap()
    }

    pub fn try_new(root: &Path, options: Options) -> Result<Self> {
        Ok(Self { store: Store::open(root.as_os_str().as_bytes(), options)?, root: root.into() })
    }

    pub fn try_open(&self, name: &str) -> Result<Handle> {
        let path = self.root.join(name);
        if !path.exists() {
            let (dir, name) = (File::open(&self.root).unwrap(), CString::new(name).unwrap());
            if let Created::Logged(fd, file) =
                self.store.create(dir, &name, OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(0o644))?
            {
                return Ok(Handle { file, placeholder: fd.into() });
            }
        }
        let placeholder = File::open(path).unwrap();
        let found = Placeholder::read(&placeholder, &Stat::of(&placeholder)?)?.expect("the file is logged");
        Ok(Handle { file: self.store.attach(&found)?, placeholder })
    }

    pub fn open(&self, name: &str) -> Handle {
        self.try_open(name).unwrap()
    }

    pub fn placeholder(&self, name: &str) -> Option<Placeholder> {
        Placeholder::open(File::open(self.root.join(name)).unwrap(), c"").unwrap()
    }
}

impl Handle {
    /// Tries the fast path first, as a door does.
    pub fn try_write(&self, target: Target<'_>, data: &[u8]) -> Result<()> {
        if self.file.try_write(target, data) { Ok(()) } else { self.file.write(target, &[data]).map(drop) }
    }

    pub fn write(&self, offset: u64, data: &[u8]) {
        self.try_write(Target::At(offset), data).unwrap();
    }

    pub fn append(&self, data: &[u8]) {
        self.try_write(Target::End(None), data).unwrap();
    }

    pub fn try_read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0xee; len];
        if len == 0 || !self.file.try_read(offset, &mut buffer) {
            let count = self.file.read(offset, &mut buffer)?;
            buffer.truncate(count);
        }
        Ok(buffer)
    }

    pub fn try_contents(&self) -> Result<Vec<u8>> {
        self.try_read(0, self.file.size()? as usize + 1)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.try_contents().unwrap()
    }
}

pub fn random_bytes(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

pub fn write_into(model: &mut Vec<u8>, offset: usize, data: &[u8]) {
    model.resize(model.len().max(offset + data.len()), 0);
    model[offset..][..data.len()].copy_from_slice(data);
}

/// Like `assert_eq!`, with a message that fits on a screen.
#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8], context: &str) {
    let first = actual.iter().zip(expected).position(|(left, right)| left != right);
    assert!(
        actual == expected,
        "{context}: {} bytes for {}, first differing at {first:?}",
        actual.len(),
        expected.len()
    );
}

/// Every regular file under `dir`.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(files_under(&entry.path())),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// The length of all logs and control files.
pub fn stored_bytes(root: &Path) -> u64 {
    let is_log = |path: &PathBuf| path.parent().is_some_and(|dir| dir.ends_with("files"));
    files_under(root).iter().filter(|path| is_log(path)).map(|path| path.metadata().unwrap().len()).sum()
}

/// In memory, because these tests sync thousands of times.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn me() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The seeds to try. The variable holds a count, or a range such as `7..8`.
pub fn seeds(variable: &str, count: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var(variable) else { return 0..count };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}
