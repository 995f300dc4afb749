//! Lanes: what one write needs to itself. A process has as many as it has writes under way.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{LogWriter, Ring};
use crate::format::record::Record;
use crate::sys::{Taken, TryCell, thread_hint};

const MAX_LANES: usize = 64;

#[derive(Default)]
pub struct Lane {
    pub slot: Option<usize>,
    pub ring: Option<Ring>,
    pub log: Option<LogWriter>,
    /// Writes so far. The first few go straight to the log, which spares a small file its ring.
    pub writes: u32,
    pub records: Vec<Record>,
}

pub struct Lanes {
    lanes: [TryCell<Option<Box<Lane>>>; MAX_LANES],
    count: AtomicUsize,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { lanes: core::array::from_fn(|_| TryCell::default()), count: AtomicUsize::new(1) }
    }
}

impl Lanes {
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

    /// Like [`take`](Self::take), but opens another lane if all are busy.
    pub fn take_or_add(&self) -> Option<Taken<'_, Option<Box<Lane>>>> {
        loop {
            if let Some(lane) = self.take() {
                return Some(lane);
            }
            self.count.fetch_update(AcqRel, Acquire, |count| (count < MAX_LANES).then_some(count + 1)).ok()?;
        }
    }

    /// Each lane in turn; `None` stands for one that is busy.
    pub fn each(&self) -> impl Iterator<Item = Option<Taken<'_, Option<Box<Lane>>>>> {
        self.lanes[..self.count.load(Acquire)].iter().map(TryCell::take)
    }
}
