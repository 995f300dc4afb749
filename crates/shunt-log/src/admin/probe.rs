//! Questions to the store and its file system.

use alloc::format;
use alloc::string::String;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::UserArea;
use crate::layout::Sharing;
use crate::sys::{Identity, Stat, crc32c, open_by_inode, random, take_lease};
use crate::{Result, Store};

/// What is known of a store without touching it.
pub struct Facts {
    /// The name under which this process takes part in files that several hosts use.
    pub host_name: String,
    /// That name was given, so the host may be one of several on this machine.
    pub is_host_named: bool,
    pub is_on_network: bool,
    /// It is on a network, or has been given a host's name.
    pub is_shared: bool,
    pub sharing: Sharing,
    /// There a page that was read while another host had the file open for writing stays, whatever that host writes.
    pub is_ceph_fuse: bool,
    pub mappings_need_space: bool,
    pub device: u64,
    /// Tells this user's keepers of the store on this host from all others on the machine.
    pub keeper_name: String,
}

impl Facts {
    pub fn of(Store { root, .. }: &Store) -> Self {
        let (uid, host) = (rustix::process::geteuid().as_raw(), crc32c(root.host_name.as_bytes()));
        let Stat { device, identity, .. } = root.stat;
        Self {
            host_name: root.host_name.clone(),
            is_host_named: root.options.host.is_some(),
            is_on_network: root.is_network,
            is_shared: root.is_shared(),
            sharing: if root.options.is_exported { Sharing::Cached } else { root.volume.sharing() },
            is_ceph_fuse: root.volume.is_ceph_fuse(),
            mappings_need_space: root.volume.mappings_need_space(),
            device,
            keeper_name: format!("{uid}-{device:x}-{:x}-{host:x}", identity.inode),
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
    store.root.volume.locks_span_hosts()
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
