//! The handles that the kernel holds by number, and those opened on its behalf.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use shunt_vfs::{FileSystem, Ino, Result};

use crate::serving::desk::outside_request;
use crate::stripes::{STRIPES, Striped, own_stripe};

/// An open file, released when the last user lets go.
pub(crate) struct OpenFile<F: FileSystem> {
    file_system: Arc<F>,
    pub(crate) ino: Ino,
    pub(crate) handle: F::File,
    pub(crate) flush: bool,
    pub(crate) direct: bool,
    /// It can be mapped for writing.
    pub(crate) is_read_write: bool,
    pub(crate) has_locked: AtomicBool,
    /// It is direct, and the page cache has been filled through it all the same.
    pub(crate) is_mapped: AtomicBool,
}

impl<F: FileSystem> OpenFile<F> {
    pub(crate) fn new(file_system: &Arc<F>, ino: Ino, handle: F::File) -> Self {
        Self {
            file_system: file_system.clone(),
            ino,
            handle,
            flush: false,
            direct: false,
            is_read_write: false,
            has_locked: AtomicBool::new(false),
            is_mapped: AtomicBool::new(false),
        }
    }
}

impl<F: FileSystem> Drop for OpenFile<F> {
    fn drop(&mut self) {
        let release = || self.file_system.release(self.ino, &self.handle);
        if catch_unwind(AssertUnwindSafe(release)).is_err() {
            tracing::error!("the file system panicked while releasing a file");
        }
    }
}

pub(crate) struct OpenDir<F: FileSystem> {
    pub(crate) handle: Mutex<F::Dir>,
    /// It reads and fills the kernel's listing.
    pub(crate) caches: bool,
    /// It was opened to talk to the daemon, and so is left out of the counts.
    pub(crate) uncounted: AtomicBool,
}

impl<F: FileSystem> OpenDir<F> {
    pub(crate) fn new(handle: F::Dir) -> Self {
        Self { handle: Mutex::new(handle), caches: false, uncounted: AtomicBool::new(false) }
    }
}

/// Handles by number. Zero is never used: the kernel sends it for what it has not opened.
pub(crate) struct Numbered<T>(Striped<Mutex<Shelf<T>>>);

/// The handles that the threads of one stripe have opened. Their numbers end in that stripe's.
struct Shelf<T> {
    handles: FxHashMap<u64, Arc<T>>,
    issued: u64,
}

impl<T> Numbered<T> {
    pub(crate) fn new() -> Self {
        Self(Striped::new(|| Mutex::new(Shelf { handles: FxHashMap::default(), issued: 0 })))
    }

    pub(crate) fn insert(&self, handle: T) -> u64 {
        let (stripe, handle) = (own_stripe(), Arc::new(handle));
        let mut shelf = self.0.get(stripe).lock();
        shelf.issued += 1;
        let number = shelf.issued * STRIPES as u64 + stripe as u64;
        shelf.handles.insert(number, handle);
        number
    }

    pub(crate) fn get(&self, number: u64) -> Option<Arc<T>> {
        self.0.get(number as usize).lock().handles.get(&number).cloned()
    }

    pub(crate) fn remove(&self, number: u64) -> Option<Arc<T>> {
        self.0.get(number as usize).lock().handles.remove(&number)
    }

    pub(crate) fn clear(&self) {
        for shelf in self.0.iter() {
            let handles = std::mem::take(&mut shelf.lock().handles);
            drop(handles);
        }
    }
}

/// What a handle opened on the kernel's behalf is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Purpose {
    pub(crate) ino: Ino,
    pub(crate) writing: bool,
    /// Handles from before an invalidation may show the old contents.
    pub(crate) epoch: u64,
}

/// The handles most recently used for inodes that the kernel opens without asking.
pub(crate) struct Recent<T>(Mutex<VecDeque<(Purpose, Arc<T>)>>);

impl<T: 'static> Recent<T> {
    const CAPACITY: usize = 128;

    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn get_or_open(&self, purpose: Purpose, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut handles = self.0.lock();
        if let Some(index) = handles.iter().position(|(kept, _)| *kept == purpose)
            && let Some((_, handle)) = handles.remove(index)
        {
            handles.push_front((purpose, handle.clone()));
            return Ok(handle);
        }
        drop(handles);

        let handle = Arc::new(open()?);
        let mut handles = self.0.lock();
        handles.push_front((purpose, handle.clone()));
        if handles.len() > Self::CAPACITY {
            let oldest = handles.pop_back();
            drop(handles);
            // Closing may be a call to a server, for which this caller need not wait.
            outside_request(move || drop(oldest));
        }
        Ok(handle)
    }

    /// Closes the handles of the inodes that `which` picks, outside the lock.
    pub(crate) fn close(&self, which: impl Fn(Ino) -> bool) {
        let mut closing = Vec::new();
        self.0.lock().retain(|(purpose, handle)| {
            let close = which(purpose.ino);
            if close {
                closing.push(handle.clone());
            }
            !close
        });
    }
}
