//! Stacks of the library's own.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::mm::MprotectFlags;

use super::arch;
use super::heap::Pages;

const STACK_LEN: usize = 512 << 10;
const GUARD_LEN: usize = 64 << 10;

static SPARE_STACKS: [AtomicPtr<u8>; 32] = [const { AtomicPtr::new(null_mut()) }; 32];

pub struct Stack(*mut u8);

impl Stack {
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
        Ok(Self(start))
    }

    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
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
