//! One lane of a buffered file: joining it, accepting a write, and landing the ring.
//!
//! Each slot says where its ring's writes lie, so that an owner can tell whether it may land them without the others.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::board::{Board, OwnedRing, ring_name};
use super::crowd::{Crowd, Gait, Round};
use super::landing::{Landed, Landing};
use super::laps::Laps;
use super::outlet::{Outlet, SMALLEST_CROWD};
use super::{order, overlap};
use crate::format::board::*;
use crate::format::record::Record;
use crate::rights::Need;
use crate::sys::{HUGE_PAGE, Stat, Time, monotonic_nanos, write_full};
use crate::{Error, Result};

/// Where a write goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Offset(u64),
    /// At the descriptor's position, which then moves past the write.
    Position,
    End,
}

/// Where a descriptor's next write goes, and how far that is from its last. It is only a hint.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pattern {
    pub offset: u64,
    pub len: u64,
    pub stride: u64,
}

const MOST_MISSES: u32 = 8;
/// A write off the track is taken for a header's after so many on it.
const BETWEEN_HEADERS: u64 = 16;
const CACHED_BYTES: usize = 256 << 10;

pub struct Lane {
    pub owned: OwnedRing,
    /// What the slot's word was when this process last saw it.
    word: u128,
    /// Where the last write began and ended, how many blocks the lap's writes have touched, and how many huge pages they have left.
    last: (u64, u64),
    blocks: u64,
    huge_pages: u64,
    due: Due,
    track: Track,
    /// How far along its track the lane was at its last header.
    header_at: u64,
    crowd: Crowd,
    /// Present if hosts share the file, and join their rings' strides before those land.
    laps: Option<Laps>,
    /// How many of the ring's bytes are strides that wait for those.
    strided: usize,
    /// Where the furthest of those began, from which they go on after a header.
    furthest: u64,
}

/// What a lane knows of its track.
#[derive(Default)]
struct Track {
    /// The offset and length of a write that is known to be on it.
    next: (u64, usize),
    stride: u64,
    /// How often in this lap that guess was wrong.
    misses: u32,
}

/// Why a ring is to land before it is full.
#[derive(Clone, Copy)]
enum Due {
    No,
    /// More would push the first writes out of the processor's cache.
    Soon,
    /// The last write has left a huge page of the file, which ends here. The page cache gives that as a whole only if
    /// the file covers it, and no part of it has been written. So the file grows to this boundary now,
    /// and the last write stays for the next lap.
    ButTheLast(u64),
}

impl Lane {
    /// Adds a lane to the file of `base`, which is at `path` from the store's root.
    pub fn join(board: &Board, base: BorrowedFd<'_>, stat: &Stat, path: &[u8], pattern: Pattern) -> Result<Self> {
        let mut lane = Self {
            owned: board.take_ring()?,
            word: 0,
            last: (pattern.offset.wrapping_sub(pattern.stride), 0),
            blocks: 0,
            huge_pages: 0,
            due: Due::No,
            track: Track::default(),
            header_at: pattern.offset,
            crowd: Crowd::default(),
            strided: 0,
            furthest: pattern.offset.saturating_sub(pattern.stride),
            laps: board.is_shared.then_some(if board.is_on_network { Laps::Trial } else { Laps::Local }),
        };
        // A second lane may come before this one's writes show their stride.
        let (slot, Pattern { offset, len, stride }) = (&board.slots[lane.owned.lane], pattern);
        for (word, value) in
            [(&slot.start, offset), (&slot.end, offset.saturating_add(len)), (&slot.len, len), (&slot.stride, stride)]
        {
            word.store(value, Release);
        }
        match lane.add_to(board, base, stat, path) {
            Ok(()) => Ok(lane),
            Err(error) => {
                board.give_back(lane.owned);
                Err(error)
            }
        }
    }

