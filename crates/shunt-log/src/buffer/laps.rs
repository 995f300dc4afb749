//! How long a ring's laps are between hosts, and whether they pay.
//!
//! Writers of one stride end their laps in the same *row*, a stride of the file, so that their rings fill each other's gaps.

use crate::format::board::{LARGE_RING, LARGEST_FILE, RING};
use crate::rights::Parcel;

/// On a network, a lap that finds no partners lands write by write. So laps are short until one has been joined,
/// and never have more writes than that way lands within seconds.
const TRIAL_WRITES: usize = 64;
const MOST_ON_NETWORK: usize = 2048;
/// Strides use a large ring only for so much of the file: landers hold the laps of all writers.
const LONG_LAP_SPAN: u64 = 64 << 20;
const WRITES_A_CALL: usize = 2;

/// Whether a ring took a call for every few writes.
pub fn is_poor(writes: usize, calls: usize) -> bool {
    calls > 1 && calls * WRITES_A_CALL > writes
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Laps {
    Local,
    Trial,
    Long,
}

impl Laps {
    /// After a landing. It has no `calls` if its writer is out of step with the others.
    pub fn after(self, writes: usize, calls: usize) -> Self {
        match self {
            Self::Local => self,
            // Other writers may have had a write less in this lap, or none, and their next must be as long.
            _ if writes <= Parcel::FEWEST_RUNS => self,
            _ if calls == 0 || is_poor(writes, calls) => Self::Trial,
            _ => Self::Long,
        }
    }

    /// Whether a write is its lap's last. It lies `step` after the one before.
    /// With it, the ring has `loose` bytes besides its strides: a header that only some writers add must not end their laps.
    #[inline]
    pub fn end_with(self, offset: u64, len: usize, step: u64, loose: usize) -> bool {
        if !(len as u64 + 1..LARGEST_FILE).contains(&step) {
            return loose >= RING.bytes;
        }
        // Writers may meet at a barrier after each row, so all must stop in the same one. Any header is taken to be short.
        let row = offset - offset % step;
        (row ^ (row + step)) >> (step * self.most_writes(len, step) as u64).ilog2() != 0
    }

    #[inline]
    pub fn most_writes(self, len: usize, step: u64) -> usize {
        let long = || (LARGE_RING.bytes / len).min((LONG_LAP_SPAN / step) as usize);
        match self {
            Self::Local => (RING.bytes / len).min(RING.records),
            Self::Trial => (RING.bytes / len).min(TRIAL_WRITES),
            Self::Long => (RING.bytes / len).max(long()).min(MOST_ON_NETWORK),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_writers_end_their_laps_in_the_same_row_and_within_their_rings() {
        for (laps, ring) in [(Laps::Local, RING), (Laps::Trial, LARGE_RING), (Laps::Long, LARGE_RING)] {
            for (len, writers) in [(128, 4), (1024, 3), (47008, 4), (4096, 1000)] {
                let step = (len * writers) as u64;
                let first_lap = |rank: usize| {
                    let offsets = ((100 + rank * len) as u64..).step_by(step as usize);
                    let (index, _) = offsets.enumerate().find(|&(_, at)| laps.end_with(at, len, step, 0)).unwrap();
                    assert!(index < ring.records && (index + 1) * len <= ring.bytes);
                    index
                };
                assert!((1..writers).all(|rank| first_lap(rank) == first_lap(0)), "{writers} writers of {len}");
            }
        }
    }

    #[test]
    fn laps_are_long_only_while_they_are_joined() {
        assert!(Laps::Trial.after(64, 1) == Laps::Long && Laps::Local.after(64, 64) == Laps::Local);
        assert!(Laps::Long.after(1024, 1024) == Laps::Trial && Laps::Long.after(1024, 0) == Laps::Trial);
        assert!(Laps::Trial.after(1, 1) == Laps::Trial && Laps::Long.after(3, 3) == Laps::Long);
    }
}
