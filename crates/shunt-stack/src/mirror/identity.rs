//! Acting as the caller, so that the lower file system makes its own checks.
//!
//! The kernel has checked the caller against attributes that may be a second old. Doing the work
//! with the caller's ids, groups and capabilities closes that gap, and gets ownership, set-id bits and quotas
//! right. All of it is per thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;

use nix::unistd::{self, setfsgid, setfsuid};
use rustix::fs::Mode;
use rustix::process::Gid;
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use rustix::thread::{capabilities, set_capabilities, set_thread_groups};
use shunt_vfs::{Caller, Errno, Result};

use super::thread::Thread;
use crate::groups_of;

/// What it takes to become the daemon again.
const SWITCHING: CapabilitySet = CapabilitySet::SETUID.union(CapabilitySet::SETGID);

/// Who the daemon is.
pub(crate) struct Identity {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    groups: Vec<Gid>,
    capabilities: CapabilitySets,
    trusts_kernel_threads: bool,
}

/// While this lives, the thread is the caller to the lower file system.
#[must_use]
pub struct Acting<'a> {
    daemon: &'a Identity,
    ids_changed: bool,
    groups_changed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Identity {
    pub(crate) fn current(trusts_kernel_threads: bool) -> Result<Self> {
        Ok(Self {
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            groups: rustix::process::getgroups()?,
            capabilities: capabilities(None)?,
            trusts_kernel_threads,
        })
    }

    pub(crate) fn can_switch(&self) -> bool {
        self.uid == 0 && self.capabilities.effective.contains(SWITCHING)
    }

    /// Becomes `caller`, with its groups and the capabilities that it has over `inodes`.
    ///
    /// For a caller whose groups are hidden, the kernel's check may stand. Its NFS server also lets an owner
    /// write to a read-only file that it has just made.
    pub(crate) fn act_as(&self, caller: &Caller, inodes: &[&OwnedFd]) -> Result<Acting<'_>> {
        self.become_caller(caller, inodes, self.trusts_kernel_threads)
    }

    /// The same for a check that the kernel has not made.
    pub(crate) fn act_strictly_as(&self, caller: &Caller, inode: &OwnedFd) -> Result<Acting<'_>> {
        self.become_caller(caller, &[inode], false)
    }

    /// Whether the lower file system may refuse `caller` what it grants the daemon.
    pub(crate) fn needs_groups(&self, caller: &Caller) -> bool {
        self.can_switch() && caller.uid != 0 && !caller.vouched_for
    }

    fn become_caller(&self, caller: &Caller, inodes: &[&OwnedFd], trusts_the_kernel: bool) -> Result<Acting<'_>> {
        if !self.needs_groups(caller) {
            return self.act_without_groups(caller);
        }
        let mut thread = Thread::of(caller);
        let owners = |inode| rustix::fs::fstat(inode).ok().map(|it| (it.st_uid, it.st_gid));
        let granted = match thread.is_hidden && trusts_the_kernel {
            true if caller.is_unchecked => {
                thread.groups = groups_of(caller.uid, Some(caller.gid)).into_iter().map(Gid::from_raw).collect();
                CapabilitySet::empty()
            }
            true => CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN,
            false => thread.capabilities_over(inodes.iter().map(owners)),
        };
        let mut acting = self.act_with(caller, granted)?;
        if thread.groups != self.groups {
            set_thread_groups(&thread.groups)?;
            acting.groups_changed = true;
        }
        Ok(acting)
    }

    /// Enough for work on a file that is open already, and much cheaper.
    pub(crate) fn act_without_groups(&self, caller: &Caller) -> Result<Acting<'_>> {
        self.act_with(caller, CapabilitySet::empty())
    }

    fn act_with(&self, caller: &Caller, granted: CapabilitySet) -> Result<Acting<'_>> {
        let acting = Acting {
            daemon: self,
            ids_changed: (caller.uid, caller.gid) != (self.uid, self.gid) && self.can_switch(),
            groups_changed: false,
            on_this_thread: PhantomData,
        };
        if acting.ids_changed {
            set_ids(caller.uid, caller.gid)?;
            if caller.vouched_for {
                // Leaving uid 0 has dropped the capabilities that override permissions.
                set_capabilities(None, self.capabilities)?;
            } else if caller.uid != 0 {
                let effective = (SWITCHING | granted) & self.capabilities.effective;
                set_capabilities(None, CapabilitySets { effective, ..self.capabilities })?;
            }
        }
        Ok(acting)
    }
}

impl Drop for Acting<'_> {
    fn drop(&mut self) {
        let daemon = self.daemon;
        let mut outcome = Ok(());
        if self.ids_changed {
            outcome = set_ids(daemon.uid, daemon.gid).and(set_capabilities(None, daemon.capabilities));
        }
        if self.groups_changed {
            outcome = outcome.and(set_thread_groups(&daemon.groups));
        }
        if let Err(error) = outcome {
            // The next caller would be served as this one.
            tracing::error!("cannot take back the daemon's identity: {error}");
            std::process::abort();
        }
    }
}

fn set_ids(uid: u32, gid: u32) -> Result<()> {
    let (uid, gid) = (unistd::Uid::from_raw(uid), unistd::Gid::from_raw(gid));
    setfsgid(gid);
    setfsuid(uid);
    // These calls report no error, only the id before them. With an invalid one they do no more than that.
    let took_effect = setfsgid(u32::MAX.into()) == gid && setfsuid(u32::MAX.into()) == uid;
    if took_effect { Ok(()) } else { Err(Errno::PERM) }
}

/// The mode to make an inode with. The umask is left to the lower file system, which ignores it
/// under a default ACL; for that this thread gets a umask of its own.
#[allow(unsafe_code)]
pub(crate) fn creation_mode(caller: &Caller, perm: u16) -> Mode {
    thread_local! {
        static UMASK: Cell<Option<u16>> = const { Cell::new(None) };
    }
    // SAFETY: only unsharing the descriptor table could break other code's assumptions.
    if UMASK.get().is_none() && unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }.is_err() {
        return Mode::from_raw_mode((perm & !caller.umask).into());
    }
    if UMASK.replace(Some(caller.umask)) != Some(caller.umask) {
        rustix::process::umask(Mode::from_raw_mode(caller.umask.into()));
    }
    Mode::from_raw_mode(perm.into())
}
