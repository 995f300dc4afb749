//! The options and the disks that are in force, and looking after those disks.

use std::io;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use rustix::fs::CWD;
use shunt_vfs::{Ino, StatFs};

use super::branches::BranchMode;
use super::disk::{Disk, FRESH, Rack};
use super::options::UnionOptions;
use crate::mirror::Status;
use crate::mount_table::planned_mountpoints;

/// Replaced as a whole when the control file changes it.
pub(super) struct Pool {
    pub(super) options: UnionOptions,
    /// One for each branch, in order.
    pub(super) disks: Vec<Arc<Disk>>,
    /// Those that were taken out. Files on them may still be open.
    unlisted: Vec<Arc<Disk>>,
}

impl Pool {
    /// Branches that `earlier` has keep their disks, which remember where they were mounted.
    pub(super) fn new(rack: &Arc<Rack>, options: UnionOptions, earlier: Option<&Self>) -> Self {
        let mut unlisted: Vec<_> =
            earlier.iter().flat_map(|pool| pool.disks.iter().chain(&pool.unlisted)).cloned().collect();
        let mut disks = Vec::new();
        for (rank, branch) in options.branches.iter().enumerate() {
            let known = unlisted.extract_if(.., |disk| disk.path == branch.path).next();
            let disk = known.unwrap_or_else(|| Disk::new(rack, &branch.path));
            disk.list_as(rank, branch);
            disks.push(disk);
        }
        unlisted.iter().for_each(|disk| disk.unlist());
        rack.epoch.fetch_add(1, Relaxed);
        Self { options, disks, unlisted }
    }

    pub(super) fn disk_with_root(&self, root: Ino) -> Option<&Arc<Disk>> {
        self.disks.iter().chain(&self.unlisted).find(|disk| disk.root == root)
    }

    /// Carries out `branches-mount-timeout`.
    pub(super) fn wait_for_mounts(&self, rack: &Rack) -> io::Result<()> {
        let timeout = self.options.seconds("branches-mount-timeout");
        if timeout.is_zero() {
            return Ok(());
        }
        let mountpoint = rack.mirror.options().mountpoint.as_ref();
        let device = mountpoint.and_then(|path| Status::unasked(CWD, path).ok()).map(|status| status.device());
        let (start, mut missing) = (Instant::now(), self.disks.clone());
        missing.retain(|disk| !disk.is_mounted(device));
        let planned = planned_mountpoints();
        for disk in missing.iter().filter(|disk| planned.contains(&disk.path)) {
            let mut mount = Command::new("mount");
            mount.arg("--target").arg(&disk.path).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            std::thread::spawn(move || mount.status());
        }
        while !missing.is_empty() && start.elapsed() < timeout {
            std::thread::sleep(FRESH);
            missing.retain(|disk| !disk.is_mounted(device));
        }
        for disk in &missing {
            let complaint = format!("branch {} is not mounted after {} s", disk.path.display(), timeout.as_secs());
            if self.options.is_on("branches-mount-timeout-fail") {
                return Err(io::Error::other(complaint));
            }
            tracing::warn!("{complaint}");
            // Where no branch is a mount, they are just directories.
            if missing.len() < self.disks.len() {
                disk.expect_a_mount();
            }
        }
        Ok(())
    }

    /// The sum of `disks`, each file system counted once.
    pub(super) fn space_of<'a>(&self, disks: impl Iterator<Item = &'a Arc<Disk>>) -> StatFs {
        let (ignored, mut devices) = (self.options.text("statfs-ignore"), FxHashSet::default());
        let space = |disk: &Arc<Disk>| {
            let space = disk.space(Duration::ZERO).ok()?;
            let is_ignored = match ignored {
                "ro" => space.is_read_only || disk.mode() != BranchMode::ReadWrite,
                "nc" => disk.mode() == BranchMode::NoCreate,
                _ => false,
            };
            let amounts = if is_ignored { StatFs { blocks_available: 0, ..space.amounts } } else { space.amounts };
            devices.insert(disk.device()).then_some(amounts)
        };
        let spaces: Vec<_> = disks.filter_map(space).collect();
        let block_size = spaces.iter().map(|space| space.block_size).filter(|size| *size > 0).min().unwrap_or(4096);
        let sum = |count: &dyn Fn(&StatFs) -> u64| spaces.iter().map(count).fold(0, u64::saturating_add);
        let blocks = |count: fn(&StatFs) -> u64| {
            sum(&|space| count(space).saturating_mul((space.block_size / block_size).into()))
        };
        StatFs {
            block_size,
            blocks: blocks(|space| space.blocks),
            blocks_free: blocks(|space| space.blocks_free),
            blocks_available: blocks(|space| space.blocks_available),
            files: sum(&|space| space.files),
            files_free: sum(&|space| space.files_free),
            name_max: spaces.iter().map(|space| space.name_max).filter(|length| *length > 0).min().unwrap_or(255),
        }
    }
}
