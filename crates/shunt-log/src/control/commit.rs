//! The commit: copy first, then one compare-and-swap of the head.
//!
//! The head names the slot of the latest change. What follows the swap (counting the record,
//! moving a position, starting an era) is written down beforehand in that slot, and whoever comes
//! next finishes it if need be. So a writer may be stopped or killed at any instruction, and
//! nobody waits for it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::position::{PROVISIONAL, Place};
use super::{Control, MAX_ROWS, Position, Positions};

/// Spins after a lost swap. The winner then makes a run of commits with the head in its own cache,
/// which is several times as fast for both as taking turns.
const FIRST_BACKOFF: u32 = 256;
const LAST_BACKOFF: u32 = 1024;

/// The file's size and its latest change, which are swapped as one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    pub size: u64,
    /// The sequence number, then 12 bits of slot and 4 of flags.
    latest: u64,
}

impl Head {
    /// Someone with the admin lock keeps writers out.
    pub const HELD: u64 = 1;
    /// The file is plain, or about to be.
    pub const GONE: u64 = 2;
    /// The tail of the file is appends whose offsets a claim has yet to fix.
    pub const APPENDING: u64 = 4;
    /// Each write has more to do; `Words::notices` says what.
    pub const OBSERVED: u64 = 8;
    const NO_SLOT: usize = MAX_ROWS;

    #[inline]
    fn new(size: u64, seq: u64, slot: usize, flags: u64) -> Self {
        Self { size, latest: seq << 16 | (slot as u64) << 4 | flags }
    }

    #[inline]
    pub fn from_bits(bits: u128) -> Self {
        Self { size: bits as u64, latest: (bits >> 64) as u64 }
    }

    #[inline]
    fn bits(self) -> u128 {
        u128::from(self.latest) << 64 | u128::from(self.size)
    }

    #[inline]
    pub fn seq(self) -> u64 {
        self.latest >> 16
    }

