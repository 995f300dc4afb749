//! Whether a lane may land without another, where their slots cannot tell: by comparing the writes themselves.
//!
//! The other lane's owner may be at work. What it adds is later than all that is compared, and lands only
//! after the same test against these.

use alloc::vec::Vec;
use core::cell::LazyCell;
use core::ops::{Deref, Range};

use super::board::Board;
use super::order;
use crate::format::board::{Slot, is_append};
use crate::format::record::Record;

/// The other lane's records count only if it has not begun a new lap while they were read.
const LOOKS: usize = 3;

/// Never false if a pending write of one of the `others` shares a byte with `records`, which are those of `own`.
pub fn may_meet_any(
    board: &Board,
    own: &Slot,
    records: impl Iterator<Item = Record>,
    mut others: impl Iterator<Item = usize>,
) -> bool {
    let own_places = LazyCell::new(|| places(records));
    others.any(|other| may_meet(board, own, &own_places, other))
}

fn may_meet(board: &Board, own: &Slot, own_places: &impl Deref<Target = Vec<Range<u64>>>, other: usize) -> bool {
    let slot = &board.slots[other];
    let look = |_| {
        let fill = slot.fill();
        if !order::may_overlap(own, slot) {
            return Some(false);
        }
        let queue = board.queue(other, fill).ok()?;
        let is_same_lap = slot.fill() >> 32 == fill >> 32;
        is_same_lap.then(|| queue.is_some_and(|queue| !are_apart(own_places, &places(queue.records.into_iter()))))
    };
    (0..LOOKS).find_map(look).unwrap_or(true)
}

/// The bytes that `records` may touch, in the order of their starts.
pub fn places(records: impl Iterator<Item = Record>) -> Vec<Range<u64>> {
    let mut places: Vec<_> = records.map(|it| if is_append(&it) { 0..u64::MAX } else { it.offset..it.end() }).collect();
    places.sort_by_key(|place| place.start);
    places
}

fn are_apart(mut left: &[Range<u64>], mut right: &[Range<u64>]) -> bool {
    while let ([own, ..], [other, ..]) = (left, right) {
        match () {
            _ if own.end <= other.start => left = &left[1..],
            _ if other.end <= own.start => right = &right[1..],
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_lanes_writes_are_apart_unless_they_share_a_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut writes = || -> Vec<_> {
            let record = |_| Record { seq: 0, offset: random.u64(..40), len: random.u32(1..5), at: 0, era: 0 };
            (0..3).map(record).collect()
        };
        for (left, right) in (0..50_000).map(|_| (writes(), writes())) {
            let meet =
                left.iter().any(|own| right.iter().any(|other| own.offset < other.end() && other.offset < own.end()));
            assert_eq!(are_apart(&places(left.into_iter()), &places(right.into_iter())), !meet);
        }
    }
}
