//! The bytes that a right covers.

/// `count` pieces of `len` bytes, which start `stride` apart. Both `count` and `stride` are at least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    pub stride: u64,
    pub count: u64,
}

impl Region {
    pub const NONE: Self = Self::range(0, 0);

    pub const fn range(start: u64, len: u64) -> Self {
        Self::from_words([start, len, len, 1])
    }

    /// Any words give a valid region.
    #[inline]
    pub const fn from_words([start, len, stride, count]: [u64; 4]) -> Self {
        Self { start, len, stride: if stride == 0 { 1 } else { stride }, count: if count == 0 { 1 } else { count } }
    }

    pub fn words(self) -> [u64; 4] {
        [self.start, self.len, self.stride, self.count]
    }

    /// Where piece number `index` starts.
    pub fn piece(&self, index: u64) -> u64 {
        self.start.saturating_add(index.saturating_mul(self.stride))
    }

    pub fn end(&self) -> u64 {
        self.piece(self.count - 1).saturating_add(self.len)
    }

    #[inline]
    pub fn covers(&self, offset: u64, len: u64) -> bool {
        let Some(from) = offset.checked_sub(self.start) else { return false };
        let (index, within) = if self.count == 1 { (0, from) } else { (from / self.stride, from % self.stride) };
        index < self.count && within.saturating_add(len) <= self.len
    }

    /// Never false for regions that share a byte. It is exact unless they have different strides.
    pub fn may_meet(&self, other: &Self) -> bool {
        match (self.count, other.count) {
            _ if self.end() <= other.start || other.end() <= self.start => false,
            (_, 1) => {
                let passed = other.start.checked_sub(self.start.saturating_add(self.len));
                let first = passed.map_or(0, |passed| passed / self.stride + 1);
                first < self.count && self.piece(first) < other.end()
            }
            (1, _) => other.may_meet(self),
            _ if self.stride == other.stride => {
                let (own, theirs) = (self.start % self.stride, other.start % self.stride);
                let distance = if theirs >= own { theirs - own } else { self.stride - (own - theirs) };
                distance < self.len || distance.saturating_add(other.len) > self.stride
            }
            _ => true,
        }
    }

    /// Its first half, unless that would be shorter than `least`.
    pub fn halved(self, least: u64) -> Option<Self> {
        match self.count {
            1 => (self.len > least).then(|| Self::range(self.start, least.max(self.len / 2))),
            count => Some(Self { count: count / 2, ..self }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_that_share_a_byte_meet_and_interleaved_strides_do_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut region = || {
            let len = random.u64(1..5);
            Region { start: random.u64(..30), len, stride: len + random.u64(..6), count: random.u64(1..6) }
        };
        for (left, right) in (0..20_000).map(|_| (region(), region())) {
            let shares = (0..100).any(|byte| left.covers(byte, 1) && right.covers(byte, 1));
            let is_exact = left.count == 1 || right.count == 1;
            assert_eq!(left.may_meet(&right), right.may_meet(&left));
            assert!(if is_exact { left.may_meet(&right) == shares } else { left.may_meet(&right) || !shares });
        }
        let rank = |rank: u64| Region { start: rank * 10, len: 10, stride: 30, count: 100 };
        assert!(!rank(0).may_meet(&rank(1)) && !rank(0).may_meet(&rank(2)) && rank(0).may_meet(&rank(3)));
    }
}