    fn add_to(&mut self, board: &Board, base: BorrowedFd<'_>, stat: &Stat, path: &[u8]) -> Result<()> {
        let (lane, inode) = (self.owned.lane, stat.identity.inode);
        let (slot, path) = (&board.slots[lane], [&path[..path.len().min(PATH_LEN - 1)], &[0]]);
        if let Some(on_network) = self.owned.ring.file() {
            write_full(&**on_network, &path, PATH_AT)?;
        } else {
            let file = board.dir.open(&ring_name(lane), OFlags::RDWR)?;
            file.allocate(PATH_AT, PATH_LEN as u64 + BALLAST_LEN)?;
            write_full(&file, &path, PATH_AT)?;
        }
        slot.owner
            .store(u64::from(rustix::process::getpid().as_raw_pid() as u32) << 32 | base.as_raw_fd() as u64, Release);

        let _members = board.members(inode)?;
        let others: Vec<_> = board.lanes_of(inode).map(|other| &board.slots[other]).collect();
        let claim = |entry: &&Entry| entry.inode.compare_exchange(0, inode, AcqRel, Relaxed).is_ok();
        let entry = board.entry(inode).or_else(|| board.entries.iter().find(claim)).ok_or(Errno::NFILE)?;
        if others.is_empty() {
            entry.birth.store(stat.identity.birth, Release);
            entry.clock.store(board.clock, Release);
            entry.seen_size.store(stat.size, Release);
            entry.began_at.store(Time::now().0, Release);
            let counts = [
                &entry.writers,
                &entry.track_stride,
                &entry.step,
                &entry.poor_landings,
                &entry.seen_modified,
                &entry.busy_at,
                &entry.changed_at,
            ];
            counts.iter().for_each(|word| word.store(0, Release));
        } else if board.clock == 0 || entry.clock.load(Acquire) != board.clock {
            return Err(Error::explained(Errno::NOTSUP, "its writers have no clock in common"));
        } else if !entry.identity().matches(stat.identity)
            || others.iter().any(|other| other.fill() & fill::CLOSED != 0 && !other.pending().is_empty())
        {
            return Err(Error::explained(Errno::BUSY, "earlier writes have not landed"));
        }
        entry.seen_modified.fetch_max(stat.modified.0, AcqRel);
        entry.writers.fetch_max(others.len() as u64 + 1, AcqRel);
        self.crowd.look(entry);
        let flags = order::admit(entry, &others);

        let start = self.owned.ring.restart(slot.fill());
        [&slot.landed, &slot.next_landed].iter().for_each(|word| word.store(start, Release));
        [&slot.track, &slot.append_end, &slot.busy_at].iter().for_each(|word| word.store(0, Release));
        self.word = u128::from(NO_POSITION) << 64 | u128::from(start | flags);
        slot.word.store(self.word, SeqCst);
        board.files[lane].store(inode, SeqCst);
        board.announce();
        // Plain writes that ended before this moment have not noted themselves.
        if !board.is_shared
            && let Ok(stat) = Stat::of(base)
        {
            entry.see(&stat);
        }
        Ok(())
    }

    /// Takes in what others have done to the slot's word.
    pub fn look(&mut self, slot: &Slot) {
        self.word = slot.word.load(SeqCst);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.word as u64 & fill::CLOSED != 0
    }

    #[inline]
    pub fn position(&self) -> Option<u64> {
        Some((self.word >> 64) as u64).filter(|&position| position != NO_POSITION)
    }

    /// Fails if another thread or process has changed the slot's word.
    #[inline]
    fn swap(&mut self, slot: &Slot, position: u64, fill: u64) -> bool {
        let next = u128::from(position) << 64 | u128::from(fill);
        let swapped = slot.word.compare_exchange(self.word, next, SeqCst, Acquire);
        self.word = swapped.map_or_else(|found| found, |_| next);
        swapped.is_ok()
    }

    #[inline]
    pub fn set_position(&mut self, slot: &Slot, position: u64) -> bool {
        position <= LARGEST_FILE && self.swap(slot, position, self.word as u64)
    }

    /// The right that a write needs. `None` if the kernel has the position.
    #[inline(always)]
    pub fn need(&self, place: Place, len: usize) -> Option<Need> {
        let part = self.offset_of(place).map(|offset| Need::Part { offset, len: len as u64 });
        if place == Place::End { Some(Need::Whole) } else { part }
    }

    #[inline(always)]
    fn offset_of(&self, place: Place) -> Option<u64> {
        match place {
            Place::Offset(offset) => Some(offset),
            Place::Position => self.position(),
            Place::End => None,
        }
    }

