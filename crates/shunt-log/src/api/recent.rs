//! The files that keep descriptors of their own open. Where the program's leave little room, few do.

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use rustix::process::{Resource, getrlimit};
use rustix_futex_sync::Mutex;

use crate::file::LoggedFile;

/// So that copying from one file to another never has to open either again.
const ALWAYS_OPEN: usize = 2;
/// For the store's directories and tables, and for the call under way.
const SET_ASIDE: u64 = 32;
/// A control file, a log, and one that is left to the program.
const PER_FILE: u64 = 3;

/// Each handle has a reference, so their count is about that of the door's descriptors.
pub struct Recent {
    /// The oldest first.
    files: Mutex<VecDeque<Weak<LoggedFile>>>,
    max_descriptors: Option<u64>,
}

impl Recent {
    pub fn new(max_descriptors: Option<u64>) -> Arc<Self> {
        Arc::new(Self { files: Mutex::default(), max_descriptors })
    }

    /// After work that may have opened descriptors for `file`: closes those of others, if room is short.
    pub fn note(self: &Arc<Self>, file: &Arc<LoggedFile>) {
        // A duplicate's logs may be freed under it.
        let must_stay_open = || file.base.is_duplicate || !file.control().can_close_descriptor();
        if file.is_recent.load(SeqCst) || must_stay_open() {
            return;
        }
        for old in self.add(file).iter().filter_map(Weak::upgrade) {
            old.is_recent.store(false, SeqCst);
            if !old.pending().close_descriptors() && !old.is_recent.swap(true, SeqCst) {
                self.files.lock().push_back(Arc::downgrade(&old));
            }
        }
    }

    /// Returns the files that there is no more room for.
    fn add(self: &Arc<Self>, file: &Arc<LoggedFile>) -> Vec<Weak<LoggedFile>> {
        let mut files = self.files.lock();
        if !file.is_recent.swap(true, SeqCst) {
            files.push_back(Arc::downgrade(file));
        }
        let room = if files.len() > ALWAYS_OPEN { self.room() } else { ALWAYS_OPEN };
        if files.len() > room || files.len().is_power_of_two() {
            files.retain(|each| each.strong_count() > 0);
        }
        let excess = files.len().saturating_sub(room);
        files.drain(..excess).collect()
    }

    /// Both doors can pass the soft limit, so the hard one counts.
    fn room(self: &Arc<Self>) -> usize {
        let limit = self.max_descriptors.or_else(|| getrlimit(Resource::Nofile).maximum).unwrap_or(u64::MAX);
        ((limit.saturating_sub(SET_ASIDE + Arc::strong_count(self) as u64) / PER_FILE) as usize).max(ALWAYS_OPEN)
    }
}
