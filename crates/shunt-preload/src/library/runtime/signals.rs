//! Blocking and raising signals.
#![allow(unsafe_code)]

use core::ffi::c_int;

use syscalls::{Sysno, syscall};

pub type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);

pub struct BlockedSignals(u64);

impl BlockedSignals {
    pub fn new() -> Self {
        // The kernel answers a blocked fault with death, past the program's handler.
        const FAULTS: u64 = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1) | 1 << (libc::SIGSYS - 1);
        Self(change_mask(libc::SIG_BLOCK, !FAULTS))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

fn change_mask(how: i32, mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: both pointers are to the kernel's 8-byte signal sets.
    let _ = unsafe { syscall!(Sysno::rt_sigprocmask, how, &raw const mask, &raw mut old, size_of::<u64>()) };
    old
}

/// Sends the calling thread a signal, as the kernel does when a call goes wrong.
pub fn raise(signal: i32) {
    let (process, thread) = (rustix::process::getpid().as_raw_pid(), rustix::thread::gettid().as_raw_pid());
    // SAFETY: the call takes plain integers.
    let _ = unsafe { syscall!(Sysno::tgkill, process, thread, signal) };
}
