//! The [`FileSystem`] trait: inodes, handle objects, names as bytes, and errno.
//!
//! A round trip from the kernel to user space costs about ten microseconds whoever serves it, so a
//! fast file system is one that is rarely asked. Beside the operations, this crate has the three
//! ways to be asked less:
//!
//! - a [`Policy`] says what the kernel may cache, and for how long;
//! - an [`Invalidator`] takes that back when something changes behind the kernel's back;
//! - [`FileSystem::backing_file`] hands the kernel a file to read and write by itself.
//!
//! `shunt_fuse::mount` mounts an implementation; that crate's front page has a complete one.

#![warn(missing_docs)]

mod attr;
mod cache;
mod caller;
mod file;
mod file_system;
mod listing;

pub use attr::{Attr, Entry, FileKind, NewNode, SetAttr, SetTime, StatFs};
pub use cache::{CacheMode, FOREVER, Invalidator, ListingAttributes, Policy};
pub use caller::Caller;
pub use file::{Lock, LockKind, Opened, OpenedDir, Seek, WriteFlags};
pub use file_system::FileSystem;
pub use listing::Listing;
pub use rustix::fs::{Access, FallocateFlags, OFlags, RenameFlags, XattrFlags};
pub use rustix::io::Errno;

/// Names an inode, and by default is what programs see as `st_ino`. Never zero.
pub type Ino = u64;

/// The root directory. It is never looked up and never forgotten.
pub const ROOT: Ino = 1;

/// The extended attribute that holds a file's own ACL.
pub const ACCESS_ACL: &str = "system.posix_acl_access";

/// The outcome of an operation: the error is what the calling program finds in `errno`.
pub type Result<T> = std::result::Result<T, Errno>;
