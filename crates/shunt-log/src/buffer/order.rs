//! Which of two lanes' writes comes first. Lanes share no word that a write changes.
//!
//! A file's only lane needs no order but its own. Neither do lanes that keep to *tracks*: places a
//! stride apart, which no other lane has. Once any lane leaves its track, each write carries its time,
//! and those before count as the earliest. All that changes an order here holds the members' lock.

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::format::board::{Entry, Slot, fill};

/// Makes way for a new lane beside `others`, and returns its flags.
pub fn admit(entry: &Entry, others: &[&Slot]) -> u64 {
    let has = |slot: &Slot, flag| slot.fill() & flag != 0;
    match *others {
        [] => return 0,
        [only] if !has(only, fill::TIMED | fill::TRACKED) => {
            only.word.fetch_or(fill::TRACKED.into(), SeqCst);
            let [start, end, len, stride] = only.extent();
            if end != u64::MAX && len < stride {
                entry.track_stride.store(stride, Release);
                entry.track_len.store(len, Release);
                only.track.store(start % stride + 1, Release);
                return fill::TRACKED;
            }
        }
        _ if entry.track_stride.load(Acquire) != 0 && others.iter().all(|other| !has(other, fill::TIMED)) => {
            return fill::TRACKED;
        }
        _ => {}
    }
    time_all(others);
    fill::TIMED
}

/// Whether the lane of `own`, one of `all`, can write `len` bytes at `offset` on its track. It gets one if it has none.
pub fn is_on_track(entry: &Entry, own: &Slot, all: &[&Slot], offset: u64, len: u64) -> bool {
    let stride = entry.track_stride.load(Acquire);
    if stride == 0 || len != entry.track_len.load(Acquire) || own.fill() & fill::TIMED != 0 {
        return false;
    }
    let mut taken = all.iter().filter_map(|slot| slot.track.load(Acquire).checked_sub(1));
    if own.track.load(Acquire) == 0 && !taken.any(|other| do_strides_meet((offset, len), (other, len), stride)) {
        own.track.store(offset % stride + 1, Release);
    }
    own.track.load(Acquire) == offset % stride + 1
}

/// No lane may leave its track before all have begun to take the time.
pub fn time_all(all: &[&Slot]) {
    all.iter().for_each(|slot| _ = slot.word.fetch_or(fill::TIMED.into(), SeqCst));
    all.iter().for_each(|slot| _ = slot.word.fetch_and(!u128::from(fill::TRACKED), SeqCst));
}

/// Whether the pending writes of `other` may touch a byte that those of `own` do.
pub fn may_overlap(own: &Slot, other: &Slot) -> bool {
    if other.pending().is_empty() {
        return false;
    }
    let ([start, end, len, stride], [other_start, other_end, other_len, other_stride]) = (own.extent(), other.extent());
    let is_apart = end <= other_start || other_end <= start;
    let has_same_stride = stride != 0 && stride == other_stride && other_end != u64::MAX;
    !is_apart && (!has_same_stride || do_strides_meet((start, len), (other_start, other_len), stride))
}

/// Each is a start and a length.
fn do_strides_meet((start, len): (u64, u64), (other_start, other_len): (u64, u64), stride: u64) -> bool {
    let distance = (other_start % stride + stride - start % stride) % stride;
    distance < len || distance + other_len > stride
}

impl Slot {
    /// Where the lap's writes start and end, their length and their stride.
    pub(super) fn extent(&self) -> [u64; 4] {
        // The stride comes last: its owner clears it before the start moves.
        [&self.start, &self.end, &self.len, &self.stride].map(|word| word.load(Acquire))
    }
}
