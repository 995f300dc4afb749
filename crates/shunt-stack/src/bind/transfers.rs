//! What bindfs's options do to reads and writes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shunt_vfs::{Caller, Errno, OFlags, Result};

use crate::MirrorFile;

/// One limit for all callers, in bytes per second.
pub(super) struct Throttle {
    rate: Option<u64>,
    free_at: Mutex<Instant>,
}

impl Throttle {
    /// So much idle time can be made up for.
    const CREDIT: Duration = Duration::from_millis(200);
    const STEP: Duration = Duration::from_millis(50);

    pub(super) fn new(rate: Option<u64>) -> Self {
        Self { rate, free_at: Mutex::new(Instant::now()) }
    }

    /// Waits until `bytes` have been paid for. A signal ends the wait, and the next caller pays the rest.
    pub(super) fn pay(&self, caller: &Caller, bytes: usize) {
        let Some(rate) = self.rate else { return };
        let mut free_at = self.free_at.lock();
        let earliest = Instant::now().checked_sub(Self::CREDIT).unwrap_or(*free_at);
        *free_at = earliest.max(*free_at) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        let until = *free_at;
        drop(free_at);
        while let Some(left) = until.checked_duration_since(Instant::now()).filter(|_| !caller.is_interrupted()) {
            std::thread::sleep(left.min(Self::STEP));
        }
    }
}

/// Makes the lower file bypass its cache too, if its file system can.
pub(super) fn forward_direct(file: &MirrorFile, flags: OFlags) -> Result<()> {
    if flags.contains(OFlags::DIRECT) {
        rustix::fs::fcntl_setfl(file, rustix::fs::fcntl_getfl(file)? | OFlags::DIRECT)
    } else {
        Ok(())
    }
}

/// For a file under [`forward_direct`]: memory that `O_DIRECT` takes, for `length` bytes rounded up to `alignment`.
pub(super) struct Aligned {
    memory: Vec<u8>,
    start: usize,
    length: usize,
}

impl Aligned {
    pub(super) fn for_file(file: &MirrorFile, alignment: Option<usize>, length: usize) -> Result<Option<Self>> {
        let Some(alignment) = alignment else { return Ok(None) };
        if !rustix::fs::fcntl_getfl(file)?.contains(OFlags::DIRECT) {
            return Ok(None);
        }
        let (page, length) =
            (rustix::param::page_size(), length.checked_next_multiple_of(alignment).ok_or(Errno::INVAL)?);
        let memory = vec![0; length + page];
        Ok(Some(Self { start: memory.as_ptr().align_offset(page), memory, length }))
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.length]
    }
}
