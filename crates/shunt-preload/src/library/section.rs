//! Sections: where a hook may allocate, take locks and use the store.
//!
//! Signals are blocked, so no handler finds a lock held, and the stack is the library's own,
//! since the program's may be a few kilobytes. Nothing in a section waits for the program.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use rustix_futex_sync::RwLock;
use syscalls::{Sysno, syscall};

use super::heap::Pages;
use super::process::Process;
use super::{arch, descriptors, thread};

const STACK_LEN: usize = 512 << 10;
const GUARD_LEN: usize = 64 << 10;

/// Held shared by every section, and alone by what moves or closes descriptors wholesale.
static GATE: RwLock<()> = RwLock::new(());
static SPARE_STACKS: [AtomicPtr<u8>; 32] = [const { AtomicPtr::new(null_mut()) }; 32];

pub fn enter<T>(work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    run(|| GATE.read(), work)
}

/// A section during which no other thread is in one.
pub fn enter_alone<T>(work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    run(|| GATE.write(), work)
}

fn run<G, T>(pass_gate: fn() -> G, work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    let _quiet = BlockedSignals::new();
    Stack::take()?.run(|| {
        if thread::is_guest() {
            return work(&Process::default());
        }
        let _gate = pass_gate();
        work(descriptors::process())
    })
}

struct BlockedSignals(u64);

impl BlockedSignals {
    fn new() -> Self {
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

struct Stack(*mut u8);

impl Stack {
    fn take() -> Result<Self, Errno> {
        let mut spares = SPARE_STACKS.iter().filter(|spare| !spare.load(Relaxed).is_null());
        if let Some(start) =
            spares.find_map(|spare| Some(spare.swap(null_mut(), Acquire)).filter(|start| !start.is_null()))
        {
            return Ok(Self(start));
        }
        let start = Pages::new(STACK_LEN)?.leak();
        // SAFETY: the mapping is new, and its lowest part is never used.
        let _ = unsafe { rustix::mm::mprotect(start.cast(), GUARD_LEN, MprotectFlags::empty()) };
        Ok(Self(start))
    }

    fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        unsafe extern "C" fn call(work: *mut ()) {
            // SAFETY: `run` passes a pointer to this type, which outlives the call.
            (unsafe { &mut *work.cast::<&mut dyn FnMut()>() })();
        }
        let (mut work, mut outcome) = (Some(work), None);
        let mut once: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
        // SAFETY: the stack is this section's alone, and its end is aligned to a page.
        unsafe { arch::on_stack((&raw mut once).cast(), call, self.0.add(STACK_LEN)) };
        outcome.expect("the work has run")
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if !SPARE_STACKS.iter().any(|spare| spare.compare_exchange(null_mut(), self.0, Release, Relaxed).is_ok()) {
            // SAFETY: nothing runs on the stack any more.
            let _ = unsafe { rustix::mm::munmap(self.0.cast(), STACK_LEN) };
        }
    }
}
