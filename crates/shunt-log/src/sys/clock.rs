//! Time and chance. Neither ever decides the order of writes.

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

pub(crate) fn monotonic_millis() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

pub(crate) fn sleep_millis(millis: u64) {
    let mut left = Timespec { tv_sec: (millis / 1000) as i64, tv_nsec: (millis % 1000 * 1_000_000) as _ };
    while let rustix::thread::NanosleepRelativeResult::Interrupted(rest) = rustix::thread::nanosleep(&left) {
        left = rest;
    }
}

pub(crate) fn random() -> u128 {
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
