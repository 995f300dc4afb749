//! Lanes, and draining: moving writes from rings and notes into logs.
//!
//! A lane is what one write needs to itself: a slot, its ring, and a log. A process has as many as it
//! has writes under way. Anyone may drain any slot into a log of its own, and a write that is logged
//! twice does no harm.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Contents, LogWriter, Logs, slots};
use crate::Result;
use crate::file::view::Staged;
use crate::format::control::Row;
use crate::format::item::{Blob, Item};
use crate::format::record::Record;
use crate::layout::Ring;
use crate::order::{Control, Half, Rows};
use crate::sys::{ATTEMPTS, Taken, TryCell, gave_up, thread_hint};

const MAX_LANES: usize = 64;
/// How many of the files that a process has attached may get rings while they are small.
const EARLY_RINGS: usize = 8;

#[derive(Default)]
pub struct Lane {
    pub slot: Option<usize>,
    pub ring: Option<Ring>,
    pub log: Option<LogWriter>,
    /// Writes so far. The first few go straight to the log, which spares a small file its ring.
    pub writes: u32,
    records: Vec<Record>,
}

pub struct Lanes {
    control: Arc<Control>,
    logs: Arc<Logs>,
    pub slots: Rows,
    has_early_ring: AtomicBool,
    count: AtomicUsize,
    lanes: [TryCell<Option<Box<Lane>>>; MAX_LANES],
}

impl Lanes {
    pub fn new(control: &Arc<Control>, logs: &Arc<Logs>) -> Self {
        let (slots, lanes) = (Rows::new(control, Half::Slot), core::array::from_fn(|_| TryCell::default()));
        Self {
            control: control.clone(),
            logs: logs.clone(),
            slots,
            has_early_ring: false.into(),
            count: 1.into(),
            lanes,
        }
    }

    /// A ring takes its whole space at once, and keeps it while the file is attached. So a few files
    /// get one on trust, and the others once their logs are as large.
    pub fn may_have_ring(&self) -> bool {
        let (control, early) = (&self.control, &self.control.area.root.early_rings);
        if self.has_early_ring.load(Acquire)
            || control.words().logged.load(Acquire) >= control.label.ring().span() as u64
        {
            return true;
        }
        let is_granted =
            early.fetch_update(AcqRel, Acquire, |count| (count < EARLY_RINGS).then_some(count + 1)).is_ok();
        if is_granted && self.has_early_ring.swap(true, AcqRel) {
            early.fetch_sub(1, AcqRel);
        }
        is_granted
    }

