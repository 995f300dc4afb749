//! Acting as the caller, so that the lower file system makes its own checks.
//!
//! The kernel has checked the caller against attributes that may be a second old. Doing the work
//! with the caller's ids and groups closes that gap, and gets ownership, set-id bits and quotas
//! right. All of it is per thread.

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;

use nix::unistd::{self, setfsgid, setfsuid};
use rustix::fs::Mode;
use rustix::process::Gid;
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use rustix::thread::{capabilities, set_capabilities, set_thread_groups};
use shunt_vfs::{Caller, Errno, Result};

const KERNEL_THREADS_PARENT: u32 = 2;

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
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        self.uid == 0 && self.capabilities.effective.contains(needed)
    }

    /// Becomes `caller`, with its groups.
    ///
    /// The kernel's NFS server has groups that /proc does not show, and lets an owner write to a
    /// read-only file that it has just made. So for a kernel thread the kernel's check may stand.
    pub(crate) fn act_as(&self, caller: &Caller) -> Result<Acting<'_>> {
        self.become_caller(caller, self.trusts_kernel_threads)
    }

    /// The same for a check that the kernel has not made.
    pub(crate) fn act_strictly_as(&self, caller: &Caller) -> Result<Acting<'_>> {
        self.become_caller(caller, false)
    }

    /// Whether the lower file system may refuse `caller` what it grants the daemon.
    pub(crate) fn needs_groups(&self, caller: &Caller) -> bool {
        self.can_switch() && caller.uid != 0 && !caller.vouched_for
    }

    fn become_caller(&self, caller: &Caller, trusts_kernel_threads: bool) -> Result<Acting<'_>> {
        let mut acting = self.act_without_groups(caller)?;
        if self.needs_groups(caller) {
            let Thread { groups, is_kernels } = Thread::of(caller);
            if is_kernels && trusts_kernel_threads {
                let needed =
                    CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN;
                set_capabilities(
                    None,
                    CapabilitySets { effective: needed & self.capabilities.effective, ..self.capabilities },
                )?;
            }
            if groups != self.groups {
                set_thread_groups(&groups)?;
                acting.groups_changed = true;
            }
        }
        Ok(acting)
    }

    /// Enough for work on a file that is open already, and much cheaper.
    pub(crate) fn act_without_groups(&self, caller: &Caller) -> Result<Acting<'_>> {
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
                set_capabilities(
                    None,
                    CapabilitySets { effective: CapabilitySet::SETUID | CapabilitySet::SETGID, ..self.capabilities },
                )?;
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

/// What FUSE does not say about a caller.
pub(crate) struct Thread {
    /// Its supplementary groups; none if it cannot be seen in /proc.
    pub(crate) groups: Vec<Gid>,
    is_kernels: bool,
}

impl Thread {
    /// The caller is waiting for us, so its thread cannot change now.
    pub(crate) fn of(caller: &Caller) -> Self {
        let mut status = Vec::with_capacity(4096);
        let path = format!("/proc/{0}/task/{0}/status", caller.pid);
        // `take` spares the two calls that `File` makes to guess a size.
        let _ = File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut status));
        let field = |name: &str| {
            let mut lines = status.split(|&byte| byte == b'\n');
            let line = lines.find_map(|line| line.strip_prefix(name.as_bytes()));
            let words = line.and_then(|line| str::from_utf8(line).ok()).unwrap_or_default();
            words.split_ascii_whitespace().filter_map(|word| word.parse::<u32>().ok())
        };
        // In another pid namespace's /proc, the number is somebody else's.
        let is_the_caller = field("Uid:").nth(3) == Some(caller.uid);
        Self {
            groups: field("Groups:").filter(|_| is_the_caller).map(Gid::from_raw).collect(),
            is_kernels: field("PPid:").next() == Some(KERNEL_THREADS_PARENT) && field("VmSize:").next().is_none(),
        }
    }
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
