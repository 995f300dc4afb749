//! What a thread remembers: whether it leads, and whether its memory is lent to a child.
//!
//! A `vfork` child shares its parent's memory and thread storage, but has descriptors of its own.
//! It uses none of what the parent knows, and changes none of it.
#![allow(unsafe_code)]

use core::cell::Cell;

use super::arch;
use super::heap::Pages;

/// All zeros at first, which for `keepsake` is `None`, since `Pages` cannot be null.
#[repr(C)]
pub struct ThreadState {
    /// The parent's process id, for as long as a `vfork` child may be running.
    parent: Cell<i32>,
    /// The `vfork` child runs beside its parent, so nobody knows when it has gone.
    is_for_good: Cell<bool>,
    is_leader: Cell<bool>,
    /// Its next `clone` is the library's own.
    is_making_helper: Cell<bool>,
    keepsake: Cell<Option<Pages>>,
}

const _: () = assert!(size_of::<ThreadState>() <= arch::THREAD_STORAGE_LEN);

#[inline]
fn state() -> &'static ThreadState {
    // SAFETY: the storage lives as long as the thread, which a reference to cells cannot leave.
    unsafe { &*arch::thread_storage().cast() }
}

#[inline]
pub fn is_vfork_child() -> bool {
    may_be_vfork_child() && is_vfork_child_by_id()
}

#[inline]
pub fn may_be_vfork_child() -> bool {
    state().parent.get() != 0
}

/// Whether this is the thread that the process began with, which makes most programs' calls.
#[inline]
pub fn is_leader() -> bool {
    state().is_leader.get()
}

pub fn set_leader(is_leader: bool) {
    state().is_leader.set(is_leader);
}

/// Returns what it was.
pub fn set_making_helper(is_making_helper: bool) -> bool {
    state().is_making_helper.replace(is_making_helper)
}

#[cold]
fn is_vfork_child_by_id() -> bool {
    let is_vfork_child = rustix::process::getpid().as_raw_pid() != state().parent.get();
    if !is_vfork_child && !state().is_for_good.get() {
        forget_vfork_children();
    }
    is_vfork_child
}

/// Before a clone that shares memory but not descriptors.
pub fn expect_vfork_child(waits_for_it: bool) {
    if !is_vfork_child() {
        state().parent.set(rustix::process::getpid().as_raw_pid());
        state().is_for_good.set(state().is_for_good.get() || !waits_for_it);
    }
}

pub fn forget_vfork_children() {
    state().parent.set(0);
    keep_until_exec_ends(None);
}

/// A `vfork` child's successful exec cannot free its arguments, so its parent does.
pub fn keep_until_exec_ends(pages: Option<Pages>) {
    state().keepsake.set(pages);
}
