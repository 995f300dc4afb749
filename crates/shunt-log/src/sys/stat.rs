//! The attributes of a backing file.

use core::fmt;

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, FileType, Statx, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::io::Errno;
use rustix::path::Arg;

use super::Time;

/// Tells an inode from a later one with the same number, where the file system records births.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    pub inode: u64,
    /// In nanoseconds, or 0 if unknown.
    pub birth: u64,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x},{:x}", self.inode, self.birth)
    }
}

impl Identity {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (inode, birth) = text.split_once(',')?;
        Some(Self { inode: u64::from_str_radix(inode, 16).ok()?, birth: u64::from_str_radix(birth, 16).ok()? })
    }

    pub fn matches(self, other: Self) -> bool {
        self.inode == other.inode && (self.birth == other.birth || self.birth == 0 || other.birth == 0)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Stat {
    pub device: u64,
    pub identity: Identity,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub size: u64,
    pub blocks: u64,
    /// What the file system would have a write be: a stripe, where it has those.
    pub block_size: u32,
    pub changed: Time,
    pub modified: Time,
    /// It has `chattr +a`.
    pub(crate) is_append_only: bool,
    pub(crate) mount: u64,
}

impl Stat {
    pub fn of(fd: impl AsFd) -> Result<Self, Errno> {
        Self::at(fd, c"", AtFlags::EMPTY_PATH)
    }

    /// What the server has, where a network file system may have cached something else.
    pub fn fresh(fd: impl AsFd) -> Result<Self, Errno> {
        Self::at(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC)
    }

    /// What the kernel has, without asking a server.
    pub fn cached(fd: impl AsFd) -> Result<Self, Errno> {
        Self::at(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC)
    }

    /// What the server has, once the kernel has that size too. An append goes by the kernel's, and FUSE passes an answer
    /// on without keeping it if its daemon has invalidated the file meanwhile, as ceph-fuse does after a truncation.
    ///
    /// One invalidation spoils one answer. Sizes that differ again and again are those of a file that is being written.
    pub fn refresh(fd: impl AsFd) -> Result<Self, Errno> {
        const MOST_TRIES: usize = 8;
        let mut stat = Self::fresh(&fd)?;
        for _ in 1..MOST_TRIES {
            if Self::cached(&fd)?.size == stat.size {
                break;
            }
            stat = Self::fresh(&fd)?;
        }
        Ok(stat)
    }

    pub fn at(dir: impl AsFd, path: impl Arg, flags: AtFlags) -> Result<Self, Errno> {
        const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID | UNIQUE_MOUNT_ID;
        rustix::fs::statx(dir, path, flags, wanted).map(|raw| Self::from_raw(&raw))
    }

    fn from_raw(raw: &Statx) -> Self {
        let time = |stamp: StatxTimestamp| Time::new(stamp.tv_sec, stamp.tv_nsec);
        let has_birth = raw.stx_mask & StatxFlags::BTIME.bits() != 0;
        Self {
            device: rustix::fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            identity: Identity { inode: raw.stx_ino, birth: if has_birth { time(raw.stx_btime).0 } else { 0 } },
            mode: raw.stx_mode.into(),
            links: raw.stx_nlink,
            uid: raw.stx_uid,
            size: raw.stx_size,
            blocks: raw.stx_blocks,
            block_size: raw.stx_blksize,
            changed: time(raw.stx_ctime),
            modified: time(raw.stx_mtime),
            is_append_only: raw.stx_attributes.contains(StatxAttributes::APPEND),
            mount: raw.stx_mnt_id,
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_regular(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.device == other.device && self.identity.matches(other.identity)
    }
}
