//! Landing a file's pending writes, whoever made them, in the order in which they were accepted.
//!
//! A lander may be killed at any point, and the next one goes on. Writes at offsets can be made twice.
//! An append cannot, so the entry says beforehand which are about to be made, and where the file ends.

use alloc::collections::BinaryHeap;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::Resource;

use super::board::{Board, Held, ring_name};
use super::laps::is_poor;
use super::outlet::{Outlet, Reopened};
use crate::format::board::{Entry, LARGE_RING, fill, is_append, step};
use crate::format::record::Record;
use crate::sys::{Stat, Time, monotonic_nanos, read_full};
use crate::{Error, Result};

/// Bounds a lander's memory.
const BATCH_BYTES: usize = 1 << 20;
/// Between hosts, a gap costs more than memory does.
const SHARED_BATCH_BYTES: usize = 2 * LARGE_RING.bytes;
/// Buffering does not pay if so many landings in a row are forced after fewer writes than this, or save no calls.
const POOR_LANDINGS: u64 = 8;
const FEW_WRITES: usize = 32;

/// One lane's pending records, and how many of them have been dealt with.
pub(super) struct Queue {
    pub lane: usize,
    /// The fill before the first of them.
    pub fill: u64,
    pub records: Vec<Record>,
    done: usize,
}

impl Queue {
    fn next(&self) -> Option<&Record> {
        self.records.get(self.done)
    }
}

/// Writes that land together, with their lanes, and their bytes one after another.
struct Batch {
    records: Vec<Record>,
    lanes: Vec<usize>,
    data: Vec<u8>,
}

/// The right to land all of one file's lanes.
pub(super) struct Landing<'a> {
    pub board: &'a Board,
    pub entry: &'a Entry,
    pub inode: u64,
    _turn: Held<'a>,
}

impl Board {
    /// `None` if the file is not buffered.
    pub(super) fn landing(&self, inode: u64, waits: bool) -> Result<Option<Landing<'_>>> {
        let _turn = self.sole_turn(inode, waits)?;
        Ok(self.entry(inode).map(|entry| Landing { board: self, entry, inode, _turn }))
    }

    /// `None` if the lane has none.
    pub(super) fn queue(&self, lane: usize, limit: u64) -> Result<Option<Queue>> {
        let pending = self.slots[lane].pending_up_to(limit);
        if pending.is_empty() {
            return Ok(None);
        }
        let mut staged = vec![0; pending.len() * Record::STAGED_LEN];
        self.read_ring(lane, pending.start * Record::STAGED_LEN, &mut staged)?;
        let records: Vec<_> = staged.chunks_exact(Record::STAGED_LEN).map(Record::unstage).collect();
        let mut end = records[0].at as usize;
        let follows = |record: &Record| {
            record.len > 0
                && record.at as usize == core::mem::replace(&mut end, record.at as usize + record.len as usize)
        };
        if !records.iter().all(follows) || end > LARGE_RING.bytes {
            return Err(Error::damaged(format_args!("{} under .shunt is malformed", ring_name(lane))));
        }
        Ok(Some(Queue { lane, fill: limit >> 32 << 32 | pending.start as u64, records, done: 0 }))
    }

    pub(super) fn read_ring(&self, lane: usize, at: usize, bytes: &mut [u8]) -> Result<()> {
        match read_full(&*self.open_ring(lane)?, bytes, at as u64)? == bytes.len() {
            true => Ok(()),
            false => Err(Error::damaged(format_args!("{} under .shunt is cut short", ring_name(lane)))),
        }
    }

    /// Before a call on the file of `base`: lands all that is pending. If it `ends`, or if such
    /// calls come so often that buffering does not pay, the file is plain afterwards.
    pub fn land(&self, base: BorrowedFd<'_>, ends: bool) -> Result<()> {
        self.by_leave(|| self.land_once(base, ends))
    }

    fn could_meet_size_limit(&self, file: &Stat) -> bool {
        let lanes = || self.lanes_of(file.identity.inode).map(|lane| self.slots[lane].end.load(Acquire));
        let furthest = || lanes().filter(|&end| end != u64::MAX).fold(file.size, u64::max);
        let reach = || furthest() + (lanes().count() * LARGE_RING.bytes) as u64;
        rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < reach())
    }

    fn land_once(&self, base: BorrowedFd<'_>, ends: bool) -> Result<()> {
        let stat = Stat::of(base)?;
        if stat.device == self.device
            && self.could_meet_size_limit(&stat)
            && !self.have_others_land(stat.identity.inode)
        {
            let why = "nobody lands its pending writes, and `ulimit -f` keeps this process from it";
            return Err(Error::explained(Errno::FBIG, why));
        }
        let landing = (stat.device == self.device).then(|| self.landing(stat.identity.inode, true)).transpose()?;
        let Some(landing) = landing.flatten() else { return Ok(()) };
        // The file of a killed writer was removed, and this one has its inode number.
        if !landing.entry.identity().matches(stat.identity) {
            return landing.end_with(|| Ok(()));
        }
        let can_write = rustix::fs::fcntl_getfl(base)?.intersects(OFlags::WRONLY | OFlags::RDWR);
        let (writers, reopened) = ((!can_write).then(|| self.reach(stat.identity)).flatten(), Reopened::default());
        landing.on_demand(&landing.visitors_outlet(writers.as_ref().map_or(base, AsFd::as_fd), &reopened)?, ends)
    }
}

