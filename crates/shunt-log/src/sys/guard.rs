//! Storing into a mapped file without letting SIGBUS reach the program.
//!
//! For the moment of the stores, this module has the signal. A door makes the program's own calls
//! to `sigaction` wait meanwhile. If a store faults, the mapping becomes scratch memory, and the rest go there.
#![allow(unsafe_code)]

use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::mm::{MapFlags, ProtFlags};
use syscalls::{Sysno, syscall};

use super::SignalAction;

const MASK_LEN: usize = 8;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
static GUARDED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// A [`SignalAction`], which the kernel fills in before the handler can run.
static PROGRAMS_ACTION: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// Runs `store`, and returns whether the file took all of it. `None` means that it could not be run now.
///
/// # Safety
/// `mapping` is the caller's alone, and is only to be unmapped afterwards.
pub(super) unsafe fn guarded(mapping: Range<usize>, store: impl FnOnce()) -> Option<bool> {
    let mut blocked = 0u64;
    // SAFETY: this only asks for the mask.
    unsafe { syscall!(Sysno::rt_sigprocmask, libc::SIG_BLOCK, 0, &raw mut blocked, MASK_LEN) }.ok()?;
    if blocked & 1 << (libc::SIGBUS - 1) != 0 || IS_TAKEN.swap(true, SeqCst) {
        return None;
    }
    GUARDED.iter().zip([mapping.start, mapping.end]).for_each(|(word, end)| word.store(end, SeqCst));
    let flags = (libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART) as usize;
    let own = SignalAction { handler: on_fault as *const () as usize, flags, restorer: 0, mask: !0 }.with_restorer();
    // SAFETY: both are the kernel's structure, and the handler is safe at any time.
    let installed =
        unsafe { syscall!(Sysno::rt_sigaction, libc::SIGBUS, &raw const own, PROGRAMS_ACTION.as_ptr(), MASK_LEN) };
    let outcome = installed.ok().map(|_| {
        store();
        give_back();
        !HAS_FAULTED.swap(false, SeqCst)
    });
    GUARDED.iter().for_each(|word| word.store(0, SeqCst));
    IS_TAKEN.store(false, SeqCst);
    outcome
}

fn give_back() {
    // SAFETY: the kernel filled the structure in.
    let _ = unsafe { syscall!(Sysno::rt_sigaction, libc::SIGBUS, PROGRAMS_ACTION.as_ptr(), 0, MASK_LEN) };
}

extern "C" fn on_fault(signal: i32, info: &libc::siginfo_t) {
    let [start, end] = GUARDED.each_ref().map(|word| word.load(SeqCst));
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: a fault has an address; the mapping is the one that `guarded` was given; a signal may be sent on as it came.
    unsafe {
        let is_own = info.si_code > 0 && (start..end).contains(&(info.si_addr() as usize));
        if is_own && rustix::mm::mmap_anonymous(start as *mut _, end - start, access, flags).is_ok() {
            return HAS_FAULTED.store(true, SeqCst);
        }
        // It is the program's. A fault comes again by itself.
        give_back();
        if info.si_code <= 0 {
            let (process, thread) = (rustix::process::getpid().as_raw_pid(), rustix::thread::gettid().as_raw_pid());
            let _ = syscall!(Sysno::rt_tgsigqueueinfo, process, thread, signal, core::ptr::from_ref(info));
        }
    }
}
