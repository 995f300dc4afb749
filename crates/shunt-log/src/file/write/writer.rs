//! Committing writes, and the other changes that take their place among them.

use alloc::sync::Arc;
use alloc::vec;
use core::sync::atomic::Ordering::{Relaxed, Release};

use rustix::io::Errno;

use super::lanes::Lane;
use super::{Contents, Lanes, slots};
use crate::Result;
use crate::format::head::Head;
use crate::format::item::{Blob, Change, Item, Run};
use crate::layout::{Positions, Ring};
use crate::order::{Blocked, Commit, Control, Effect, Target};
use crate::sys::{ATTEMPTS, Time, gave_up};

/// What a change must pass.
pub struct Gate<'a> {
    /// Waits or works until the head would take the change, and returns its flags.
    pub ready: &'a dyn Fn() -> Result<u64>,
    /// Whether the host has the right to make it at this offset. It is asked before each swap of the
    /// head, and whoever takes a right back changes the head afterwards.
    pub allows: &'a dyn Fn(u64) -> bool,
}

type Attempt = core::result::Result<u64, Blocked>;

pub struct Writer {
    control: Arc<Control>,
    lanes: Arc<Lanes>,
    /// The largest size that this process may give the file.
    pub max_size: u64,
    /// No change is older. Since Linux 6.13 the placeholder's own time may be ahead of the coarse clock.
    not_before: Time,
}

