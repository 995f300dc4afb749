//! Moving writes from rings and notes into logs, and logs to the disk.
//!
//! Anyone may drain any slot into a log of its own. A record that is logged twice does no harm.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{LoggedFile, rings_name};
use crate::control::{Head, INLINE_LOG, notice};
use crate::error::Tolerate;
use crate::format::item::Item;
use crate::format::record::Record;
use crate::sys::{Fd, sync, sync_data};
use crate::writer::{Contents, Kind, Lane, Ring, Staged};
use crate::{Error, Result};

impl LoggedFile {
    /// What `close` does: puts this process's writes in the logs, and shows them to other hosts.
    pub fn flush(&self) -> Result<()> {
        if !self.is_writer.load(Acquire) || self.may_be_plain() {
            return Ok(());
        }
        let is_any_busy = self.drain_idle_lanes()?;
        match self.chain {
            Some(_) if !self.has_unpublished()? => Ok(()),
            // A flattening takes all writes along.
            Some(_) => self.publish_now().or_else(|error| if error == Error::Flattened { Ok(()) } else { Err(error) }),
            None if is_any_busy => self.drain_all(),
            None => Ok(()),
        }
    }

    /// Returns whether a lane was busy, and so left as it is.
    fn drain_idle_lanes(&self) -> Result<bool> {
        let mut is_any_busy = false;
        for mut lane in self.lanes.each() {
            is_any_busy |= lane.is_none();
            let Some(lane) = lane.as_mut().and_then(|lane| lane.as_deref_mut()) else { continue };
            self.drain_own(lane)?;
            // Publishing would otherwise read every frame's header back.
            if let Some(log) = lane.log.as_mut().filter(|_| self.chain.is_some()) {
                let _ = log.summarize(&self.control);
            }
        }
        Ok(is_any_busy)
    }

    /// What `fsync` does, for all that any process on this host has written. The caller syncs the placeholder.
    pub fn sync(&self) -> Result<()> {
        if !self.area.is_writable {
            return Ok(());
        }
        if self.may_be_plain() {
            return Err(Error::Flattened);
        }
        if let Some(chain) = &self.chain {
            self.drain_idle_lanes()?;
            self.publish_now()?;
            self.sync_names()?;
            return chain.sync();
        }
        self.drain_all()?;
        self.sync_on_this_host()
    }

    /// The control file is synced too, lest an old seal on the disk deny what the logs now hold.
    pub(super) fn sync_on_this_host(&self) -> Result<()> {
        self.sync_logs_and(|| self.sync_names().and_then(|()| sync(&*self.control.fd)))
    }

    /// For a file that several hosts use, which has no inline log.
    pub(crate) fn sync_logs(&self) -> Result<()> {
        self.sync_logs_and(|| Ok(()))
    }

    /// A frame is marked as synced only once the bytes that its notes name in other logs are too.
    /// Those were there before it, so the second look at the lengths takes them in.
    fn sync_logs_and(&self, sync_the_rest: impl FnOnce() -> Result<()>) -> Result<()> {
        let unsynced = || self.control.logs().filter(|(_, log)| log.synced < log.length);
        let marks: Vec<_> = unsynced().collect();
        for (_, log) in unsynced().filter(|(_, log)| log.number != INLINE_LOG) {
            // A compaction that removed the log has synced what took its place.
            if let Some(fd) = self.open_own_log(log.number, OFlags::RDWR).tolerate(Errno::NOENT)? {
                sync_data(&*fd)?;
            }
        }
        sync_the_rest()?;
        for (entry, log) in marks.into_iter().map(|(row, log)| (&self.control.row(row).log, log)) {
            if entry.state().is_some_and(|now| now.number == log.number && now.synced < log.length) {
                entry.set_synced(log.number, log.length);
            }
        }
        Ok(())
    }

    pub(crate) fn sync_names(&self) -> Result<()> {
        // A log's name exists before its row does, so equal rows mean equal names.
        let names = self
            .control
            .logs()
            .fold(1u64, |sum, (_, log)| sum.wrapping_add(log.number.wrapping_mul(log.number | 1 << 40)));
        if self.words().names_synced.load(Acquire) != names {
            self.host.files()?.sync()?;
            self.words().names_synced.store(names, Release);
        }
        Ok(())
    }

