//! The counters behind `shunt run --stats`, in memory that a job's processes share.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Clone, Copy)]
pub enum Counter {
    FilesCreated,
    Writes,
    BytesWritten,
    Reads,
    BytesRead,
    /// Reads, writes and seeks that never entered the kernel.
    CallsSaved,
}

/// One cache line, so that processes do not slow each other down.
#[repr(C, align(64))]
pub struct Stripe([AtomicU64; 8]);

#[repr(C)]
pub struct Stats([Stripe; 256]);

impl Stripe {
    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        self.0[counter as usize].fetch_add(count, Relaxed);
    }
}

impl Stats {
    pub fn stripe(&self, process: u32) -> &Stripe {
        &self.0[process as usize % self.0.len()]
    }

    /// Sums a counter in a copy of the shared memory.
    pub fn total(bytes: &[u8], counter: Counter) -> u64 {
        let value =
            |stripe: &[u8]| u64::from_ne_bytes(core::array::from_fn(|byte| stripe[counter as usize * 8 + byte]));
        bytes.chunks_exact(size_of::<Stripe>()).map(value).sum()
    }
}