/// What one landing did.
pub struct Landed {
    pub writes: usize,
    /// The system calls that they took.
    pub calls: usize,
}

impl Landing<'_> {
    /// For a lander that closes `reopened` again at once. Where one process writes the file, inotify's watchers
    /// would take that for its end.
    pub fn visitors_outlet<'a>(&'a self, base: BorrowedFd<'a>, reopened: &'a Reopened) -> Result<Outlet<'a>> {
        let mut processes =
            self.board.lanes_of(self.inode).map(|lane| self.board.slots[lane].owner.load(Acquire) >> 32);
        let first = processes.next();
        Ok(self.board.outlet(base, reopened)?.discreet(processes.all(|process| Some(process) == first)))
    }

    pub fn on_demand(&self, outlet: &Outlet<'_>, ends: bool) -> Result<()> {
        if !ends {
            let poor = match self.land(outlet)? {
                Landed { writes: 0, .. } => return Ok(()),
                Landed { writes, calls } if writes < FEW_WRITES || is_poor(writes, calls) => {
                    self.entry.poor_landings.load(Acquire) + 1
                }
                _ => 0,
            };
            self.entry.poor_landings.store(poor, Release);
            if poor < POOR_LANDINGS {
                return Ok(());
            }
        }
        self.end_with(|| self.land(outlet).map(drop))
    }

    /// Makes the file plain, once `land` has dealt with all that its lanes have accepted.
    pub fn end_with(&self, land: impl FnOnce() -> Result<()>) -> Result<()> {
        let members = self.board.members(self.inode)?;
        let lanes: Vec<_> = self.board.lanes_of(self.inode).collect();
        lanes.iter().for_each(|&lane| self.board.close_lane(lane));
        land().map(|()| self.board.remove_lanes(self.inode, &lanes, &members))
    }

    /// Writers that die would else keep their lanes and their space for as long as another one lives.
    pub fn drop_dead_lanes_after(&self, land: impl FnOnce() -> Result<()>) -> Result<()> {
        land()?;
        let (board, members) = (self.board, self.board.members(self.inode)?);
        // A writer may accept one more write just before it dies.
        let is_spent = |&lane: &usize| board.is_owned(lane) == Ok(false) && board.slots[lane].pending().is_empty();
        let dead: Vec<_> = board.lanes_of(self.inode).filter(is_spent).collect();
        if !dead.is_empty() {
            dead.iter().for_each(|&lane| board.close_lane(lane));
            board.remove_lanes(self.inode, &dead, &members);
        }
        Ok(())
    }

    /// After a failure the writes stay pending, and no more are accepted.
    pub fn land(&self, outlet: &Outlet<'_>) -> Result<Landed> {
        let close = |error: &Error| {
            if error.errno() != Errno::MFILE {
                self.board.lanes_of(self.inode).for_each(|lane| self.board.close_lane(lane));
            }
        };
        match self.try_to_land(outlet).inspect_err(close) {
            Err(error) if error.is_full() => {
                self.board.drop_ballast(self.inode);
                self.try_to_land(outlet)
            }
            outcome => outcome,
        }
    }

    fn try_to_land(&self, outlet: &Outlet<'_>) -> Result<Landed> {
        outlet.check_leave().and_then(|()| self.finish_step(outlet))?;
        // A write that is later than one which this misses is later than this time too.
        // Closed lanes take no more, and may be from another machine or boot.
        let is_open = |lane: usize| self.board.slots[lane].fill() & fill::CLOSED == 0;
        let has_clock =
            self.entry.clock.load(Acquire) == self.board.clock && self.board.lanes_of(self.inode).any(is_open);
        let now = if has_clock { monotonic_nanos() } else { self.pause() };
        let mut queues = self.queues(|lane| self.board.slots[lane].fill())?;
        queues.iter_mut().for_each(|queue| queue.records.retain(|record| record.seq <= now));
        let (writes, mut calls) = (queues.iter().map(|queue| queue.records.len()).sum(), 0);
        while let Some(batch) = self.next_batch(&mut queues)? {
            for lane in self.board.lanes_of(self.inode) {
                let (slot, queue) = (&self.board.slots[lane], queues.iter().find(|queue| queue.lane == lane));
                let next = queue.map_or_else(|| slot.landed.load(Acquire), |queue| queue.fill + queue.done as u64);
                slot.next_landed.store(next, Release);
            }
            if is_append(&batch.records[0]) {
                self.entry.busy_at.store(Time::now().0, Release);
                self.entry.append_from.store(Stat::of(outlet.base)?.size, Release);
                self.entry.step.store(step::APPENDING, Release);
                self.append(outlet, &batch, 0)?;
                calls += 1;
            } else {
                let (records, writers) = (batch.records.iter().copied(), self.entry.writers.load(Acquire));
                calls += outlet.put(records, &batch.data, writers, None, &self.entry.busy_at)?;
                self.note_state(outlet)?;
            }
            self.mark();
        }
        Ok(Landed { writes, calls })
    }

    /// For a write that no pending one overlaps.
    pub fn write_beside(&self, outlet: &Outlet<'_>, offset: u64, data: &[u8]) -> Result<()> {
        self.finish_step(outlet)?;
        let record = Record { seq: 0, offset, len: data.len() as u32, at: 0, era: 0 };
        outlet.put(core::iter::once(record), data, 1, None, &self.entry.busy_at).and(self.note_state(outlet)).map(drop)
    }

    /// For a lander that cannot read the writers' clock: no write may come while it works.
    fn pause(&self) -> u64 {
        self.board.lanes_of(self.inode).for_each(|lane| self.board.close_lane(lane));
        u64::MAX
    }

    /// Completes what a lander left half done.
    pub fn finish_step(&self, outlet: &Outlet<'_>) -> Result<()> {
        if self.entry.step.load(Acquire) == step::APPENDING {
            let mut queues = self.queues(|lane| self.board.slots[lane].next_landed.load(Acquire))?;
            if let Some(batch) = self.next_batch(&mut queues)? {
                let done = outlet.appended(self.entry.append_from.load(Acquire), &batch.records, &batch.data)?;
                self.append(outlet, &batch, done)?;
            }
        }
        if self.entry.step.load(Acquire) != step::NONE {
            self.mark();
        }
        Ok(())
    }

    fn append(&self, outlet: &Outlet<'_>, batch: &Batch, done: usize) -> Result<()> {
        outlet.append(&batch.data[done..])?;
        let mut end = self.note_state(outlet)?.saturating_sub(batch.data.len() as u64);
        for (record, &lane) in batch.records.iter().zip(&batch.lanes) {
            end += u64::from(record.len);
            self.board.slots[lane].append_end.store(end, Release);
        }
        Ok(())
    }

    /// Returns the size.
    pub fn note_state(&self, outlet: &Outlet<'_>) -> Result<u64> {
        let stat = Stat::of(outlet.base)?;
        self.entry.seen_size.store(stat.size, Release);
        self.entry.seen_modified.store(stat.modified.0, Release);
        self.entry.busy_at.store(0, Release);
        Ok(stat.size)
    }

    fn mark(&self) {
        self.entry.step.store(step::MARKING, Release);
        for slot in self.board.lanes_of(self.inode).map(|lane| &self.board.slots[lane]) {
            slot.landed.store(slot.next_landed.load(Acquire), Release);
        }
        self.entry.step.store(step::NONE, Release);
    }

    /// Each lane's pending records, up to the fill that `limit` gives.
    pub fn queues(&self, limit: impl Fn(usize) -> u64) -> Result<Vec<Queue>> {
        self.board.lanes_of(self.inode).filter_map(|lane| self.board.queue(lane, limit(lane)).transpose()).collect()
    }

    /// The earliest writes that are all appends, or none.
    fn next_batch(&self, queues: &mut [Queue]) -> Result<Option<Batch>> {
        let starts: Vec<_> = queues.iter().map(|queue| queue.done).collect();
        let (mut picked, mut len) = (Vec::<(usize, Record)>::new(), 0);
        let rank = |queues: &[Queue], index: usize| queues[index].next().map(|record| Reverse((record.seq, index)));
        let mut heads: BinaryHeap<_> = (0..queues.len()).filter_map(|index| rank(queues, index)).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            let record = queues[index].records[queues[index].done];
            if len >= if self.board.is_shared { SHARED_BATCH_BYTES } else { BATCH_BYTES }
                || picked.first().is_some_and(|(_, first)| is_append(first) != is_append(&record))
            {
                break;
            }
            picked.push((index, record));
            (len, queues[index].done) = (len + record.len as usize, queues[index].done + 1);
            heads.extend(rank(queues, index));
        }
        let Some(&(first, _)) = picked.first() else { return Ok(None) };
        let is_as_read = picked.iter().all(|&(index, _)| index == first);

        let (mut read, mut places) = (Vec::with_capacity(len), Vec::new());
        for (queue, start) in queues.iter().zip(starts) {
            let (records, from) = (&queue.records[start..queue.done], read.len());
            let at = records.first().map_or(0, |first| first.at as usize);
            read.resize(from + records.iter().map(|record| record.len as usize).sum::<usize>(), 0);
            if !records.is_empty() {
                self.board.read_ring(queue.lane, LARGE_RING.data_at() + at, &mut read[from..])?;
            }
            places.push(from.wrapping_sub(at));
        }
        let bytes = |&(index, record): &(usize, Record)| {
            &read[places[index].wrapping_add(record.at as usize)..][..record.len as usize]
        };
        let data = if is_as_read { read } else { picked.iter().map(bytes).collect::<Vec<_>>().concat() };
        let (lanes, records) = picked.into_iter().map(|(index, record)| (queues[index].lane, record)).unzip();
        Ok(Some(Batch { records, lanes, data }))
    }
}
