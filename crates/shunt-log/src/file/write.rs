//! Writes, and the other changes that take their place among them.

use alloc::boxed::Box;
use alloc::vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;

use super::LoggedFile;
use crate::control::{Blocked, Commit, Effect, Head, PROVISIONAL, Positions, Target};
use crate::format::item::{Blob, Change, Item, Run};
use crate::sys::Time;
use crate::writer::{Contents, Lane, Ring};
use crate::{Error, Result};

/// Linux moves no more than this in one call.
const MAX_WRITE: usize = 0x7fff_f000;

impl LoggedFile {
    /// Writes without a system call, a lock or an allocation, or returns false and does nothing.
    #[inline]
    pub fn try_write(&self, target: Target<'_>, data: &[u8]) -> bool {
        self.try_write_parts(target, &[data])
    }

    /// The same for a write in several parts.
    #[inline(always)]
    pub fn try_write_parts(&self, target: Target<'_>, parts: &[&[u8]]) -> bool {
        let len = parts.iter().map(|part| part.len()).sum();
        let Some((mut lane, positions)) = self.lanes.take().zip(self.host.positions_if_mapped()) else { return false };
        let Some(Lane { slot: Some(slot), ring: Some(ring), .. }) = lane.as_deref_mut() else { return false };
        self.suits_ring(len)
            && ring.fits(len)
            && self.write_to_ring(positions, (*slot, ring), target, parts, len, self.append_flag(target)).is_ok()
    }

    /// Writes all of `parts`, one after another, or nothing. Returns the offset, which for an
    /// append to a file that several hosts use is provisional.
    pub fn write(&self, target: Target<'_>, parts: &[&[u8]]) -> Result<u64> {
        let len = parts.iter().map(|part| part.len()).sum();
        match len {
            0 => return Ok(0),
            1..=MAX_WRITE => {}
            _ => return Err(Errno::INVAL.into()),
        }
        self.ready_for(target)?;
        let offset = self.with_lane(|lane| {
            let has_ring = self.suits_ring(len) && self.make_room_in_ring(lane, len)?;
            lane.writes = lane.writes.saturating_add(1);
            let slot = self.slot_of(lane)?;
            match &mut lane.ring {
                Some(ring) if has_ring => self.until_committed(target, |positions, flags| {
                    Ok(self.write_to_ring(positions, (slot, ring), target, parts, len, flags))
                }),
                _ => self.write_to_log(lane, target, parts, len as u32),
            }
        })?;
        self.after_change(offset, offset + len as u64)?;
        self.compact_if_overgrown();
        Ok(offset)
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        // Ranks that all open with O_TRUNC have nothing to tell each other.
        if size == 0 && self.size()? == 0 && self.refresh().and_then(|()| self.size())? == 0 {
            self.touch();
            return Ok(());
        }
        self.area.with_reserve(|| self.note(Effect::Truncate { size }, Change::Truncate { size }))?;
        self.area.with_reserve(|| self.publish_now())?;
        self.after_change(size, size)?;
        self.compact_after_shrinking();
        Ok(())
    }

    /// Makes the file at least `size` long.
    pub fn grow(&self, size: u64) -> Result<()> {
        self.note(Effect::Write { len: size }, Change::Grow { size })?;
        self.after_change(size, size)
    }

    /// Makes `start..end` read as zeros, and leaves the size.
    pub fn punch_hole(&self, start: u64, end: u64) -> Result<()> {
        let end = end.min(self.size()?);
        if start >= end {
            return Ok(());
        }
        self.note(Effect::KeepSize, Change::Hole { start, end })?;
        self.after_change(start, end)?;
        if end - start >= self.area.site.options.tuning.garbage_slack {
            self.ask_for_survey();
        }
        Ok(())
    }

    /// The largest size that this process may give the file.
    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    #[inline]
    fn suits_ring(&self, len: usize) -> bool {
        (1..=self.control.label.ring_bytes as usize / 4).contains(&len)
    }

    #[inline]
    fn append_flag(&self, target: Target<'_>) -> u64 {
        if self.chain.is_some() && matches!(target, Target::End(_)) { Head::APPENDING } else { 0 }
    }

    #[inline]
    fn touch(&self) {
        // Since Linux 6.13 the placeholder's own time may be ahead of the coarse clock.
        let now = Time::now().0.max(self.placeholder.as_ref().map_or(0, |stat| stat.changed.0));
        if self.words().modified.load(Relaxed) != now {
            self.words().modified.store(now, Release);
        }
    }

