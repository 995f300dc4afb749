//! Whether a lane may land without another, where their slots cannot tell: by comparing the writes themselves.
//!
//! The other lane's owner may be at work. What it adds is later than all that is compared, and lands only
//! after the same test against these.

use super::board::Board;
use super::order;
use crate::format::board::{Slot, is_append};
use crate::format::record::Record;

/// The other lane's records count only if it has not begun a new lap while they were read.
const LOOKS: usize = 3;

/// Never false if a pending write of the lane `other` shares a byte with `records`, which are those of `own`.
pub fn may_meet(board: &Board, own: &Slot, records: impl Iterator<Item = Record> + Clone, other: usize) -> bool {
    let slot = &board.slots[other];
    let look = |_| {
        let fill = slot.fill();
        if !order::may_overlap(own, slot) {
            return Some(false);
        }
        let queue = board.queue(other, fill, || board.open_ring(other)).ok()?;
        let is_same_lap = slot.fill() >> 32 == fill >> 32;
        is_same_lap.then(|| queue.is_some_and(|queue| !are_apart(records.clone(), queue.records.into_iter())))
    };
    (0..LOOKS).find_map(look).unwrap_or(true)
}

/// Only writes at rising offsets are found to be.
fn are_apart(left: impl Iterator<Item = Record>, right: impl Iterator<Item = Record>) -> bool {
    let (mut left, mut right, mut end) = (left.peekable(), right.peekable(), 0);
    let first = || {
        let is_first = |own: &Record| right.peek().is_none_or(|other| own.offset < other.offset);
        left.next_if(is_first).or_else(|| right.next())
    };
    core::iter::from_fn(first)
        .all(|record| !is_append(&record) && core::mem::replace(&mut end, record.end()) <= record.offset)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn rising_writes_are_apart_unless_they_share_a_byte_and_no_others_are() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut writes = || -> Vec<_> {
            let record = |_| Record { seq: 0, offset: random.u64(..40), len: random.u32(1..5), at: 0, era: 0 };
            (0..3).map(record).collect()
        };
        let (rise, mut apart) = (|all: &[Record]| all.is_sorted_by(|left, right| left.end() <= right.offset), 0);
        for (left, right) in (0..50_000).map(|_| (writes(), writes())) {
            let meet =
                left.iter().any(|own| right.iter().any(|other| own.offset < other.end() && other.offset < own.end()));
            let expected = !meet && rise(&left) && rise(&right);
            assert_eq!(are_apart(left.into_iter(), right.into_iter()), expected);
            apart += usize::from(expected);
        }
        assert!(apart > 100);
    }
}
