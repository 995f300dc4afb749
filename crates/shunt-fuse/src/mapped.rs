//! Direct writes to a file that is also mapped.
//!
//! They go past the page cache. If a page is faulted in and stored to while one is under way, the kernel
//! writes all of that page back, over the new bytes. So such a write is put into the cached pages too.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use shunt_vfs::Ino;

use crate::invalidator::Kernel;

pub(crate) struct Mapped {
    /// For each inode, how many of its direct handles have filled the page cache.
    handles: Mutex<FxHashMap<Ino, usize>>,
    is_any: AtomicBool,
    /// A store waits for the pages that are being read, so some workers must stay free to read them.
    spare_workers: AtomicUsize,
}

impl Mapped {
    pub(crate) fn new(workers: usize) -> Self {
        Self { handles: Mutex::default(), is_any: false.into(), spare_workers: (workers / 2).into() }
    }

    /// Before a handle's first read for the page cache.
    pub(crate) fn add(&self, ino: Ino) {
        let mut handles = self.handles.lock();
        *handles.entry(ino).or_default() += 1;
        self.is_any.store(true, SeqCst);
    }

    pub(crate) fn remove(&self, ino: Ino) {
        let mut handles = self.handles.lock();
        if let Some(count) = handles.remove(&ino).filter(|&count| count > 1) {
            handles.insert(ino, count - 1);
        }
        self.is_any.store(!handles.is_empty(), SeqCst);
    }

    pub(crate) fn has(&self, ino: Ino) -> bool {
        self.is_any.load(SeqCst) && self.handles.lock().contains_key(&ino)
    }

    /// After a direct write to a file that it [`has`](Self::has), and before the reply.
    pub(crate) fn pass_on(&self, kernel: &Kernel, ino: Ino, offset: u64, data: &[u8]) {
        if self.spare_workers.fetch_update(SeqCst, SeqCst, |spare| spare.checked_sub(1)).is_ok() {
            kernel.store(ino, offset, data);
            self.spare_workers.fetch_add(1, SeqCst);
        }
    }
}
