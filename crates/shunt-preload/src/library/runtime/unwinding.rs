//! Letting a thread that is cancelled inside a stub unwind.
//!
//! libc cancels a thread from a signal handler, and unwinds from wherever the signal found it. No
//! unwinder has tables for the stubs, so there the thread would end without its destructors. A
//! wrapper therefore shows libc's handler the instruction that the stub stands for.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shunt_log::SignalAction;

use super::arch::Frame;
use super::plans;
use super::signals::Handler;

pub const SIGCANCEL: c_int = 32;

static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Wraps libc's handler, if it is installed: at the start before glibc 2.34, and since then at the
/// first `pthread_cancel`.
pub fn wrap_handler() {
    let action = SignalAction::of(SIGCANCEL).unwrap_or_default();
    if action.handler <= libc::SIG_IGN || action.flags & libc::SA_SIGINFO as usize == 0 {
        return;
    }
    // A later handler is the program's own, and may call the wrapper in its turn.
    if LIBC_HANDLER.compare_exchange(0, action.handler, Release, Relaxed).is_err_and(|first| first != action.handler) {
        return;
    }
    let _ = SignalAction { handler: on_cancel as Handler as usize, ..action }.install(SIGCANCEL);
}

unsafe extern "C" fn on_cancel(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the interrupted thread's registers, the plan gives a stub's depth,
    // and libc's handler was stored before this one was installed.
    unsafe {
        let real = Frame::of(&(*context).uc_mcontext);
        let shown = plans::origin_of(real.next_instruction).map(|(origin, depth)| real.without_stub(origin, depth));
        shown.unwrap_or_else(|| real.without_plt()).put_in(&mut (*context).uc_mcontext);
        core::mem::transmute::<usize, Handler>(LIBC_HANDLER.load(Acquire))(signal, info, context);
        // It returns if the thread cannot be cancelled just now.
        real.put_in(&mut (*context).uc_mcontext);
    }
}
