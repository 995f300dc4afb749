//! Where a path leads, as far as that can be told outside a section.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::fd::AsRawFd;
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use shunt_log::{Stat, split};

use super::job::job;
use crate::library::runtime::call::Name;
use crate::library::runtime::thread;
use crate::protocol::config::MAX_STORES;

/// Longer paths take the way through a section, which has room for them.
const SHORT_PATH: usize = 384;

/// The device and inode of each store's root, once a process has needed them.
static ROOTS: [[AtomicU64; 2]; MAX_STORES] = [const { [const { AtomicU64::new(0) }; 2] }; MAX_STORES];
/// Hashes of directories that have proved to be outside every store. A stale one leaves a new file plain.
static OUTSIDE: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static DIRECTORY_CHANGES: AtomicU64 = AtomicU64::new(1);

impl Name<'_> {
    /// The descriptor that the name stands for, if it has no path.
    #[inline]
    pub fn descriptor(&self) -> Option<i32> {
        Some(self.dir.as_raw_fd()).filter(|&fd| fd >= 0 && self.path.is_empty())
    }

    pub fn stat(&self) -> Result<Stat, Errno> {
        self.stat_with(AtFlags::empty())
    }

    /// For the type, the device and the inode, which need no word with a server.
    pub fn cached_stat(&self) -> Result<Stat, Errno> {
        self.stat_with(AtFlags::STATX_DONT_SYNC)
    }

    pub fn stat_with(&self, flags: AtFlags) -> Result<Stat, Errno> {
        let last = if self.follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        Stat::at(self.dir, self.path, flags | last | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT)
    }

    /// Whether the directory that holds the name is certainly outside every store.
    pub fn is_outside(&self) -> bool {
        remembered(self.hash_of_directory(|| None), || self.has_no_store_above(split(self.path.to_bytes()).0))
    }

    /// Stands for the way to the directory that holds the name. `of_descriptor` stands for one that it starts from.
    pub fn hash_of_directory(&self, of_descriptor: impl FnOnce() -> Option<u64>) -> Option<u64> {
        let parent = split(self.path.to_bytes()).0;
        let start = match parent {
            [b'/', ..] => Some(0),
            _ if self.dir.as_raw_fd() != libc::AT_FDCWD => of_descriptor(),
            _ => (!thread::is_vfork_child()).then(|| DIRECTORY_CHANGES.load(Acquire)),
        };
        let words = parent.chunks(8).map(|chunk| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        start.map(|start| hash([start].into_iter().chain(words)))
    }

    fn has_no_store_above(&self, parent: &[u8]) -> bool {
        let mut path = [0; SHORT_PATH];
        let mut len = 0;
        let mut step = |more: &[u8]| {
            path.get_mut(len..len + more.len())?.copy_from_slice(more);
            len += more.len();
            Stat::at(self.dir, CStr::from_bytes_until_nul(&path).ok()?, AtFlags::empty()).ok()
        };
        let Some(first) = step(parent) else { return false };
        remembered(Some(hash_of(&first)), || {
            let mut directory = first;
            while roots().all(|(device, inode)| (device, inode) != (directory.device, directory.identity.inode)) {
                match step(b"/..") {
                    _ if !is_on_a_store_device(&directory) => return true,
                    Some(above) if above.is_same_file(&directory) => return true,
                    Some(above) => directory = above,
                    None => return false,
                }
            }
            false
        })
    }
}

pub fn note_directory_change() {
    DIRECTORY_CHANGES.fetch_add(1, AcqRel);
}

pub fn is_on_a_store_device(stat: &Stat) -> bool {
    roots().any(|(device, _)| device == stat.device)
}

/// Whether an open file is certainly outside every store. That is not remembered: it may be moved in, or its number reused.
pub fn is_file_outside(fd: i32, stat: &Stat) -> bool {
    !is_on_a_store_device(stat) || {
        let (mut link, mut path) = (*b"/proc/thread-self/fd/\0\0\0\0\0\0\0\0\0\0\0", [0; SHORT_PATH]);
        let number = rustix::path::DecInt::new(fd);
        link[21..][..number.as_bytes().len()].copy_from_slice(number.as_bytes());
        let link = CStr::from_bytes_until_nul(&link).unwrap_or_default();
        rustix::fs::readlinkat_raw(CWD, link, &mut path)
            .is_ok_and(|len| len < SHORT_PATH && job().config.store_holding(&path[..len]).is_none())
    }
}

fn roots() -> impl Iterator<Item = (u64, u64)> {
    job().roots.iter().zip(&ROOTS).map(|(path, [device, inode])| {
        if inode.load(Acquire) == 0
            && let Ok(root) = Stat::at(CWD, path.as_c_str(), AtFlags::empty())
        {
            device.store(root.device, Relaxed);
            inode.store(root.identity.inode, Release);
        }
        (device.load(Relaxed), inode.load(Relaxed))
    })
}

fn remembered(key: Option<u64>, is_outside: impl FnOnce() -> bool) -> bool {
    let Some(key) = key else { return is_outside() };
    let place = &OUTSIDE[(key >> 32) as usize % OUTSIDE.len()];
    if place.load(Relaxed) != key {
        if !is_outside() {
            return false;
        }
        place.store(key, Relaxed);
    }
    true
}

fn hash_of(stat: &Stat) -> u64 {
    hash([stat.device, stat.identity.inode, stat.identity.birth].into_iter())
}

pub fn hash(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(1, |sum: u64, word| (sum.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)) | 1
}
