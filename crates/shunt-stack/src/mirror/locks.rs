//! Takes the mount's `fcntl` locks on the lower files, where programs behind the mount meet them.
//!
//! The daemon is one process, so each owner gets an open file description of its own for each
//! inode, and its locks are OFD locks on that.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{FlockOperation, OFlags};
use shunt_vfs::{Errno, Ino, Lock, LockKind, Result};

use super::{Mirror, MirrorFile};

const TO_THE_END: u64 = i64::MAX as u64;

#[derive(Default)]
pub(super) struct Locks(Mutex<FxHashMap<Ino, Vec<Holder>>>);

struct Holder {
    owner: u64,
    pid: u32,
    /// The handle that it first locked through. Only its release tells of an OFD lock's end.
    handle: RawFd,
    description: OwnedFd,
}

impl Holder {
    /// The kernel names no holder for an OFD lock, but lists each description's locks.
    fn holds(&self, lock: &Lock) -> bool {
        let range = match lock.end {
            TO_THE_END => format!(" {} EOF", lock.start),
            end => format!(" {} {end}", lock.start),
        };
        let listing = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.description.as_raw_fd()));
        listing.is_ok_and(|text| text.lines().any(|line| line.starts_with("lock:") && line.ends_with(&range)))
    }
}

impl Locks {
    pub(super) fn drop_owner(&self, ino: Ino, owner: u64) {
        self.drop_holders(ino, |holder| holder.owner == owner);
    }

    pub(super) fn drop_handle(&self, ino: Ino, file: &MirrorFile) {
        self.drop_holders(ino, |holder| holder.handle == file.as_fd().as_raw_fd());
        // Another operation may keep the descriptor open a little longer.
        let _ = rustix::fs::flock(file, FlockOperation::Unlock);
    }

    fn drop_holders(&self, ino: Ino, which: impl Fn(&Holder) -> bool) {
        let mut inodes = self.0.lock();
        if let Some(holders) = inodes.get_mut(&ino) {
            holders.retain(|holder| !which(holder));
            if holders.is_empty() {
                inodes.remove(&ino);
            }
        }
    }
}

impl Mirror {
    pub(super) fn lock_range(&self, ino: Ino, file: &MirrorFile, lock: &Lock) -> Result<()> {
        let mut inodes = self.locks.0.lock();
        let holders = inodes.entry(ino).or_default();
        let index = match holders.iter().position(|holder| holder.owner == lock.owner) {
            Some(index) => index,
            None if lock.kind == LockKind::Unlock => return Ok(()),
            None => {
                // The owner may later want the other kind of lock, through another handle.
                let description = self
                    .reopen(file, OFlags::RDWR)
                    .or_else(|_| self.reopen(file, rustix::fs::fcntl_getfl(file)? & OFlags::ACCMODE))?;
                let handle = file.as_fd().as_raw_fd();
                holders.push(Holder { owner: lock.owner, pid: lock.pid, handle, description });
                holders.len() - 1
            }
        };
        fcntl(&holders[index].description, FcntlArg::F_OFD_SETLK(&to_flock(lock))).map_err(errno)?;
        Ok(())
    }

    pub(super) fn conflicting_lock(&self, ino: Ino, file: &MirrorFile, lock: &Lock) -> Result<Option<Lock>> {
        let inodes = self.locks.0.lock();
        let holders = inodes.get(&ino).map_or(&[][..], Vec::as_slice);
        let own = holders.iter().find(|holder| holder.owner == lock.owner);
        let description = own.map_or(file.as_fd(), |holder| holder.description.as_fd());
        let mut found = to_flock(lock);
        fcntl(description, FcntlArg::F_OFD_GETLK(&mut found)).map_err(errno)?;

        let Some(mut held) = from_flock(&found) else {
            return Ok(None);
        };
        let mut others = holders.iter().filter(|holder| holder.owner != lock.owner);
        if held.pid == 0
            && let Some(holder) = others.find(|holder| holder.holds(&held))
        {
            (held.owner, held.pid) = (holder.owner, holder.pid);
        }
        Ok(Some(held))
    }
}

pub(super) fn lock_whole(file: &MirrorFile, kind: LockKind) -> Result<()> {
    let operation = match kind {
        LockKind::Shared => FlockOperation::NonBlockingLockShared,
        LockKind::Exclusive => FlockOperation::NonBlockingLockExclusive,
        LockKind::Unlock => FlockOperation::Unlock,
    };
    rustix::fs::flock(file, operation)
}

fn errno(error: nix::Error) -> Errno {
    match Errno::from_raw_os_error(error as i32) {
        Errno::ACCESS => Errno::AGAIN,
        other => other,
    }
}

fn to_flock(lock: &Lock) -> libc::flock {
    let kind = match lock.kind {
        LockKind::Shared => libc::F_RDLCK,
        LockKind::Exclusive => libc::F_WRLCK,
        LockKind::Unlock => libc::F_UNLCK,
    };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: lock.start as i64,
        l_len: if lock.end >= TO_THE_END { 0 } else { (lock.end - lock.start + 1) as i64 },
        l_pid: 0,
    }
}

fn from_flock(lock: &libc::flock) -> Option<Lock> {
    let kind = match lock.l_type.into() {
        libc::F_RDLCK => LockKind::Shared,
        libc::F_WRLCK => LockKind::Exclusive,
        _ => return None,
    };
    Some(Lock {
        kind,
        start: lock.l_start as u64,
        end: if lock.l_len == 0 { TO_THE_END } else { (lock.l_start + (lock.l_len - 1)) as u64 },
        owner: 0,
        pid: lock.l_pid.max(0) as u32,
    })
}
