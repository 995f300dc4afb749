//! The strides that a descriptor's writes keep.
//!
//! A process's part of a 3-D array is a *block* of rows in each plane: strides, and then a *leap* to the next block.
//! The rows of a block may also lie end to end, as IOR's transfers do in a segment.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use shunt_log::rights::Region;

/// A longer step after fewer rows than this is no leap, but the end of a pattern.
const FEWEST_ROWS: u16 = 8;
/// What is expected of a first array. The arbiter cuts that short where another host's blocks begin.
const MANY_BLOCKS: u16 = 1 << 12;
const LEN_BITS: u32 = 16;

/// These are only hints: threads that share the descriptor may disturb them.
pub struct Strides {
    /// The last write's offset, above its length.
    last: AtomicU64,
    stride: AtomicU32,
    /// The strides from one block's start to the next one's, or 0.
    pitch: AtomicU32,
    rows: Counter,
    blocks: Counter,
}

/// Which row of its block the last write is, or which block of its array it is in, and how many the one before had.
struct Counter {
    index: AtomicU16,
    before: AtomicU16,
}

impl Counter {
    #[inline(always)]
    fn index(&self) -> u16 {
        self.index.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, index: u16, before: u16) {
        self.index.store(index, Relaxed);
        self.before.store(before, Relaxed);
    }

    #[inline(always)]
    fn advance(&self) {
        self.index.store(self.index().saturating_add(1), Relaxed);
    }

    /// One that was too long to count leaves nothing to expect.
    fn begin_next(&self) {
        self.set(0, self.index().wrapping_add(1));
    }

    /// How many are expected from this one on.
    fn left(&self) -> Option<u16> {
        self.before.load(Relaxed).checked_sub(self.index()).filter(|&left| left > 0)
    }
}

/// How a write follows the last, and how far from its start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Same(u64),
    Leap,
    Other(u64),
}

impl Strides {
    #[inline(always)]
    fn distance_to(&self, offset: u64) -> u64 {
        offset.wrapping_sub(self.last.load(Relaxed) >> LEN_BITS)
    }

    #[inline(always)]
    pub fn stride(&self) -> u64 {
        self.stride.load(Relaxed).into()
    }

    #[inline(always)]
    pub fn step_to(&self, offset: u64, len: usize) -> Step {
        let (step, stride) = (self.distance_to(offset), self.stride());
        let ends_block = || self.rows.index() >= FEWEST_ROWS - 1 && len as u16 == self.last.load(Relaxed) as u16;
        match () {
            _ if step as u32 == stride as u32 => Step::Same(step),
            _ if len as u64 <= stride && step as i64 > stride as i64 && ends_block() => Step::Leap,
            _ => Step::Other(step),
        }
    }

    /// Notes a small write.
    #[inline(always)]
    pub fn follow(&self, offset: u64, len: usize) -> Step {
        let step = self.step_to(offset, len);
        match step {
            Step::Same(_) => self.rows.advance(),
            Step::Leap => self.leap(self.distance_to(offset)),
            Step::Other(step) => {
                self.stride.store(step as u32, Relaxed);
                self.rows.set(1, 0);
                self.blocks.set(0, 0);
            }
        }
        self.last.store(offset << LEN_BITS | u64::from(len as u16), Relaxed);
        step
    }

    #[cold]
    fn leap(&self, distance: u64) {
        let stride = self.stride().max(1);
        let pitch =
            distance.is_multiple_of(stride).then(|| (distance / stride).saturating_add(self.rows.index().into()));
        let pitch = pitch.and_then(|pitch| pitch.try_into().ok()).unwrap_or(0);
        if self.blocks.index() > 0 && pitch != self.pitch.load(Relaxed) {
            // It leads to the next array, which is likely to have the same shape.
            self.blocks.begin_next();
        } else {
            self.pitch.store(pitch, Relaxed);
            self.blocks.advance();
        }
        self.rows.begin_next();
    }

    /// Whether the last write began a block.
    pub fn has_leapt(&self) -> bool {
        self.rows.index() == 0 && self.rows.left().is_some()
    }

    /// Where the writes will go from the last one on, which is at `offset`, if they are like those before.
    pub fn foresee(&self, offset: u64, len: u64) -> Option<Region> {
        let (rows, pitch) = (self.rows.left().filter(|_| self.distance_to(offset) == 0)?, self.pitch.load(Relaxed));
        let blocks = if self.has_leapt() && pitch != 0 { self.blocks.left().unwrap_or(MANY_BLOCKS) } else { 1 };
        Some(Region::strides(offset, len, self.stride(), rows.into()).repeated(pitch.into(), blocks.into()))
    }
}
