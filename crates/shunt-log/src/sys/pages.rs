//! Ways around the page cache, where it does harm to files that several hosts write.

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

/// Makes a `write` to a FUSE file pass the kernel's cache by. The daemon, which knows the flags from `open`, keeps its own.
///
/// When the kernel learns that a file has grown, it clears the last page from the new end on. That can hit bytes which a
/// write has just put there, and not yet sent. A direct write is also sent in fewer requests, and those at once.
pub fn past_fuse_cache<T>(file: impl AsFd, write: impl FnOnce() -> T) -> T {
    let switch_to = |is_direct| {
        let flags = rustix::fs::fcntl_getfl(&file).ok().filter(|flags| flags.contains(OFlags::DIRECT) != is_direct);
        flags.is_some_and(|flags| rustix::fs::fcntl_setfl(&file, flags ^ OFlags::DIRECT).is_ok())
    };
    let must_undo = switch_to(true);
    let outcome = write();
    if must_undo {
        switch_to(false);
    }
    outcome
}
