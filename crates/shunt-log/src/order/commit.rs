//! The commit: copy first, then one compare-and-swap of the head.
//!
//! The head names the slot of the latest change. What follows the swap (counting the record,
//! moving a position, starting an era) is written down beforehand in that slot, and whoever comes
//! next finishes it if need be. So a writer may be stopped or killed at any instruction, and
//! nobody waits for it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::Control;
use crate::Result;
use crate::format::head::Head;
use crate::layout::{PROVISIONAL, Position, Positions, Snapshot};
use crate::sys::ATTEMPTS;

/// Spins after a lost swap. The winner then makes a run of commits with the head in its own cache,
/// which is several times as fast for both as taking turns.
const FIRST_BACKOFF: u32 = 256;
const LAST_BACKOFF: u32 = 1024;
/// After losing this many swaps, a commit leaves it to its caller to try again.
const SWAPS: u32 = 1024;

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
    /// The head's flags, or a position that is provisional or freed, call for something to be done first.
    State,
    /// The change was withdrawn by its own `stage`.
    Withdrawn,
    TooLarge,
}

/// The last commit, while its maker has not finished it.
pub struct Unfinished {
    pub slot: usize,
    /// 0 for a note.
    pub fill: u64,
    pub era: u64,
    position: Option<(usize, Snapshot, u64)>,
}

impl Unfinished {
    pub fn moves(&self, position: &Position) -> bool {
        self.position.is_some_and(|(index, ..)| index == position.index())
    }
}

