//! Time and chance.

use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, Timespec, clock_gettime};

const NANOS: u64 = 1_000_000_000;

/// Nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub fn new(seconds: i64, nanos: u32) -> Self {
        Self((seconds.max(0) as u64).saturating_mul(NANOS).saturating_add(nanos.into()))
    }

    /// The clock that the kernel stamps files with.
    #[inline]
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self(now.tv_sec as u64 * NANOS + now.tv_nsec as u64)
    }

    pub fn seconds(self) -> i64 {
        (self.0 / NANOS) as i64
    }

    pub fn nanos(self) -> u32 {
        (self.0 % NANOS) as u32
    }
}

/// It never goes back, whichever processor reads it.
#[inline]
pub fn monotonic_nanos() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * NANOS + now.tv_nsec as u64
}

pub(crate) fn monotonic_millis() -> u64 {
    monotonic_nanos() / 1_000_000
}

/// The same at a fraction of the cost, to within a tick. It is never 0.
#[inline]
pub(crate) fn coarse_millis() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000 + 1
}

/// Processes for which this is equal can order their calls by [`monotonic_nanos`]. `None` if that is too coarse.
pub(crate) fn clock_name() -> Option<u64> {
    let namespace = rustix::fs::stat(c"/proc/self/ns/time").map_or(0, |stat| stat.st_ino);
    (rustix::time::clock_getres(ClockId::Monotonic) == Timespec { tv_sec: 0, tv_nsec: 1 }).then_some(namespace)
}

pub(crate) fn sleep_millis(millis: u64) {
    let mut left = Timespec { tv_sec: (millis / 1000) as i64, tv_nsec: (millis % 1000 * 1_000_000) as _ };
    while let rustix::thread::NanosleepRelativeResult::Interrupted(rest) = rustix::thread::nanosleep(&left) {
        left = rest;
    }
}

pub(crate) fn random() -> u128 {
    if let Some(seeded) = super::environment().random() {
        return seeded;
    }
    let mut bytes = [0; 16];
    if getrandom(&mut bytes, GetRandomFlags::empty()) == Ok(16) {
        return u128::from_le_bytes(bytes);
    }
    // A sandbox may deny getrandom. Ids need only differ; they are no secret.
    let now = clock_gettime(ClockId::Realtime);
    let thread = rustix::thread::gettid().as_raw_nonzero().get() as u128;
    ((now.tv_sec as u128) << 64 | thread << 32 | now.tv_nsec as u128)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
}
