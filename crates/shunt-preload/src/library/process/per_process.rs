//! Values that a forked child does not inherit, whether or not a hook saw the fork.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::descriptors::generation;

pub struct PerProcess<T>(AtomicPtr<(u64, T)>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: null, or a leaked box.
        unsafe { self.0.load(Acquire).as_ref() }.filter(|(owner, _)| *owner == generation()).map(|(_, value)| value)
    }

    /// For sections only. Of two threads that race here, one leaks an empty value.
    pub fn get_or_default(&self) -> &T {
        let old = self.0.load(Acquire);
        if self.get().is_none() {
            let _ = self.0.compare_exchange(old, Box::leak(Box::new((generation(), T::default()))), AcqRel, Acquire);
        }
        self.get().expect("a thread of this process has set it")
    }
}
