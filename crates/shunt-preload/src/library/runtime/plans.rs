//! The plans that are in use, in a list that signal handlers can read.
//!
//! Only the program's start and the loader change it, and the loader has a lock of its own.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::heap::Pages;
use crate::protocol::plan::Tables;

/// A place in the list. It is never freed, and may be used again.
#[derive(Default)]
struct Slot {
    /// Where the plan lies, or 0.
    start: AtomicUsize,
    len: AtomicUsize,
    /// Where the code lies whose calls it diverts.
    mapping: AtomicUsize,
    next: Option<&'static Slot>,
}

static FIRST: AtomicPtr<Slot> = AtomicPtr::new(null_mut());

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: the pointer is null or a leaked box.
    core::iter::successors(unsafe { FIRST.load(SeqCst).as_ref() }, |slot| slot.next)
}

/// Keeps a whole plan until the code at `mapping` goes. It allocates.
#[inline]
pub fn keep(plan: Pages, mapping: usize) {
    let slot = slots().find(|slot| slot.start.load(SeqCst) == 0).unwrap_or_else(|| {
        FIRST.store(Box::leak(Box::new(Slot { next: slots().next(), ..Slot::default() })), SeqCst);
        slots().next().expect("one has just been added")
    });
    slot.len.store(plan.range().len(), SeqCst);
    slot.mapping.store(mapping, SeqCst);
    slot.start.store(plan.leak() as usize, SeqCst);
}

/// Frees the plans of the code that was in `unmapped`.
pub fn release(unmapped: Range<usize>) {
    for slot in slots().filter(|slot| unmapped.contains(&slot.mapping.load(SeqCst))) {
        let len = slot.len.load(SeqCst);
        if let start @ 1.. = slot.start.swap(0, SeqCst) {
            // SAFETY: the pages were the slot's, and the only code that jumped into them has gone.
            let _ = unsafe { rustix::mm::munmap(start as *mut _, len) };
        }
    }
}

/// If the calling thread was interrupted in a stub at `address`: the instruction that this stands
/// for, and how many bytes the stub has on the stack.
pub fn origin_of(address: usize) -> Option<(usize, usize)> {
    slots().find_map(|slot| {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if start == 0 || !(start..start + len).contains(&address) || slot.start.load(SeqCst) != start {
            return None;
        }
        // SAFETY: a library is not unloaded while a thread runs its code.
        let plan = unsafe { core::slice::from_raw_parts(start as *const u8, len) };
        let code_at = Tables::code_at(plan)?;
        let tables = Tables::of(&plan[..code_at]);
        let origin = tables.origin_of((address - start).checked_sub(code_at)?)?;
        Some((tables.place(slot.mapping.load(SeqCst), origin.at), origin.depth as usize))
    })
}
