//! Descriptors that the store owns, and whole reads and writes on them.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::sync::atomic::{AtomicI32, Ordering::Acquire};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::{Errno, IoSlice, IoSliceMut, retry_on_intr};

use super::{Call, environment, reopen};
use crate::{Error, Result};

/// An owned descriptor whose number the environment may change, to keep it out of a program's way.
pub(crate) struct Fd {
    number: Box<AtomicI32>,
    kept: bool,
}

impl Fd {
    pub fn new(fd: OwnedFd) -> Self {
        Self { number: Box::new(AtomicI32::new(fd.into_raw_fd())), kept: false }
    }

    /// Marks a descriptor that outlives the current operation.
    pub fn keep(mut self) -> Self {
        environment().keep(&self.number);
        self.kept = true;
        self
    }

    pub fn into_owned(mut self) -> OwnedFd {
        if core::mem::take(&mut self.kept) {
            environment().forget(&self.number);
        }
        // SAFETY: `self` owned the descriptor, and now holds none.
        unsafe { OwnedFd::from_raw_fd(self.number.swap(-1, Acquire)) }
    }

    /// Runs `read`, and again past all caches if it finds damage: while another host reads a
    /// growing file, ceph-fuse can go on showing the writer's own host an older state of it.
    #[inline]
    pub fn read_checked<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        match read(self) {
            Err(damage @ Error::Damaged(_)) => {
                match reopen(self, OFlags::DIRECT).map(|direct| read(&Self::new(direct))) {
                    Ok(Ok(found)) => Ok(found),
                    Err(Errno::MFILE) => Err(Errno::MFILE.into()),
                    // Direct I/O is refused, or must be aligned, as on Lustre.
                    Err(_) | Ok(Err(Error::Os(Errno::INVAL))) => {
                        let _ = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed);
                        read(self).map_err(|_| damage)
                    }
                    Ok(Err(_)) => Err(damage),
                }
            }
            outcome => outcome,
        }
    }

    /// Gives the range real blocks, so that a store through a mapping cannot meet a full disk.
    pub fn allocate(&self, at: u64, len: u64) -> Result<()> {
        environment().before(Call::Allocate, self.as_fd())?;
        match retry_on_intr(|| rustix::fs::fallocate(self, FallocateFlags::empty(), at, len)) {
            // Writing zeros could erase what another process has just stored; its last byte is spare.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => write_full(self, &[&[0]], at + len - 1),
            other => Ok(other?),
        }
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `self` owns the descriptor; an environment that renumbers it keeps the old
        // number open until the operations under way have ended.
        unsafe { BorrowedFd::borrow_raw(self.number.load(Acquire)) }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        if self.kept {
            environment().forget(&self.number);
        }
        if let number @ 0.. = self.number.load(Acquire) {
            // SAFETY: `self` owns the descriptor and is never used again.
            drop(unsafe { OwnedFd::from_raw_fd(number) });
        }
    }
}

/// Fills `buffer` from `at`, and returns less than its length only at the end of the file.
pub(crate) fn read_full(fd: impl AsFd, buffer: &mut [u8], at: u64) -> Result<usize> {
    environment().before(Call::Read, fd.as_fd())?;
    let mut done = 0;
    while done < buffer.len() {
        match retry_on_intr(|| rustix::io::pread(&fd, &mut buffer[done..], at + done as u64))? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

/// Writes up to four `parts` one after another from `at`.
pub(crate) fn write_full(fd: impl AsFd, parts: &[&[u8]], mut at: u64) -> Result<()> {
    environment().before(Call::Write, fd.as_fd())?;
    let mut left: [&[u8]; 4] = [&[]; 4];
    left[..parts.len()].copy_from_slice(parts);
    while left.iter().any(|part| !part.is_empty()) {
        let slices = left.map(IoSlice::new);
        let mut count = retry_on_intr(|| rustix::io::pwritev(&fd, &slices[..parts.len()], at))?;
        if count == 0 {
            return Err(Errno::IO.into());
        }
        at += count as u64;
        for part in &mut left {
            let taken = count.min(part.len());
            *part = &part[taken..];
            count -= taken;
        }
    }
    Ok(())
}

pub(crate) fn truncate(fd: impl AsFd, len: u64) -> Result<()> {
    environment().before(Call::Truncate, fd.as_fd())?;
    Ok(retry_on_intr(|| rustix::fs::ftruncate(&fd, len))?)
}

/// Sets blocks aside and leaves the size. After a failure, some of them may be taken.
pub(crate) fn reserve(fd: impl AsFd, range: core::ops::Range<u64>) -> Result<()> {
    environment().before(Call::Allocate, fd.as_fd())?;
    Ok(rustix::fs::fallocate(&fd, FallocateFlags::KEEP_SIZE, range.start, range.end - range.start)?)
}

/// Gives a range's blocks back, where the file system can.
pub(crate) fn punch(fd: impl AsFd, range: core::ops::Range<u64>) {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let allowed = environment().before(Call::Truncate, fd.as_fd());
    let _ = allowed.and_then(|()| rustix::fs::fallocate(&fd, flags, range.start, range.end - range.start));
}

pub(crate) fn sync(fd: impl AsFd) -> Result<()> {
    environment().before(Call::Sync, fd.as_fd())?;
    Ok(retry_on_intr(|| rustix::fs::fsync(&fd))?)
}

/// The same without the file's times, which on CephFS spares a round trip to the metadata server.
pub(crate) fn sync_data(fd: impl AsFd) -> Result<()> {
    environment().before(Call::Sync, fd.as_fd())?;
    Ok(retry_on_intr(|| rustix::fs::fdatasync(&fd))?)
}

/// Fills `parts` one after another from `at`. Returns false if the file ends first.
pub(crate) fn read_parts(fd: impl AsFd, mut parts: [&mut [u8]; 3], mut at: u64) -> Result<bool> {
    environment().before(Call::Read, fd.as_fd())?;
    let mut count =
        retry_on_intr(|| rustix::io::preadv(&fd, &mut parts.each_mut().map(|part| IoSliceMut::new(part)), at))?;
    for part in parts {
        let got = count.min(part.len());
        if got < part.len() && read_full(&fd, &mut part[got..], at + got as u64)? < part.len() - got {
            return Ok(false);
        }
        count -= got;
        at += part.len() as u64;
    }
    Ok(true)
}

/// Asks the kernel to begin writing a range out. It is only a hint.
pub(crate) fn start_writeback(fd: impl AsFd, at: u64, len: u64) {
    // SAFETY: the call takes plain integers.
    let _ = unsafe {
        syscalls::syscall!(
            syscalls::Sysno::sync_file_range,
            fd.as_fd().as_raw_fd(),
            at,
            len,
            libc::SYNC_FILE_RANGE_WRITE
        )
    };
}

/// An `O_PATH` descriptor for an inode on the file system of `near`. The handle is ext4's, where
/// generation 0 stands for any.
pub(crate) fn open_by_inode(near: impl AsFd, inode: u64) -> core::result::Result<OwnedFd, Errno> {
    const FILEID_INO32_GEN: u32 = 1;
    let handle = [8, FILEID_INO32_GEN, u32::try_from(inode).map_err(|_| Errno::OVERFLOW)?, 0];
    let (near, flags) = (near.as_fd().as_raw_fd(), libc::O_PATH | libc::O_CLOEXEC);
    // SAFETY: `handle` is a `file_handle` with the 8 bytes that it announces; the descriptor is new.
    unsafe {
        syscalls::syscall!(syscalls::Sysno::open_by_handle_at, near, handle.as_ptr(), flags)
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
            .map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
    }
}