    pub(super) fn slot_of(&self, lane: &mut Lane) -> Result<usize> {
        if let Some(slot) = lane.slot {
            return Ok(slot);
        }
        let slot = self.seats.take_or_add(&self.control, Kind::Slot, |_| true)?;
        // Its last owner may have died with work half done.
        let drained = self.positions().and_then(|positions| {
            self.control.settle(self.control.head(), positions);
            self.drain_slot(lane, slot)
        });
        drained.inspect_err(|_| self.seats.leave(&self.control, Kind::Slot, slot))?;
        Ok(*lane.slot.insert(slot))
    }

    /// Returns false if the write is to go straight to the log.
    pub(super) fn make_room_in_ring(&self, lane: &mut Lane, len: usize) -> Result<bool> {
        if lane.ring.is_none() {
            // Beyond the process's limit on sizes, allocating a ring would raise SIGXFSZ.
            let has_room = |slot: usize| ((slot + 1) * self.control.label.ring_span()) as u64 <= self.max_size;
            let is_wanted = lane.writes >= self.area.site.options.tuning.direct_writes && !self.host.is_unmappable;
            if !is_wanted || !has_room(self.slot_of(lane)?) {
                return Ok(false);
            }
            let slot = self.slot_of(lane)?;
            match self.rings_or_create().and_then(|rings| Ring::map(&rings, &self.control.label, slot)) {
                Ok(ring) => lane.ring = Some(ring),
                // Without a ring the file still works, and a full disk is reported by the write itself.
                Err(_) => {
                    lane.writes = 0;
                    return Ok(false);
                }
            }
        }
        if !lane.ring.as_ref().is_some_and(|ring| ring.fits(len)) {
            self.drain_own_ring(lane)?;
        }
        Ok(true)
    }

    pub(super) fn rings_or_create(&self) -> Result<Fd> {
        self.words().notices.fetch_or(notice::RINGS, AcqRel);
        self.host.live().open_or_create(&rings_name(self.id()))
    }

    pub(crate) fn open_rings(&self) -> Result<Fd> {
        let name = rings_name(self.id());
        match self.area.is_writable {
            true => self.host.live().open(&name, OFlags::RDONLY),
            false => self.area.live_of(&self.host.name)?.open(&name, OFlags::RDONLY),
        }
    }

    fn drain_own(&self, lane: &mut Lane) -> Result<()> {
        self.drain_own_ring(lane)?;
        self.log_own_note(lane)
    }

    fn drain_own_ring(&self, lane: &mut Lane) -> Result<()> {
        let Some((index, mut ring)) = lane.slot.zip(lane.ring.take_if(|ring| ring.is_in_use())) else { return Ok(()) };
        let slot = &self.control.row(index).slot;
        let fill = slot.fill.load(Acquire);
        let mut records = core::mem::take(&mut lane.records);
        let data = ring.contents(Staged::after(slot.drained.load(Acquire), fill).fill as u32 as usize, &mut records);
        let outcome = self.append_records(lane, &records, data);
        match outcome {
            Ok(()) => {
                slot.drained.fetch_max(fill, AcqRel);
                slot.fill.store(ring.restart(fill), Release);
                // Readers must see the new lap before any byte of it.
                core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
            }
            Err(_) => ring.refuse_more(),
        }
        (lane.ring, lane.records) = (Some(ring), records);
        outcome
    }

