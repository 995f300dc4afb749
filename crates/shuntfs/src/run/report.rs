//! `--stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use indicatif::HumanBytes;
use rustix::fs::MemfdFlags;
use shunt_logfs::stores::warn;
use shunt_preload::protocol::stats::{Counter, Stats};

const MAX_LISTED: usize = 20;

/// Each plain file's name, and the reason.
pub type PlainFiles = BTreeMap<String, String>;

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

    pub fn show(&self, plain: &PlainFiles) {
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
            ("files that stayed plain", plain.len().to_string()),
        ];
        let mut lines: Vec<_> = rows.iter().map(|(name, value)| format!("  {name:<24}{value}")).collect();
        lines.extend(plain.iter().take(MAX_LISTED).map(|(name, why)| format!("    {name}: {why}")));
        lines.extend((plain.len() > MAX_LISTED).then(|| format!("    and {} more", plain.len() - MAX_LISTED)));
        warn(format_args!("statistics\n{}", lines.join("\n")));
    }
}
