//! Whether a directory has a placeholder anywhere below it.

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::may_be_placeholder;
use crate::sys::Stat;

/// Each level keeps a descriptor open.
const DEEPEST: usize = 32;

/// What cannot be examined counts as one.
pub fn may_have_placeholders(directory: BorrowedFd<'_>) -> bool {
    search(directory, c".", DEEPEST) != Ok(false)
}

fn search(parent: BorrowedFd<'_>, name: &core::ffi::CStr, depth: usize) -> Result<bool, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    for entry in Dir::read_from(&directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let stat = Stat::at(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_below = stat.kind().is_dir() && name != c"." && name != c"..";
        if may_be_placeholder(stat.mode, stat.size)
            || is_below && (depth == 0 || search(directory.as_fd(), name, depth - 1)?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
