//! An open logged file: the library's half of the kernel's open file description.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fd::BorrowedFd;
use rustix::fs::OFlags;
use shunt_log::{LoggedFile, Position, Result, Store, Target};

/// Counts the moments at which another process may have got this one's descriptors.
static SHARINGS: AtomicU64 = AtomicU64::new(1);

/// Most files take no more changes than this.
const PROMPT_CHANGES: u64 = 8;

pub fn note_sharing() {
    SHARINGS.fetch_add(1, AcqRel);
}

pub struct Description {
    pub store: Arc<Store>,
    pub file: Arc<LoggedFile>,
    pub position: Position,
    pub can_read: bool,
    pub can_write: bool,
    /// `O_SYNC` or `O_DSYNC`.
    pub is_synchronous: bool,
    /// While [`SHARINGS`] has this value, no other process holds the description.
    alone_since: AtomicU64,
    changes: AtomicU64,
}

impl Description {
    pub fn new(store: Arc<Store>, file: Arc<LoggedFile>, position: Position, flags: OFlags) -> Self {
        let access = flags & OFlags::ACCMODE;
        Self {
            store,
            file,
            position,
            can_read: access == OFlags::RDONLY || access == OFlags::RDWR,
            can_write: access == OFlags::WRONLY || access == OFlags::RDWR,
            is_synchronous: flags.bits() & libc::O_DSYNC as u32 != 0,
            alone_since: 0.into(),
            changes: 0.into(),
        }
    }

    /// For one that this process has just opened: its last `close` here frees its position.
    /// The keeper sweeps up the others.
    pub fn set_alone(&self) {
        self.alone_since.store(SHARINGS.load(Acquire), Release);
    }

    pub fn set_shared(&self) {
        self.alone_since.store(0, Release);
    }

    /// Where a write goes that names `offset`, or none. Linux lets `O_APPEND` overrule it.
    #[inline]
    pub fn target(&self, offset: Option<u64>, appends: bool) -> Target<'_> {
        match offset {
            Some(_) if appends => Target::End(None),
            Some(offset) => Target::At(offset),
            None if appends => Target::End(Some(&self.position)),
            None => Target::Current(&self.position),
        }
    }

    /// Puts the time of a change on the placeholder at once, if that is cheap or somebody waits for it.
    pub fn note_change(&self, fd: BorrowedFd<'_>) {
        if self.changes.fetch_add(1, AcqRel) < PROMPT_CHANGES && !self.store.is_on_network() || self.file.is_watched() {
            // Failing that, the time stays pending, and `stat` still shows it.
            let _ = self.file.stamp_now(fd);
        }
    }

    /// What must precede the real `close`, or an unlock.
    pub fn flush(&self, fd: BorrowedFd<'_>) -> Result<()> {
        let flushed = self.file.flush();
        if self.can_write && !self.file.may_be_plain() {
            let _ = self.file.stamp(fd);
        }
        flushed
    }

    pub fn sync(&self, fd: BorrowedFd<'_>) -> Result<()> {
        // In this order, one commit of a journal can serve both.
        if !self.file.may_be_plain() {
            let _ = self.file.stamp(fd);
        }
        self.file.sync()?;
        Ok(rustix::fs::fsync(fd)?)
    }

    /// For a description whose descriptor has been closed.
    pub fn release(self: Arc<Self>) {
        let doomed = self.file.placeholder().filter(|_| self.file.is_doomed());
        let doomed = doomed.map(|stat| (self.store.clone(), stat.uid, self.file.id()));
        drop(self);
        if let Some((store, uid, id)) = doomed {
            // Otherwise the keeper frees them.
            let _ = store.reap(uid, id);
        }
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        if self.alone_since.load(Acquire) == SHARINGS.load(Acquire) {
            self.position.free();
        }
    }
}
