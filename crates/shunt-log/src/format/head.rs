//! The head: the one word of the control file that orders a host's changes.

use super::control::MAX_ROWS;

/// The file's size and its latest change, which are swapped as one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    pub size: u64,
    /// The sequence number, then 12 bits of slot and 4 of flags.
    latest: u64,
}

impl Head {
    /// The holder of the upkeep lock keeps writers out.
    pub const PAUSED: u64 = 1;
    /// The file is plain, or about to be.
    pub const GONE: u64 = 2;
    /// The tail of the file is appends whose offsets a claim has yet to fix.
    pub const APPENDING: u64 = 4;
    /// Each write has more to do; `Words::notices` says what.
    pub const OBSERVED: u64 = 8;
    pub const NO_SLOT: usize = MAX_ROWS;

    #[inline]
    pub fn new(size: u64, seq: u64, slot: usize, flags: u64) -> Self {
        debug_assert!(seq >> 48 == 0 && slot <= Self::NO_SLOT && flags <= 0xf);
        Self { size, latest: seq << 16 | (slot as u64) << 4 | flags }
    }

    #[inline]
    pub fn from_bits(bits: u128) -> Self {
        Self { size: bits as u64, latest: (bits >> 64) as u64 }
    }

    #[inline]
    pub fn bits(self) -> u128 {
        u128::from(self.latest) << 64 | u128::from(self.size)
    }

    #[inline]
    pub fn seq(self) -> u64 {
        self.latest >> 16
    }

    #[inline]
    pub fn slot(self) -> usize {
        (self.latest >> 4 & 0xfff) as usize
    }

    #[inline]
    pub fn flags(self) -> u64 {
        self.latest & 0xf
    }

    #[inline]
    pub fn has(self, flags: u64) -> bool {
        self.latest & flags != 0
    }
}
