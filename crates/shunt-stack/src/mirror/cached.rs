//! Whether the bytes that the kernel has cached at earlier opens of a file are still good.
//!
//! A change moves the file's change time, with one exception: a store into a mapped page that is dirty already.
//! So bytes are kept for long only if all pages had been written out by the time at which they were read.

use std::time::Duration;

use shunt_vfs::{CacheMode, Ino, Result};

use super::Mirror;
use super::status::Status;

const TICKS_A_SECOND: u32 = 64;
/// Linux writes a page out after half a minute, and after ten where it is to save power.
const SURELY_WRITTEN: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Cached {
    /// The file's version, or its complement if the bytes are good for only a second.
    version: u32,
    /// In ticks: when those began to be cached, or when the others were last used.
    since: u32,
}

/// What an open finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bytes {
    Doubtful,
    Good,
    /// They are good, and the file was opened a moment ago too.
    InDemand,
}

impl Mirror {
    /// Notes an open. One that `drops_doubtful` bytes leaves good ones for the next.
    pub(super) fn judge_cache(&self, ino: Ino, status: &Status, drops_doubtful: bool) -> Result<Bytes> {
        let now = (self.started.elapsed() * TICKS_A_SECOND).as_secs() as u32;
        let (version, is_old) = (status.version(), status.is_older_than(SURELY_WRITTEN));
        let mut nodes = self.nodes.lock();
        let is_lasting = self.options.cache == CacheMode::Exclusive
            || is_old && nodes.file_system_of(ino)?.is_some_and(|kind| kind != libc::TMPFS_MAGIC);
        let (cached, new) = (&mut nodes.get(ino)?.cached, if is_lasting { version } else { !version });
        let age = now.wrapping_sub(cached.since);
        let is_good = version != 0 && cached.version == new && (is_lasting || age < TICKS_A_SECOND);
        if is_good && is_lasting || !is_good && drops_doubtful {
            *cached = Cached { version: new, since: now };
        }
        Ok(match is_good {
            true if age <= 2 * TICKS_A_SECOND => Bytes::InDemand,
            true => Bytes::Good,
            false => Bytes::Doubtful,
        })
    }
}
