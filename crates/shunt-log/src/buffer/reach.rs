//! Finding a buffered file from the board alone.

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, SeqCst};

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::board::Board;
use crate::Result;
use crate::format::board::{PATH_AT, PATH_LEN};
use crate::sys::{Identity, Stat, read_full};

impl Board {
    /// The inodes of the buffered files.
    pub(super) fn inodes(&self) -> Vec<u64> {
        let mut inodes: Vec<_> =
            self.used().map(|lane| self.files[lane].load(SeqCst)).filter(|&inode| inode != 0).collect();
        inodes.sort_unstable();
        inodes.dedup();
        inodes
    }

    /// The path that the file had when a lane was added.
    pub(super) fn path_of(&self, lane: usize) -> Result<Vec<u8>> {
        let mut path = [0; PATH_LEN];
        read_full(&*self.open_ring(lane)?, &mut path, PATH_AT)?;
        Ok([&self.root[..], b"/", path.split(|&byte| byte == 0).next().unwrap_or_default()].concat())
    }

    /// A descriptor on the file: a living writer's own, through which landing raises no inotify event of a
    /// close, or else an `O_PATH` one.
    ///
    /// The caller has the turn, for which the writer's `close` waits. Even a look through /proc holds the writer's
    /// open file for a moment, and its `flock` would outlast the `close`.
    pub(super) fn reach(&self, file: Identity) -> Option<OwnedFd> {
        self.find(file, true)
    }

    fn find(&self, file: Identity, may_borrow: bool) -> Option<OwnedFd> {
        let is_it =
            |fd: &OwnedFd| Stat::of(fd).is_ok_and(|stat| stat.device == self.device && stat.identity.matches(file));
        let hold =
            |path: &[u8]| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok().filter(is_it);
        let by_owner = |lane: usize| {
            let owner = self.slots[lane].owner.load(Acquire);
            let (process, fd) = (Pid::from_raw((owner >> 32) as i32 & i32::MAX)?, owner as i32);
            // In another namespace the id may be any process's, so this look comes first.
            let held = hold(format!("/proc/{}/fd/{fd}", process.as_raw_pid()).as_bytes())?;
            let borrow =
                || pidfd_getfd(pidfd_open(process, PidfdFlags::empty()).ok()?, fd, PidfdGetfdFlags::empty()).ok();
            Some(may_borrow.then(borrow).flatten().filter(is_it).unwrap_or(held))
        };
        let by_path = || self.lanes_of(file.inode).find_map(|lane| hold(&self.path_of(lane).ok()?));
        self.lanes_of(file.inode).find_map(by_owner).or_else(by_path)
    }

    /// In a copy of the store, where the file has another inode: what lies at its path.
    pub(super) fn copy_of(&self, inode: u64) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let hold = |lane| rustix::fs::open(self.path_of(lane).ok()?, flags, Mode::empty()).ok();
        let is_copy = self.home.load(Acquire) != Stat::of(&self.dir).ok()?.identity.inode;
        let found = is_copy.then(|| self.lanes_of(inode).find_map(hold))?;
        found.filter(|file| Stat::of(file).is_ok_and(|stat| stat.is_regular() && stat.device == self.device))
    }

    /// Does what [`land`](Self::land) does for every file that can be found.
    pub fn land_all(&self, ends: bool) -> Result<()> {
        let land = |inode| {
            let base = self.landing(inode, true)?.and_then(|turn| self.find(turn.entry.identity(), false));
            base.map_or(Ok(()), |base| self.land(base.as_fd(), ends))
        };
        self.inodes().into_iter().map(land).fold(Ok(()), Result::and)
    }
}
