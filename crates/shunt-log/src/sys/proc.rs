//! Paths, and what /proc tells of descriptors.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::Stat;

/// The name under /proc that reopens whatever `fd` refers to.
pub fn proc_path(fd: impl AsFd) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_fd().as_raw_fd())
}

/// The absolute path of an open file, free of links.
pub fn path_of(fd: impl AsFd) -> Result<Vec<u8>, Errno> {
    let mut path = rustix::fs::readlink(proc_path(&fd).as_str(), Vec::new())?.into_bytes();
    // The kernel also says so of a name that a network file system has had it look up again.
    let is_there = |name: &&[u8]| {
        let look =
            |dir, name| Stat::at(dir, name, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC);
        look(CWD, *name).is_ok_and(|named| look(fd.as_fd(), b"").is_ok_and(|own| own.is_same_file(&named)))
    };
    if let Some(len) = path.strip_suffix(b" (deleted)").filter(is_there).map(<[u8]>::len) {
        path.truncate(len);
    }
    Ok(path)
}

/// A path's directory, and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash.max(1)], &path[slash + 1..]),
        None => (b".", path),
    }
}

/// An absolute path, and each directory above it.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::successors(Some(path), |path| (path.len() > 1 && path[0] == b'/').then(|| split(path).0))
}

/// `path` from `root`, if it is `root` or lies under it.
pub fn below<'a>(root: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(root.strip_suffix(b"/").unwrap_or(root))? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Opens the file of `fd` anew, and leaves its access time where that is allowed.
pub fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let (path, flags) = (proc_path(fd), flags | OFlags::CLOEXEC | OFlags::NOCTTY);
    let open = |flags| retry_on_intr(|| rustix::fs::open(path.as_str(), flags, Mode::empty()));
    open(flags | OFlags::NOATIME).or_else(|errno| if errno == Errno::PERM { open(flags) } else { Err(errno) })
}

/// The same whatever the file's mode, which its owner may change for the moment.
pub fn reopen_as_owner(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    match reopen(&fd, flags) {
        Err(Errno::ACCESS) => {
            let (path, mode) = (proc_path(&fd), Mode::from_raw_mode(Stat::of(&fd)?.mode));
            rustix::fs::chmod(path.as_str(), mode | Mode::RUSR | Mode::WUSR).map_err(|_| Errno::ACCESS)?;
            let opened = reopen(&fd, flags);
            rustix::fs::chmod(path.as_str(), mode).and(opened)
        }
        other => other,
    }
}

/// All of a file that does not tell its length.
pub fn read_proc(path: &str) -> Result<String, Errno> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::with_capacity(4096);
    while rustix::io::read(&file, rustix::buffer::spare_capacity(&mut text))? != 0 {
        text.reserve(4096);
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}
