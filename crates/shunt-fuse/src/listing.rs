//! Directory replies as [`Listing`]s.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fuser::{Generation, INodeNo, ReplyDirectory, ReplyDirectoryPlus};
use parking_lot::Mutex;
use shunt_vfs::{Entry, FileKind, Ino, Listing, Policy, ROOT};

use crate::convert::{blank_attr, file_attr, file_type};

const NAME_HEADER: usize = 24;
const ENTRY_HEADER: usize = 128 + NAME_HEADER;

fn record_size(header: usize, name: &OsStr) -> usize {
    (header + name.len()).next_multiple_of(8)
}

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
    const SAMPLE: usize = 8;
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

/// A reply with names alone.
pub(crate) struct Names {
    pub(crate) reply: ReplyDirectory,
    pub(crate) is_empty: bool,
}

impl Listing for Names {
    fn wants_entries(&self) -> bool {
        false
    }

    fn has_room(&self, name: &OsStr) -> bool {
        record_size(NAME_HEADER, name) <= self.reply.remaining_capacity()
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        self.is_empty &= self.reply.add(INodeNo(ino), next, file_type(kind), name);
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        self.add(name, next, entry.attr.ino, entry.attr.kind);
    }
}

/// A reply with the answer to a lookup beside each name.
pub(crate) struct Entries<'a> {
    pub(crate) reply: ReplyDirectoryPlus,
    pub(crate) policy: &'a Policy,
    /// How many more entries it may take, whatever the room.
    pub(crate) allowance: usize,
    pub(crate) is_empty: bool,
}

impl Listing for Entries<'_> {
    fn wants_entries(&self) -> bool {
        true
    }

    fn has_room(&self, name: &OsStr) -> bool {
        self.allowance > 0 && record_size(ENTRY_HEADER, name) <= self.reply.remaining_capacity()
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        // The protocol says "no entry" with node zero, but fuser would copy that into d_ino, and
        // libc skips such names. The kernel also lists, and refuses to link, a name for the root.
        let ino = if name == "." || name == ".." { ino } else { ROOT };
        let attr = blank_attr(ino, kind);
        self.is_empty &= self.reply.add(attr.ino, next, name, &Duration::ZERO, &attr, Generation(0));
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        self.allowance = self.allowance.saturating_sub(1);
        let attr = file_attr(&entry.attr);
        self.is_empty &= self.reply.add_with_ttls(
            attr.ino,
            next,
            name,
            &entry.attr.ttl.unwrap_or(self.policy.attr_ttl),
            &entry.ttl.unwrap_or(self.policy.name_ttl),
            &attr,
            Generation(entry.generation),
        );
    }
}
