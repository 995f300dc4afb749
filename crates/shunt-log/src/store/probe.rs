//! Questions to the backing file system, for `shunt doctor` and `shunt check`.

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Store;
use crate::Result;
use crate::sys::{Identity, Stat, open_by_inode, take_lease};

/// What the store's file system offers that Shunt can do without.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub shared_mappings: bool,
    pub unnamed_files: bool,
    pub leases: bool,
    pub birth_times: bool,
}

impl Store {
    pub fn abilities(&self, uid: u32) -> Result<Abilities> {
        let area = self.area(uid)?;
        let (name, is_local) = (alloc::format!("probe.{:x}", crate::sys::random()), !self.is_on_network());
        let (probe, stat) = area.dir.create(&name)?;
        let leases = is_local && take_lease(&probe).is_ok();
        drop(probe);
        area.dir.remove(&name)?;
        let unnamed = rustix::fs::openat(&area.dir, c".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR);
        Ok(Abilities {
            shared_mappings: !area.host_for_new_files()?.is_unmappable,
            unnamed_files: is_local && unnamed.is_ok(),
            leases,
            birth_times: stat.identity.birth != 0,
        })
    }

    /// Whether this process can change the logs of `uid`.
    pub fn is_writable(&self, uid: u32) -> bool {
        self.area(uid).is_ok_and(|area| area.is_writable)
    }

    /// Whether a file still has a name anywhere on the store's file system. Only ext4 says, and only to root.
    pub fn inode_exists(&self, identity: Identity) -> Option<bool> {
        let hidden = self.site.hidden().and_then(|hidden| hidden.reopen()).ok()?;
        let find = |inode| open_by_inode(&hidden, inode).and_then(Stat::of);
        // The answer counts only if the same question finds what is known to exist.
        let known = Stat::of(&hidden).ok()?;
        find(known.identity.inode).ok().filter(|found| found.is_same_file(&known))?;
        match find(identity.inode) {
            Ok(found) => Some(found.links > 0 && found.identity.matches(identity)),
            Err(errno) => (errno == Errno::STALE).then_some(false),
        }
    }
}
