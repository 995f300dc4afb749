//! The counters behind `shunt run --stats`, in memory that a job's processes share.

use core::mem::offset_of;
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

/// What is counted of one process's writes to one file.
#[derive(Debug, Clone, Copy)]
pub enum Tally {
    Bytes,
    /// Each write is one of these four.
    Sequential,
    Strided,
    Appended,
    Scattered,
    /// The step between its last strided writes.
    Stride,
    Buffered,
    LandingNanos,
}

#[repr(C, align(128))]
pub struct Row {
    /// Stands for the process and the file. 0 while the row is free.
    key: AtomicU64,
    tallies: [AtomicU64; 8],
}

#[repr(C)]
pub struct Stats {
    stripes: [Stripe; STRIPES],
    pub rows: [Row; 1 << 17],
}

const STRIPES: usize = 256;
const PROBES: usize = 64;

impl Row {
    #[inline]
    pub fn get(&self, tally: Tally) -> &AtomicU64 {
        &self.tallies[tally as usize]
    }

    /// Where a row's tallies lie in the shared memory.
    pub fn place_of(number: u32) -> u64 {
        (offset_of!(Stats, rows) + number as usize * size_of::<Self>() + offset_of!(Self, tallies)) as u64
    }
}

impl Stripe {
    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        self.0[counter as usize].fetch_add(count, Relaxed);
    }
}

impl Stats {
    pub const COUNTERS_LEN: usize = size_of::<[Stripe; STRIPES]>();

    pub fn stripe(&self, process: u32) -> &Stripe {
        &self.stripes[process as usize % STRIPES]
    }

    /// The number of the row for `key`, and whether it is new. `None` if there are too many.
    pub fn row_for(&self, key: u64) -> Option<(u32, bool)> {
        let mut numbers = (0..PROBES).map(|probe| ((key >> 32 ^ key) as usize + probe) % self.rows.len());
        numbers.find_map(|number| match self.rows[number].key.compare_exchange(0, key | 1, Relaxed, Relaxed) {
            Ok(_) => Some((number as u32, true)),
            Err(found) => (found == key | 1).then_some((number as u32, false)),
        })
    }

    /// Sums a counter in a copy of the shared memory's start.
    pub fn total(bytes: &[u8], counter: Counter) -> u64 {
        let value =
            |stripe: &[u8]| u64::from_ne_bytes(core::array::from_fn(|byte| stripe[counter as usize * 8 + byte]));
        bytes.chunks_exact(size_of::<Stripe>()).map(value).sum()
    }
}
