//! Takes a FUSE mount out of the mount table, as root or through `fusermount3`.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::attach::start_helper;

/// What to do about a mount that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmount {
    /// Fail with `EBUSY`.
    IfIdle,
    /// Detach it. Those who use it are served until they let go.
    Lazily,
    /// Detach it and, where this user may, cut off those who use it.
    Forcibly,
}

/// Unmounts the FUSE mount at `mountpoint`, whether or not its daemon lives.
pub fn unmount(mountpoint: &Path, how: Unmount) -> io::Result<()> {
    let flags = match how {
        Unmount::IfIdle => UnmountFlags::empty(),
        Unmount::Lazily => UnmountFlags::DETACH,
        Unmount::Forcibly => UnmountFlags::DETACH | UnmountFlags::FORCE,
    };
    match rustix::mount::unmount(mountpoint, flags | UnmountFlags::NOFOLLOW) {
        Err(Errno::PERM) => fusermount(mountpoint, how),
        outcome => Ok(outcome?),
    }
}

fn fusermount(mountpoint: &Path, how: Unmount) -> io::Result<()> {
    let flag = if how == Unmount::IfIdle { "-u" } else { "-uz" };
    let output = start_helper(|command| command.args([flag, "--"]).arg(mountpoint))?.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(())
    } else if complaint.trim_end().ends_with("busy") {
        Err(Errno::BUSY.into())
    } else {
        Err(io::Error::other(complaint.trim_end()))
    }
}
