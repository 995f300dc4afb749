//! Checks in which the caller's groups cannot matter.
//!
//! Finding them in /proc and taking them on costs as much as the rest of a request. On a conventional file system
//! the owner's bits alone judge an owner, and a file with all read bits and no ACL lets everybody read.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use shunt_vfs::{ACCESS_ACL, Caller, Errno, FileKind, Ino, Result};
use smallvec::SmallVec;

use super::status::Status;
use super::{Acting, Mirror};

/// What it takes to change a directory's names.
pub(super) const WRITE_AND_SEARCH: u16 = 0o300;
const SET_GROUP_ID: u16 = 0o2000;

impl Mirror {
    /// Becomes `caller`, for work that needs the owner's `bits` of each of `inodes` and nothing else.
    pub(super) fn act_on(&self, caller: &Caller, bits: u16, inodes: &[(Ino, &OwnedFd)]) -> Result<Acting<'_>> {
        let is_settled = |&(ino, inode): &(Ino, &OwnedFd)| {
            self.conventional_status(ino, inode).is_some_and(|status| {
                status.lets_owner(caller, bits) && (status.kind() == FileKind::Directory || !status.has_set_id())
            })
        };
        match self.identity.needs_groups(caller) && inodes.iter().all(is_settled) {
            true => self.identity.act_without_groups(caller),
            false => {
                self.identity.act_as(caller, &inodes.iter().map(|&(_, inode)| inode).collect::<SmallVec<[_; 2]>>())
            }
        }
    }

    /// Becomes `caller`, to make something with `perm` in a directory.
    pub(super) fn act_to_make(&self, caller: &Caller, perm: u16, directory: (Ino, &OwnedFd)) -> Result<Acting<'_>> {
        self.act_to_set(caller, perm, WRITE_AND_SEARCH, directory)
    }

    /// For a call that gives a file the mode `perm`. Whether it keeps a set-gid bit depends on all of the caller's groups.
    pub(super) fn act_to_set(
        &self,
        caller: &Caller,
        perm: u16,
        bits: u16,
        inode: (Ino, &OwnedFd),
    ) -> Result<Acting<'_>> {
        match perm & SET_GROUP_ID {
            0 => self.act_on(caller, bits, &[inode]),
            _ => self.identity.act_as(caller, &[inode.1]),
        }
    }

    /// Opens a file or directory as the daemon, if `caller` may surely read it.
    pub(super) fn open_to_read(&self, caller: &Caller, ino: Ino, inode: &OwnedFd) -> Option<OwnedFd> {
        let status = self.identity.needs_groups(caller).then(|| self.conventional_status(ino, inode))??;
        let lets_owner = status.lets_owner(caller, 0o400);
        let file = (lets_owner || status.has_all_read_bits()).then(|| self.reopen(inode, OFlags::RDONLY))?.ok()?;
        (lets_owner || status.is_public(&file)).then_some(file)
    }

    fn conventional_status(&self, ino: Ino, inode: &OwnedFd) -> Option<Status> {
        let is_conventional = self.nodes.lock().is_conventional(ino);
        is_conventional.then(|| Status::of(inode))?.ok()
    }
}

impl Status {
    pub(super) fn lets_owner(&self, caller: &Caller, bits: u16) -> bool {
        self.owner() == caller.uid && self.perm() & bits == bits
    }

    fn has_all_read_bits(&self) -> bool {
        self.perm() & 0o444 == 0o444
    }

    /// Whether everybody may read `file`, whose status this is.
    pub(super) fn is_public(&self, file: impl AsFd) -> bool {
        let acl = || rustix::fs::fgetxattr(file, ACCESS_ACL, &mut [0u8; 0]);
        self.has_all_read_bits() && matches!(acl(), Err(Errno::NODATA | Errno::OPNOTSUPP))
    }
}
