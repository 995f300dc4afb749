//! A branch while the union is mounted: whether it is there, and calls that cannot hang on it.
//!
//! A local disk is called directly, however long it takes to spin up. Any other is called through an
//! errand. If that is slow, a `statfs` shows whether the server still answers; if not, the branch is
//! stalled and left out, until that `statfs` returns or something else is mounted there.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{CWD, StatVfsMountFlags};
use shunt_vfs::{Errno, Ino, Result, StatFs};

use super::branches::{Branch, BranchMode};
use super::errands::Errands;
use crate::mirror::{Status, space_of};
use crate::mount_table::{depth, planned_mountpoints};
use crate::{Mirror, Mounted};

/// With what the kernel caches, this keeps a change behind the mount within a second.
pub(super) const FRESH: Duration = Duration::from_millis(50);

const LOCAL_TYPES: &[&str] = &[
    "bcachefs", "btrfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "hfsplus", "iso9660", "jfs", "nilfs2",
    "ntfs", "ntfs3", "overlay", "ramfs", "reiserfs", "squashfs", "tmpfs", "udf", "vfat", "xfs", "zfs",
];

/// What all disks of a union share.
pub(super) struct Rack {
    pub(super) mirror: Mirror,
    errands: Errands,
    /// After so long without an answer a branch is stalled. Zero waits for ever.
    patience: Duration,
    /// Changes whenever a branch comes or goes.
    pub(super) epoch: AtomicU64,
}

impl Rack {
    pub(super) fn new(mirror: Mirror, patience: Duration) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { mirror, errands: Errands::new()?, patience, epoch: AtomicU64::new(0) }))
    }
}

pub(super) struct Disk {
    pub(super) rack: Arc<Rack>,
    pub(super) path: PathBuf,
    way: PathBuf,
    /// Its inode in the mirror.
    pub(super) root: Ino,
    /// Its place in the list of branches; `UNLISTED` once it is taken out.
    rank: AtomicUsize,
    is_local: AtomicBool,
    is_up: AtomicBool,
    /// Held while a new directory is judged, which is done by an errand.
    judging: Mutex<()>,
    state: Mutex<State>,
}

const UNLISTED: usize = usize::MAX;

/// Tells one directory from the next at the same path.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    mount: u64,
    device: u64,
    ino: u64,
    birth: u32,
}

struct State {
    mode: BranchMode,
    min_free: Option<u64>,
    /// The directory that was judged last, and whether it is the branch.
    judged: Option<(Identity, bool)>,
    /// The depth of the mountpoint that it has been seen under, or is expected under.
    mount_depth: usize,
    space: Option<(Instant, Space)>,
    stall: Option<Stall>,
    has_been_looked_at: bool,
}

struct Stall {
    pulse: Receiver<()>,
    mount: Option<Mounted>,
}

#[derive(Clone, Copy)]
pub(super) struct Space {
    pub(super) amounts: StatFs,
    pub(super) is_read_only: bool,
}

const NOT_MOUNTED: &str = "its disk is not mounted";

impl Disk {
    pub(super) fn new(rack: &Arc<Rack>, path: &Path) -> Arc<Self> {
        let (root, way) = rack.mirror.add_root(path);
        // A disk's own mountpoint, or the one above a directory on it; but not the likes of /home.
        let is_for_it = |planned: &PathBuf| {
            depth(planned) > 2 && path.ancestors().take(2).any(|it| it == planned) || planned == path
        };
        let planned = planned_mountpoints().into_iter().filter(is_for_it).map(|planned| depth(&planned)).max();
        Arc::new(Self {
            rack: rack.clone(),
            path: path.into(),
            root,
            rank: AtomicUsize::new(UNLISTED),
            is_local: AtomicBool::new(false),
            is_up: AtomicBool::new(false),
            judging: Mutex::default(),
            state: Mutex::new(State {
                mode: BranchMode::ReadOnly,
                min_free: None,
                judged: None,
                mount_depth: planned.filter(|_| way == path).unwrap_or(0),
                space: None,
                stall: None,
                has_been_looked_at: false,
            }),
            way,
        })
    }

