//! Calls at which a thread may be cancelled, from glibc 2.41.
//!
//! glibc makes them all in one small function, and acts on a cancellation only if its signal
//! finds the thread between that function's test and its system call. A stub in between would lose
//! the signal, and so would a hook that waits. So the function stays whole, its callers come here
//! instead, and whatever may wait still goes through it.
#![allow(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::call::Call;
use super::hooks::dispatch;
use crate::protocol::plan::CANCELLED;

/// The thread's word of flags, a call's number, and its arguments.
type Function = unsafe extern "C" fn(&AtomicU32, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// The address of libc's function.
pub static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
pub const ENTRY: Function = entry;

unsafe extern "C" fn entry(
    flags: &AtomicU32,
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let mut call = Call::cancellable(number, [a, b, c, d, e, f], flags);
    if flags.load(Relaxed) & CANCELLED == 0 && dispatch(&mut call) {
        return call.number;
    }
    // SAFETY: this is the call that libc asked for.
    unsafe { perform(flags, number, [a, b, c, d, e, f]) }
}

/// Makes a call through libc's function, which does not return to a cancelled thread.
///
/// # Safety
/// `flags` came to [`ENTRY`] on this thread, and the system call is sound.
#[inline]
pub unsafe fn perform(flags: &AtomicU32, number: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    // SAFETY: the address was stored before any caller was diverted.
    unsafe { core::mem::transmute::<usize, Function>(ORIGINAL.load(Relaxed))(flags, number, a, b, c, d, e, f) }
}
