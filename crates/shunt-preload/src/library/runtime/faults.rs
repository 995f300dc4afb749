//! Finding out, as the kernel does, whether the program's memory can be used: by trying.
//!
//! A wrapper stands before the program's own actions for SIGSEGV and SIGBUS, with their flags and masks. It
//! takes only a fault of one of the two probes. The program is shown the actions that it has set.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use rustix::io::Errno;
use shunt_log::SignalAction;
use syscalls::{Sysno, syscall};

use super::arch::{self, Frame};
use super::signals::Handler;
use super::thread;

pub const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// The smallest that a kernel uses.
pub const PAGE: usize = 4096;
const ADDED_FLAGS: usize = libc::SA_SIGINFO as usize | SignalAction::HAS_RESTORER;

/// What the wrapper has taken the place of, in one signal's action.
struct Wrapped {
    handler: AtomicUsize,
    flags: AtomicUsize,
}

static WRAPPED: [Wrapped; 2] = [const { Wrapped { handler: AtomicUsize::new(0), flags: AtomicUsize::new(0) } }; 2];

/// `len` is not 0, and the bytes do not wrap around.
#[inline(always)]
pub fn is_readable(address: usize, len: usize) -> bool {
    // SAFETY: the probe only reads, and a fault makes it return false.
    one_in_each_page(address, len).all(|byte| unsafe { arch::probe_reading(byte) })
}

/// The same for memory that the program has lent to be written.
#[inline(always)]
pub fn is_writable(address: usize, len: usize) -> bool {
    // SAFETY: as above, but that the probe puts back the byte that it has read.
    one_in_each_page(address, len).all(|byte| unsafe { arch::probe_writing(byte) })
}

#[inline(always)]
fn one_in_each_page(address: usize, len: usize) -> impl Iterator<Item = usize> {
    core::iter::successors(Some(address), move |byte| {
        Some((byte | (PAGE - 1)) + 1).filter(|&next| next - address < len)
    })
}

pub fn start() {
    SIGNALS.into_iter().for_each(|signal| _ = exchange(signal, SignalAction::of(signal).ok()));
}

/// For a process that will run no hook again.
pub fn stop() {
    SIGNALS.into_iter().for_each(|signal| _ = exchange(signal, None).and_then(|own| own.install(signal)));
}

fn wrapped(signal: c_int) -> &'static Wrapped {
    &WRAPPED[usize::from(signal == libc::SIGBUS)]
}

/// What `sigaction` does for one of the [`SIGNALS`].
pub fn exchange(signal: c_int, new: Option<SignalAction>) -> Result<SignalAction, Errno> {
    let (wrapped, wrapper) = (wrapped(signal), on_fault as Handler as usize);
    let (handler, flags) = (wrapped.handler.load(SeqCst), wrapped.flags.load(SeqCst));
    let old = match new {
        None => SignalAction::of(signal),
        // An exec inherits that a signal is ignored. A call that no hook saw may have shown the program the wrapper.
        Some(new) if [libc::SIG_IGN, wrapper].contains(&new.handler) || thread::is_vfork_child() => new.install(signal),
        Some(new) => {
            wrapped.flags.store(new.flags, SeqCst);
            wrapped.handler.store(new.handler, SeqCst);
            SignalAction { handler: wrapper, flags: new.flags | libc::SA_SIGINFO as usize, ..new }
                .with_restorer()
                .install(signal)
        }
    }?;
    let restorer = if flags & SignalAction::HAS_RESTORER == 0 { 0 } else { old.restorer };
    let own = SignalAction { handler, flags: old.flags & (flags | !ADDED_FLAGS), restorer, ..old };
    Ok(if old.handler == wrapper { own } else { old })
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the signal's cause, and the interrupted thread's registers.
    let (cause, registers) = unsafe { ((*info).si_code, &mut (*context).uc_mcontext) };
    let (mut frame, wrapped) = (Frame::of(registers), wrapped(signal));
    if cause > 0 && arch::is_in_probe(frame.next_instruction) {
        // The probes leave the stack alone, so this is as if they had jumped there.
        frame.next_instruction = refuse as *const () as usize;
        frame.put_in(registers);
        if wrapped.flags.load(SeqCst) & libc::SA_RESETHAND as u32 as usize != 0 {
            let wrap_again = |reset| SignalAction { handler: on_fault as Handler as usize, ..reset }.install(signal);
            let _ = SignalAction::of(signal).and_then(wrap_again);
        }
        return;
    }
    match wrapped.handler.load(SeqCst) {
        libc::SIG_DFL => die(signal, cause, info),
        // SAFETY: the program has set this handler. One that takes fewer arguments ignores the others.
        handler => unsafe { core::mem::transmute::<usize, Handler>(handler)(signal, info, context) },
    }
}

extern "C" fn refuse() -> bool {
    false
}

/// Has the signal come again once its handler returns, with the same cause and registers.
#[cold]
fn die(signal: c_int, cause: c_int, info: *mut libc::siginfo_t) {
    let _ = SignalAction::default().install(signal);
    // A bad access repeats itself, and the kernel's log then names it.
    if !(1..=libc::BUS_OBJERR).contains(&cause) {
        let (process, thread) = (rustix::process::getpid().as_raw_pid(), rustix::thread::gettid().as_raw_pid());
        // SAFETY: a thread may send itself a signal as it came.
        let _ = unsafe { syscall!(Sysno::rt_tgsigqueueinfo, process, thread, signal, info) };
    }
}
