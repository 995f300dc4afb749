//! Permission checks for a view that depends on who looks.
//!
//! The kernel keeps one set of attributes for an inode, and would check one caller against those that it
//! fetched for another. So with `mirror` it checks and caches nothing, and its checks are made here.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Group, Uid, User};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::thread::CapabilitySet;
use shunt_vfs::*;

use super::Bind;
use crate::mirror::{FOR_EXEC, Thread, is_acl};

const STICKY: u16 = 0o1000;
pub(super) const CHANGE_NAMES: Access = Access::WRITE_OK.union(Access::EXEC_OK);

fn is_in_group(caller: &Caller, groups: &[u32]) -> bool {
    groups.contains(&caller.gid) || Thread::of(caller).groups.iter().any(|gid| groups.contains(&gid.as_raw()))
}

/// Whether `caller` has any of the `wanted` capabilities over a file.
fn is_capable(caller: &Caller, attr: &Attr, wanted: CapabilitySet) -> bool {
    Thread::of(caller).capabilities_over([Some((attr.uid, attr.gid))].into_iter()).intersects(wanted)
}

fn permits(caller: &Caller, attr: &Attr, wanted: Access) -> bool {
    let grants = |shift: u16| wanted.bits() as u16 & 7 & !(attr.perm >> shift) == 0;
    let is_granted = match caller.uid {
        uid if uid == attr.uid => grants(6),
        _ if grants(3) == grants(0) => grants(0),
        _ => grants(if is_in_group(caller, &[attr.gid]) { 3 } else { 0 }),
    };
    let runs = wanted.contains(Access::EXEC_OK) && attr.kind != FileKind::Directory;
    let overriding = match runs || wanted.contains(Access::WRITE_OK) {
        true => CapabilitySet::DAC_OVERRIDE,
        false => CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH,
    };
    is_granted || (!runs || attr.perm & 0o111 != 0) && is_capable(caller, attr, overriding)
}

fn owns(caller: &Caller, attr: &Attr) -> bool {
    caller.uid == attr.uid || is_capable(caller, attr, CapabilitySet::FOWNER)
}

fn allow_if(allowed: bool, refusal: Errno) -> Result<()> {
    if allowed { Ok(()) } else { Err(refusal) }
}

/// Who the user database lists in the mirrored groups, which a process that started earlier may not be in.
#[derive(Default)]
pub(super) struct Members(Mutex<FxHashMap<u32, (Instant, bool)>>);

impl Members {
    const FRESH: Duration = Duration::from_secs(1);

    pub(super) fn include(&self, caller: &Caller, groups: &[u32]) -> bool {
        !groups.is_empty() && (self.lists(caller.uid, groups) || is_in_group(caller, groups))
    }

    fn lists(&self, uid: u32, groups: &[u32]) -> bool {
        if let Some((_, listed)) = self.0.lock().get(&uid).filter(|(at, _)| at.elapsed() < Self::FRESH) {
            return *listed;
        }
        let listed = User::from_uid(Uid::from_raw(uid)).ok().flatten().is_some_and(|user| {
            let members =
                |gid| Group::from_gid(Gid::from_raw(gid)).ok().flatten().map(|group| group.mem).unwrap_or_default();
            groups.iter().any(|gid| user.gid.as_raw() == *gid || members(*gid).contains(&user.name))
        });
        self.0.lock().insert(uid, (Instant::now(), listed));
        listed
    }
}

impl Bind {
    /// Runs `check` on what `caller` is shown of `ino`, unless the kernel does the checking.
    fn check(&self, caller: &Caller, ino: Ino, check: impl FnOnce(&Attr) -> Result<()>) -> Result<()> {
        if self.options.depends_on_caller() { check(&self.getattr(caller, ino, None)?) } else { Ok(()) }
    }

    pub(super) fn require(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        self.check(caller, ino, |attr| allow_if(permits(caller, attr, wanted), Errno::ACCESS))
    }

    /// The kernel opens FIFOs, sockets and devices without a word to us, so finding one must be enough.
    pub(super) fn may_find(&self, caller: &Caller, attr: &Attr) -> Result<()> {
        let is_special = !matches!(attr.kind, FileKind::File | FileKind::Directory | FileKind::Symlink);
        let is_at_stake = is_special && self.options.depends_on_caller();
        allow_if(
            !is_at_stake || owns(caller, attr) || permits(caller, attr, Access::READ_OK | Access::WRITE_OK),
            Errno::ACCESS,
        )
    }

