//! Showing symbolic links as what they lead to.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use shunt_vfs::{Errno, FileKind, Result};

use super::Mirror;
use super::status::Status;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// What removing a resolved link does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkRemoval {
    /// It fails with `EPERM`.
    Deny,
    /// The link goes, and its target stays.
    #[default]
    LinkOnly,
    /// The link goes, and then its target if it can.
    LinkFirst,
    /// The target goes, and if it could, the link.
    TargetFirst,
}

/// What a link leads to.
pub(super) struct Target {
    pub(super) directory: OwnedFd,
    pub(super) name: OsString,
    pub(super) file: OwnedFd,
    pub(super) status: Status,
}

impl Mirror {
    /// The target of the name that has `status`, if that is a link to be resolved, and is not broken.
    pub(super) fn follow(&self, parent: BorrowedFd, name: &OsStr, status: &Status) -> Result<Option<Target>> {
        if self.options.resolve_links.is_none() || status.kind() != FileKind::Symlink {
            return Ok(None);
        }
        let (mut directory, mut names, mut links) =
            (rustix::io::fcntl_dupfd_cloexec(parent, 0)?, vec![name.to_owned()], 0);
        while let Some(name) = names.pop() {
            let file = match self.step(&directory, &name) {
                Err(Errno::NOENT | Errno::NOTDIR) => break,
                outcome => outcome?,
            };
            let mut found = Status::of(&file)?;
            if found.kind() == FileKind::Symlink {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP);
                }
                let target = rustix::fs::readlinkat(&file, "", Vec::new())?;
                names.extend(Path::new(OsStr::from_bytes(target.to_bytes())).iter().rev().map(OsStr::to_owned));
            } else if names.is_empty() {
                // The kernel cannot hold one directory under two names.
                found.link = status.ino();
                return Ok(Some(Target { directory, name, file, status: found }));
            } else {
                directory = file;
            }
        }
        Ok(None)
    }

    /// Opens one name, but never inside the mount itself, where we would wait for ourselves.
    fn step(&self, directory: &OwnedFd, name: &OsStr) -> Result<OwnedFd> {
        let file =
            rustix::fs::openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let (Some(mountpoint), Some(covered)) = (&self.options.mountpoint, &self.covered) else {
            return Ok(file);
        };
        match Status::unasked(file.as_fd(), Path::new(""))?.device() == Status::unasked(CWD, mountpoint)?.device() {
            false => Ok(file),
            true if name == ".." || name == "." => rustix::io::fcntl_dupfd_cloexec(&covered.directory, 0),
            true => Err(Errno::PERM),
        }
    }

    /// Removes a name, by the rule for resolved links if it is one.
    pub(super) fn unlink_lower(
        &self,
        directory: &OwnedFd,
        name: &OsStr,
        status: &Status,
        flags: AtFlags,
    ) -> Result<()> {
        let Some(rule) = self.options.resolve_links.filter(|_| status.link != 0 || status.kind() == FileKind::Symlink)
        else {
            return rustix::fs::unlinkat(directory, name, flags);
        };
        let target = self.follow(directory.as_fd(), name, &Status::at(directory, name)?)?;
        let remove_link = || rustix::fs::unlinkat(directory, name, AtFlags::empty());
        let remove_target =
            || target.as_ref().map_or(Ok(()), |it| rustix::fs::unlinkat(&it.directory, &it.name, flags));
        match rule {
            LinkRemoval::Deny => Err(Errno::PERM),
            LinkRemoval::LinkOnly => remove_link(),
            LinkRemoval::LinkFirst => remove_link().map(|()| _ = remove_target()),
            LinkRemoval::TargetFirst => remove_target().and_then(|()| remove_link()),
        }
    }
}
