//! Which writers of a file have gone on without the others, as far as one lander can see.
//!
//! Strides land well only while their writers keep in step. So a writer that is behind never waits for
//! those ahead, and they wait for as long as it keeps coming closer. Gaps may also belong to nobody, or to a
//! writer that waits for its turn. So waits in vain make the next ones shorter.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

/// A file's writers are taken to start anew after this.
const MEMORY: Duration = Duration::from_secs(10);
const MOST_FILES: usize = 1024;
const MOST_WRITERS: usize = 1 << 16;
const MOST_LEFT: usize = 256;
/// Writers that are behind may be at another lander for so many of the laps that this one sees.
const WAITS_FOR_A_FOLLOWER: u32 = 16;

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

    fn has_middle_of(self, other: Self) -> bool {
        (self.start..self.end).contains(&other.start.midpoint(other.end))
    }

    /// Whether the two fill each other's gaps, for the most part.
    pub fn is_beside(self, other: Self, stride: u64) -> bool {
        let middle = |it: Self| it.start.midpoint(it.end);
        let longer = self.end.abs_diff(self.start).max(other.end.abs_diff(other.start));
        middle(self).abs_diff(middle(other)) < (longer / 2).max(stride)
    }
}

struct Pace {
    /// By their phases: where each writer has been last. For one that is not in step, that starts at 0.
    writers: HashMap<u64, Stretch>,
    /// The last stretches that have landed with gaps. The blocks of a 3-D array have other writers in the same phases.
    left: VecDeque<Stretch>,
    /// The gaps have been filled later, so their writers are behind and not missing.
    is_followed: bool,
    /// Since a range was last filled. Waits that overlap count once.
    vain_waits: u32,
    vain_at: Instant,
    changed_at: Instant,
}

/// By inode.
#[derive(Default)]
pub struct Paces(HashMap<u64, Pace>);

/// What is left of a `wait` after so many in `vain`.
pub fn shortened(wait: Duration, vain: u32) -> Duration {
    wait / 8u32.saturating_pow(vain)
}

impl Paces {
    fn get(&self, inode: u64) -> Option<&Pace> {
        self.0.get(&inode).filter(|pace| pace.changed_at.elapsed() < MEMORY)
    }

    fn change(&mut self, inode: u64) -> Option<&mut Pace> {
        let changed_at = Instant::now();
        self.0.retain(|_, pace| pace.changed_at.elapsed() < MEMORY && pace.writers.len() < MOST_WRITERS);
        if self.0.len() >= MOST_FILES && !self.0.contains_key(&inode) {
            return None;
        }
        let new = || Pace {
            writers: HashMap::new(),
            left: VecDeque::new(),
            is_followed: false,
            vain_waits: 0,
            vain_at: changed_at,
            changed_at,
        };
        let pace = self.0.entry(inode).or_insert_with(new);
        pace.changed_at = changed_at;
        Some(pace)
    }

    /// The share of a range that will not come, because its writers are past `newcomer`.
    pub fn share_ahead_of(&self, inode: u64, newcomer: Stretch) -> f64 {
        let is_past =
            |other: &&Stretch| other.phase != newcomer.phase && (other.start..other.end).contains(&newcomer.start);
        let has_left = |other: &&Stretch| other.phase != newcomer.phase && other.has_middle_of(newcomer);
        self.get(inode).map_or(0.0, |Pace { writers, left, .. }| {
            let past: f64 = writers.values().filter(is_past).map(|other| other.share).sum();
            past.max(left.iter().filter(has_left).map(|other| other.share).sum())
        })
    }

    /// A writer that goes back for a new lap begins a new pass, and the others are likely to follow.
    pub fn note_arrival(&mut self, inode: u64, stretch: Stretch, lap_start: Option<u64>) {
        let Some(Pace { writers, left, .. }) = self.0.get_mut(&inode) else { return };
        if writers.get(&stretch.phase).zip(lap_start).is_some_and(|(known, start)| known.end > start) {
            writers.clear();
        }
        if left.iter().any(|known| known.phase == stretch.phase && known.has_middle_of(stretch)) {
            left.clear();
        }
    }

    pub fn note_in_step(&mut self, inode: u64, stretches: &[Stretch]) {
        let Some(pace) = self.change(inode) else { return };
        // The ranges of a lap land in any order.
        let further = |own: &Stretch| pace.writers.get(&own.phase).filter(|it| it.start >= own.end).copied();
        pace.writers = stretches.iter().map(|own| (own.phase, further(own).unwrap_or(*own))).collect();
        (pace.is_followed, pace.vain_waits) = (false, 0);
    }

    /// These have left a range without the others, who may still come unless these `are_last`.
    pub fn note_apart(&mut self, inode: u64, stretches: &[Stretch], are_last: bool) {
        let Some(pace) = self.change(inode) else { return };
        match are_last {
            true => pace.left.retain(|known| stretches.iter().all(|stretch| !stretch.has_middle_of(*known))),
            false => pace.left.extend(stretches),
        }
        pace.left.drain(..pace.left.len().saturating_sub(MOST_LEFT));
        for &stretch in stretches {
            let known = pace.writers.entry(stretch.phase).or_insert(stretch);
            (known.start, known.end) = (0, known.end.max(stretch.end));
        }
    }

