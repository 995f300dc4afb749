//! Directory replies as [`Listing`]s.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shunt_vfs::{Entry, FileKind, FileSystem, Ino, Listing};

use crate::kernel::reply::{ENTRY_SIZE, Reply, listed_size};
use crate::presenter::Presenter;

/// Learns whether the programs that list directories go on to look at the files.
///
/// The kernel asks for attributes at the start of each directory, and further on only if those
/// were used meanwhile. So the first reply is a small sample, which costs `find` little and tells
/// `ls -l` from it. Programs like `du`, which read all names first, show by their lookups.
#[derive(Default)]
pub(crate) struct Habits {
    listed_without_attributes: AtomicU64,
    looked_at: Mutex<Option<Instant>>,
}

impl Habits {
    const SAMPLE: usize = 1;
    const MEMORY: Duration = Duration::from_secs(1);

    pub(crate) fn listed_names(&self, directory: Ino) {
        self.listed_without_attributes.store(directory, Relaxed);
    }

    pub(crate) fn looked_up_file(&self, directory: Ino) {
        if self.listed_without_attributes.load(Relaxed) == directory {
            self.listed_without_attributes.store(0, Relaxed);
            *self.looked_at.lock() = Some(Instant::now());
        }
    }

    /// How many entries the first reply of a listing should have.
    pub(crate) fn first_allowance(&self) -> usize {
        let eager = self.looked_at.lock().is_some_and(|at| at.elapsed() < Self::MEMORY);
        if eager { usize::MAX } else { Self::SAMPLE }
    }
}

/// A reply with names, and perhaps the answer to a lookup beside each.
pub(crate) struct Listed<'a, 'b, F> {
    pub(crate) presenter: Presenter<'a, F>,
    pub(crate) reply: &'a mut Reply<'b>,
    pub(crate) room: usize,
    pub(crate) with_entries: bool,
    /// How many more entries it may take, whatever the room.
    pub(crate) allowance: usize,
}

impl<F> Listed<'_, '_, F> {
    fn fits(&self, name: &OsStr) -> bool {
        self.reply.size() + usize::from(self.with_entries) * ENTRY_SIZE + listed_size(name) <= self.room
    }
}

impl<F: FileSystem> Listing for Listed<'_, '_, F> {
    fn wants_entries(&self) -> bool {
        self.with_entries
    }

    fn has_room(&self, name: &OsStr) -> bool {
        self.allowance > 0 && self.fits(name)
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        if self.fits(name) {
            if self.with_entries {
                self.reply.no_entry(Duration::ZERO);
            }
            self.reply.listed_name(name, next, ino, kind);
        }
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        if self.fits(name) {
            let number = if self.with_entries {
                self.allowance = self.allowance.saturating_sub(1);
                self.presenter.put_entry(self.reply, entry)
            } else {
                self.presenter.file_system.inode_number(entry.attr.ino)
            };
            self.reply.listed_name(name, next, number, entry.attr.kind);
        }
    }
}
