//! Making the kernel forget a file's cached pages.

use rustix::fd::{AsFd, AsRawFd};
use rustix::fs::OFlags;
use rustix::io::Errno;
use syscalls::{Sysno, syscall};

use super::reopen;

/// One write covers so much, and 64 TiB take a tenth of a second.
const STEP: u64 = 1 << 30;
const MOST_STEPS: u64 = 1 << 16;
/// Above the page that a personality can map at 0, and far below any program.
const NOWHERE: usize = 1 << 16;

/// Drops an NFS file's pages below `size`, also those that `POSIX_FADV_DONTNEED` passes over because they are being read.
///
/// NFS waits for such pages and drops them in a direct write, even one that fails for its address and sends nothing.
pub fn evict_nfs_pages(file: impl AsFd, size: u64) -> Result<(), Errno> {
    let direct = reopen(file, OFlags::WRONLY | OFlags::DIRECT | OFlags::NONBLOCK)?;
    for step in 0..size.div_ceil(STEP).min(MOST_STEPS) {
        #[allow(unsafe_code)]
        // SAFETY: the kernel checks the address, at which nothing is mapped.
        let _ = unsafe { syscall!(Sysno::pwrite64, direct.as_raw_fd(), NOWHERE, STEP, step * STEP) };
    }
    Ok(())
}