    #[inline]
    fn slot(self) -> usize {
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

/// Where a write goes.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    At(u64),
    /// At a shared position, which then moves past the write.
    Current(&'a Position),
    /// At the end of the file. A position given moves there too.
    End(Option<&'a Position>),
}

#[derive(Clone, Copy)]
pub enum Effect {
    /// `len` bytes are written, or at least the file reaches as far.
    Write {
        len: u64,
    },
    Truncate {
        size: u64,
    },
    KeepSize,
}

/// A change that is ready but for its place in the order.
pub struct Commit<'a> {
    pub slot: usize,
    pub target: Target<'a>,
    pub effect: Effect,
    /// The slot's `fill` afterwards, or 0 if the change is a note.
    pub fill: u64,
    /// The head's flags that the committer is prepared for.
    pub flags: u64,
    pub max_size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    /// The head's flags, or a provisional position, call for something to be done first.
    State,
    /// The change was withdrawn by its own `stage`.
    Withdrawn,
    TooLarge,
}

/// The last commit, while its maker has not finished it.
pub struct Unsettled {
    pub slot: usize,
    /// 0 for a note.
    pub fill: u64,
    pub era: u64,
    position: Option<(usize, Place, u64)>,
}

impl Unsettled {
    pub fn moves(&self, position: &Position) -> bool {
        self.position.is_some_and(|(index, ..)| index == position.index())
    }
}

impl Control {
    #[inline]
    pub fn head(&self) -> Head {
        Head::from_bits(self.words().head.load(Acquire))
    }

    /// Orders a change after all others. `stage` gets its sequence number, era and offset, writes
    /// them beside the change, and may be called again with others. Returns the offset.
    #[inline(always)]
    pub fn commit(
        &self,
        positions: &Positions,
        commit: &Commit<'_>,
        mut stage: impl FnMut(u64, u32, u64) -> bool,
    ) -> Result<u64, Blocked> {
        let (words, slot) = (self.words(), &self.row(commit.slot).slot);
        let (mut head, mut patience) = (self.head(), FIRST_BACKOFF);
        loop {
            if head.flags() != commit.flags {
                return Err(Blocked::State);
            }
            self.settle(head, positions);
            let (seq, era) = (head.seq() + 1, words.era.load(Acquire));
            let moved = match commit.target {
                Target::Current(position) | Target::End(Some(position)) => Some((position, position.place())),
                _ => None,
            };
            let offset = match (commit.target, moved) {
                (Target::At(offset), _) => offset,
                (Target::Current(_), Some((_, place))) if place.offset & PROVISIONAL != 0 => {
                    return Err(Blocked::State);
                }
                (Target::Current(_), Some((_, place))) => place.offset,
                _ => head.size,
            };
            let (size, end, next_era) = match commit.effect {
                Effect::Write { len } => (head.size.max(offset.saturating_add(len)), offset.saturating_add(len), 0),
                Effect::Truncate { size } => (size, size, era + 2),
                Effect::KeepSize => (head.size, 0, 0),
            };
            if end > commit.max_size || next_era > u32::MAX.into() {
                return Err(Blocked::TooLarge);
            }
            if !stage(seq, era as u32, offset) {
                return Err(Blocked::Withdrawn);
            }

            let pending = &slot.pending;
            pending.seq.store(seq, Release);
            pending.fill.store(commit.fill, Release);
            pending.era.store(next_era, Release);
            pending.position.store(moved.map_or(0, |(position, _)| position.index() as u64 + 1), Release);
            let after = if head.has(Head::APPENDING) { end | PROVISIONAL } else { end };
            if let Some((position, before)) = moved {
                if head.has(Head::APPENDING) {
                    position.set_append_era(self.label.session << 32 | era);
                }
                pending.position_before[0].store(before.offset, Release);
                pending.position_before[1].store(before.version, Release);
                pending.position_after.store(after, Release);
            }

            let next = Head::new(size, seq, commit.slot, commit.flags);
            if words.head.compare_exchange(head.bits(), next.bits(), AcqRel, Acquire).is_err() {
                (0..patience).for_each(|_| core::hint::spin_loop());
                (head, patience) = (self.head(), (2 * patience).min(LAST_BACKOFF));
                continue;
            }
            if next_era != 0 {
                words.era.fetch_max(next_era, AcqRel);
            }
            match commit.fill {
                0 => slot.noted.store(seq, Release),
                fill => slot.fill.store(fill, Release),
            }
            if let Some((position, before)) = moved {
                position.advance(before, after);
            }
            words.settled.store(seq, Release);
            return Ok(offset);
        }
    }

    /// Finishes the commit that made `head`, in case its maker was stopped.
    #[inline]
    pub fn settle(&self, head: Head, positions: &Positions) {
        if self.words().settled.load(Acquire) != head.seq() {
            self.finish(head, Some(positions));
        }
    }

    #[cold]
    pub fn finish(&self, head: Head, positions: Option<&Positions>) {
        let Some(unsettled) = self.unsettled(head) else { return };
        let slot = &self.row(unsettled.slot).slot;
        self.words().era.fetch_max(unsettled.era, AcqRel);
        match unsettled.fill {
            0 => slot.noted.fetch_max(head.seq(), AcqRel),
            fill => slot.fill.fetch_max(fill, AcqRel),
        };
        if let (Some((index, before, after)), Some(positions)) = (unsettled.position, positions) {
            positions.advance(index, before, after);
        }
    }

    /// `None` means that the commit that made `head` is complete.
    pub fn unsettled(&self, head: Head) -> Option<Unsettled> {
        if self.words().settled.load(Acquire) == head.seq() || head.slot() >= self.row_count() {
            return None;
        }
        let pending = &self.row(head.slot()).slot.pending;
        let [offset, version] = pending.position_before.each_ref().map(|word| word.load(Acquire));
        let position = pending.position.load(Acquire).checked_sub(1);
        let unsettled = Unsettled {
            slot: head.slot(),
            fill: pending.fill.load(Acquire),
            era: pending.era.load(Acquire),
            position: position
                .map(|index| (index as usize, Place { offset, version }, pending.position_after.load(Acquire))),
        };
        // The slot's owner changes `seq` first, and only after finishing this commit.
        (pending.seq.load(Acquire) == head.seq()).then_some(unsettled)
    }

    /// Changes the size and flags without a record, and returns the new head.
    pub fn alter(&self, positions: &Positions, change: impl Fn(Head) -> (u64, u64)) -> Head {
        loop {
            let head = self.head();
            self.settle(head, positions);
            let (size, flags) = change(head);
            let next = Head::new(size, head.seq() + 1, Head::NO_SLOT, flags);
            if self.words().head.compare_exchange(head.bits(), next.bits(), AcqRel, Acquire).is_ok() {
                return next;
            }
        }
    }

    /// Sets the head anew, while nobody else has the file attached.
    pub fn reset_head(&self, size: u64, seq: u64) {
        self.words().head.store(Head::new(size, seq, Head::NO_SLOT, 0).bits(), Release);
        self.words().settled.store(seq, Relaxed);
    }
}