impl Writer {
    pub fn new(control: &Arc<Control>, lanes: &Arc<Lanes>, not_before: Time) -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        let max_size = control.area.root.max_size.min(limit.unwrap_or(u64::MAX));
        Self { control: control.clone(), lanes: lanes.clone(), max_size, not_before }
    }

    /// Writes without a system call, a lock or an allocation, or returns false and does nothing.
    #[inline(always)]
    pub fn try_write(&self, target: Target<'_>, parts: &[&[u8]], allows: impl Fn(u64) -> bool) -> bool {
        let len = parts.iter().map(|part| part.len()).sum();
        let Some((mut lane, positions)) = self.lanes.take().zip(self.control.host.positions_if_mapped()) else {
            return false;
        };
        let Some(Lane { slot: Some(slot), ring: Some(ring), .. }) = lane.as_deref_mut() else { return false };
        self.suits_ring(len)
            && ring.fits(len)
            && self
                .write_to_ring(positions, (*slot, ring), target, (parts, len), self.append_flag(target), allows)
                .is_ok()
    }

    /// Writes all `len` bytes of `parts`, or nothing. Returns the offset, which for an append to a
    /// file that several hosts use is provisional.
    pub fn write(&self, target: Target<'_>, parts: &[&[u8]], len: u32, gate: &Gate<'_>) -> Result<u64> {
        debug_assert!(len > 0 && parts.iter().map(|part| part.len()).sum::<usize>() == len as usize);
        (gate.ready)()?;
        self.lanes.with(|lane| {
            let has_ring = self.suits_ring(len as usize) && self.make_room_in_ring(lane, len as usize)?;
            lane.writes = lane.writes.saturating_add(1);
            let slot = self.lanes.slot_of(lane)?;
            match &mut lane.ring {
                Some(ring) if has_ring => self.until_committed(gate, |positions, flags| {
                    Ok(self.write_to_ring(positions, (slot, ring), target, (parts, len as usize), flags, gate.allows))
                }),
                _ => self.write_to_log(lane, target, parts, len, gate),
            }
        })
    }

    /// Commits a change that brings no bytes.
    pub fn note(&self, effect: Effect, change: &Change, gate: &Gate<'_>) -> Result<()> {
        (gate.ready)()?;
        self.lanes.with(|lane| {
            let slot = self.lanes.slot_of(lane)?;
            self.lanes.drain_note(lane)?;
            self.until_committed(gate, |positions, flags| {
                let commit = Commit { slot, target: Target::At(0), effect, fill: 0, flags, max_size: self.max_size };
                Ok(self.control.commit(positions, &commit, |seq, era, _| {
                    self.control.row(slot).slot.put_note(&Item::single(era, seq, change.clone()));
                    (gate.allows)(0)
                }))
            })?;
            self.finish_note(lane)
        })
    }

    /// The flag that the head must have, or lack, for a write at `target`.
    #[inline]
    pub fn append_flag(&self, target: Target<'_>) -> u64 {
        if matches!(target, Target::End(_)) && self.control.host.is_shared { Head::APPENDING } else { 0 }
    }

    /// Notes the time of a change.
    #[inline]
    pub fn touch(&self) {
        let (now, modified) = (Time::now().max(self.not_before).0, &self.control.words().modified);
        if modified.load(Relaxed) != now {
            modified.store(now, Release);
        }
    }

    #[inline]
    fn suits_ring(&self, len: usize) -> bool {
        (1..=self.control.label.ring_bytes as usize / 4).contains(&len)
    }

    /// Returns false if the write is to go straight to the log.
    fn make_room_in_ring(&self, lane: &mut Lane, len: usize) -> Result<bool> {
        let control = &self.control;
        if lane.ring.is_none() {
            if lane.writes < control.tuning().direct_writes || control.host.is_unmappable || !self.lanes.may_have_ring()
            {
                return Ok(false);
            }
            let slot = self.lanes.slot_of(lane)?;
            // Beyond the process's limit on sizes, allocating a ring would raise SIGXFSZ.
            let has_room = ((slot + 1) * control.label.ring().span()) as u64 <= self.max_size;
            let map = || {
                slots::rings_or_create(control)
                    .and_then(|rings| Ring::map(rings, control.label.ring(), slot, control.area.root.is_network))
                    .ok()
            };
            // Without a ring the file still works, and a full disk is reported by the write itself.
            lane.ring = has_room.then(map).flatten();
        }
        match &lane.ring {
            Some(ring) if ring.fits(len) => {}
            Some(_) => self.lanes.drain_ring(lane)?,
            None => lane.writes = 0,
        }
        Ok(lane.ring.is_some())
    }

    #[inline(always)]
    fn write_to_ring(
        &self,
        positions: &Positions,
        (slot, ring): (usize, &mut Ring),
        target: Target<'_>,
        (parts, len): (&[&[u8]], usize),
        flags: u64,
        allows: impl Fn(u64) -> bool,
    ) -> Attempt {
        let (data_sum, effect) = (ring.copy(parts), Effect::Write { len: len as u64 });
        let commit = Commit { slot, target, effect, fill: ring.next_fill(), flags, max_size: self.max_size };
        let offset = self.control.commit(positions, &commit, |seq, era, offset| {
            ring.stage(seq, era, offset, len, data_sum);
            allows(offset)
        })?;
        ring.advance(len);
        self.touch();
        Ok(offset)
    }

    /// Puts the bytes in the log first, and commits a note of where they are.
    fn write_to_log(
        &self,
        lane: &mut Lane,
        target: Target<'_>,
        parts: &[&[u8]],
        len: u32,
        gate: &Gate<'_>,
    ) -> Result<u64> {
        let (slot, effect) = (self.lanes.slot_of(lane)?, Effect::Write { len: len.into() });
        let mut stored: Option<Blob> = None;
        let offset = self.until_committed(gate, |positions, flags| {
            let blob = match stored {
                Some(blob) => blob,
                None => *stored.insert(self.lanes.append(lane, Contents::Bytes(parts))?),
            };
            let commit = Commit { slot, target, effect, fill: 0, flags, max_size: self.max_size };
            let outcome = self.control.commit(positions, &commit, |seq, era, offset| {
                let change = Change::Runs { blob, runs: vec![Run::single(offset, len)] };
                self.control.row(slot).slot.put_note(&Item::single(era, seq, change));
                // A compaction seals the logs during its pause, and then deletes them.
                lane.log.as_ref().is_some_and(|log| !log.is_sealed(&self.control)) && (gate.allows)(offset)
            });
            stored = stored.filter(|_| outcome != Err(Blocked::Withdrawn));
            Ok(outcome)
        })?;
        self.finish_note(lane).map(|()| offset)
    }

    fn finish_note(&self, lane: &mut Lane) -> Result<()> {
        self.touch();
        // A note is safe in the control file, unless that lies outside the store.
        let logged = if self.control.host.is_unmappable { self.lanes.drain_note(lane) } else { Ok(()) };
        // The change has happened, so a flattening has taken it along.
        logged.or_else(|error| if self.control.is_gone() { Ok(()) } else { Err(error.during("logging a change")) })
    }

    fn until_committed(
        &self,
        gate: &Gate<'_>,
        mut attempt: impl FnMut(&Positions, u64) -> Result<Attempt>,
    ) -> Result<u64> {
        for _ in ATTEMPTS {
            match attempt(self.control.host.positions()?, (gate.ready)()?)? {
                Ok(offset) => return Ok(offset),
                Err(Blocked::TooLarge) => return Err(Errno::FBIG.into()),
                Err(Blocked::State | Blocked::Withdrawn) => {}
            }
        }
        Err(gave_up("writing"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::write::Logs;
    use crate::order::scratch::Scratch;

    fn lanes_of(control: &Arc<Control>) -> Arc<Lanes> {
        Arc::new(Lanes::new(control, &Arc::new(Logs::new(control, None))))
    }

    #[test]
    fn a_ring_takes_writes_until_it_is_full_and_another_process_can_drain_it() {
        let scratch = Scratch::new();
        let (control, other) = (&scratch.control, scratch.other_process());
        let writer = Writer::new(control, &lanes_of(control), Time(0));
        for _ in 0..=control.tuning().direct_writes {
            assert!(!writer.try_write(Target::End(None), &[b"ab"], |_| true));
            writer.write(Target::End(None), &[b"ab"], 2, &Gate { ready: &|| Ok(0), allows: &|_| true }).unwrap();
        }
        assert_eq!(
            [(); 4].map(|()| writer.try_write(Target::End(None), &[b"ab"], |_| true)),
            [true, true, true, false]
        );
        assert_eq!((other.head().size, slots::undrained(&other).unwrap().len()), (24, 1));
        lanes_of(&other).drain_all().unwrap();
        assert!(slots::undrained(control).unwrap().is_empty());
    }
}