    #[inline(always)]
    fn write_to_ring(
        &self,
        positions: &Positions,
        (slot, ring): (usize, &mut Ring),
        target: Target<'_>,
        parts: &[&[u8]],
        len: usize,
        flags: u64,
    ) -> core::result::Result<u64, Blocked> {
        let data_sum = ring.copy(parts);
        let commit = Commit {
            slot,
            target,
            effect: Effect::Write { len: len as u64 },
            fill: ring.next_fill(),
            flags,
            max_size: self.max_size,
        };
        let offset = self.control.commit(positions, &commit, |seq, era, offset| {
            ring.stage(seq, era, offset, len, data_sum);
            true
        })?;
        ring.advance(len);
        self.touch();
        Ok(offset)
    }

    /// Puts the bytes in the log first, and commits a note of where they are.
    fn write_to_log(&self, lane: &mut Lane, target: Target<'_>, parts: &[&[u8]], len: u32) -> Result<u64> {
        let slot = self.slot_of(lane)?;
        let mut stored: Option<Blob> = None;
        let offset = self.until_committed(target, |positions, flags| {
            let blob = match stored {
                Some(blob) => blob,
                None => *stored.insert(self.append(lane, Contents::Bytes(parts))?),
            };
            let commit = Commit {
                slot,
                target,
                effect: Effect::Write { len: len.into() },
                fill: 0,
                flags,
                max_size: self.max_size,
            };
            let outcome = self.control.commit(positions, &commit, |seq, era, offset| {
                let change = Change::Runs { blob, runs: vec![Run::single(offset, len)] };
                self.control.row(slot).slot.put_note(&Item::single(era, seq, change));
                // A compaction seals the logs while it holds the head, and then deletes them.
                lane.log.as_ref().is_some_and(|log| !log.is_sealed(&self.control))
            });
            stored = stored.filter(|_| outcome != Err(Blocked::Withdrawn));
            Ok(outcome)
        })?;
        self.finish_note(lane).map(|()| offset)
    }

    fn note(&self, effect: Effect, change: Change) -> Result<()> {
        let target = Target::At(0);
        self.ready_for(target)?;
        self.with_lane(|lane| {
            let slot = self.slot_of(lane)?;
            self.log_own_note(lane)?;
            self.until_committed(target, |positions, flags| {
                let commit = Commit { slot, target, effect, fill: 0, flags, max_size: self.max_size };
                Ok(self.control.commit(positions, &commit, |seq, era, _| {
                    self.control.row(slot).slot.put_note(&Item::single(era, seq, change.clone()));
                    true
                }))
            })?;
            self.finish_note(lane)
        })
    }

    fn finish_note(&self, lane: &mut Lane) -> Result<()> {
        self.touch();
        // A note is safe in the control file, unless that lies outside the store.
        if self.host.is_unmappable { self.log_own_note(lane) } else { Ok(()) }
    }

    fn until_committed(
        &self,
        target: Target<'_>,
        mut attempt: impl FnMut(&Positions, u64) -> Result<core::result::Result<u64, Blocked>>,
    ) -> Result<u64> {
        loop {
            let flags = self.ready_for(target)?;
            match attempt(self.positions()?, flags)? {
                Ok(offset) => return Ok(offset),
                Err(Blocked::TooLarge) => return Err(Errno::FBIG.into()),
                Err(Blocked::State | Blocked::Withdrawn) => {}
            }
        }
    }

    /// Waits or works until the head would take a change at `target`, and returns its flags.
    fn ready_for(&self, target: Target<'_>) -> Result<u64> {
        if self.is_duplicate() {
            return Err(Error::explained(
                Errno::PERM,
                "this placeholder was copied outside Shunt; `shunt flatten` it before writing",
            ));
        }
        self.start_writing()?;
        loop {
            if let Target::Current(position) = target
                && position.place().offset & PROVISIONAL != 0
            {
                self.tell(position)?;
            }
            match (self.free_head()?.flags(), self.append_flag(target)) {
                (flags, wanted) if flags & Head::APPENDING == wanted => return Ok(flags),
                (_, 0) => self.publish_now()?,
                _ => drop(self.admin()?.hold()?.next_era(true)?),
            }
        }
    }

    pub(crate) fn start_writing(&self) -> Result<()> {
        if self.is_writer.load(Acquire) {
            return Ok(());
        }
        if !self.area.is_writable {
            return Err(Errno::ROFS.into());
        }
        self.words().seal.store(0, Release);
        self.join_writers()?;
        self.is_writer.store(true, Release);
        Ok(())
    }

    pub(crate) fn with_lane<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        if let Some(mut lane) = self.lanes.take_or_add() {
            return work(lane.get_or_insert_with(Box::default));
        }
        let mut spare = Lane::default();
        let outcome = work(&mut spare);
        // What it could not drain stays in its slot, for the next owner.
        let _ = self.release(spare);
        outcome
    }
}
