//! What `statx` says about a lower file.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp, makedev};
use shunt_vfs::{Attr, FileKind, Ino, Result};

/// A lower file's device and number, which is reused once the file is gone.
pub(crate) type Key = (u64, u64);

pub(crate) struct Status {
    statx: Statx,
    /// The lower number of the symbolic link that was followed to it, or zero.
    pub(super) link: u64,
}

/// Tells one mount from the next that gets its id. Since Linux 6.8.
const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);

impl Status {
    pub(crate) fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, OsStr::new(""))
    }

    pub(crate) fn at(directory: impl AsFd, name: &OsStr) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        rustix::fs::statx(directory, name, flags, wanted).map(|statx| Self { statx, link: 0 })
    }

    /// What the kernel knows of a file's identity without asking a server.
    pub(crate) fn unasked(directory: impl AsFd, path: &Path) -> Result<Self> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::BTIME | StatxFlags::MNT_ID | UNIQUE_MOUNT_ID;
        rustix::fs::statx(directory, path, AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)
            .map(|statx| Self { statx, link: 0 })
    }

    pub(crate) fn device(&self) -> u64 {
        makedev(self.statx.stx_dev_major, self.statx.stx_dev_minor)
    }

    pub(crate) fn ino(&self) -> u64 {
        self.statx.stx_ino
    }

    pub(crate) fn key(&self) -> Key {
        (self.device(), self.ino())
    }

    pub(crate) fn mount_id(&self) -> u64 {
        self.statx.stx_mnt_id
    }

    /// Tells apart the files that have had one key; zero where the file system keeps no such time.
    pub(crate) fn birth(&self) -> u32 {
        self.birth_time().map_or(0, |stamp| folded(nanoseconds(stamp)))
    }

    /// Whether an earlier file of its number, which the kernel may still know, can have had the same [`birth`](Self::birth).
    /// Special files are left out: their users depend on the kernel's inode, and they have no bytes to lose.
    pub(super) fn may_share_birth(&self) -> bool {
        let is_young = |stamp| !time(stamp).elapsed().is_ok_and(|age| age > Duration::from_secs(2));
        match self.kind() {
            FileKind::File => self.birth_time().is_none_or(is_young),
            FileKind::Directory => self.birth_time().is_none(),
            _ => false,
        }
    }

    fn birth_time(&self) -> Option<StatxTimestamp> {
        (self.statx.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(self.statx.stx_btime)
    }

    /// A number that changes with the contents; zero if a change now might leave it the same.
    pub(crate) fn version(&self) -> u32 {
        let changed = self.statx.stx_ctime;
        let tick = Duration::from_millis(if changed.tv_nsec == 0 { 2000 } else { 20 });
        if self.is_older_than(tick) { folded(nanoseconds(changed) ^ self.statx.stx_size.rotate_left(32)) } else { 0 }
    }

    /// By its last change.
    pub(super) fn is_older_than(&self, least: Duration) -> bool {
        time(self.statx.stx_ctime).elapsed().is_ok_and(|age| age > least)
    }

    pub(crate) fn kind(&self) -> FileKind {
        FileKind::from_mode(self.statx.stx_mode.into())
    }

    pub(super) fn owner(&self) -> u32 {
        self.statx.stx_uid
    }

    pub(crate) fn perm(&self) -> u16 {
        self.statx.stx_mode & 0o7777
    }

    pub(crate) fn has_set_id(&self) -> bool {
        self.perm() & 0o6000 != 0
    }

    pub(crate) fn has_one_name(&self) -> bool {
        self.statx.stx_nlink <= 1 || self.kind() == FileKind::Directory
    }

    pub(super) fn size(&self) -> u64 {
        self.statx.stx_size
    }

    pub(crate) fn space_used(&self) -> u64 {
        self.statx.stx_blocks * 512
    }

    pub(crate) fn attr(&self, ino: Ino) -> Attr {
        let status = &self.statx;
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
            birth: self.birth_time().map(time),
            ttl: None,
        }
    }
}

fn folded(number: u64) -> u32 {
    (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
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
