//! Which writers of a file have gone on without the others, as far as one lander can see.
//!
//! Strides land well only while their writers keep in step. So a writer that is behind never waits for
//! those ahead, and they wait for as long as it keeps coming closer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A file's writers are taken to start anew after this.
const MEMORY: Duration = Duration::from_secs(10);
const MOST_FILES: usize = 1024;
const MOST_AHEAD: usize = 1 << 16;

/// One writer's part in a range.
#[derive(Clone, Copy)]
pub struct Stretch {
    /// Where its writes lie within a stride, which tells it from the others.
    pub phase: u64,
    pub share: f64,
    pub start: u64,
    pub end: u64,
}

impl Stretch {
    /// For ascending offsets and lengths.
    pub fn of(runs: &[(u64, u64)], stride: u64, share: f64) -> Self {
        let (start, end) = (runs.first().map_or(0, |run| run.0), runs.last().map_or(0, |run| run.0 + run.1));
        Self { phase: start % stride.max(1), share, start, end }
    }

    /// Whether the two fill each other's gaps, for the most part.
    pub fn is_beside(self, other: Self, stride: u64) -> bool {
        let middle = |it: Self| it.start.midpoint(it.end);
        let longer = self.end.abs_diff(self.start).max(other.end.abs_diff(other.start));
        middle(self).abs_diff(middle(other)) < (longer / 2).max(stride)
    }
}

struct Pace {
    /// By their phases.
    ahead: HashMap<u64, Stretch>,
    followed_at: Option<Instant>,
    changed_at: Instant,
}

/// By inode. Files whose writers are in step have no entry.
#[derive(Default)]
pub struct Paces(HashMap<u64, Pace>);

impl Paces {
    /// The share of a range that will not come, because its writers are past `newcomer`.
    pub fn share_ahead_of(&self, inode: u64, newcomer: Stretch) -> f64 {
        let Some(pace) = self.0.get(&inode).filter(|pace| pace.changed_at.elapsed() < MEMORY) else { return 0.0 };
        let is_past = |other: &&Stretch| other.phase != newcomer.phase && other.end > newcomer.start;
        pace.ahead.values().filter(is_past).map(|other| other.share).sum()
    }

    /// A writer may start again from the file's beginning.
    pub fn note_arrival(&mut self, inode: u64, stretch: Stretch) {
        let known = self.0.get_mut(&inode).and_then(|pace| pace.ahead.get_mut(&stretch.phase));
        known.into_iter().for_each(|known| known.end = stretch.end);
    }

    pub fn note_in_step(&mut self, inode: u64) {
        self.0.remove(&inode);
    }

    /// These have left a range without the others. They `are_last` if all of those had left it before.
    pub fn note_apart(&mut self, inode: u64, stretches: impl Iterator<Item = Stretch>, are_last: bool) {
        let changed_at = Instant::now();
        self.0.retain(|_, pace| pace.changed_at.elapsed() < MEMORY && pace.ahead.len() < MOST_AHEAD);
        if self.0.len() >= MOST_FILES {
            return;
        }
        let pace = self.0.entry(inode).or_insert(Pace { ahead: HashMap::new(), followed_at: None, changed_at });
        for stretch in stretches {
            let known = pace.ahead.entry(stretch.phase).or_insert(stretch);
            known.end = known.end.max(stretch.end);
        }
        (pace.changed_at, pace.followed_at) = (changed_at, are_last.then_some(changed_at).or(pace.followed_at));
    }

    /// When the writers that are behind last finished a range.
    pub fn followed_at(&self, inode: u64) -> Option<Instant> {
        self.0.get(&inode)?.followed_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INODE: u64 = 7;

    fn lap(phase: u64, number: u64) -> Stretch {
        Stretch { phase, share: 0.25, start: number * 400 + phase, end: number * 400 + 397 + phase }
    }

    #[test]
    fn a_writer_that_is_behind_waits_only_for_those_that_are_not_past_it() {
        let mut paces = Paces::default();
        paces.note_apart(INODE, [lap(0, 5), lap(1, 2)].into_iter(), false);
        let shares = [0, 2, 3, 5, 6].map(|number| paces.share_ahead_of(INODE, lap(3, number)));
        assert_eq!(shares, [0.5, 0.5, 0.25, 0.25, 0.0]);
        assert_eq!(paces.share_ahead_of(INODE, lap(0, 0)), 0.25, "a writer is not ahead of itself");
        assert_eq!(paces.share_ahead_of(INODE + 1, lap(3, 0)), 0.0);
    }

    #[test]
    fn only_the_same_laps_are_joined() {
        let single = |start| Stretch { start, end: start + 1, ..lap(0, 0) };
        assert!(
            lap(0, 1).is_beside(lap(3, 1), 4)
                && lap(0, 1).is_beside(single(790), 4)
                && single(8).is_beside(single(11), 4)
        );
        assert!(!lap(3, 0).is_beside(lap(0, 1), 4) && !single(8).is_beside(single(13), 4));
    }

    #[test]
    fn a_writer_that_starts_again_is_waited_for() {
        let mut paces = Paces::default();
        paces.note_apart(INODE, [lap(0, 5)].into_iter(), false);
        paces.note_arrival(INODE, lap(0, 0));
        assert_eq!(paces.share_ahead_of(INODE, lap(1, 1)), 0.0);
    }

    #[test]
    fn only_the_last_writers_count_as_following_and_only_until_all_are_in_step() {
        let mut paces = Paces::default();
        paces.note_apart(INODE, [lap(0, 5)].into_iter(), false);
        assert!(paces.followed_at(INODE).is_none());
        paces.note_apart(INODE, [lap(1, 0)].into_iter(), true);
        paces.note_apart(INODE, [lap(0, 6)].into_iter(), false);
        assert!(paces.followed_at(INODE).is_some());
        paces.note_in_step(INODE);
        assert_eq!((paces.followed_at(INODE), paces.share_ahead_of(INODE, lap(1, 0))), (None, 0.0));
    }
}
