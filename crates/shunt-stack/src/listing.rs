//! Listings that layers put between a lower file system and the kernel.

use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use shunt_vfs::{Caller, Entry, FileKind, FileSystem, Ino, Listing, Result};

/// Passes names on, after `adjust` has changed their entries.
pub struct Adjusted<'a, F> {
    /// Where the names go.
    pub listing: &'a mut dyn Listing,
    /// Called with each name and its entry.
    pub adjust: F,
}

impl<F: FnMut(&OsStr, &mut Entry)> Listing for Adjusted<'_, F> {
    fn wants_entries(&self) -> bool {
        self.listing.wants_entries()
    }

    fn has_room(&self, name: &OsStr) -> bool {
        self.listing.has_room(name)
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        self.listing.add(name, next, ino, kind);
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        let mut entry = *entry;
        (self.adjust)(name, &mut entry);
        self.listing.add_entry(name, next, &entry);
    }
}

/// A name in a directory.
pub(crate) struct Name {
    pub(crate) name: OsString,
    pub(crate) ino: Ino,
    pub(crate) kind: FileKind,
}

pub(crate) fn is_dot(name: &OsStr) -> bool {
    name == "." || name == ".."
}

/// Sorts `names`, and gives each an offset that stays its own while others come and go. An NFS server, or a reader
/// whose cached listing was dropped, goes on from one in another handle. They have 31 bits, for 32-bit programs.
pub(crate) fn with_lasting_offsets(names: Vec<Name>) -> Vec<(u64, Name)> {
    let offset_of = |name: &OsStr| if is_dot(name) { 0 } else { 1 + FxBuildHasher.hash_one(name) % (3 << 29) };
    let mut listed: Vec<_> = names.into_iter().map(|name| (offset_of(&name.name), name)).collect();
    listed.sort_unstable_by(|left, right| (left.0, &left.1.name).cmp(&(right.0, &right.1.name)));
    let mut last = 0;
    for (offset, _) in &mut listed {
        last = (*offset).max(last + 1);
        *offset = last;
    }
    listed
}

/// All of a directory's names but `.` and `..`.
pub(crate) fn all_names(lower: &impl FileSystem, caller: &Caller, ino: Ino) -> Result<Vec<Name>> {
    let mut dir = lower.open_dir(caller, ino)?.handle;
    let mut names = Collected(Vec::new());
    lower.read_dir(caller, ino, &mut dir, 0, &mut names)?;
    Ok(names.0)
}

struct Collected(Vec<Name>);

impl Listing for Collected {
    fn wants_entries(&self) -> bool {
        false
    }

    fn has_room(&self, _: &OsStr) -> bool {
        true
    }

    fn add(&mut self, name: &OsStr, _: u64, ino: Ino, kind: FileKind) {
        if !is_dot(name) {
            self.0.push(Name { name: name.into(), ino, kind });
        }
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        self.add(name, next, entry.attr.ino, entry.attr.kind);
    }
}
