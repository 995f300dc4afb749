//! An open logged file: the library's half of the kernel's open file description.

use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fd::BorrowedFd;
use rustix::fs::OFlags;
use shunt_log::{Handle, Result};

/// Counts the moments at which another process may have got this one's descriptors.
static SHARINGS: AtomicU64 = AtomicU64::new(1);

pub fn note_sharing() {
    SHARINGS.fetch_add(1, AcqRel);
}

/// While this stays the same, no other process has got any of this one's descriptors.
#[inline]
pub fn sharings() -> u64 {
    SHARINGS.load(Acquire)
}

pub struct Description {
    handle: Handle,
    pub can_read: bool,
    pub can_write: bool,
    /// `O_SYNC` or `O_DSYNC`.
    pub is_synchronous: bool,
    /// While [`SHARINGS`] has this value, no other process holds the description.
    alone_since: AtomicU64,
    /// How many of the process's descriptors are known to have it.
    descriptors: AtomicU32,
}

impl Description {
    /// `is_alone` is for one that this process has just opened.
    pub fn new(handle: Handle, flags: OFlags, is_alone: bool) -> Self {
        let access = flags & OFlags::ACCMODE;
        Self {
            handle,
            can_read: access == OFlags::RDONLY || access == OFlags::RDWR,
            can_write: access == OFlags::WRONLY || access == OFlags::RDWR,
            is_synchronous: flags.bits() & libc::O_DSYNC as u32 != 0,
            alone_since: if is_alone { SHARINGS.load(Acquire) } else { 0 }.into(),
            descriptors: 1.into(),
        }
    }

    pub fn set_shared(&self) {
        self.alone_since.store(0, Release);
    }

    pub fn add_descriptor(&self) {
        self.descriptors.fetch_add(1, AcqRel);
    }

    /// Before `fd` is closed, or forgotten. The last one lets go of the position.
    pub fn remove_descriptor(&self, fd: BorrowedFd<'_>) -> Result<()> {
        match self.descriptors.fetch_sub(1, AcqRel) {
            1 => self.close(fd, self.alone_since.load(Acquire) != SHARINGS.load(Acquire)),
            _ => Ok(()),
        }
    }
}

impl Deref for Description {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        &self.handle
    }
}
