//! Landing the strides of many writers together.
//!
//! The kernel's work on a mapped page is the same for each process that stores into it, however little. So many
//! writers go through their file in *rounds*: each waits at a round's end for those behind, and the last one lands
//! all rings. Nothing depends on that. A writer that has waited in vain lands what is there.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

use super::board::Board;
use super::landing::Landing;
use super::order;
use super::outlet::{Outlet, SMALLEST_CROWD, others_may_fill};
use crate::Result;
use crate::format::board::{BLOCK, BLOCKS_A_RING, Entry, LARGE_RING, RING, Slot, fill, step};
use crate::sys::{HUGE_PAGE, Time, Tolerate, monotonic_millis};

/// Larger writes land sooner side by side.
const LARGEST_WRITE: u64 = 8 << 10;
/// A mapping counts as its lander's memory.
const LONGEST_ROUND: u64 = 8 << 20;
const WIDEST_STRIDE: u64 = LONGEST_ROUND / 16;
/// From this stride on, a ring that lands alone is slower than plain writes.
const TOO_WIDE_ALONE: u64 = 64 << 10;
/// A writer waits for another tick while the others write so many bytes a microsecond, and for so long in all.
const LEAST_SPEED: u64 = 64;
const MOST_MILLIS: u64 = 100;
/// A tick leaves time for a round on few processors.
const SHORTEST_TICK_MICROS: u64 = 1500;
const MICROS_A_WRITER: u64 = 60;
/// Each wait in vain doubles the laps that land alone, so often.
const MOST_DOUBLINGS: u32 = 8;

/// With wider strides, a mapping has too few of a writer's bytes to be worth it.
#[inline(always)]
pub fn widest_stride(len: usize) -> u64 {
    if len as u64 <= LARGEST_WRITE { WIDEST_STRIDE } else { (4 * len as u64).max(128 << 10) }
}

/// The length of a round, if the lap's writes are those of one writer among many.
fn round_of(slot: &Slot) -> Option<u64> {
    let (len, stride) = (slot.len.load(Relaxed), slot.stride.load(Relaxed));
    ((1..=LARGEST_WRITE).contains(&len) && (BLOCK.max(SMALLEST_CROWD * len)..=WIDEST_STRIDE).contains(&stride)).then(
        || {
            let writes = (BLOCKS_A_RING / (len.div_ceil(BLOCK) + 1)).min(RING.bytes as u64 / len);
            (1 << (writes * stride).ilog2()).clamp(HUGE_PAGE, LONGEST_ROUND)
        },
    )
}

/// What one lane knows of its file's other writers.
#[derive(Default)]
pub struct Crowd {
    has_company: bool,
    waits_in_vain: u32,
    laps_alone: u32,
}

/// One writer's way to the end of a round.
pub struct Round<'a> {
    pub board: &'a Board,
    pub entry: &'a Entry,
    pub inode: u64,
    pub own: &'a Slot,
    /// The huge page that its last write has reached, if that write is to stay in the ring.
    pub boundary: Option<u64>,
}

/// One lane's part in a round: its writes up to `fill`, as far as they lie in `span`.
struct Share {
    lane: usize,
    fill: u64,
    span: Range<u64>,
}

impl Crowd {
    pub fn look(&mut self, entry: &Entry) {
        self.has_company = entry.writers.load(Acquire) > 1;
    }

    fn round(&self, slot: &Slot) -> Option<u64> {
        round_of(slot).filter(|_| self.has_company && self.laps_alone == 0)
    }

    /// Whether a lap ends where its writes go on from one huge page, at `last`, to another.
    #[inline]
    pub fn ends_lap(&self, slot: &Slot, last: u64, next: u64) -> bool {
        self.round(slot).is_none_or(|round| next / round > last / round)
    }

