//! Decides how each open file does its I/O.
//!
//! The kernel fails an open with EIO unless all opens of an inode agree: while one uses a backing
//! file all must name that same one, and while one uses the page cache none may. A release comes
//! here after the kernel has let go, so what is recorded here always outlasts the kernel's view.
//!
//! A store into a mapping of a backing file changes its times, and nobody hears of it. So the kernel may keep
//! no attributes of an inode that could be mapped for writing.

use std::collections::hash_map;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use shunt_vfs::{Errno, Ino, OFlags, Result};

use crate::kernel::device::{Backing, Device};

pub(crate) struct Passthrough {
    device: Arc<Device>,
    inodes: Mutex<FxHashMap<Ino, OpenInode>>,
    /// The sum of all their `read_writes`.
    read_writes: AtomicUsize,
    shared_with_others: bool,
    forbidden: AtomicBool,
}

struct OpenInode {
    opens: usize,
    read_writes: usize,
    backing: Option<Backing>,
    /// Beside a direct writer, a reader of the page cache could see zeros where the file has just grown.
    is_direct: bool,
}

/// What an inode's first open has decided for all that overlap with it.
pub(crate) enum Way {
    Backing(u32),
    Direct,
    Cache,
}

impl Passthrough {
    pub(crate) fn new(device: Arc<Device>, shared_with_others: bool) -> Self {
        Self {
            device,
            inodes: Mutex::default(),
            read_writes: 0.into(),
            shared_with_others,
            forbidden: AtomicBool::new(false),
        }
    }

    /// Counts an open.
    pub(crate) fn open(
        &self,
        ino: Ino,
        is_read_write: bool,
        backing_file: Option<BorrowedFd>,
        shuns_cache: bool,
    ) -> Way {
        let mut inodes = self.inodes.lock();
        let inode = inodes.entry(ino).or_insert_with(|| OpenInode {
            opens: 0,
            read_writes: 0,
            backing: backing_file.and_then(|file| self.register(file)),
            is_direct: shuns_cache,
        });
        inode.opens += 1;
        inode.read_writes += usize::from(is_read_write);
        self.read_writes.fetch_add(is_read_write.into(), Ordering::SeqCst);
        match &inode.backing {
            Some(backing) => Way::Backing(backing.id),
            None if inode.is_direct => Way::Direct,
            None => Way::Cache,
        }
    }

    pub(crate) fn release(&self, ino: Ino, is_read_write: bool) {
        let mut inodes = self.inodes.lock();
        if let hash_map::Entry::Occupied(mut inode) = inodes.entry(ino) {
            inode.get_mut().opens -= 1;
            inode.get_mut().read_writes -= usize::from(is_read_write);
            self.read_writes.fetch_sub(is_read_write.into(), Ordering::SeqCst);
            if inode.get().opens == 0 {
                // Closing the backing file can take long, and needs no lock.
                let last = inode.remove();
                drop(inodes);
                drop(last);
            }
        }
    }

    pub(crate) fn may_be_mapped_for_writing(&self, ino: Ino) -> bool {
        let is_mappable = |inode: &OpenInode| inode.read_writes > 0 && inode.backing.is_some();
        self.read_writes.load(Ordering::SeqCst) > 0 && self.inodes.lock().get(&ino).is_some_and(is_mappable)
    }

    fn register(&self, file: BorrowedFd) -> Option<Backing> {
        if self.forbidden.load(Ordering::Relaxed) {
            return None;
        }
        let register = || Backing::register(&self.device, file);
        let outcome = if self.shared_with_others { without_write_privileges(register) } else { register() };
        if matches!(outcome, Err(Errno::PERM)) {
            tracing::info!("the kernel refuses backing files: reads and writes come to the daemon");
            self.forbidden.store(true, Ordering::Relaxed);
        }
        outcome.ok()
    }
}

/// A backing file keeps the flags of the open, whatever `F_SETFL` does later. Without `O_APPEND` its writes would
/// still go to the end. `dd` drops `O_DIRECT` for a file's last bytes, which would fail; databases and
/// virtual machines, which also read, keep it.
pub(crate) fn may_drop_a_flag(flags: OFlags) -> bool {
    flags.contains(OFlags::APPEND) && flags.intersects(OFlags::ACCMODE)
        || flags.contains(OFlags::DIRECT | OFlags::WRONLY)
}

/// For a file that others write behind the mount. The page cache cuts an append in two at a page's end, and can
/// clear a write's bytes when it hears that the file has grown.
pub(crate) fn is_harmed_by_cache(flags: OFlags) -> bool {
    flags.contains(OFlags::WRONLY) || flags.contains(OFlags::RDWR | OFlags::APPEND)
}

/// The kernel writes to a backing file with the credentials that registered it. Ours would let any
/// user's write keep a set-id bit, or pass a quota.
fn without_write_privileges<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let held = capabilities(None)?;
    let effective = held.effective - CapabilitySet::FSETID - CapabilitySet::SYS_RESOURCE;
    set_capabilities(None, CapabilitySets { effective, ..held })?;
    let outcome = action();
    set_capabilities(None, held)?;
    outcome
}
