//! Questions to the store and its file system.

use alloc::format;
use alloc::string::String;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::UserArea;
use crate::layout::NFS;
use crate::layout::keeper_address;
use crate::sys::{Identity, Stat, open_by_inode, random, take_lease};
use crate::{Result, Store};

const LUSTRE: u32 = 0x0bd0_0bd0;
const GPFS: u32 = 0x4750_4653;

/// What is known of a store without touching it.
pub struct Facts {
    /// The name under which this process takes part in files that several hosts use.
    pub host_name: String,
    pub is_on_network: bool,
    /// It is on a network, or has been given a host's name.
    pub is_shared: bool,
    /// The file system itself loses bytes when two hosts write one page, or append.
    pub loses_shared_writes: bool,
    pub loses_shared_appends: bool,
    /// The abstract Unix sockets of this user's keeper on this host, and of the one that serves `--sync`.
    pub keeper_address: String,
    pub sync_address: String,
}

impl Facts {
    pub fn of(Store { root, .. }: &Store) -> Self {
        let (keeper_address, sync_address) = (keeper_address(root, false), keeper_address(root, true));
        Self {
            host_name: root.host_name.clone(),
            is_on_network: root.is_network,
            is_shared: root.is_shared(),
            loses_shared_writes: root.file_system == NFS,
            loses_shared_appends: root.is_network && ![LUSTRE, GPFS].contains(&root.file_system),
            keeper_address,
            sync_address,
        }
    }
}

/// What the store's file system offers that Shunt can do without.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub shared_mappings: bool,
    pub unnamed_files: bool,
    pub leases: bool,
    pub birth_times: bool,
}

impl Abilities {
    pub fn probe(UserArea(area): &UserArea) -> Result<Self> {
        let (name, is_local) = (format!("probe.{:x}", random()), !area.root.is_network);
        let (leases, stat) =
            area.dir.create(&name).map(|(probe, stat)| (is_local && take_lease(probe).is_ok(), stat))?;
        area.dir.remove(&name)?;
        let unnamed = rustix::fs::openat(&area.dir, c".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR);
        Ok(Self {
            shared_mappings: !area.host_for_new_files()?.is_unmappable,
            unnamed_files: is_local && unnamed.is_ok(),
            leases,
            birth_times: stat.identity.birth != 0,
        })
    }
}

/// Whether a lock that one host holds is seen by the others, so that a free lock proves a death.
pub fn locks_span_hosts(store: &Store) -> bool {
    store.root.locks_span_hosts()
}

/// Whether a file still has a name anywhere on the store's file system. Only ext4 says, and only to root.
pub fn inode_exists(store: &Store, identity: Identity) -> Option<bool> {
    let hidden = store.root.hidden().and_then(|hidden| hidden.reopen()).ok()?;
    let find = |inode| open_by_inode(&hidden, inode).and_then(Stat::of);
    // The answer counts only if the same question finds what is known to exist.
    let known = Stat::of(&hidden).ok()?;
    find(known.identity.inode).ok().filter(|found| found.is_same_file(&known))?;
    match find(identity.inode) {
        Ok(found) => Some(found.links > 0 && found.identity.matches(identity)),
        Err(errno) => (errno == Errno::STALE).then_some(false),
    }
}
