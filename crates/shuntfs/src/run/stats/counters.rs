//! What a job's processes count in shared memory, and what they say of their files.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::MemfdFlags;
use shunt_preload::protocol::stats::{Counter, Row, Stats, Tally};
use shunt_preload::protocol::{Message, printable};

use super::report::{FileReport, Report, Treatment};

/// Bounds the minder's memory.
const MAX_FILES: usize = 100_000;

/// For each file's name, what was done with it, and the rows that count its writes.
#[derive(Clone, Default)]
pub struct Notes(BTreeMap<String, (FileReport, Vec<u32>)>);

impl Notes {
    pub fn take(&mut self, kind: Message, text: &str) {
        let treatment = match kind {
            Message::BufferedFile => Treatment::Buffered,
            Message::LoggedFile => Treatment::Logged,
            _ => Treatment::Plain,
        };
        let mut fields = text.split('\0');
        let [name, why, row] = [(); 3].map(|()| fields.next().unwrap_or_default());
        if self.0.len() < MAX_FILES || self.0.contains_key(name) {
            let (file, rows) = self.0.entry(name.into()).or_default();
            file.add(FileReport { treatment, why: why.into(), ..FileReport::default() });
            rows.extend(row.parse::<u32>());
        }
    }
}

pub struct Counters(File);

impl Counters {
    pub fn new() -> Result<Self> {
        let file = File::from(rustix::fs::memfd_create("shunt-stats", MemfdFlags::CLOEXEC)?);
        file.set_len(size_of::<Stats>() as u64)?;
        Ok(Self(file))
    }

    pub fn path(&self) -> Vec<u8> {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    pub fn report(&self, notes: &Notes, root: &Path) -> Report {
        let (mut bytes, store) = (vec![0; Stats::COUNTERS_LEN], printable(root.as_os_str().as_bytes()));
        let _ = self.0.read_exact_at(&mut bytes, 0);
        let total = |counter| Stats::total(&bytes, counter);
        let files = notes.0.iter().map(|(name, (file, rows))| {
            let (mut file, inside) = (file.clone(), name.strip_prefix(&store).and_then(|rest| rest.strip_prefix('/')));
            rows.iter().for_each(|&row| file.add(self.row(row)));
            (inside.unwrap_or(name).into(), file)
        });
        Report {
            runs: 1,
            files_logged: total(Counter::FilesCreated),
            bytes_written: total(Counter::BytesWritten),
            writes: total(Counter::Writes),
            bytes_read: total(Counter::BytesRead),
            reads: total(Counter::Reads),
            system_calls_saved: total(Counter::CallsSaved),
            files: files.collect(),
            store,
        }
    }

    fn row(&self, number: u32) -> FileReport {
        let mut words = [[0; 8]; 8];
        let _ = self.0.read_exact_at(words.as_flattened_mut(), Row::place_of(number));
        let get = |tally: Tally| u64::from_ne_bytes(words[tally as usize]);
        let [sequential, strided, appended, scattered] =
            [Tally::Sequential, Tally::Strided, Tally::Appended, Tally::Scattered].map(get);
        let writes = sequential + strided + appended + scattered;
        FileReport {
            writers: (writes > 0).into(),
            writes,
            bytes: get(Tally::Bytes),
            sequential,
            strided,
            appended,
            scattered,
            stride: get(Tally::Stride),
            buffered: get(Tally::Buffered),
            landing_seconds: get(Tally::LandingNanos) as f64 / 1e9,
            ..FileReport::default()
        }
    }
}