    pub(super) fn log_own_note(&self, lane: &mut Lane) -> Result<()> {
        match lane.slot {
            Some(slot) if self.control.row(slot).slot.has_unlogged_note() => {
                self.append(lane, Contents::Nothing).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// `records` say where their bytes are in `data`. Each era gets a frame.
    fn append_records(&self, lane: &mut Lane, records: &[Record], data: &[u8]) -> Result<()> {
        for records in records.chunk_by(|left, right| left.era == right.era) {
            let (first, last) = (records[0], records[records.len() - 1]);
            let data =
                data.get(first.at as usize..last.at as usize + last.len as usize).ok_or_else(|| self.ring_damage())?;
            self.append(lane, Contents::Records { records, data })?;
        }
        Ok(())
    }

    fn ring_damage(&self) -> Error {
        Error::damaged(format_args!("writes in {} fail their checksums", rings_name(self.id())))
    }

    /// Copies a slot's ring up to `fill`. Returns false if it has been drained meanwhile.
    pub(super) fn copy_ring(
        &self,
        index: usize,
        fill: u64,
        rings: &mut Option<Fd>,
        staged: &mut Staged,
    ) -> Result<bool> {
        let copied = match rings {
            Some(rings) => Ok(rings),
            None => self.open_rings().map(|opened| rings.insert(opened)),
        }
        .and_then(|rings| staged.extend(rings, &self.control.label, index, fill));
        core::sync::atomic::fence(Acquire);
        if self.control.row(index).slot.drained.load(Acquire) >= fill {
            return Ok(false);
        }
        copied.tolerate(Errno::NOENT)?;
        (staged.fill == fill).then_some(true).ok_or_else(|| self.ring_damage())
    }

    /// The slot's committed note `seq`, unless it is in a log by now.
    pub(super) fn unlogged_note(&self, index: usize, seq: u64) -> Result<Option<Item>> {
        let slot = &self.control.row(index).slot;
        match slot.note(seq) {
            _ if slot.note_logged.load(Acquire) >= seq => Ok(None),
            None => Err(Error::damaged(format_args!("a note in control file {} fails its checksum", self.id()))),
            note => Ok(note),
        }
    }

    fn drain_slot(&self, lane: &mut Lane, index: usize) -> Result<()> {
        let slot = &self.control.row(index).slot;
        if slot.has_staged_records() {
            let fill = slot.fill.load(Acquire);
            let mut staged = Staged::after(slot.drained.load(Acquire), fill);
            if self.copy_ring(index, fill, &mut None, &mut staged)? {
                self.append_records(lane, &staged.records, &staged.data)?;
                slot.drained.fetch_max(fill, AcqRel);
            }
        }
        if let Some(note) = self.unlogged_note(index, slot.noted.load(Acquire))? {
            self.append_with(lane, Contents::Nothing, core::slice::from_ref(&note))?;
            slot.note_logged.fetch_max(note.first_seq, AcqRel);
        }
        Ok(())
    }

    pub(crate) fn undrained_slots(&self) -> Result<Vec<usize>> {
        self.control.settle(self.control.head(), self.positions()?);
        let rows = self.control.rows().filter(|(_, row)| row.slot.has_staged_records() || row.slot.has_unlogged_note());
        Ok(rows.map(|(index, _)| index).collect())
    }

    /// Drains every writer on this host, living or dead.
    pub(crate) fn drain_all(&self) -> Result<()> {
        self.drain_slots(&self.undrained_slots()?)
    }

    fn drain_slots(&self, slots: &[usize]) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        self.words().seal.store(0, Release);
        self.with_lane(|lane| {
            self.drain_own(lane)?;
            slots.iter().try_for_each(|&slot| self.drain_slot(lane, slot))
        })
    }

    /// Gives up the lane's seats, drained if that is possible.
    pub(super) fn release(&self, mut lane: Lane) -> Result<()> {
        let drained = if self.may_be_plain() { Ok(()) } else { self.drain_own(&mut lane) };
        if let Some(mut log) = lane.log {
            // A summary only saves time.
            let _ = log.summarize(&self.control);
            log.give_back_reserve();
            self.seats.leave(&self.control, Kind::Log, log.row);
        }
        lane.slot.into_iter().for_each(|slot| self.seats.leave(&self.control, Kind::Slot, slot));
        drained
    }

    pub(crate) fn release_lanes(&self) -> Result<()> {
        self.lanes
            .each()
            .flatten()
            .filter_map(|mut lane| lane.take())
            .map(|lane| self.release(*lane))
            .fold(Ok(()), Result::and)
    }

    /// The keeper's visit. `last_seq` is what the previous visit returned.
    pub(crate) fn tidy(&self, last_seq: Option<u64>) -> Result<u64> {
        if self.control.head().has(Head::GONE) {
            return Err(Error::Flattened);
        }
        let is_idle = last_seq == Some(self.control.head().seq());
        let mut slots = self.undrained_slots()?;
        slots.retain(|&slot| is_idle || !self.control.fd.is_locked(Kind::Slot.byte(slot)).unwrap_or(true));
        match self.chain {
            Some(_) if (is_idle || !slots.is_empty() || self.has_abandoned_log()?) && self.has_unpublished()? => {
                self.publish_now()?
            }
            Some(_) => {}
            None => self.drain_slots(&slots)?,
        }
        self.compact_if_worthwhile()?;
        Ok(self.control.head().seq())
    }
}