    /// Writers have filled the gaps of a range that all others had left.
    pub fn note_follower(&mut self, inode: u64) {
        self.change(inode).into_iter().for_each(|pace| (pace.is_followed, pace.vain_waits) = (true, 0));
    }

    /// A wait that began at `since` has run out.
    pub fn note_timeout(&mut self, inode: u64, since: Instant) {
        if let Some(pace) = self.change(inode).filter(|pace| pace.vain_waits == 0 || pace.vain_at <= since) {
            (pace.vain_waits, pace.vain_at) = (pace.vain_waits.saturating_add(1), pace.changed_at);
        }
    }

    pub fn is_followed(&self, inode: u64) -> bool {
        self.get(inode).is_some_and(|pace| pace.is_followed && pace.vain_waits < WAITS_FOR_A_FOLLOWER)
    }

    /// How much is left of the time that unknown partners are `worth` waiting for.
    pub fn patience(&self, inode: u64, worth: Duration) -> Duration {
        shortened(worth, self.get(inode).map_or(0, |pace| pace.vain_waits))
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
        paces.note_apart(INODE, &[lap(0, 5), lap(1, 2)], false);
        let shares = [0, 2, 3, 5, 6].map(|number| paces.share_ahead_of(INODE, lap(3, number)));
        assert_eq!(shares, [0.5, 0.5, 0.25, 0.25, 0.0]);
        assert_eq!(paces.share_ahead_of(INODE, lap(0, 0)), 0.25, "a writer is not ahead of itself");
        assert_eq!(paces.share_ahead_of(INODE + 1, lap(3, 0)), 0.0);
    }

    #[test]
    fn a_block_that_has_landed_with_gaps_is_remembered_while_other_blocks_land_whole() {
        let mut paces = Paces::default();
        paces.note_apart(INODE, &[lap(0, 5)], false);
        paces.note_arrival(INODE, lap(0, 4), Some(1600));
        paces.note_in_step(INODE, &[0, 1, 2, 3].map(|phase| lap(phase, 4)));
        assert_eq!([5, 6].map(|number| paces.share_ahead_of(INODE, lap(1, number))), [0.25, 0.0]);
        paces.note_apart(INODE, &[1, 2, 3].map(|phase| lap(phase, 5)), true);
        paces.note_in_step(INODE, &[]);
        assert_eq!(paces.share_ahead_of(INODE, lap(1, 5)), 0.0, "a later pass waits again");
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
        paces.note_apart(INODE, &[lap(0, 5)], false);
        paces.note_arrival(INODE, lap(0, 0), Some(0));
        assert_eq!(paces.share_ahead_of(INODE, lap(1, 1)), 0.0);
    }

    #[test]
    fn the_ranges_of_one_lap_may_come_furthest_first() {
        let mut paces = Paces::default();
        paces.note_apart(INODE, &[lap(0, 9)], false);
        paces.note_apart(INODE, &[lap(1, 5)], true);
        paces.note_arrival(INODE, lap(1, 4), None);
        assert_eq!(paces.share_ahead_of(INODE, lap(1, 4)), 0.25, "the writer ahead is still known");

        [12, 11].into_iter().for_each(|number| paces.note_in_step(INODE, &[lap(0, number), lap(1, number)]));
        assert_eq!(paces.share_ahead_of(INODE, Stretch { start: 5000, ..lap(0, 12) }), 0.25);
    }

    #[test]
    fn a_file_counts_as_followed_until_many_waits_in_a_row_have_been_in_vain() {
        let mut paces = Paces::default();
        assert!(!paces.is_followed(INODE));
        paces.note_follower(INODE);
        let since = Instant::now();
        (0..1000).for_each(|_| paces.note_timeout(INODE, since));
        assert!(paces.is_followed(INODE), "waits that overlap count once");
        (0..WAITS_FOR_A_FOLLOWER).for_each(|_| paces.note_timeout(INODE, Instant::now()));
        assert!(!paces.is_followed(INODE));
    }

    #[test]
    fn the_rest_of_a_lap_that_the_others_have_landed_waits_for_nobody() {
        let mut paces = Paces::default();
        let (half, rest) = (Stretch { end: 2200, ..lap(0, 5) }, Stretch { start: 2200, ..lap(0, 5) });
        paces.note_in_step(INODE, &[half, lap(1, 5), lap(2, 5), lap(3, 5)]);
        assert_eq!([rest, lap(0, 6), lap(7, 1)].map(|next| paces.share_ahead_of(INODE, next)), [0.75, 0.0, 0.0]);
    }

    #[test]
    fn waits_in_vain_add_up_to_little_more_than_the_first_until_the_writers_are_in_step() {
        let (mut paces, worth) = (Paces::default(), Duration::from_secs(1));
        let wait = |_| {
            let patience = paces.patience(INODE, worth);
            paces.note_timeout(INODE, Instant::now());
            patience
        };
        assert!((worth..worth * 6 / 5).contains(&(0..1000).map(wait).sum()));
        paces.note_in_step(INODE, &[]);
        assert_eq!(paces.patience(INODE, worth), worth);
    }
}
