//! The bytes that a right covers.

/// `count` pieces of `len` bytes, which start `stride` apart. That *block* is there `blocks` times, each `pitch` strides
/// after the last: so a process's part of a 3-D array is one region. No number is 0 but `start` and `len`, and `pitch` is at least `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    pub stride: u64,
    pub count: u64,
    pitch: u64,
    blocks: u64,
}

impl Region {
    pub const NONE: Self = Self::range(0, 0);

    pub const fn range(start: u64, len: u64) -> Self {
        Self::strides(start, len, len, 1)
    }

    pub const fn strides(start: u64, len: u64, stride: u64, count: u64) -> Self {
        Self::from_words([start, len, stride, count, 0, 1])
    }

    pub const fn repeated(self, pitch: u64, blocks: u64) -> Self {
        Self::from_words([self.start, self.len, self.stride, self.count, pitch, blocks])
    }

    /// Any words give a valid region.
    #[inline]
    pub const fn from_words([start, len, stride, count, pitch, blocks]: [u64; 6]) -> Self {
        const fn at_least(least: u64, number: u64) -> u64 {
            if number < least { least } else { number }
        }
        let count = at_least(1, count);
        Self {
            start,
            len,
            stride: at_least(1, stride),
            count,
            pitch: at_least(count, pitch),
            blocks: at_least(1, blocks),
        }
    }

    pub fn words(self) -> [u64; 6] {
        [self.start, self.len, self.stride, self.count, self.pitch, self.blocks]
    }

    #[inline]
    fn is_range(&self) -> bool {
        self.count == 1 && self.blocks == 1
    }

    /// Where the stride number `index` starts.
    fn piece(&self, index: u64) -> u64 {
        self.start.saturating_add(index.saturating_mul(self.stride))
    }

    fn last_index(&self) -> u64 {
        (self.blocks - 1).saturating_mul(self.pitch).saturating_add(self.count - 1)
    }

    pub fn end(&self) -> u64 {
        self.piece(self.last_index()).saturating_add(self.len)
    }

    #[inline]
    pub fn covers(&self, offset: u64, len: u64) -> bool {
        let Some(from) = offset.checked_sub(self.start) else { return false };
        let (index, within) = if self.is_range() { (0, from) } else { (from / self.stride, from % self.stride) };
        let (block, row) = if self.blocks == 1 { (0, index) } else { (index / self.pitch, index % self.pitch) };
        block < self.blocks && row < self.count && within.saturating_add(len) <= self.len
    }

    /// Its blocks, each with the gaps in it.
    fn outline(&self) -> Self {
        let len = (self.count - 1).saturating_mul(self.stride).saturating_add(self.len);
        Self::strides(self.start, len, self.pitch.saturating_mul(self.stride), self.blocks)
    }

    /// Never false for regions that share a byte. It is exact for a range, and for the parts of one array.
    pub fn may_meet(&self, other: &Self) -> bool {
        if self.end() <= other.start || other.end() <= self.start {
            return false;
        }
        if other.is_range() {
            let passed = other.start.checked_sub(self.start.saturating_add(self.len));
            let index = passed.map_or(0, |passed| passed / self.stride + 1);
            let first = if index % self.pitch < self.count {
                index
            } else {
                (index / self.pitch + 1).saturating_mul(self.pitch)
            };
            return first <= self.last_index() && self.piece(first) < other.end();
        }
        if self.is_range() {
            return other.may_meet(self);
        }
        let columns_meet = self.stride != other.stride || {
            let (own, theirs) = (self.start % self.stride, other.start % self.stride);
            let distance = if theirs >= own { theirs - own } else { self.stride - (own - theirs) };
            distance < self.len || distance.saturating_add(other.len) > self.stride
        };
        columns_meet && (self.blocks.max(other.blocks) == 1 || self.outline().may_meet(&other.outline()))
    }

    /// Its first half, unless that would be shorter than `least`.
    pub fn halved(self, least: u64) -> Option<Self> {
        match (self.blocks, self.count) {
            (1, 1) => (self.len > least).then(|| Self::range(self.start, least.max(self.len / 2))),
            (1, count) => Some(Self::strides(self.start, self.len, self.stride, count / 2)),
            (blocks, _) => Some(Self { blocks: blocks / 2, ..self }),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn regions_that_share_a_byte_meet_and_interleaved_strides_do_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut region = || {
            let len = random.u64(1..5);
            let block = Region::strides(random.u64(..30), len, len + random.u64(..6), random.u64(1..6));
            block.repeated(random.u64(..8), random.u64(..4))
        };
        for (left, right) in (0..20_000).map(|_| (region(), region())) {
            let shares = (0..300).any(|byte| left.covers(byte, 1) && right.covers(byte, 1));
            let is_exact = left.is_range() || right.is_range();
            assert_eq!(left.may_meet(&right), right.may_meet(&left));
            assert!(if is_exact { left.may_meet(&right) == shares } else { left.may_meet(&right) || !shares });
        }
        let rank = |rank: u64| Region::strides(rank * 10, 10, 30, 100);
        assert!(!rank(0).may_meet(&rank(1)) && !rank(0).may_meet(&rank(2)) && rank(0).may_meet(&rank(3)));
    }

    #[test]
    fn the_parts_of_a_cube_meet_only_themselves() {
        let part =
            |[x, y, z]: [u64; 3]| Region::strides(((z * 12 * 4 + y * 4) * 3 + x) * 10, 10, 30, 4).repeated(12, 4);
        let parts: Vec<_> = (0..27).map(|rank| part([rank % 3, rank / 3 % 3, rank / 9])).collect();
        assert!((0..27 * 160).all(|byte| parts.iter().filter(|part| part.covers(byte, 1)).count() == 1));
        assert!(parts.iter().all(|left| parts.iter().all(|right| left.may_meet(right) == (left == right))));
    }
}