    /// Takes a lane that is idle. A thread tends to get the same one, which keeps its strides regular.
    #[inline(always)]
    pub fn take(&self) -> Option<Taken<'_, Option<Box<Lane>>>> {
        match self.count.load(Acquire) {
            1 => self.lanes[0].take(),
            count => self.take_among(count),
        }
    }

    fn take_among(&self, count: usize) -> Option<Taken<'_, Option<Box<Lane>>>> {
        let first = thread_hint() % count;
        (first..count).chain(0..first).find_map(|index| self.lanes[index].take())
    }

    /// Each lane in turn; `None` stands for one that is busy.
    fn each(&self) -> impl Iterator<Item = Option<Taken<'_, Option<Box<Lane>>>>> {
        self.lanes[..self.count.load(Acquire)].iter().map(TryCell::take)
    }

    /// Runs `work` on an idle lane, or else on a new one.
    pub fn with<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        let add = || self.count.fetch_update(AcqRel, Acquire, |count| (count < MAX_LANES).then_some(count + 1)).ok();
        if let Some(mut lane) = self.take().or_else(|| core::iter::from_fn(add).find_map(|_| self.take())) {
            return work(lane.get_or_insert_with(Box::default));
        }
        let mut spare = Lane::default();
        let outcome = work(&mut spare);
        // What it could not drain stays in its slot, for the next owner.
        let _ = self.release(spare);
        outcome
    }

    pub fn slot_of(&self, lane: &mut Lane) -> Result<usize> {
        if let Some(slot) = lane.slot {
            return Ok(slot);
        }
        let mut take = |suits: fn(&Row) -> bool| {
            let slot = self.slots.take_or_add(suits)?;
            // Its last owner may have died with work half done.
            let drained = self.control.finish_last().and_then(|()| self.drain_slot(lane, slot));
            drained.map(|()| slot).inspect_err(|_| self.slots.leave(slot))
        };
        let slot = match take(|_| true) {
            // The slot may be for the truncation that makes room.
            Err(error) if error.is_full() => take(|row| !row.slot.is_undrained()),
            taken => taken,
        }?;
        Ok(*lane.slot.insert(slot))
    }

    /// Appends a frame to the lane's log. The lane's unlogged note rides along.
    pub fn append(&self, lane: &mut Lane, contents: Contents<'_>) -> Result<Blob> {
        let Some(index) = lane.slot else { return self.append_with(lane, contents, &[]) };
        let slot = &self.control.row(index).slot;
        let noted = slot.noted.load(Acquire);
        let blob = self.append_with(lane, contents, slots::unlogged_note(&self.control, index, noted)?.as_slice())?;
        slot.note_logged.fetch_max(noted, AcqRel);
        Ok(blob)
    }

    fn append_with(&self, lane: &mut Lane, contents: Contents<'_>, notes: &[Item]) -> Result<Blob> {
        for _ in ATTEMPTS {
            let log = match &mut lane.log {
                Some(log) => log,
                none => {
                    let log = none.insert(self.logs.take(contents)?);
                    if self.control.area.root.is_ext4() {
                        log.reserve_ahead();
                    }
                    log
                }
            };
            if let Some(blob) = log.append(&self.control, contents, notes)? {
                return Ok(blob);
            }
            self.logs.rows.leave(log.row);
            lane.log = None;
        }
        Err(gave_up("appending to a log"))
    }

    /// `records` say where their bytes are in `data`. Each era gets a frame.
    fn append_records(&self, lane: &mut Lane, records: &[Record], data: &[u8]) -> Result<()> {
        for records in records.chunk_by(|left, right| left.era == right.era) {
            let (first, last) = (records[0], records[records.len() - 1]);
            let data = data.get(first.at as usize..last.at as usize + last.len as usize);
            self.append(
                lane,
                Contents::Records { records, data: data.ok_or_else(|| slots::ring_damage(&self.control))? },
            )?;
        }
        Ok(())
    }

    pub fn drain_ring(&self, lane: &mut Lane) -> Result<()> {
        let Some((index, mut ring)) = lane.slot.zip(lane.ring.take_if(|ring| ring.is_in_use())) else { return Ok(()) };
        let slot = &self.control.row(index).slot;
        let fill = slot.fill.load(Acquire);
        let mut records = core::mem::take(&mut lane.records);
        let (staged, data) = ring.contents(Staged::after(slot.drained.load(Acquire), fill).fill as u32 as usize);
        records.clear();
        records.extend(staged.iter().map(|each| Record::unstage(each)));
        let outcome = self.append_records(lane, &records, data);
        match outcome {
            Ok(()) => {
                slot.drained.fetch_max(fill, AcqRel);
                slot.fill.store(ring.restart(fill), Release);
                // Readers must see the new lap before any byte of it.
                core::sync::atomic::fence(SeqCst);
            }
            Err(_) => ring.refuse_more(),
        }
        (lane.ring, lane.records) = (Some(ring), records);
        outcome
    }

    pub fn drain_note(&self, lane: &mut Lane) -> Result<()> {
        let has_note = lane.slot.is_some_and(|slot| self.control.row(slot).slot.has_unlogged_note());
        if has_note { self.append(lane, Contents::Nothing).map(drop) } else { Ok(()) }
    }

    fn drain_lane(&self, lane: &mut Lane) -> Result<()> {
        self.drain_ring(lane).and_then(|()| self.drain_note(lane))
    }

    fn drain_slot(&self, lane: &mut Lane, index: usize) -> Result<()> {
        let slot = &self.control.row(index).slot;
        if slot.has_staged_records() {
            let fill = slot.fill.load(Acquire);
            let mut staged = Staged::after(slot.drained.load(Acquire), fill);
            if slots::copy_ring(&self.control, index, fill, &mut None, &mut staged)? {
                self.append_records(lane, &staged.records, &staged.data)?;
                slot.drained.fetch_max(fill, AcqRel);
            }
        }
        if let Some(note) = slots::unlogged_note(&self.control, index, slot.noted.load(Acquire))? {
            self.append_with(lane, Contents::Nothing, core::slice::from_ref(&note))?;
            slot.note_logged.fetch_max(note.first_seq, AcqRel);
        }
        Ok(())
    }

    /// Drains this process's lanes. Returns whether one was busy, and so left as it is.
    pub fn drain_idle(&self) -> Result<bool> {
        let mut is_any_busy = false;
        for mut lane in self.each() {
            is_any_busy |= lane.is_none();
            let Some(lane) = lane.as_mut().and_then(|lane| lane.as_deref_mut()) else { continue };
            self.drain_lane(lane)?;
            // Publishing would otherwise read every frame's header back.
            if let Some(log) = lane.log.as_mut().filter(|_| self.control.host.is_shared) {
                let _ = log.summarize(&self.control);
            }
        }
        Ok(is_any_busy)
    }

    /// Drains every writer on this host, living or dead.
    pub fn drain_all(&self) -> Result<()> {
        self.drain_slots(&slots::undrained(&self.control)?)
    }

    pub fn drain_slots(&self, slots: &[usize]) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        self.control.words().seal.store(0, Release);
        self.with(|lane| {
            self.drain_lane(lane).and_then(|()| slots.iter().try_for_each(|&slot| self.drain_slot(lane, slot)))
        })
    }

    /// Gives up the lane's rows, drained if that is possible.
    fn release(&self, mut lane: Lane) -> Result<()> {
        let drained = if self.control.is_gone() { Ok(()) } else { self.drain_lane(&mut lane) };
        if let Some(mut log) = lane.log {
            // A summary only saves time.
            let _ = log.summarize(&self.control);
            log.give_back_reserve();
            self.logs.rows.leave(log.row);
        }
        lane.slot.into_iter().for_each(|slot| self.slots.leave(slot));
        drained
    }

    pub fn release_all(&self) -> Result<()> {
        self.each()
            .flatten()
            .filter_map(|mut lane| lane.take())
            .map(|lane| self.release(*lane))
            .fold(Ok(()), Result::and)
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        if *self.has_early_ring.get_mut() {
            self.control.area.root.early_rings.fetch_sub(1, AcqRel);
        }
    }
}
