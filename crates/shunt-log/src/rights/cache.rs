//! The grants that a process remembers, read without a lock, and what they say of its next writes.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use super::table::bucket_of;
use super::{Grant, Need, Region, Want};

const SLOTS: usize = 256;
/// Each wish that has come true makes the next so much larger.
const GROWTH: u64 = 16;
const FIRST_STRIDES: u64 = 64;
/// After so many writes in a row that follow no pattern, a process asks for the whole file.
const MOST_SURPRISES: u64 = 8;

const LOOK: u64 = 1;
const WHOLE: u64 = 2;
const BUFFER: u64 = 4;
const PART: u64 = 8;
const PLAIN: u64 = 16;

/// What is known of one file.
#[derive(Clone, Copy)]
pub struct Known {
    pub recalls: u64,
    flags: u64,
    /// The last that was granted. It still shows the pattern once it has been taken back.
    region: Region,
    surprises: u64,
}

impl Known {
    pub const NOTHING: Self = Self { recalls: 0, flags: 0, region: Region::NONE, surprises: 0 };

    #[inline]
    pub fn serves(&self, want: Want) -> bool {
        let is_covered = match want.need {
            Need::Shun => return false,
            _ if self.flags & WHOLE != 0 => true,
            _ if self.flags & LOOK != 0 && want.can_do_with(Need::Look) => true,
            _ if self.flags & PLAIN != 0 && want.can_do_with(Need::Plain) => true,
            Need::Part { offset, len } => self.flags & PART != 0 && self.region.covers(offset, len),
            Need::Look | Need::Plain | Need::Whole => false,
        };
        is_covered && (!want.to_buffer || self.flags & BUFFER != 0)
    }

    /// What to ask for in place of `need`, and the region to wish for. The caller may have `foreseen` that.
    pub fn wish(&mut self, need: Need, foreseen: Option<Region>) -> (Need, Region) {
        let Need::Part { offset, len } = need else { return (need, Region::NONE) };
        if let Some(wish) = foreseen {
            self.surprises = 0;
            return (need, wish);
        }
        let (last, step) = (self.region, offset.wrapping_sub(self.region.start));
        let is_on_stride = len <= last.len && step.is_multiple_of(last.stride) && step / last.stride <= last.count;
        let (wish, is_surprise) = match last.count {
            // It was taken back before it was used.
            1 if step == 0 && len == last.len => (Region::range(offset, len), false),
            1 if last.len > 0 && step <= last.len => {
                (Region::range(offset, last.len.max(len).saturating_mul(GROWTH)), false)
            }
            2.. if is_on_stride => {
                (Region::strides(offset, last.len, last.stride, last.count.saturating_mul(GROWTH)), false)
            }
            // Rights are checked a stride at a time, so a wrong guess costs little.
            1 if len == last.len && offset > last.start => (Region::strides(offset, len, step, FIRST_STRIDES), true),
            _ => (Region::range(offset, len), true),
        };
        self.surprises = if is_surprise { self.surprises + 1 } else { 0 };
        (if self.surprises > MOST_SURPRISES { Need::Whole } else { need }, wish)
    }

    pub fn with(self, grant: &Grant) -> Self {
        let kept = if grant.recalls == self.recalls { self.flags } else { 0 };
        let bits =
            [(grant.may_look, LOOK), (grant.is_plain, PLAIN), (grant.is_whole, WHOLE), (grant.may_buffer, BUFFER)];
        let bits = bits.iter().map(|&(is_set, bit)| u64::from(is_set) * bit).sum::<u64>();
        let (part, region) = if grant.region.len > 0 { (PART, grant.region) } else { (0, self.region) };
        Self { recalls: grant.recalls, flags: kept | bits | part, region, ..self }
    }
}

#[derive(Default)]
struct Slot {
    /// Odd while the words change.
    version: AtomicU64,
    words: [AtomicU64; 10],
}

pub struct Cache(Box<[Slot]>);

impl Cache {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| Slot::default()).collect())
    }

    #[inline]
    pub fn get(&self, inode: u64) -> Option<Known> {
        let slot = &self.0[bucket_of(inode) % SLOTS];
        let version = slot.version.load(Acquire);
        let [own, recalls, flags, surprises, region @ ..] = slot.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (own == inode && version.is_multiple_of(2) && slot.version.load(Relaxed) == version).then(|| Known {
            recalls,
            flags,
            region: Region::from_words(region),
            surprises,
        })
    }

    /// Gives way to another thread that is doing the same.
    pub fn set(&self, inode: u64, Known { recalls, flags, region, surprises }: Known) {
        let slot = &self.0[bucket_of(inode) % SLOTS];
        if slot.version.fetch_or(1, Acquire).is_multiple_of(2) {
            fence(Release);
            let words = [inode, recalls, flags, surprises].into_iter().chain(region.words());
            slot.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
            slot.version.fetch_add(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use super::*;

    /// How often a process asks, if each wish is granted.
    fn asks(writes: impl Iterator<Item = (u64, u64)>) -> usize {
        let mut known = Known::NOTHING;
        let must_ask = |&(offset, len): &(u64, u64)| {
            let need = Need::Part { offset, len };
            let must_ask = !known.serves(Want::only(need));
            if must_ask {
                let (need, region) = known.wish(need, None);
                let (is_whole, doubt) = (need == Need::Whole, String::new());
                let (may_look, is_plain, may_buffer, has_absent) = Default::default();
                known = known.with(&Grant {
                    recalls: 0,
                    may_look,
                    is_plain,
                    is_whole,
                    may_buffer,
                    region,
                    has_absent,
                    doubt,
                });
                assert!(known.serves(Want::only(Need::Part { offset, len })));
            }
            must_ask
        };
        writes.filter(must_ask).count()
    }

    #[test]
    fn a_million_writes_take_a_few_asks_whatever_their_pattern() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(asks((0..1 << 20).map(|index| (index * 100, 100))), 6);
        assert_eq!(asks((0..1 << 20).map(|index| (300 + index * 400, 100))), 6);
        assert_eq!(asks((0..1 << 20).map(|_| (random.u64(..1 << 40), 100))), 9);
    }
}
