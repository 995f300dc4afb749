//! What Shunt knows of the file system under a store. It goes by a list of types, never by the absence of an error.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use once_cell::race::OnceBox;

use crate::sys::{is_local_type, read_proc};

pub const EXT4: u32 = 0xef53;
pub const OVERLAY: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;
const BCACHEFS: u32 = 0xca45_1a4e;
const NFS: u32 = 0x6969;
const FUSE: u32 = 0x6573_5546;
const CEPH: u32 = 0x00c3_6400;
const LUSTRE: u32 = 0x0bd0_0bd0;
const GPFS: u32 = 0x4750_4653;

/// What a file system does when several hosts write one file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sharing {
    /// The same as one ext4: Lustre, GPFS, and those of one machine.
    #[default]
    Coherent,
    /// CephFS: the same, but two hosts' appends can overlap.
    LosesAppends,
    /// NFS: a host keeps writes, pages, sizes and missing names in its cache, and writes whole pages.
    Cached,
    Unknown,
}

pub struct Volume {
    pub kind: u32,
    device: u64,
    /// Its line in the table of mounts, once that has been needed.
    mount: OnceBox<String>,
}

impl Volume {
    pub fn new(kind: u32, device: u64) -> Self {
        Self { kind, device, mount: OnceBox::new() }
    }

    pub fn sharing(&self) -> Sharing {
        match self.kind {
            LUSTRE | GPFS => Sharing::Coherent,
            NFS => Sharing::Cached,
            kind if kind == CEPH || self.is_ceph_fuse() => Sharing::LosesAppends,
            kind if is_local_type(kind) => Sharing::Coherent,
            _ => Sharing::Unknown,
        }
    }

    /// Whether a free lock proves that no process on any host holds it. BeeGFS, for one, grants locks locally.
    pub fn locks_span_hosts(&self) -> bool {
        let is_local =
            |option| matches!(option, "localflock" | "noflock" | "nolock" | "local_lock=all" | "local_lock=posix");
        match self.kind {
            NFS | LUSTRE => !self.mount().is_empty() && !self.mount().split([' ', ',']).any(is_local),
            _ => self.sharing() != Sharing::Unknown,
        }
    }

    /// There a store into a mapped file raises SIGBUS at a full disk or quota, whatever was allocated before.
    pub fn mappings_need_space(&self) -> bool {
        matches!(self.kind, BTRFS | BCACHEFS)
    }

    pub fn is_ceph_fuse(&self) -> bool {
        self.kind == FUSE && self.mount().contains(" fuse.ceph-fuse ")
    }

    fn mount(&self) -> &str {
        self.mount.get_or_init(|| {
            let device = format!("{}:{}", rustix::fs::major(self.device), rustix::fs::minor(self.device));
            let mounts = read_proc("/proc/self/mountinfo").unwrap_or_default();
            Box::new(mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device)).unwrap_or_default().into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounted(kind: u32, line: &str) -> Volume {
        Volume { kind, device: 0, mount: OnceBox::with_value(Box::new(line.into())) }
    }

    #[test]
    fn only_known_types_are_trusted_with_locks() {
        const BEEGFS: u32 = 0x1983_0326;
        let spans = |kind, line| mounted(kind, line).locks_span_hosts();
        assert!(!spans(BEEGFS, "1 0 0:1 / /b rw - beegfs beegfs_nodev rw"));
        assert!(
            !spans(FUSE, "1 0 0:1 / /s rw - fuse.sshfs s rw") && spans(FUSE, "1 0 0:1 / /c rw - fuse.ceph-fuse c rw")
        );
        assert!(!spans(NFS, "1 0 0:1 / /n rw - nfs s:/ rw,nolock") && spans(NFS, "1 0 0:1 / /n rw - nfs s:/ rw,hard"));
        assert!(!spans(LUSTRE, "1 0 0:1 / /l rw - lustre l rw,localflock") && spans(GPFS, "") && spans(EXT4, ""));
    }
}
