//! A set of ranges that answers "which ones touch this range?" in little memory.
//!
//! Ranges of similar length share a class, so a search looks back no further than its class's
//! longest. Within a class they lie in sorted vectors of doubling sizes.

use alloc::vec::Vec;

pub trait Span: Copy {
    fn start(&self) -> u64;
    fn end(&self) -> u64;
}

struct Class<T> {
    longest: u64,
    unsorted: Vec<T>,
    tiers: Vec<Vec<T>>,
}

pub struct Spans<T> {
    classes: Vec<(u32, Class<T>)>,
    len: usize,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self { classes: Vec::new(), len: 0 }
    }
}

impl<T: Span> Spans<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds a range, which searches find after [`sort`](Self::sort).
    #[inline]
    pub fn push(&mut self, span: T) {
        let len = span.end() - span.start();
        let key = len.ilog2() / 2;
        let index = self.classes.iter().position(|(each, _)| *each == key).unwrap_or_else(|| {
            self.classes.push((key, Class { longest: 0, unsorted: Vec::new(), tiers: Vec::new() }));
            self.classes.len() - 1
        });
        let class = &mut self.classes[index].1;
        class.longest = class.longest.max(len);
        class.unsorted.push(span);
        self.len += 1;
    }

    /// Files what was pushed. Of two equal ranges, `hides` says whether the first makes the second
    /// needless; dropping those keeps a spot that is rewritten for ever cheap to search.
    pub fn sort(&mut self, hides: impl Fn(&T, &T) -> bool) {
        for (_, class) in self.classes.iter_mut().filter(|(_, class)| !class.unsorted.is_empty()) {
            let mut tier = core::mem::take(&mut class.unsorted);
            while let Some(smaller) = class.tiers.pop_if(|last| last.len() <= 2 * tier.len()) {
                tier.extend(smaller);
            }
            self.len -= tier.len();
            tier.sort_unstable_by_key(T::start);
            for same_start in tier.chunk_by_mut(|left, right| left.start() == right.start()) {
                same_start.sort_unstable_by_key(T::end);
            }
            tier.dedup_by(|later, kept| {
                let is_equal = later.start() == kept.start() && later.end() == kept.end();
                if is_equal && hides(later, kept) {
                    core::mem::swap(later, kept);
                    return true;
                }
                is_equal && hides(kept, later)
            });
            tier.shrink_to_fit();
            self.len += tier.len();
            class.tiers.push(tier);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.len = 0;
        for tier in self.classes.iter_mut().flat_map(|(_, class)| &mut class.tiers) {
            tier.retain(&keep);
            self.len += tier.len();
        }
    }

    /// Each sorted vector, from the first range that could end after `start`.
    fn tiers_from(&self, start: u64) -> impl Iterator<Item = &[T]> {
        self.classes.iter().flat_map(move |(_, class)| {
            class.tiers.iter().map(move |tier| {
                &tier[tier.partition_point(|span| span.start().saturating_add(class.longest) <= start)..]
            })
        })
    }

    pub fn touching(&self, start: u64, end: u64) -> impl Iterator<Item = &T> {
        self.tiers_from(start)
            .flat_map(move |tier| tier.iter().take_while(move |span| span.start() < end))
            .filter(move |span| span.end() > start)
    }

    /// The lowest offset from `start` on that lies within a range.
    pub fn first_from(&self, start: u64) -> Option<u64> {
        self.tiers_from(start)
            .filter_map(|tier| tier.iter().find(|span| span.end() > start))
            .map(|span| span.start().max(start))
            .min()
    }
}
