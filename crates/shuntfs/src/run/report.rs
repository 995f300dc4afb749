//! `--stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use indicatif::HumanBytes;
use rustix::fs::MemfdFlags;
use shunt_logfs::stores::warn;
use shunt_preload::protocol::NO_EVIDENCE;
use shunt_preload::protocol::stats::{Counter, Stats};

const MAX_LISTED: usize = 1000;
/// Bounds the minder's memory.
const MAX_FILES: usize = 100_000;

/// For each file's name, whether it was buffered, and why.
#[derive(Clone, Default)]
pub struct Files(BTreeMap<String, (bool, String)>);

impl Files {
    pub fn note(&mut self, name: &str, is_buffered: bool, why: &str) {
        let says_more = |(was_buffered, old): &(bool, String)| !was_buffered && (is_buffered || old == NO_EVIDENCE);
        if self.0.get(name).map_or(self.0.len() < MAX_FILES, says_more) {
            self.0.insert(name.into(), (is_buffered, why.into()));
        }
    }

    fn lines(&self, title: &str, is_buffered: bool) -> Vec<String> {
        let files: Vec<_> = self.0.iter().filter(|(_, (kind, _))| *kind == is_buffered).collect();
        let mut lines = vec![format!("  {title:<24}{}", files.len())];
        lines.extend(files.iter().take(MAX_LISTED).map(|(name, (_, why))| format!("    {name}: {why}")));
        lines.extend((files.len() > MAX_LISTED).then(|| format!("    and {} more", files.len() - MAX_LISTED)));
        lines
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

    pub fn show(&self, files: &Files) {
        let mut bytes = vec![0; size_of::<Stats>()];
        let _ = self.0.read_exact_at(&mut bytes, 0);
        let total = |counter| Stats::total(&bytes, counter);
        let amount = |counter| format!("{} ({})", total(counter), HumanBytes(total(counter)));
        let rows = [
            ("files logged", total(Counter::FilesCreated).to_string()),
            ("bytes written", amount(Counter::BytesWritten)),
            ("writes", total(Counter::Writes).to_string()),
            ("bytes read", amount(Counter::BytesRead)),
            ("reads", total(Counter::Reads).to_string()),
            ("system calls saved", total(Counter::CallsSaved).to_string()),
        ];
        let mut lines: Vec<_> = rows.iter().map(|(name, value)| format!("  {name:<24}{value}")).collect();
        lines.extend([files.lines("files buffered", true), files.lines("files that stayed plain", false)].concat());
        warn(format_args!("statistics\n{}", lines.join("\n")));
    }
}
