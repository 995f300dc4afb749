//! Descriptors that flattening wrote through. Closing one drops the process's `fcntl` locks on
//! its file, so it stays open until the program closes one of its own, which drops them anyway.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicI32};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix_futex_sync::Mutex;
use shunt_log::{Result, Stat};

use super::private;

#[derive(Default)]
pub struct Parked {
    descriptors: Mutex<Vec<(Stat, Box<AtomicI32>)>>,
    is_any: AtomicBool,
    /// The process has locked a logged file.
    pub has_locked: AtomicBool,
}

impl Parked {
    pub fn is_any(&self) -> bool {
        self.is_any.load(Acquire)
    }

    pub fn add(&self, fd: OwnedFd) -> Result<()> {
        if self.has_locked.load(Acquire) && is_locked(fd.as_fd()) {
            let (stat, number) = (Stat::of(&fd)?, Box::new(AtomicI32::new(fd.into_raw_fd())));
            private::keep(&number);
            self.descriptors.lock().push((stat, number));
            self.is_any.store(true, Release);
        }
        Ok(())
    }

    /// Closes those on the same file as `fd`, which is about to be closed.
    pub fn close_with(&self, fd: BorrowedFd<'_>) {
        let Ok(closing) = Stat::of(fd) else { return };
        let mut descriptors = self.descriptors.lock();
        for (_, number) in descriptors.extract_if(.., |(stat, _)| stat.is_same_file(&closing)) {
            private::forget(&number);
            private::close(number.load(Acquire));
        }
        self.is_any.store(!descriptors.is_empty(), Release);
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