    pub fn is_in_step(&self) -> bool {
        self.laps == Some(Laps::Long)
    }

    pub fn is_empty(&self) -> bool {
        self.blocks == 0
    }

    /// Whether a long run of strides goes on at `offset`, but at another place within the stride.
    pub fn shifts_stride(&self, slot: &Slot, offset: u64, len: u64) -> bool {
        const LONG: usize = 16;
        let stride = slot.stride.load(Relaxed);
        let is_run = stride > len && slot.len.load(Relaxed) == len && slot.pending().len() >= LONG;
        is_run && offset.checked_sub(self.last.0).is_some_and(|step| !step.is_multiple_of(stride))
    }

    /// Whether a write goes back for once, after many on the track.
    pub fn is_at_header(&self, place: Place) -> bool {
        self.word as u64 & fill::TRACKED != 0
            && self.track.next.0 >= self.header_at + BETWEEN_HEADERS * self.track.stride
            && self.offset_of(place).is_some_and(|offset| offset < self.last.0)
    }

    /// Puts that straight into the file, and returns whether it has. In the ring it would take all lanes off their tracks.
    pub fn write_header(
        &mut self,
        board: &Board,
        inode: u64,
        outlet: &Outlet<'_>,
        place: Place,
        parts: &[&[u8]],
    ) -> bool {
        let (slot, Some(offset)) = (&board.slots[self.owned.lane], self.offset_of(place)) else { return false };
        let data = parts.concat();
        let range = offset..offset + data.len() as u64;
        let write = |landing: Landing<'_>| landing.write_beside(outlet, offset, &data).is_ok();
        let is_apart = |_: &Landing<'_>| !board.may_have_pending_in(inode, &range);
        self.header_at = self.track.next.0;
        board.landing(inode, false).ok().flatten().filter(is_apart).is_some_and(write)
            && (place != Place::Position || self.set_position(slot, range.end))
    }

    /// Lets the lane write `len` bytes at `place`, on a track or else with the time.
    pub fn find_order(&mut self, board: &Board, inode: u64, place: Place, len: usize) -> Result<()> {
        let offset = self.offset_of(place);
        if self.word as u64 & fill::TRACKED == 0 || offset.is_some_and(|offset| (offset, len) == self.track.next) {
            return Ok(());
        }
        let (_members, slot) = (board.members(inode)?, &board.slots[self.owned.lane]);
        let all: Vec<_> = board.lanes_of(inode).map(|lane| &board.slots[lane]).collect();
        match board.entry(inode).zip(offset).filter(|_| self.track.misses < MOST_MISSES) {
            Some((entry, offset)) if order::is_on_track(entry, slot, &all, offset, len as u64) => {
                self.track = Track {
                    next: (offset, len),
                    stride: entry.track_stride.load(Acquire),
                    misses: self.track.misses + 1,
                };
            }
            _ => order::time_all(&all),
        }
        self.look(slot);
        Ok(())
    }

    /// Whether other writers' rings are to land with this one as soon as it has this write.
    #[inline(always)]
    pub fn ends_lap_with(&self, place: Place, len: usize) -> bool {
        self.laps.zip(self.offset_of(place)).is_some_and(|(laps, offset)| {
            let step = offset.wrapping_sub(if offset > self.furthest { self.furthest } else { self.last.0 });
            laps.end_with(offset, len, step, self.owned.ring.used() - self.strided + len)
        })
    }

