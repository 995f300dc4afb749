//! What `statx` says about a lower file.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp, makedev};
use shunt_vfs::{Attr, FileKind, Ino, Result};

/// A lower inode's number, which is reused once the inode is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) device: u64,
    pub(crate) ino: u64,
}

pub(crate) struct Status(Statx);

impl Status {
    pub(crate) fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, OsStr::new(""))
    }

    pub(crate) fn at(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        rustix::fs::statx(directory, name, flags, wanted).map(Self)
    }

    pub(crate) fn key(&self) -> Key {
        Key { device: makedev(self.0.stx_dev_major, self.0.stx_dev_minor), ino: self.0.stx_ino }
    }

    /// Tells apart the files that have had one key; zero where the file system keeps no such time.
    pub(crate) fn birth(&self) -> u64 {
        let known = self.0.stx_mask & StatxFlags::BTIME.bits() != 0;
        if known { nanoseconds(self.0.stx_btime) } else { 0 }
    }

    /// A number that changes with the contents; none if a change now might leave it the same.
    pub(crate) fn version(&self) -> Option<u64> {
        let changed = self.0.stx_ctime;
        let tick = Duration::from_millis(if changed.tv_nsec == 0 { 2000 } else { 20 });
        let settled = time(changed).elapsed().is_ok_and(|age| age > tick);
        settled.then(|| nanoseconds(changed) ^ self.0.stx_size.rotate_left(32))
    }

    pub(crate) fn kind(&self) -> FileKind {
        FileKind::from_mode(self.0.stx_mode.into())
    }

    pub(crate) fn perm(&self) -> u16 {
        self.0.stx_mode & 0o7777
    }

    pub(crate) fn has_set_id(&self) -> bool {
        self.perm() & 0o6000 != 0
    }

    pub(crate) fn has_one_name(&self) -> bool {
        self.0.stx_nlink <= 1 || self.kind() == FileKind::Directory
    }

    pub(crate) fn space_used(&self) -> u64 {
        self.0.stx_blocks * 512
    }

    pub(crate) fn attr(&self, ino: Ino) -> Attr {
        let status = &self.0;
        Attr {
            ino,
            kind: self.kind(),
            perm: self.perm(),
            nlink: status.stx_nlink,
            uid: status.stx_uid,
            gid: status.stx_gid,
            size: status.stx_size,
            blocks: status.stx_blocks,
            block_size: status.stx_blksize,
            rdev: makedev(status.stx_rdev_major, status.stx_rdev_minor) as u32,
            atime: time(status.stx_atime),
            mtime: time(status.stx_mtime),
            ctime: time(status.stx_ctime),
            ttl: None,
        }
    }
}

fn nanoseconds(stamp: StatxTimestamp) -> u64 {
    (stamp.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(stamp.tv_nsec.into())
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    let seconds = Duration::from_secs(stamp.tv_sec.unsigned_abs());
    let whole = match stamp.tv_sec {
        0.. => SystemTime::UNIX_EPOCH.checked_add(seconds),
        _ => SystemTime::UNIX_EPOCH.checked_sub(seconds),
    };
    let exact = whole.and_then(|whole| whole.checked_add(Duration::from_nanos(stamp.tv_nsec.into())));
    exact.unwrap_or(SystemTime::UNIX_EPOCH)
}
