//! The store's own descriptors on a program's files. Closing one drops the process's `fcntl` locks on
//! its file, so it stays open until the program closes one of its own, which drops them anyway.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicI32, AtomicU64};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix_futex_sync::Mutex;
use shunt_log::Stat;

use super::per_process::PerProcess;
use super::{calm, descriptors, private};
use crate::library::runtime::thread;

/// A descriptor, and the attributes of its file.
type Parked = (Stat, Box<AtomicI32>);

static PARKED: PerProcess<Mutex<Vec<Parked>>> = PerProcess::new();
/// The generation of the last process that locked a file. A child inherits no locks.
static LOCKER: AtomicU64 = AtomicU64::new(0);

pub fn note_lock() {
    calm::end();
    LOCKER.store(descriptors::generation(), Release);
}

#[inline]
pub fn may_hold_locks() -> bool {
    LOCKER.load(Acquire) == descriptors::generation() && !thread::is_vfork_child()
}

#[inline]
pub fn may_be_any() -> bool {
    PARKED.get().is_some() && !thread::is_vfork_child()
}

pub fn close_later(fd: OwnedFd) {
    if may_hold_locks()
        && is_locked(fd.as_fd())
        && let Ok(stat) = Stat::of(&fd)
    {
        let number = Box::new(AtomicI32::new(fd.into_raw_fd()));
        private::keep(&number);
        PARKED.get_or_default().lock().push((stat, number));
    }
}

/// Closes those on the same file as `fd`, which is about to be closed.
pub fn close_with(fd: BorrowedFd<'_>) {
    let Some(Ok(closing)) = may_be_any().then(|| Stat::of(fd)) else { return };
    for (_, number) in PARKED.get_or_default().lock().extract_if(.., |(stat, _)| stat.is_same_file(&closing)) {
        private::forget(&number);
        private::close(number.load(Acquire));
    }
}

/// Whether anyone, this process included, has a range of the file locked.
fn is_locked(fd: BorrowedFd<'_>) -> bool {
    let mut range = libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    #[allow(unsafe_code)]
    // SAFETY: the command takes a pointer to a `flock`, which outlives the call.
    let asked =
        unsafe { syscalls::syscall!(syscalls::Sysno::fcntl, fd.as_raw_fd(), libc::F_OFD_GETLK, &raw mut range) };
    asked.is_err() || i32::from(range.l_type) != libc::F_UNLCK
}
