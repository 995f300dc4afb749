//! Strided ranges, and the arithmetic of where two of them meet.

use crate::format::item::Run;

/// What a read wants: `count` ranges of `len` bytes, `stride` apart, packed in its buffer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pattern {
    pub offset: u64,
    pub stride: u64,
    pub len: u64,
    pub count: u64,
}

/// `count` copies of `len` bytes, from a source to a read's buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Copies {
    pub to: u64,
    pub to_stride: u64,
    pub from: u64,
    pub from_stride: u64,
    pub len: u64,
    pub count: u64,
}

impl Copies {
    #[inline]
    pub fn single(to: u64, from: u64, len: u64) -> Self {
        Self { to, to_stride: len, from, from_stride: len, len, count: 1 }
    }

    /// Each copy's place in the buffer and in the source.
    #[inline]
    pub fn each(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.count).map(|index| (self.to + index * self.to_stride, self.from + index * self.from_stride))
    }

    pub fn buffer_end(&self) -> u64 {
        self.to + (self.count - 1) * self.to_stride + self.len
    }

    pub fn source_range(&self) -> core::ops::Range<u64> {
        self.from..self.from + (self.count - 1) * self.from_stride + self.len
    }

    /// `source` starts at `base` of the whole source.
    pub fn perform(&self, buffer: &mut [u8], source: &[u8], base: u64) {
        let len = self.len as usize;
        for (to, from) in self.each() {
            buffer[to as usize..][..len].copy_from_slice(&source[(from - base) as usize..][..len]);
        }
    }

    fn joined(self) -> Self {
        let is_dense = self.to_stride == self.len && self.from_stride == self.len;
        if is_dense { Self::single(self.to, self.from, self.len * self.count) } else { self }
    }
}

impl Pattern {
    pub fn range(offset: u64, len: u64) -> Self {
        Self { offset, stride: len, len, count: 1 }
    }

    pub fn end(&self) -> u64 {
        self.offset + (self.count - 1) * self.stride + self.len
    }

    pub fn bytes(&self) -> u64 {
        self.len * self.count
    }

    /// The numbers of the ranges that touch `start..end`.
    #[inline]
    fn touching(&self, start: u64, end: u64) -> core::ops::Range<u64> {
        if self.count == 1 {
            return 0..u64::from(self.offset < end && start < self.offset + self.len);
        }
        let first = (start + 1).saturating_sub(self.offset + self.len).div_ceil(self.stride);
        first..end.saturating_sub(self.offset).div_ceil(self.stride).min(self.count)
    }

    /// Emits what the extent `start..end`, whose bytes are at `from`, gives to this pattern.
    #[inline]
    pub fn meet_extent(&self, start: u64, end: u64, from: u64, emit: &mut impl FnMut(Copies)) {
        if start >= end {
            return;
        }
        for index in self.touching(start, end) {
            let wanted = self.offset + index * self.stride;
            let (low, high) = (wanted.max(start), (wanted + self.len).min(end));
            emit(Copies::single(index * self.len + (low - wanted), from + (low - start), high - low));
        }
    }

    /// The same for a run, of which nothing counts from `limit` on.
    pub fn meet_run(&self, run: &Run, from: u64, limit: u64, emit: &mut impl FnMut(Copies)) {
        let run = Self { offset: run.offset, stride: run.stride, len: run.len.into(), count: run.count.into() };
        let touched = run.touching(self.offset, self.end().min(limit));
        if touched.is_empty() {
            return;
        }
        // The first and last extents may be cut short; those between them are whole.
        let (first, last) = (touched.start, touched.end - 1);
        let mut meet_one = |index: u64| {
            let start = run.offset + index * run.stride;
            self.meet_extent(start, (start + run.len).min(limit), from + index * run.len, emit);
        };
        let is_regular = self.count == 1 || self.stride == run.stride;
        if !is_regular || last - first < 2 {
            return touched.for_each(meet_one);
        }
        meet_one(first);
        meet_one(last);
        let (start, from, count) =
            (run.offset + (first + 1) * run.stride, from + (first + 1) * run.len, last - first - 1);
        if self.count == 1 {
            return emit(Copies {
                to: start - self.offset,
                to_stride: run.stride,
                from,
                from_stride: run.len,
                len: run.len,
                count,
            });
        }
        // With equal strides, each extent meets its neighbouring ranges just as the first does.
        self.meet_extent(start, start + run.len, from, &mut |one| {
            emit(Copies { to_stride: self.len, from_stride: run.len, count, ..one }.joined());
        });
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn meeting_a_run_agrees_with_looking_at_each_byte() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..50_000 {
            let (len, run_len) = (random.u64(1..6), random.u32(1..6));
            let stride = len + random.u64(0..4);
            let pattern = Pattern { offset: random.u64(0..30), stride, len, count: random.u64(1..9) };
            let run_stride = if random.bool() { stride } else { random.u64(1..9) }.max(run_len.into());
            let run = Run { offset: random.u64(0..30), stride: run_stride, len: run_len, count: random.u32(1..12) };
            let limit = random.u64(0..150);

            let mut actual = vec![None; pattern.bytes() as usize];
            pattern.meet_run(&run, 100, limit, &mut |copies| {
                for ((to, from), byte) in copies.each().flat_map(|each| (0..copies.len).map(move |byte| (each, byte))) {
                    assert_eq!(actual[(to + byte) as usize].replace(from + byte), None);
                }
            });
            for (to, actual) in (0..).zip(actual) {
                let offset = pattern.offset + to / len * stride + to % len;
                let within = offset.checked_sub(run.offset).map(|into| (into / run.stride, into % run.stride));
                let expected = within
                    .filter(|&(index, byte)| index < run.count.into() && byte < run_len.into() && offset < limit)
                    .map(|(index, byte)| 100 + index * u64::from(run_len) + byte);
                assert_eq!(actual, expected, "{pattern:?} {run:?} {limit}");
            }
        }
    }
}