    pub(super) fn may_open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<()> {
        let mut wanted = Access::empty();
        wanted.set(
            if flags.contains(FOR_EXEC) { Access::EXEC_OK } else { Access::READ_OK },
            !flags.contains(OFlags::WRONLY),
        );
        wanted.set(Access::WRITE_OK, flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC));
        self.require(caller, ino, wanted)
    }

    /// To remove or replace `name`, which need not exist. A directory that `changes_parent` has its `..` rewritten.
    pub(super) fn may_remove(
        &self,
        caller: &Caller,
        (parent, name): (Ino, &OsStr),
        changes_parent: bool,
    ) -> Result<()> {
        self.check(caller, parent, |directory| {
            allow_if(permits(caller, directory, CHANGE_NAMES), Errno::ACCESS)?;
            let Ok(entry) = self.mirror.lookup(caller, parent, name) else {
                return Ok(());
            };
            let attr = self.show(caller, entry.attr);
            self.mirror.forget(attr.ino, 1);
            allow_if(directory.perm & STICKY == 0 || caller.uid == directory.uid || owns(caller, &attr), Errno::PERM)?;
            allow_if(
                !changes_parent || attr.kind != FileKind::Directory || permits(caller, &attr, Access::WRITE_OK),
                Errno::ACCESS,
            )
        })
    }

    /// As `fs.protected_hardlinks` has it.
    pub(super) fn may_link(&self, caller: &Caller, ino: Ino) -> Result<()> {
        self.check(caller, ino, |attr| {
            let is_harmless = attr.kind == FileKind::File && attr.perm & 0o4000 == 0 && attr.perm & 0o2010 != 0o2010;
            allow_if(
                owns(caller, attr) || (is_harmless && permits(caller, attr, Access::READ_OK | Access::WRITE_OK)),
                Errno::PERM,
            )
        })
    }

    pub(super) fn may_own(&self, caller: &Caller, ino: Ino) -> Result<()> {
        self.check(caller, ino, |attr| allow_if(owns(caller, attr), Errno::PERM))
    }

    pub(super) fn may_change(&self, caller: &Caller, ino: Ino, has_file: bool, changes: &SetAttr) -> Result<()> {
        self.check(caller, ino, |attr| {
            let SetAttr { perm, uid, gid, size, atime, mtime, .. } = *changes;
            let (is_owner, may_write) = (|| owns(caller, attr), || permits(caller, attr, Access::WRITE_OK));
            allow_if(size.is_none() || has_file || may_write(), Errno::ACCESS)?;
            let may_give = |stays| caller.uid == attr.uid && stays || is_capable(caller, attr, CapabilitySet::CHOWN);
            allow_if(uid.is_none_or(|uid| may_give(uid == attr.uid)), Errno::PERM)?;
            allow_if(gid.is_none_or(|gid| may_give(gid == attr.gid || is_in_group(caller, &[gid]))), Errno::PERM)?;
            allow_if(perm.is_none() || is_owner(), Errno::PERM)?;
            match (atime, mtime) {
                (None, None) => Ok(()),
                (None, Some(SetTime::Now)) if size.is_some() => Ok(()),
                (Some(SetTime::Now), Some(SetTime::Now)) => allow_if(is_owner() || may_write(), Errno::ACCESS),
                _ => allow_if(is_owner(), Errno::PERM),
            }
        })
    }

    /// The kernel guards the `trusted` and `security` namespaces whatever the modes.
    pub(super) fn may_use_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, wanted: Access) -> Result<()> {
        let writing = wanted == Access::WRITE_OK;
        if is_acl(name) && writing {
            return self.may_own(caller, ino);
        }
        if [&b"system."[..], b"security.", b"trusted."].iter().any(|space| name.as_encoded_bytes().starts_with(space)) {
            return if writing && name.as_encoded_bytes().starts_with(b"system.") {
                self.may_own(caller, ino)
            } else {
                Ok(())
            };
        }
        self.check(caller, ino, |attr| {
            let is_shared = attr.kind == FileKind::Directory && attr.perm & STICKY != 0;
            allow_if(!(writing && is_shared) || owns(caller, attr), Errno::PERM)?;
            allow_if(permits(caller, attr, wanted), Errno::ACCESS)
        })
    }
}