    /// Accepts a write, or does nothing: if it does not fit, may be off its track, or the slot's word has changed.
    #[inline(always)]
    pub fn try_write(&mut self, slot: &Slot, place: Place, parts: &[&[u8]], len: usize) -> bool {
        let (position, low) = ((self.word >> 64) as u64, self.word as u64);
        let offset = match place {
            Place::Offset(offset) => offset,
            Place::Position => position,
            Place::End => self.last.1,
        };
        if offset > LARGEST_FILE || self.is_closed() || !matches!(self.due, Due::No) || !self.owned.ring.fits(len) {
            return false;
        }
        if low & fill::TRACKED != 0 && (offset, len) != self.track.next {
            return false;
        }
        let end = offset + len as u64;
        let is_in_last_block = !self.is_empty() && offset / BLOCK == (self.last.1 - 1) / BLOCK;
        let blocks = self.blocks + (end - 1) / BLOCK - offset / BLOCK + u64::from(!is_in_last_block);
        if blocks > BLOCKS_A_RING && self.laps.is_none() {
            return false;
        }
        let ring = &mut self.owned.ring;
        let (sum, fill) = (ring.copy(parts), ring.next_fill());
        let time = if low & fill::TIMED == 0 { 0 } else { monotonic_nanos() };
        ring.stage(time, era(fill, place == Place::End), offset, len, sum);
        self.note_range(slot, if place == Place::End { (0, u64::MAX) } else { (offset, end) }, fill as u32);
        if !self.swap(slot, if place == Place::Position { end } else { position }, fill | low & fill::FLAGS) {
            return false;
        }
        self.owned.ring.advance(len);
        self.due = match offset.wrapping_sub(self.last.1) {
            gap if self.laps.is_some() => {
                self.furthest = self.furthest.max(offset);
                self.strided += if (1..LARGEST_FILE).contains(&gap) { len } else { 0 };
                Due::No
            }
            1.. if (end - 1) / HUGE_PAGE > (self.last.1.wrapping_sub(1)) / HUGE_PAGE && !self.is_empty() => {
                self.leave_huge_page(slot, offset..end)
            }
            0 if self.owned.ring.used() >= CACHED_BYTES => Due::Soon,
            _ => Due::No,
        };
        (self.last, self.blocks, self.track.next.0) = ((offset, end), blocks, offset + self.track.stride);
        true
    }

    #[inline(never)]
    fn leave_huge_page(&mut self, slot: &Slot, write: Range<u64>) -> Due {
        self.huge_pages += 1;
        match self.crowd.ends_lap(self.gait(slot), self.last.1 - 1, write) {
            true => Due::ButTheLast(self.last.1.next_multiple_of(HUGE_PAGE)),
            false => Due::No,
        }
    }

    fn gait(&self, slot: &Slot) -> Gait {
        Gait::of(slot, self.owned.ring.used() as u64, self.huge_pages)
    }

    /// Widens what the slot says of the lap's writes, to cover the `count`th.
    #[inline(always)]
    fn note_range(&self, slot: &Slot, (start, end): (u64, u64), count: u32) {
        let (is_alike, step) = (slot.len.load(Relaxed) == end - start, start.wrapping_sub(self.last.0));
        if count == 1 {
            // A single write has any stride, and the last lap's is the likeliest.
            slot.start.store(start, Release);
            slot.end.store(end, Release);
            return slot.len.store(end - start, Release);
        }
        if !is_alike || step != slot.stride.load(Relaxed) {
            let is_second = count == 2 && start > self.last.0 && slot.start.load(Relaxed) == self.last.0;
            slot.stride.store(if is_alike && is_second { step } else { 0 }, Release);
        }
        slot.start.store(start.min(slot.start.load(Relaxed)), Release);
        slot.end.store(end.max(slot.end.load(Relaxed)), Release);
    }

    /// Lands the ring, and starts its next lap. Returns the number of writes, and of the calls that they took.
    /// Unless this `is_final`, the last write may stay.
    pub fn land(&mut self, board: &Board, inode: u64, outlet: &Outlet<'_>, is_final: bool) -> Result<(usize, usize)> {
        let slot = &board.slots[self.owned.lane];
        let Some(entry) = board.entry(inode) else { return Ok((0, 0)) };
        outlet.check_leave()?;
        let writes = slot.pending().len();
        let boundary = match self.due {
            Due::ButTheLast(boundary) if !is_final => Some(boundary),
            _ => None,
        };
        let round = Round { board, entry, inode, own: slot, gait: self.gait(slot), boundary };
        let pays = self.laps.is_some() || self.crowd.land(&round, outlet)?;
        let calls = self.land_rest(board, entry, inode, outlet, boundary, is_final)?;
        self.laps = self.laps.map(|laps| laps.after(writes, calls));
        Ok((writes, if pays { calls } else { writes }))
    }

