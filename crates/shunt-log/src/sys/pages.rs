//! Making the kernel forget a file's cached pages.

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use syscalls::{Sysno, syscall};

use super::{Fd, LockMode, is_on_nfs, reopen};

/// One write covers so much. Their number is bounded, since a sparse file can have any size.
const STEP: u64 = 1 << 30;
const MOST_STEPS: u64 = 1 << 16;
/// Above the page that a personality can map at 0, and far below any program.
const NOWHERE: usize = 1 << 16;

/// Drops an NFS file's pages below `size`, also those that `POSIX_FADV_DONTNEED` passes over because they are being read.
///
/// NFS waits for such pages and drops them in a direct write, even one that fails for its address and sends nothing.
/// On FUSE that failure would truncate the file.
pub fn evict_nfs_pages(file: BorrowedFd<'_>, size: u64) {
    if !is_on_nfs(file) {
        return;
    }
    let Ok(direct) = reopen(file, OFlags::WRONLY | OFlags::DIRECT | OFlags::NONBLOCK) else {
        return lock_briefly(file);
    };
    for step in 0..size.div_ceil(STEP).min(MOST_STEPS) {
        #[allow(unsafe_code)]
        // SAFETY: the kernel checks the address, at which nothing is mapped.
        let _ = unsafe { syscall!(Sysno::pwrite64, direct.as_raw_fd(), NOWHERE, STEP, step * STEP) };
    }
}

/// A new lock drops them too. It is only for a file whose mode forbids the other way, since a program's own may meet it.
fn lock_briefly(file: BorrowedFd<'_>) {
    const FAR_BYTE: u64 = 1 << 62;
    if let Ok(file) = rustix::io::fcntl_dupfd_cloexec(file, 0).map(Fd::new)
        && [LockMode::Shared, LockMode::Exclusive].into_iter().any(|mode| file.try_lock(FAR_BYTE, mode) == Ok(true))
    {
        file.unlock(FAR_BYTE);
    }
}
