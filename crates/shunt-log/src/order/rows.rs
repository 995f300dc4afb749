//! Owning the rows of the control file.
//!
//! A kernel lock says that a row's owner lives. It cannot tell this process's threads apart, so a
//! set beside it does.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix_futex_sync::Mutex;

use super::Control;
use crate::Result;
use crate::format::control::{MAX_ROWS, Row, lock};
use crate::sys::{ATTEMPTS, Fd, LockMode, gave_up};

/// How many rows that look taken are tested for a dead owner before the table grows.
const PROBES: usize = 4;

/// The two halves of a row have different owners.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Half {
    Slot,
    Log,
}

/// The slots, or the logs, that this process owns.
pub struct Rows {
    control: Arc<Control>,
    half: Half,
    /// Each with the descriptor that has its lock.
    own: Mutex<BTreeMap<usize, Arc<Fd>>>,
}

impl Rows {
    pub fn new(control: &Arc<Control>, half: Half) -> Self {
        Self { control: control.clone(), half, own: Mutex::default() }
    }

    /// Even bytes only: the kernel would merge and split locks that touch.
    fn byte(&self, index: usize) -> u64 {
        2 * index as u64 + if self.half == Half::Slot { lock::SLOTS } else { lock::LOGS }
    }

    fn busy(&self, index: usize) -> &AtomicU64 {
        let row = self.control.row(index);
        if self.half == Half::Slot { &row.slot.busy } else { &row.log.busy }
    }

    pub fn has_other_owner(&self, index: usize) -> Result<bool> {
        self.control.fd()?.is_locked(self.byte(index))
    }

    /// Takes an existing row that `suits`.
    pub fn take(&self, suits: impl Fn(&Row) -> bool) -> Result<Option<usize>> {
        let (control, fd, mut own) = (&self.control, self.control.fd()?, self.own.lock());
        let count = control.row_count();
        let looks_free = (0..count).filter(|&index| self.busy(index).load(Acquire) == 0);
        let probes = if count == MAX_ROWS { count } else { PROBES.min(count) };
        let first_probe = control.head().seq() as usize;
        for index in looks_free.chain((first_probe..first_probe + probes).map(|index| index % count)) {
            let row = control.row(index);
            if own.contains_key(&index) || !suits(row) || !fd.try_lock(self.byte(index), LockMode::Exclusive)? {
                continue;
            }
            if suits(row) {
                self.busy(index).store(1, Release);
                own.insert(index, fd);
                return Ok(Some(index));
            }
            fd.unlock(self.byte(index));
        }
        Ok(None)
    }

    /// Takes a row that `suits`, as a new row always does.
    pub fn take_or_add(&self, suits: impl Fn(&Row) -> bool) -> Result<usize> {
        for _ in ATTEMPTS {
            let count = self.control.row_count();
            match self.take(&suits)? {
                Some(index) => return Ok(index),
                None => self.control.grow_rows(count + 1)?,
            }
        }
        Err(gave_up("looking for a free row"))
    }

    pub fn leave(&self, index: usize) {
        let mut own = self.own.lock();
        let fd = own.remove(&index).expect("only its owner leaves a row");
        self.busy(index).store(0, Release);
        fd.unlock(self.byte(index));
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;
    use crate::order::scratch::Scratch;

    #[test]
    fn a_row_has_one_owner_until_that_leaves_or_dies() {
        let scratch = Scratch::new();
        let [mine, theirs] =
            [scratch.control.clone(), scratch.other_process()].map(|each| Rows::new(&each, Half::Slot));
        let taken = [&mine, &theirs, &mine].map(|rows| rows.take_or_add(|_| true).unwrap());
        assert_eq!(BTreeSet::from(taken).len(), 3);
        assert_eq!(mine.has_other_owner(taken[1]), Ok(true));
        mine.leave(taken[0]);
        assert_eq!(theirs.take(|_| true), Ok(Some(taken[0])));
        drop(theirs);
        assert_eq!(mine.has_other_owner(taken[1]), Ok(false));
    }
}