    /// Returns the number of calls. With a `boundary`, the file grows to that and the last write may stay.
    fn land_rest(
        &mut self,
        board: &Board,
        entry: &Entry,
        inode: u64,
        outlet: &Outlet<'_>,
        boundary: Option<u64>,
        is_final: bool,
    ) -> Result<usize> {
        let slot = &board.slots[self.owned.lane];
        let turn = board.shared_turn(inode)?;
        if board.files[self.owned.lane].load(SeqCst) != inode {
            return Ok(0);
        }
        let pending = slot.pending();
        let (staged, data) = self.owned.ring.contents(pending.start);
        let may_stay = |last: &Record| boundary.is_some() && last.at >= last.len;
        let staying = staged.last().map(|last| Record::unstage(last)).filter(may_stay);
        let staying = staying.map(|last| (last, Vec::from(&data[last.at as usize..])));
        let records = staged[..staged.len() - usize::from(staying.is_some())].iter().map(|each| Record::unstage(each));
        let prepare = || self.prepare_long_lap(slot, is_final);
        let mut put = || {
            let Some(first) = records.clone().next() else { return Ok(0) };
            let writers = entry.writers.load(Acquire);
            let outlet = outlet.doing(&prepare);
            let calls = outlet.put(records.clone(), &data[first.at as usize..], writers, boundary, &slot.busy_at)?;
            // On a network, a look at the file makes all of its writers wait.
            if self.is_in_step() && !is_final {
                entry.pass(records.clone().map(|record| record.end()).max().unwrap_or(0));
            } else {
                entry.busy_at.store(0, SeqCst);
                entry.see(&Stat::of(outlet.base)?);
            }
            slot.busy_at.store(0, Release);
            // A huge page that others have landed a part of has come as small ones.
            let is_in_parts = boundary.is_some() && pending.start > 0 && writers < SMALLEST_CROWD;
            Ok::<_, Error>(if is_in_parts { records.len() } else { calls })
        };
        let others = board.lanes_of(inode).filter(|&other| other != self.owned.lane);
        let may_meet_any = || overlap::may_meet_any(board, slot, records.clone(), others);
        let is_alone = entry.step.load(Acquire) == step::NONE
            && (records.len() == 0 || slot.end.load(Relaxed) != u64::MAX && !may_meet_any());
        if let Some(Ok(calls)) = is_alone.then(&mut put) {
            self.restart(slot, staying);
            return Ok(calls);
        }
        drop(turn);
        // That way also deals with a full disk.
        let is_on_file = |_: &_| board.files[self.owned.lane].load(SeqCst) == inode;
        let Some(landing) = board.landing(inode, true)?.filter(is_on_file) else { return Ok(1) };
        let Landed { writes, calls } = landing.land(outlet)?;
        self.restart(slot, None);
        Ok((calls * pending.len()).div_ceil(writes.max(1)))
    }

    /// Gets the pages that the next lap will need if this one is joined.
    fn prepare_long_lap(&self, slot: &Slot, is_final: bool) {
        let (len, stride) = (slot.len.load(Relaxed), slot.stride.load(Relaxed));
        if self.laps == Some(Laps::Trial) && !is_final && (1..stride).contains(&len) {
            self.owned.ring.prepare(Laps::Long.most_writes(len as usize, stride) * len as usize);
        }
    }

    /// Starts the next lap, with a write that is `staying` as its first. That is pending at every step.
    fn restart(&mut self, slot: &Slot, staying: Option<(Record, Vec<u8>)>) {
        let (ring, old) = (&mut self.owned.ring, slot.fill() & !fill::FLAGS);
        let mut fill = ring.restart(old);
        if let Some((record, bytes)) = &staying {
            slot.landed.store(old - 1, Release);
            let sum = ring.copy(&[bytes]);
            fill = ring.next_fill();
            ring.stage(record.seq, era(fill, false), record.offset, bytes.len(), sum);
            ring.advance(bytes.len());
        }
        let kept = u128::from(u64::MAX) << 64 | u128::from(fill::FLAGS);
        let _ = slot.word.fetch_update(SeqCst, SeqCst, |word| Some(word & kept | u128::from(fill)));
        self.look(slot);
        (self.blocks, self.huge_pages, self.due, self.track.misses, self.strided) = (0, 0, Due::No, 0, 0);
        if let Some((record, _)) = staying {
            self.note_range(slot, self.last, 1);
            self.blocks = u64::from(record.len) / BLOCK + 2;
        }
    }
}