impl Control {
    /// Orders a change after all others. `stage` gets its sequence number, era and offset, writes
    /// them beside the change, and may be called again with others. Returns the offset.
    #[inline(always)]
    pub fn commit(
        &self,
        positions: &Positions,
        commit: &Commit<'_>,
        mut stage: impl FnMut(u64, u32, u64) -> bool,
    ) -> core::result::Result<u64, Blocked> {
        let (words, slot) = (self.words(), &self.row(commit.slot).slot);
        let (mut head, mut patience) = (self.head(), FIRST_BACKOFF);
        for _ in 0..SWAPS {
            if head.flags() != commit.flags {
                return Err(Blocked::State);
            }
            self.finish_if_need_be(head, positions);
            let (seq, era) = (head.seq() + 1, words.era.load(Acquire));
            let moved = match commit.target {
                Target::Current(position) | Target::End(Some(position)) => {
                    Some((position, position.snapshot().ok_or(Blocked::State)?))
                }
                _ => None,
            };
            let offset = match (commit.target, moved) {
                (Target::At(offset), _) => offset,
                (Target::Current(_), Some((_, before))) if before.offset & PROVISIONAL != 0 => {
                    return Err(Blocked::State);
                }
                (Target::Current(_), Some((_, before))) => before.offset,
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

            let follow_up = &slot.follow_up;
            follow_up.seq.store(seq, Release);
            follow_up.fill.store(commit.fill, Release);
            follow_up.era.store(next_era, Release);
            follow_up.position.store(moved.map_or(0, |(position, _)| position.index() as u64 + 1), Release);
            let after = if head.has(Head::APPENDING) { end | PROVISIONAL } else { end };
            if let Some((position, before)) = moved {
                if head.has(Head::APPENDING) {
                    position.append_era().store(self.label.session << 32 | era, Release);
                }
                follow_up.position_before[0].store(before.offset, Release);
                follow_up.position_before[1].store(before.version, Release);
                follow_up.position_after.store(after, Release);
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
            words.finished.store(seq, Release);
            return Ok(offset);
        }
        Err(Blocked::State)
    }

    /// Finishes the last commit, in case its maker was stopped.
    pub fn finish_last(&self) -> Result<()> {
        self.host.positions().map(|positions| self.finish_if_need_be(self.head(), positions))
    }

    #[inline]
    fn finish_if_need_be(&self, head: Head, positions: &Positions) {
        if self.words().finished.load(Acquire) != head.seq() {
            self.finish(head, Some(positions));
        }
    }

    #[cold]
    pub fn finish(&self, head: Head, positions: Option<&Positions>) {
        let Some(unfinished) = self.unfinished(head) else { return };
        let slot = &self.row(unfinished.slot).slot;
        self.words().era.fetch_max(unfinished.era, AcqRel);
        match unfinished.fill {
            0 => slot.noted.fetch_max(head.seq(), AcqRel),
            fill => slot.fill.fetch_max(fill, AcqRel),
        };
        if let (Some((index, before, after)), Some(positions)) = (unfinished.position, positions) {
            positions.advance(index, before, after);
        }
    }

    /// `None` means that the commit that made `head` is complete.
    pub fn unfinished(&self, head: Head) -> Option<Unfinished> {
        if self.words().finished.load(Acquire) == head.seq() || head.slot() >= self.row_count() {
            return None;
        }
        let follow_up = &self.row(head.slot()).slot.follow_up;
        let [offset, version] = follow_up.position_before.each_ref().map(|word| word.load(Acquire));
        let position = follow_up.position.load(Acquire).checked_sub(1);
        let unfinished = Unfinished {
            slot: head.slot(),
            fill: follow_up.fill.load(Acquire),
            era: follow_up.era.load(Acquire),
            position: position
                .map(|index| (index as usize, Snapshot { offset, version }, follow_up.position_after.load(Acquire))),
        };
        // The slot's owner changes `seq` first, and only after finishing this commit.
        (follow_up.seq.load(Acquire) == head.seq()).then_some(unfinished)
    }

    /// Changes the size and flags without a record, and returns the new head.
    pub fn alter(&self, positions: &Positions, change: impl Fn(Head) -> (u64, u64)) -> Head {
        let swap = |_| {
            let head = self.head();
            self.finish_if_need_be(head, positions);
            let (size, flags) = change(head);
            let next = Head::new(size, head.seq() + 1, Head::NO_SLOT, flags);
            self.words().head.compare_exchange(head.bits(), next.bits(), AcqRel, Acquire).ok().map(|_| next)
        };
        // Unlike writers, it does not back off.
        ATTEMPTS.flat_map(|_| 0..SWAPS).find_map(swap).expect("one of a billion swaps succeeds")
    }

    /// Sets the head anew, while nobody else has the file attached.
    pub fn reset_head(&self, size: u64, seq: u64) {
        self.words().head.store(Head::new(size, seq, Head::NO_SLOT, 0).bits(), Release);
        self.words().finished.store(seq, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rustix::fd::AsFd;
    use rustix::fs::OFlags;

    use super::*;
    use crate::order::scratch::Scratch;

    fn write(control: &Control, target: Target<'_>, len: u64) -> core::result::Result<u64, Blocked> {
        control.grow_rows(1).unwrap();
        let commit = Commit { slot: 0, target, effect: Effect::Write { len }, fill: 0, flags: 0, max_size: 100 };
        control.commit(control.host.positions().unwrap(), &commit, |_, _, _| true)
    }

    fn position(control: &Control) -> Position {
        let (file, table) = (tempfile::tempfile().unwrap(), control.host.positions().unwrap());
        table.take(file.as_fd(), (control.id(), 1), 7, OFlags::empty()).unwrap()
    }

    #[test]
    fn the_size_changes_with_the_order() {
        let Scratch { control, .. } = &Scratch::new();
        assert_eq!(write(control, Target::At(10), 5), Ok(10));
        assert_eq!(write(control, Target::End(None), 5), Ok(15));
        assert_eq!(write(control, Target::End(None), 81), Err(Blocked::TooLarge));
        assert_eq!((control.head().size, control.head().seq()), (20, 2));
    }

    #[test]
    fn a_position_that_was_freed_places_no_write() {
        let Scratch { control, .. } = &Scratch::new();
        let position = position(control);
        assert_eq!(write(control, Target::Current(&position), 3), Ok(7));
        position.free();
        assert_eq!(write(control, Target::Current(&position), 3), Err(Blocked::State));
        assert_eq!(control.head().size, 10);
    }

    #[test]
    fn a_commit_that_is_finished_twice_moves_its_position_once() {
        let Scratch { control, .. } = &Scratch::new();
        let position = position(control);
        write(control, Target::Current(&position), 3).unwrap();
        control.words().finished.store(0, Release);
        assert!(control.unfinished(control.head()).is_some_and(|last| last.moves(&position)));
        assert_eq!(write(control, Target::Current(&position), 3), Ok(10));
    }
}
