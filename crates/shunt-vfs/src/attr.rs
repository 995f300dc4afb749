//! What is known about an inode, and the changes that can be asked for.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use crate::Ino;

/// The type of an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharDevice,
    BlockDevice,
}

impl FileKind {
    /// The type that the `S_IFMT` bits of `mode` name; a regular file if they name none.
    pub fn from_mode(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o040_000 => Self::Directory,
            0o120_000 => Self::Symlink,
            0o010_000 => Self::Fifo,
            0o140_000 => Self::Socket,
            0o020_000 => Self::CharDevice,
            0o060_000 => Self::BlockDevice,
            _ => Self::File,
        }
    }

    /// The `S_IFMT` bits of this type.
    pub fn mode_bits(self) -> u32 {
        match self {
            Self::File => 0o100_000,
            Self::Directory => 0o040_000,
            Self::Symlink => 0o120_000,
            Self::Fifo => 0o010_000,
            Self::Socket => 0o140_000,
            Self::CharDevice => 0o020_000,
            Self::BlockDevice => 0o060_000,
        }
    }
}

/// What `stat` reports. The kernel checks permissions against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Attr {
    pub ino: Ino,
    pub kind: FileKind,
    /// The low twelve bits of the mode.
    pub perm: u16,
    pub nlink: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    /// Space used, in units of 512 bytes.
    pub blocks: u64,
    /// The size of transfer that programs should prefer.
    pub block_size: u32,
    pub rdev: u32,
    pub atime: SystemTime,
    pub mtime: SystemTime,
    pub ctime: SystemTime,
    /// When it was made. Programs see it only under [`Policy::birth_times`](crate::Policy).
    pub birth: Option<SystemTime>,
    /// How long the kernel may keep these attributes, if not [`Policy::attr_ttl`](crate::Policy).
    pub ttl: Option<Duration>,
}

impl Attr {
    /// An empty inode with one link, owned by this process's user and dated 1970.
    pub fn new(ino: Ino, kind: FileKind, perm: u16) -> Self {
        Self {
            ino,
            kind,
            perm,
            nlink: 1,
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            size: 0,
            blocks: 0,
            block_size: 4096,
            rdev: 0,
            atime: SystemTime::UNIX_EPOCH,
            mtime: SystemTime::UNIX_EPOCH,
            ctime: SystemTime::UNIX_EPOCH,
            birth: None,
            ttl: None,
        }
    }
}

/// What a name leads to. Each one given to the kernel is a reference to the inode, which
/// [`FileSystem::forget`](crate::FileSystem::forget) gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The inode.
    pub attr: Attr,
    /// Must change when an inode number that the kernel still holds is given to another file.
    pub generation: u64,
    /// How long the kernel may keep the name, if not [`Policy::name_ttl`](crate::Policy).
    pub ttl: Option<Duration>,
}

impl From<Attr> for Entry {
    fn from(attr: Attr) -> Self {
        Self { attr, generation: 0, ttl: None }
    }
}

/// An inode to make. `perm` is final unless [`Policy::applies_umask`](crate::Policy) is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum NewNode<'a> {
    Directory {
        perm: u16,
    },
    Symlink {
        target: &'a OsStr,
    },
    /// From `mknod`: a FIFO, a socket, a device, or a regular file that is not to be opened.
    Special {
        kind: FileKind,
        perm: u16,
        rdev: u32,
    },
}

/// A new time stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SetTime {
    Now,
    At(SystemTime),
}

/// The attributes to change: `chmod`, `chown`, `truncate` and `utimens` in one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SetAttr {
    pub perm: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<SetTime>,
    pub mtime: Option<SetTime>,
    /// Also clear the set-id bits: see [`Policy::clears_set_id`](crate::Policy).
    pub clear_set_id: bool,
}

impl SetAttr {
    /// Whether it sets no attribute.
    pub fn is_empty(&self) -> bool {
        *self == Self { clear_set_id: self.clear_set_id, ..Self::default() }
    }
}

/// What `statfs` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct StatFs {
    /// The unit of the three block counts.
    pub block_size: u32,
    pub blocks: u64,
    pub blocks_free: u64,
    /// Free blocks that an ordinary user may take.
    pub blocks_available: u64,
    pub files: u64,
    pub files_free: u64,
    pub name_max: u32,
}

impl Default for StatFs {
    fn default() -> Self {
        Self {
            block_size: 4096,
            blocks: 0,
            blocks_free: 0,
            blocks_available: 0,
            files: 0,
            files_free: 0,
            name_max: 255,
        }
    }
}
