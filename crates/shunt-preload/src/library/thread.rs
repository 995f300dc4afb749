//! What a thread remembers: whether it leads, and whether its memory is lent to a child.
//!
//! A `vfork` child shares its parent's memory and thread storage, but has descriptors of its own.
//! Here it is called a guest. It uses none of what the parent knows, and changes none of it.
#![allow(unsafe_code)]

use core::cell::Cell;

use super::arch;
use super::heap::Pages;

/// All zeros at first.
#[repr(C)]
pub struct ThreadState {
    /// The parent's process id, for as long as a guest may be running.
    host: Cell<i32>,
    /// The guest runs beside its parent, so nobody knows when it has gone.
    is_for_good: Cell<bool>,
    is_leader: Cell<bool>,
    has_keepsake: Cell<bool>,
    keepsake: Cell<core::mem::MaybeUninit<Pages>>,
}

#[inline]
fn state() -> &'static ThreadState {
    // SAFETY: the storage lives as long as the thread, which a reference to cells cannot leave.
    unsafe { &*arch::thread_state() }
}

#[inline]
pub fn is_guest() -> bool {
    state().host.get() != 0 && is_guest_by_id()
}

/// Whether this is the thread that the process began with, which makes most programs' calls.
#[inline]
pub fn is_leader() -> bool {
    state().is_leader.get()
}

pub fn set_leader(is_leader: bool) {
    state().is_leader.set(is_leader);
}

#[cold]
fn is_guest_by_id() -> bool {
    let is_guest = rustix::process::getpid().as_raw_pid() != state().host.get();
    if !is_guest && !state().is_for_good.get() {
        forget_guests();
    }
    is_guest
}

/// Before a clone that shares memory but not descriptors.
pub fn expect_guest(waits_for_it: bool) {
    if !is_guest() {
        state().host.set(rustix::process::getpid().as_raw_pid());
        state().is_for_good.set(state().is_for_good.get() || !waits_for_it);
    }
}

pub fn forget_guests() {
    state().host.set(0);
    keep_until_exec_ends(None);
}

/// A guest's successful exec cannot free its arguments, so its parent does.
pub fn keep_until_exec_ends(pages: Option<Pages>) {
    let had_one = state().has_keepsake.replace(pages.is_some());
    let old = state().keepsake.replace(pages.map_or(core::mem::MaybeUninit::uninit(), core::mem::MaybeUninit::new));
    if had_one {
        // SAFETY: the flag was set along with the value.
        drop(unsafe { old.assume_init() });
    }
}
