//! Where a directory's names are put.

use std::ffi::OsStr;

use crate::{Entry, FileKind, Ino};

/// Takes as many of a directory's names as fit in one reply.
///
/// `next` is the offset from which the listing resumes after the name: any number but zero and
/// below 2⁶³. The file system lists `.` and `..` itself.
pub trait Listing {
    /// Whether [`add_entry`](Self::add_entry) is wanted rather than [`add`](Self::add).
    fn wants_entries(&self) -> bool;

    /// Whether `name` still fits. Ask before each name, and stop at the first that does not.
    fn has_room(&self, name: &OsStr) -> bool;

    /// Adds a name alone. It counts no reference.
    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind);

    /// Adds a name as `lookup` would answer it, which counts a reference. Only when
    /// [`wants_entries`](Self::wants_entries), and never for `.` or `..`.
    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry);
}
