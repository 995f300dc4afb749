//! Taking and leaving the rows of the control file.
//!
//! A kernel lock says that a row's owner lives. It cannot tell this process's threads apart, so a
//! set beside it does.

use alloc::collections::BTreeSet;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix_futex_sync::Mutex;

use crate::Result;
use crate::control::{Control, MAX_ROWS, Row, lock};
use crate::sys::Hold;

/// How many seats that look taken are tested for a dead owner before the table grows.
const PROBES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Slot,
    Log,
}

impl Kind {
    /// Even bytes only: the kernel would merge and split locks that touch.
    pub fn byte(self, index: usize) -> u64 {
        2 * index as u64 + if self == Self::Slot { lock::SLOTS } else { lock::LOGS }
    }

    fn busy(self, row: &Row) -> &AtomicU64 {
        if self == Self::Slot { &row.slot.busy } else { &row.log.busy }
    }
}

#[derive(Default)]
pub struct Seats(Mutex<BTreeSet<(Kind, usize)>>);

impl Seats {
    /// Takes an existing row that `suits`.
    pub fn take(&self, control: &Control, kind: Kind, suits: impl Fn(&Row) -> bool) -> Result<Option<usize>> {
        let mut own = self.0.lock();
        let count = control.row_count();
        let looks_free = (0..count).filter(|&index| kind.busy(control.row(index)).load(Acquire) == 0);
        let probes = if count == MAX_ROWS { count } else { PROBES.min(count) };
        let first_probe = control.head().seq() as usize;
        for index in looks_free.chain((first_probe..first_probe + probes).map(|index| index % count)) {
            let row = control.row(index);
            if own.contains(&(kind, index)) || !suits(row) || !control.fd.try_lock(kind.byte(index), Hold::Exclusive)? {
                continue;
            }
            if suits(row) {
                kind.busy(row).store(1, Release);
                own.insert((kind, index));
                return Ok(Some(index));
            }
            control.fd.unlock(kind.byte(index));
        }
        Ok(None)
    }

    /// Takes a row that `suits`, as a new row always does.
    pub fn take_or_add(&self, control: &Control, kind: Kind, suits: impl Fn(&Row) -> bool) -> Result<usize> {
        loop {
            let count = control.row_count();
            match self.take(control, kind, &suits)? {
                Some(index) => return Ok(index),
                None => control.grow_rows(count + 1)?,
            }
        }
    }

    pub fn leave(&self, control: &Control, kind: Kind, index: usize) {
        let mut own = self.0.lock();
        kind.busy(control.row(index)).store(0, Release);
        control.fd.unlock(kind.byte(index));
        own.remove(&(kind, index));
    }
}
