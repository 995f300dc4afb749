//! Exclusive access that never waits, so that a signal handler cannot deadlock with what it interrupted.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};

static HAS_ONE_THREAD: AtomicBool = AtomicBool::new(false);

/// Spares each buffered or logged write a locked instruction.
///
/// # Safety
/// No other thread may share the process's memory until [`expect_threads`] has been called.
pub unsafe fn assume_one_thread() {
    HAS_ONE_THREAD.store(true, Relaxed);
}

pub fn expect_threads() {
    HAS_ONE_THREAD.store(false, SeqCst);
}

#[derive(Default)]
pub(crate) struct TryCell<T> {
    busy: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `busy` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for TryCell<T> {}

impl<T> TryCell<T> {
    #[inline]
    pub fn take(&self) -> Option<Taken<'_, T>> {
        if !HAS_ONE_THREAD.load(Relaxed) {
            return (!self.busy.swap(true, Acquire)).then(|| Taken(self));
        }
        // A signal handler that comes between the two steps has let go again before the second.
        (!self.busy.load(Acquire)).then(|| {
            self.busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            Taken(self)
        })
    }
}

pub(crate) struct Taken<'a, T>(&'a TryCell<T>);

impl<T> Deref for Taken<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard set `busy`.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Taken<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard set `busy`.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Taken<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
    }
}

/// A number that stays the same within a thread and tends to differ between threads.
#[inline]
pub(crate) fn thread_hint() -> usize {
    let pointer: usize;
    // SAFETY: reads the thread pointer, which the C library sets before any other code runs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    (pointer >> 12).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}