    /// Has the lane's writes landed with the others', if it can. Returns false if buffering them does not pay.
    pub fn land(&mut self, round: &Round<'_>, outlet: &Outlet<'_>) -> Result<bool> {
        self.look(round.entry);
        let length = self.round(round.own).filter(|_| !round.has_landed());
        self.laps_alone = self.laps_alone.saturating_sub(1);
        let Some(length) = length else { return Ok(true) };
        let (has_given_up, mut writers) = (!round.wait(), u64::MAX);
        if !round.has_landed()
            && let Some(landing) = round.turn()?.filter(|_| !round.has_landed())
        {
            writers = round.land(&landing, outlet, length);
            drop(landing);
            round.entry.rounds.fetch_add(1, AcqRel);
            let _ = futex::wake(&round.entry.rounds, Flags::empty(), i32::MAX as u32);
        }
        if !has_given_up || round.are_most(writers) {
            self.waits_in_vain = 0;
        } else if round.stride() < TOO_WIDE_ALONE {
            self.waits_in_vain = (self.waits_in_vain + 1).min(MOST_DOUBLINGS);
            self.laps_alone = 1 << self.waits_in_vain;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl Round<'_> {
    fn stride(&self) -> u64 {
        self.own.stride.load(Relaxed)
    }

    /// `None` also where another writer has been stopped while it lands.
    fn turn(&self) -> Result<Option<Landing<'_>>> {
        Ok(self.board.landing(self.inode, false).tolerate(Errno::AGAIN)?.flatten())
    }

    fn are_most(&self, writers: u64) -> bool {
        writers.saturating_mul(2 * self.own.len.load(Relaxed)) >= self.stride()
    }

    fn has_landed(&self) -> bool {
        self.own.pending().len() <= usize::from(self.boundary.is_some())
    }

    fn lanes(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.board.lanes_of(self.inode).map(|lane| (lane, &self.board.slots[lane]))
    }

    /// Where the last writes end of those who may still write in this stride.
    fn ends(&self) -> impl Iterator<Item = u64> {
        let is_alike =
            |slot: &Slot| slot.len.load(Relaxed) == self.own.len.load(Relaxed) && slot.fill() & fill::CLOSED == 0;
        self.lanes().filter(move |(_, slot)| is_alike(slot)).map(|(_, slot)| slot.end.load(Relaxed))
    }

    /// Returns false if those behind write too slowly to be waited for.
    fn wait(&self) -> bool {
        let (stride, len, deadline) = (self.stride(), self.own.len.load(Relaxed), monotonic_millis() + MOST_MILLIS);
        let reach = self.boundary.unwrap_or(self.own.end.load(Relaxed).saturating_sub(stride));
        let mut before = None;
        loop {
            let (rounds, writers) = (self.entry.rounds.load(Acquire), self.entry.writers.load(Acquire));
            let is_landing = || self.entry.busy_since.load(Acquire) != 0;
            // At a file's start, most may have yet to come.
            let is_any_behind = || !self.are_most(writers) || self.ends().any(|end| end <= reach);
            if self.has_landed() || !is_landing() && !is_any_behind() || monotonic_millis() > deadline {
                return true;
            }
            let micros = SHORTEST_TICK_MICROS + MICROS_A_WRITER * writers;
            let tick = Timespec { tv_sec: 0, tv_nsec: micros as i64 * 1000 };
            if futex::wait(&self.entry.rounds, Flags::empty(), rounds, Some(&tick)) == Err(Errno::TIMEDOUT) {
                let bytes = self.ends().map(|end| end / stride * len).sum::<u64>();
                let is_slow = before.replace(bytes).is_some_and(|before| bytes < before + LEAST_SPEED * micros);
                if is_slow && !is_landing() && self.entry.writers.load(Acquire) == writers {
                    return false;
                }
            }
        }
    }

    /// Lands all lanes' writes in this round, and returns how many lanes had any. What fails stays pending.
    fn land(&self, landing: &Landing<'_>, outlet: &Outlet<'_>, length: u64) -> u64 {
        let (stride, len) = (self.stride(), self.own.len.load(Relaxed));
        let end = self.boundary.unwrap_or(self.own.end.load(Relaxed) + stride);
        let range = end.saturating_sub(length + 2 * stride)..end;
        // The fills come first: what a slot says of its writes only grows.
        let all: Vec<_> = self.lanes().map(|(lane, slot)| (lane, slot, slot.fill())).collect();
        let are_tracked = all.iter().all(|(_, slot, _)| slot.fill() & (fill::TRACKED | fill::TIMED) == fill::TRACKED);
        let choose = |&(lane, slot, fill): &(usize, &Slot, u64)| {
            let ([start, _, its_len, its_stride], last) = (slot.extent(), slot.pending_up_to(fill).next_back()?);
            let is_in_the_way = |&(other, it, _): &(usize, &Slot, u64)| other != lane && order::may_overlap(slot, it);
            let is_fit = (its_len, its_stride) == (len, stride)
                && range.contains(&start)
                && (are_tracked || !all.iter().any(is_in_the_way));
            // A slot's own end may be that of a write that is never accepted.
            is_fit.then(|| Share { lane, fill, span: start..end.min(start + last as u64 * stride + len) })
        };
        let shares: Vec<_> = all.iter().filter_map(choose).collect();
        let span = shares
            .iter()
            .map(|share| share.span.clone())
            .reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
        let is_fit = self.entry.step.load(Acquire) == step::NONE
            && others_may_fill(stride - len, len, self.entry.writers.load(Acquire));
        let are_blocks = shares.iter().all(|share| (share.span.start | len | stride).is_multiple_of(BLOCK));
        match span.filter(|_| is_fit) {
            Some(span) if put(landing, outlet, &shares, span.clone(), are_blocks).is_ok() => shares.len() as u64,
            _ => 0,
        }
    }
}

/// Lands those of each lane's first writes that lie in `span`. An accepted write has made the file reach its end.
fn put(landing: &Landing<'_>, outlet: &Outlet<'_>, shares: &[Share], span: Range<u64>, are_blocks: bool) -> Result<()> {
    landing.entry.busy_since.store(Time::now().0, Release);
    let put = outlet.window(span.clone(), span.end, are_blocks).and_then(|window| {
        shares.iter().try_for_each(|&Share { lane, fill, .. }| {
            let ring = landing.open_ring(lane)?;
            let Some(queue) = landing.queue(lane, fill, || Ok(&ring))? else { return Ok(()) };
            let inside =
                queue.records.iter().take_while(|record| span.start <= record.offset && record.end() <= span.end);
            let parts: Vec<_> = inside.map(|record| (record.offset, record.len as usize)).collect();
            window.fill_from(&ring, (LARGE_RING.data_at() + queue.records[0].at as usize) as u64, &parts)?;
            landing.board.slots[lane].landed.store(queue.fill + parts.len() as u64, Release);
            Ok(())
        })
    });
    landing.note_state(outlet).and(put)
}