    pub(super) fn list_as(&self, rank: usize, branch: &Branch) {
        let mut state = self.state.lock();
        (state.mode, state.min_free) = (branch.mode, branch.min_free);
        self.rank.store(rank, Relaxed);
    }

    pub(super) fn unlist(&self) {
        self.rank.store(UNLISTED, Relaxed);
    }

    pub(super) fn rank(&self) -> usize {
        self.rank.load(Relaxed)
    }

    pub(super) fn mode(&self) -> BranchMode {
        self.state.lock().mode
    }

    pub(super) fn min_free(&self) -> Option<u64> {
        self.state.lock().min_free
    }

    /// As it was last seen.
    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Relaxed) && self.rank() != UNLISTED
    }

    pub(super) fn device(&self) -> Option<u64> {
        self.state.lock().judged.map(|(identity, _)| identity.device)
    }

    /// Whether it was, when last asked for its space. A branch may also be so by its mode.
    pub(super) fn seemed_read_only(&self) -> bool {
        let state = self.state.lock();
        state.mode == BranchMode::ReadOnly || state.space.is_some_and(|(_, space)| space.is_read_only)
    }

    pub(super) fn is_read_only(self: &Arc<Self>) -> bool {
        self.mode() == BranchMode::ReadOnly || self.space(FRESH).is_ok_and(|space| space.is_read_only)
    }

    /// An answer that is at most `age` old.
    pub(super) fn space(self: &Arc<Self>, age: Duration) -> Result<Space> {
        if let Some((_, space)) = self.state.lock().space.filter(|(at, _)| at.elapsed() < age) {
            return Ok(space);
        }
        let disk = self.clone();
        let found = self.run(move |_| rustix::fs::statvfs(&disk.way))?;
        let space = Space { amounts: space_of(&found), is_read_only: found.f_flag.contains(StatVfsMountFlags::RDONLY) };
        self.state.lock().space = Some((Instant::now(), space));
        Ok(space)
    }

    /// Does `work` on this disk, or fails with `EIO` if it is stalled. Work that was given up on may still be done.
    pub(super) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Mirror) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Rack { mirror, errands, patience, .. } = &*self.rack;
        if self.is_local.load(Relaxed) || patience.is_zero() {
            return work(mirror);
        }
        if self.is_stalled() {
            return Err(Errno::IO);
        }
        let rack = self.rack.clone();
        let answer = errands.send(move || work(&rack.mirror));
        let mut pulse: Option<(Receiver<()>, u32)> = None;
        // Counted in steps, so that time in which this process was stopped is not held against the server.
        const STEPS: u32 = 30;
        for step in 1.. {
            match answer.recv_timeout(*patience / STEPS) {
                Err(RecvTimeoutError::Timeout) if !self.is_stalled() => {}
                outcome => return outcome.unwrap_or(Err(Errno::IO)),
            }
            pulse.take_if(|(pulse, _)| has_returned(pulse));
            if let Some((pulse, _)) = pulse.take_if(|(_, sent)| step >= *sent + STEPS * 2 / 3) {
                self.stall(pulse);
            } else if pulse.is_none() && step % (STEPS / 3) == 0 {
                let way = self.way.clone();
                pulse = Some((errands.send(move || _ = rustix::fs::statvfs(way)), step));
            }
        }
        Err(Errno::IO)
    }

    fn stall(&self, pulse: Receiver<()>) {
        let mount = Mounted::around(&self.path).ok().flatten();
        self.state.lock().stall.get_or_insert(Stall { pulse, mount });
        self.report(Err("it does not answer".into()));
    }

    pub(super) fn is_stalled(&self) -> bool {
        let mut state = self.state.lock();
        state.stall.take_if(|stall| has_returned(&stall.pulse));
        state.stall.is_some()
    }

    /// Finds out whether the branch is there now.
    pub(super) fn look(self: &Arc<Self>) -> bool {
        if self.is_stalled() {
            let mount = Mounted::around(&self.path).ok().flatten();
            if self.state.lock().stall.take_if(|stall| stall.mount != mount).is_none() {
                return false;
            }
        }
        let disk = self.clone();
        let outcome = self.run(move |_| disk.identify()).and_then(|identity| {
            if let Some((_, is_branch)) = self.state.lock().judged.filter(|(judged, _)| *judged == identity) {
                return Ok(is_branch);
            }
            // Whatever is there now may be a server.
            self.is_local.store(false, Relaxed);
            let disk = self.clone();
            self.run(move |_| disk.judge(identity))
        });
        self.report(match outcome {
            Ok(true) => Ok(()),
            Ok(false) => Err(NOT_MOUNTED.into()),
            Err(error) => Err(io::Error::from(error).to_string()),
        });
        self.is_up()
    }

    fn identify(&self) -> Result<Identity> {
        let status = Status::unasked(CWD, &self.way)?;
        Ok(Identity { mount: status.mount_id(), device: status.device(), ino: status.ino(), birth: status.birth() })
    }

    /// Whether the directory that is there now is the branch, and not a mountpoint without its disk.
    fn judge(&self, identity: Identity) -> Result<bool> {
        // One that hangs on an earlier mount must not keep this one out.
        let _alone = self.judging.try_lock_for(FRESH);
        let mount = Mounted::around(&self.path).map_err(|_| Errno::IO)?.filter(|_| self.way == self.path);
        let mount_depth = mount.as_ref().map_or(0, |mount| depth(&mount.mountpoint));
        let is_deep_enough = mount_depth >= self.state.lock().mount_depth;
        let is_branch = self.is_marked("branch") || (is_deep_enough && !self.is_marked("branch_mounts_here"));
        if is_branch {
            self.rack.mirror.attach(self.root, &self.way)?;
        }
        // It may have been unmounted meanwhile, and then the directory beneath has been attached.
        if self.identify()?.mount != identity.mount {
            self.state.lock().judged = None;
            return Ok(false);
        }
        let mut state = self.state.lock();
        (state.judged, state.space) = (Some((identity, is_branch)), None);
        state.mount_depth = state.mount_depth.max(mount_depth);
        self.is_local.store(mount.is_none_or(|mount| LOCAL_TYPES.contains(&&*mount.kind)), Relaxed);
        self.rack.epoch.fetch_add(1, Relaxed);
        Ok(is_branch)
    }

    /// By one of mergerfs's files or attributes.
    fn is_marked(&self, mark: &str) -> bool {
        self.way.join(format!(".mergerfs.{mark}")).symlink_metadata().is_ok()
            || rustix::fs::getxattr(&self.way, format!("user.mergerfs.{mark}"), &mut [0u8; 0]).is_ok()
    }

    /// Whether it is there, and by its mark or its device no mere directory beside the union's mountpoint.
    pub(super) fn is_mounted(self: &Arc<Self>, mountpoint_device: Option<u64>) -> bool {
        let disk = self.clone();
        self.look()
            && (self.device() != mountpoint_device || self.run(move |_| Ok(disk.is_marked("branch"))) == Ok(true))
    }

    /// From now on the directory that is there counts as a mountpoint without its disk, if it is empty.
    pub(super) fn expect_a_mount(&self) {
        if self.way == self.path && self.way.read_dir().is_ok_and(|mut names| names.next().is_none()) {
            let mut state = self.state.lock();
            (state.judged, state.mount_depth) = (None, state.mount_depth + 1);
        }
    }

    fn report(&self, condition: std::result::Result<(), String>) {
        let is_news = std::mem::replace(&mut self.state.lock().has_been_looked_at, true);
        if self.is_up.swap(condition.is_ok(), Relaxed) == condition.is_ok() && is_news {
            return;
        }
        self.rack.epoch.fetch_add(1, Relaxed);
        match condition {
            Ok(()) if is_news => tracing::info!("branch {} is in the pool", self.path.display()),
            Ok(()) => {}
            Err(cause) => tracing::warn!("branch {} is left out for now: {cause}", self.path.display()),
        }
    }
}

fn has_returned(pulse: &Receiver<()>) -> bool {
    pulse.try_recv() != Err(TryRecvError::Empty)
}
