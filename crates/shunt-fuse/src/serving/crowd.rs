//! Tells whether many callers are making brief requests together.
//!
//! Where n callers take turns in any order, a caller's requests are n apart on average. Programs
//! that run one after another count as one, since none comes back.

use std::time::Duration;

const SLOTS: usize = 512;
/// An average follows about this many requests.
const MEMORY: usize = 64;
/// About two switches. Longer requests tend to hold a directory's lock, and their callers should go on at once.
const BRIEF_NANOS: usize = 5000;

/// A running average, and whether it is high: from `limit` up, until it has fallen by a third.
struct Level {
    limit: usize,
    sum: usize,
    is_high: bool,
}

impl Level {
    fn new(limit: usize) -> Self {
        Self { limit, sum: 0, is_high: false }
    }

    fn add(&mut self, value: usize) {
        // One outlier must not turn it.
        self.sum = self.sum - self.sum / MEMORY + value.min(4 * self.limit);
        self.is_high = 3 * self.sum >= if self.is_high { 2 } else { 3 } * self.limit * MEMORY;
    }
}

pub(super) struct Crowd {
    /// The number of each caller's last request, by a hash of its id.
    last_seen: [usize; SLOTS],
    requests: usize,
    callers: Level,
    nanos: Level,
}

impl Crowd {
    pub(super) fn of_at_least(callers: usize) -> Self {
        Self { last_seen: [0; SLOTS], requests: SLOTS, callers: Level::new(callers), nanos: Level::new(BRIEF_NANOS) }
    }

    pub(super) fn note(&mut self, caller: u32, took: Duration) {
        self.requests += 1;
        let gap = self.requests - std::mem::replace(&mut self.last_seen[caller as usize % SLOTS], self.requests);
        self.callers.add(if gap < SLOTS { gap } else { 1 });
        self.nanos.add(took.as_nanos() as usize);
    }

    pub(super) fn has_many_callers(&self) -> bool {
        self.callers.is_high
    }

    pub(super) fn has_formed(&self) -> bool {
        self.callers.is_high && !self.nanos.is_high
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_that_take_turns_with_brief_requests_are_a_crowd() {
        let mut crowd = Crowd::of_at_least(6);
        let mut forms = |micros, caller: fn(u32) -> u32| {
            (0..5000).for_each(|request| crowd.note(caller(request), Duration::from_micros(micros)));
            crowd.has_formed()
        };
        assert!(!forms(1, |request| request % 4));
        assert!(forms(1, |request| request % 8));
        assert!(!forms(1, |request| request / 3), "short programs in a row");
        assert!(forms(1, |request| request % 300));
        assert!(!forms(20, |request| request % 300));
        assert!(!forms(1, |request| u32::from(request % 400 == 199)), "one caller, and one that looks in");
    }
}
