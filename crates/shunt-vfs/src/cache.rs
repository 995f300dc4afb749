//! What the kernel may answer by itself, and how to take that back.

use std::ffi::OsStr;
use std::time::Duration;

use crate::Ino;

/// A lifetime that does not run out.
pub const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// The user's word on changes behind the mount: the `cache=` option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheMode {
    /// There may be some, and they must show within a second.
    #[default]
    Auto,
    /// There are none.
    Exclusive,
    /// They must show at once.
    None,
}

impl CacheMode {
    /// How long an answer may be kept.
    pub fn ttl(self) -> Duration {
        match self {
            // Under a second, with room for the kernel's rounding up to a tick.
            Self::Auto => Duration::from_millis(900),
            Self::Exclusive => FOREVER,
            Self::None => Duration::ZERO,
        }
    }
}

/// When a directory listing should carry attributes, which saves a lookup for each name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListingAttributes {
    /// Never: they cost as much in a listing as one by one.
    Never,
    /// At the start of a directory, and further on if the program looks at the files.
    Adaptive,
    /// Always.
    Always,
}

/// What a file system lets the kernel do on its behalf. It is read once, when mounting. Whatever
/// the kernel lacks is done the slow way, and the file system need not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How long the kernel may keep what a name leads to.
    pub name_ttl: Duration,
    /// How long it may remember that a name does not exist.
    pub missing_ttl: Duration,
    /// How long it may keep attributes.
    pub attr_ttl: Duration,
    /// It may keep the targets of symbolic links.
    pub cache_symlinks: bool,
    /// It drops a file's cached bytes when it sees a new size or modification time.
    pub watch_mtime: bool,
    /// When listings carry attributes.
    pub listing_attributes: ListingAttributes,
    /// It opens and closes files without asking, and keeps their bytes. `open` is then called only
    /// when bytes are needed, and its handle is shared by all callers and released at any time.
    pub no_open: bool,
    /// The same for directories, whose offsets must then mean the same in every handle. It is for names that
    /// do not change: a reader could go on in the kernel's listing from before.
    pub no_open_dir: bool,
    /// [`FileSystem::backing_file`](crate::FileSystem::backing_file) may return files.
    pub backing_files: bool,
    /// `open` carries out `O_TRUNC`. Otherwise a `setattr` follows it. The kernel makes its last
    /// checks between the two, so with this an open that it refuses (`O_RDONLY | O_TRUNC` on a
    /// running program, or under Landlock) has emptied the file all the same.
    pub open_truncates: bool,
    /// The file system clears set-id bits and file capabilities when told to by `clear_set_id`,
    /// and on a `setattr` that changes nothing. Otherwise the kernel asks for each step.
    pub clears_set_id: bool,
    /// The kernel checks each caller's permission against the attributes. Otherwise the file system
    /// must, in every operation and in [`access`](crate::FileSystem::access), and whatever is
    /// cached is open to all who may enter the mount.
    pub check_permissions: bool,
    /// In doing so it enforces the POSIX ACLs that it finds in extended attributes.
    pub acls: bool,
    /// The file system applies [`Caller::umask`](crate::Caller), or a default ACL, to what it
    /// makes. Otherwise the kernel has applied the umask.
    pub applies_umask: bool,
    /// `fcntl` and `flock` locks go to the file system. Otherwise the kernel keeps them itself,
    /// which is exact among this mount's users and costs no request.
    pub locks: bool,
    /// File handles, as an NFS server keeps them, outlive the kernel's cache: `lookup` answers the name
    /// `.` for any inode, even a forgotten one, and `..` for a directory. An inode number that goes to
    /// another file must then always come with a new [`Entry::generation`](crate::Entry).
    pub exports: bool,
    /// `statx` shows [`Attr::birth`](crate::Attr), from Linux 6.6. That costs a request for each inode on which a
    /// program asks for it, as Rust's and Node's `stat` always do.
    pub birth_times: bool,
}

impl Policy {
    /// The usual policy for a cache mode.
    pub fn new(cache: CacheMode) -> Self {
        Self {
            name_ttl: cache.ttl(),
            missing_ttl: cache.ttl(),
            attr_ttl: cache.ttl(),
            cache_symlinks: cache == CacheMode::Exclusive,
            watch_mtime: cache != CacheMode::Exclusive,
            listing_attributes: ListingAttributes::Never,
            no_open: false,
            no_open_dir: false,
            backing_files: false,
            open_truncates: false,
            clears_set_id: false,
            check_permissions: true,
            acls: false,
            applies_umask: false,
            locks: false,
            exports: false,
            birth_times: false,
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(CacheMode::Auto)
    }
}

/// Makes the kernel forget what it has cached. Forgetting what it does not hold is harmless.
///
/// [`contents`](Self::contents) and [`name`](Self::name) wait for the operations that are using
/// the inode. So that an operation does not wait for itself, they are put off until its reply when
/// called from inside one; do not call them while holding a lock that an operation takes.
pub trait Invalidator: Send + Sync {
    /// Forgets an inode's attributes.
    fn attributes(&self, ino: Ino);

    /// Forgets an inode's attributes, and its bytes, target or listing.
    fn contents(&self, ino: Ino);

    /// Forgets what a name leads to, or that it is missing.
    fn name(&self, parent: Ino, name: &OsStr);

    /// Forgets all names at once without waiting. Returns false before Linux 6.16, which cannot.
    fn all_names(&self) -> bool;
}
