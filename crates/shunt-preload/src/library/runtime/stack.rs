//! Stacks of the library's own.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use rustix::fs::Timespec;
use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use rustix::process::{Pid, WaitOptions};

use super::heap::Pages;
use super::{arch, optional, thread};

const STACK_LEN: usize = 512 << 10;
const GUARD_LEN: usize = 64 << 10;
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const PATIENCE: u32 = 10_000;

static SPARE_STACKS: [AtomicPtr<u8>; 32] = [const { AtomicPtr::new(null_mut()) }; 32];
static HAS_ANY: AtomicBool = AtomicBool::new(false);

pub struct Stack(*mut u8);

impl Stack {
    /// For a thread that has none. If there is no room for another, it waits for one that is in use.
    pub fn wait_for_one() -> Result<Self, Errno> {
        for _ in 0..PATIENCE {
            match Self::take() {
                Err(_) if HAS_ANY.load(Relaxed) => _ = rustix::thread::nanosleep(&PAUSE),
                taken => return taken,
            }
        }
        Self::take()
    }

    pub fn take() -> Result<Self, Errno> {
        let mut spares = SPARE_STACKS.iter().filter(|spare| !spare.load(Relaxed).is_null());
        if let Some(start) =
            spares.find_map(|spare| Some(spare.swap(null_mut(), Acquire)).filter(|start| !start.is_null()))
        {
            return Ok(Self(start));
        }
        let start = Pages::new(STACK_LEN)?.leak();
        // SAFETY: the mapping is new, and its lowest part is never used.
        let _ = unsafe { rustix::mm::mprotect(start.cast(), GUARD_LEN, MprotectFlags::empty()) };
        HAS_ANY.store(true, Relaxed);
        Ok(Self(start))
    }

    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut outcome) = (Some(work), None);
        let mut once: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
        // SAFETY: the stack is this section's alone, and its end is aligned to a page.
        unsafe { arch::on_stack((&raw mut once).cast(), call, self.0.add(STACK_LEN)) };
        outcome.expect("the work has run")
    }

    /// The same in a `vfork` child, whose end raises `signal`, or none for 0. `None` if the work does not return.
    pub fn run_in_child<T>(&mut self, signal: i32, work: impl FnOnce() -> T) -> Option<T> {
        type Clone = unsafe extern "C" fn(unsafe extern "C" fn(*mut ()), *mut u8, i32, *mut (), ...) -> i32;
        // SAFETY: that is the function's type.
        let clone = unsafe { core::mem::transmute::<usize, Clone>(optional::glibc_clone()?) };
        let (mut work, mut outcome) = (Some(work), None);
        let mut once: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | signal;
        thread::set_making_helper(true);
        // SAFETY: as in `run`; this thread waits until the child has ended.
        let child = unsafe { clone(call, self.0.add(STACK_LEN), flags, (&raw mut once).cast()) };
        thread::set_making_helper(false);
        let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let _ = rustix::process::waitpid(Some(Pid::from_raw(child.max(0))?), any_kind);
        outcome
    }
}

unsafe extern "C" fn call(work: *mut ()) {
    // SAFETY: both callers pass a pointer to this type, which outlives the call.
    (unsafe { &mut *work.cast::<&mut dyn FnMut()>() })();
}

impl Drop for Stack {
    fn drop(&mut self) {
        if !SPARE_STACKS.iter().any(|spare| spare.compare_exchange(null_mut(), self.0, Release, Relaxed).is_ok()) {
            // SAFETY: nothing runs on the stack any more.
            let _ = unsafe { rustix::mm::munmap(self.0.cast(), STACK_LEN) };
        }
    }
}
