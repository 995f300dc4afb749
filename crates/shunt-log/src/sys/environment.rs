//! What the surrounding program may see of, and do to, the store's own system calls.

use core::fmt;
use core::sync::atomic::AtomicI32;

use alloc::boxed::Box;
use once_cell::race::OnceBox;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::Errno;

/// A call to the backing file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Open,
    Create,
    Read,
    Write,
    Allocate,
    Truncate,
    Sync,
    Remove,
    Map,
}

/// A door's, or a test's, view of the store's system calls.
pub trait Environment: Sync {
    /// The store keeps this descriptor. The environment may renumber it until [`forget`](Self::forget).
    fn keep(&self, _descriptor: &AtomicI32) {}

    /// The store is about to close a descriptor that it kept.
    fn forget(&self, _descriptor: &AtomicI32) {}

    /// Runs before each call on `target`, a file or its directory. An error takes the call's place.
    fn before(&self, _call: Call, _target: BorrowedFd<'_>) -> Result<(), Errno> {
        Ok(())
    }

    /// The store is done with a descriptor on a program's file. Closing it drops the process's `fcntl` locks there.
    fn close(&self, _descriptor: OwnedFd) {}

    /// Runs `work`, which opens and closes one of the program's files, so that the program keeps its `fcntl` locks.
    fn keeping_locks(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// The file of `base` has been made plain, because of `why`.
    fn flattened(&self, _base: BorrowedFd<'_>, _why: &str) {}

    /// Runs both: at the same time, if it can have a thread for the second.
    fn side_by_side(&self, first: &mut dyn FnMut(), second: &(dyn Fn() + Sync)) {
        first();
        second();
    }

    /// Takes the place of the kernel's random numbers, so that a test can be repeated.
    fn random(&self) -> Option<u128> {
        None
    }

    /// Tells the user of something that no errno can carry.
    fn warn(&self, _message: fmt::Arguments<'_>) {}
}

struct Unobserved;

impl Environment for Unobserved {}

static ENVIRONMENT: OnceBox<&'static dyn Environment> = OnceBox::new();

/// Installs the process's environment. The first one stays.
#[inline]
pub fn set_environment(environment: &'static dyn Environment) {
    ENVIRONMENT.get_or_init(|| Box::new(environment));
}

pub(crate) fn environment() -> &'static dyn Environment {
    ENVIRONMENT.get().copied().unwrap_or(&Unobserved)
}

pub(crate) fn warn(message: fmt::Arguments<'_>) {
    environment().warn(message);
}
