//! For `--stats`: where a descriptor's writes have gone, and so which pattern the next one follows.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::protocol::stats::{Row, Tally};

const UNCOUNTED: u32 = u32::MAX;

pub struct Course {
    /// One more than the number of its row. 0 until it is first written.
    row: AtomicU32,
    appends: AtomicBool,
    /// As far as the writes and seeks show.
    pub position: AtomicU64,
    /// Where the last write began and ended, and how far that was from the one before.
    start: AtomicU64,
    end: AtomicU64,
    step: AtomicU64,
}

impl Course {
    #[inline]
    pub fn clear(&self) {
        self.row.store(0, Relaxed);
    }

    pub fn begin(&self, row: Option<u32>, appends: bool, start: u64) {
        self.appends.store(appends, Relaxed);
        [&self.start, &self.end].iter().for_each(|word| word.store(start, Relaxed));
        self.row.store(row.map_or(UNCOUNTED, |row| row + 1), Relaxed);
    }

    #[inline]
    pub fn has_begun(&self) -> bool {
        self.row.load(Relaxed) != 0
    }

    #[inline]
    pub fn row(&self) -> Option<u32> {
        self.row.load(Relaxed).checked_sub(1).filter(|&row| row != UNCOUNTED - 1)
    }

    pub fn count_write(&self, row: &Row, offset: Option<u64>, len: u64) {
        let start = offset.unwrap_or_else(|| self.position.fetch_add(len, Relaxed));
        let step = start.wrapping_sub(self.start.swap(start, Relaxed));
        let (last_end, last_step) = (self.end.swap(start.wrapping_add(len), Relaxed), self.step.swap(step, Relaxed));
        let pattern = match () {
            _ if self.appends.load(Relaxed) => Tally::Appended,
            _ if start == last_end => Tally::Sequential,
            _ if step == last_step && step as i64 > 0 => {
                row.get(Tally::Stride).store(step, Relaxed);
                Tally::Strided
            }
            _ => Tally::Scattered,
        };
        row.get(pattern).fetch_add(1, Relaxed);
        row.get(Tally::Bytes).fetch_add(len, Relaxed);
    }
}
