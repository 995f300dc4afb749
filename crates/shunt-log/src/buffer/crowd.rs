//! Landing the strides of many writers together.
//!
//! The kernel's work on a mapped page is the same for each process that stores into it, however little. So many
//! writers go through their file in *rounds*: each waits at a round's end for those behind, and the last one lands
//! all rings. Nothing depends on that. A writer that has waited in vain lands what is there.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

use super::board::Board;
use super::landing::Landing;
use super::outlet::{Outlet, SMALLEST_CROWD, others_may_fill};
use super::shares;
use crate::Result;
use crate::format::board::{BLOCK, BLOCKS_A_RING, Entry, LANES, RING, Slot, fill, step};
use crate::sys::{HUGE_PAGE, Tolerate, monotonic_millis};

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
const FEWEST_TO_AVERAGE: u64 = 16;
/// Writers without a stride that are further behind are taken to have another part of the file.
const FURTHEST_BEHIND: u64 = 2 * LONGEST_ROUND;

/// With wider strides, a mapping has too few of a writer's bytes to be worth it, or all lanes could not fill the gaps.
#[inline(always)]
pub fn widest_stride(len: usize) -> u64 {
    match len as u64 {
        len @ ..=LARGEST_WRITE => (4 * LANES as u64 * len).clamp(BLOCK, WIDEST_STRIDE),
        len => (4 * len).max(128 << 10),
    }
}

/// How long a lap's writes are, and how far apart: on average, unless they keep a stride.
#[derive(Clone, Copy)]
pub struct Gait {
    len: u64,
    stride: u64,
    is_regular: bool,
}

impl Gait {
    /// For a lap that has so many `bytes`, and has left so many `huge_pages`. Those that it leaps over do not count.
    pub fn of(slot: &Slot, bytes: u64, huge_pages: u64) -> Self {
        let ([start, end, len, stride], count) = (slot.extent(), slot.pending().end as u64);
        match stride {
            0 if count >= FEWEST_TO_AVERAGE => {
                let span = end.saturating_sub(start).min(huge_pages * HUGE_PAGE);
                Self { len: bytes / count, stride: span / (count - 1), is_regular: false }
            }
            _ => Self { len, stride, is_regular: true },
        }
    }

    /// The length of a round, if the writes are those of one writer among many.
    fn round(self) -> Option<u64> {
        let Self { len, stride, .. } = self;
        let is_among_many = (1..=LARGEST_WRITE).contains(&len)
            && (BLOCK.max(SMALLEST_CROWD * len)..=widest_stride(len as usize)).contains(&stride);
        is_among_many.then(|| {
            let writes = (BLOCKS_A_RING / (len.div_ceil(BLOCK) + 1)).min(RING.bytes as u64 / len);
            (1 << (writes * stride).ilog2()).clamp(HUGE_PAGE, LONGEST_ROUND)
        })
    }
}

/// What one lane knows of its file's other writers.
#[derive(Default)]
pub struct Crowd {
    writers: u64,
    waits_in_vain: u32,
    laps_alone: u32,
}

/// One writer's way to the end of a round.
pub struct Round<'a> {
    pub board: &'a Board,
    pub entry: &'a Entry,
    pub inode: u64,
    pub own: &'a Slot,
    pub gait: Gait,
    /// The end of the huge page that its last write has left, if that write is to stay in the ring.
    pub boundary: Option<u64>,
}

impl Crowd {
    pub fn look(&mut self, entry: &Entry) {
        self.writers = entry.writers.load(Acquire);
    }

    fn round(&self, gait: Gait) -> Option<u64> {
        gait.round().filter(|_| self.writers > 1 && self.laps_alone == 0)
    }

    /// Whether a lap ends where a write goes on from one huge page, after `last`, to another.
    pub fn ends_lap(&self, gait: Gait, last: u64, next: Range<u64>) -> bool {
        match self.round(gait) {
            Some(round) => (next.end - 1) / round > last / round,
            None => {
                next.start.wrapping_sub(last) <= widest_stride((next.end - next.start) as usize)
                    || gait.stride > gait.len && others_may_fill(gait.stride - gait.len, gait.len, self.writers)
            }
        }
    }

    /// Has the lane's writes landed with the others', if it can. Returns false if buffering them does not pay.
    pub fn land(&mut self, round: &Round<'_>, outlet: &Outlet<'_>) -> Result<bool> {
        self.look(round.entry);
        let length = self.round(round.gait).filter(|_| !round.has_landed());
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
        } else if round.gait.stride < TOO_WIDE_ALONE {
            self.waits_in_vain = (self.waits_in_vain + 1).min(MOST_DOUBLINGS);
            self.laps_alone = 1 << self.waits_in_vain;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl Round<'_> {
    /// `None` also where another writer has been stopped while it lands.
    fn turn(&self) -> Result<Option<Landing<'_>>> {
        Ok(self.board.landing(self.inode, false).tolerate(Errno::AGAIN)?.flatten())
    }

    fn are_most(&self, writers: u64) -> bool {
        writers.saturating_mul(2 * self.gait.len) >= self.gait.stride
    }

    fn has_landed(&self) -> bool {
        self.own.pending().len() <= usize::from(self.boundary.is_some())
    }

    fn lanes(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.board.lanes_of(self.inode).map(|lane| (lane, &self.board.slots[lane]))
    }

    /// Where the last writes end of those who may still write among this lane's.
    fn ends(&self) -> impl Iterator<Item = u64> {
        let is_alike = |slot: &Slot| match self.gait.is_regular {
            true => slot.len.load(Relaxed) == self.gait.len,
            false => self.own.start.load(Relaxed).abs_diff(slot.end.load(Relaxed)) <= FURTHEST_BEHIND,
        };
        let company = self.lanes().filter(move |(_, slot)| is_alike(slot) && slot.fill() & fill::CLOSED == 0);
        company.map(|(_, slot)| slot.end.load(Relaxed))
    }

    /// Returns false if those behind write too slowly to be waited for.
    fn wait(&self) -> bool {
        let (Gait { len, stride, .. }, deadline) = (self.gait, monotonic_millis() + MOST_MILLIS);
        let reach = self.boundary.unwrap_or(self.own.end.load(Relaxed).saturating_sub(stride));
        let mut before = None;
        loop {
            let (rounds, writers) = (self.entry.rounds.load(Acquire), self.entry.writers.load(Acquire));
            let is_landing = || self.entry.busy_at.load(Acquire) != 0;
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
        let Gait { len, stride, .. } = self.gait;
        let end = self.boundary.unwrap_or(self.own.end.load(Relaxed) + stride);
        let is_fit = self.entry.step.load(Acquire) == step::NONE
            && others_may_fill(stride - len, len, self.entry.writers.load(Acquire));
        let range = end.saturating_sub(length + 2 * stride)..end;
        is_fit.then(|| shares::land(landing, outlet, range).ok()).flatten().unwrap_or(0)
    }
}
