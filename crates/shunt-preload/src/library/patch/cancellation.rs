//! Calls at which a thread may be cancelled, from glibc 2.41.
//!
//! glibc makes them all in one small function, and acts on a cancellation only if its signal
//! finds the thread between that function's test and its system call. A stub in between would lose
//! the signal, and so would a hook that waits. So the function stays whole, its callers come here
//! instead, and whatever may wait still goes through it.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::library::hooks::dispatch;
use crate::library::runtime::call::Call;
use crate::library::runtime::fate::Fate;
use crate::protocol::plan::CANCELLED;

pub extern "C" fn entry(
    flags: &AtomicU32,
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let mut call = Call::cancellable(number as u32 as usize, [a, b, c, d, e, f], flags);
    if flags.load(Relaxed) & CANCELLED == 0 && dispatch(&mut call) != Fate::Left {
        return call.number;
    }
    call.wait().unwrap_or_else(|errno| -errno.raw_os_error() as usize)
}
