//! The board: what a user's processes on one host share to buffer a store's files. It lies in a
//! directory with a file for each lane's ring.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};

use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix_futex_sync::{Mutex, MutexGuard};

use super::glance::{BOARD, Glance};
use super::outlet::{ABSENT, Hosts, Outlet, Reopened};
use super::presence::Presence;
use crate::format::board::{BALLAST_AT, LANES, LARGE_RING, RING, fill, lock};
use crate::layout::{BUFFERS, RING_PREFIX, Ring};
use crate::rights::Rights;
use crate::sys::{Dir, Fd, LockMode, Stat, Tolerate, ancestors, clock_name, monotonic_millis};
use crate::sys::{environment, sleep_millis, split, sync_data, truncate};
use crate::{Error, Result};

/// The most rings that one process has.
const RINGS_A_PROCESS: usize = 8;
const MOST_OPEN_RINGS: usize = 16;
/// Freeing a ring's blocks can wait for the disk, and such waits overlap.
const SWEEPERS: usize = 16;
/// For how long landers of single rings stand back for one who wants them all.
const PRECEDENCE_MILLIS: u32 = 50;

pub struct Board {
    pub(super) glance: Glance,
    pub(super) root: Vec<u8>,
    pub(super) dir: Dir,
    pub(super) locks: Fd,
    pub(super) presence: Presence,
    /// Names this process's monotonic clock, if that is fit to order writes. Otherwise it is 0.
    pub(super) clock: u64,
    /// Present if other hosts share the store, and this process lands by their leave.
    pub(super) rights: Option<Arc<Rights>>,
    /// Other hosts write the same files, so nothing is mapped.
    pub(super) is_shared: bool,
    pub(super) is_on_network: bool,
    /// The kernel's locks cannot keep this process's threads apart.
    turns: [Mutex<()>; 8],
    members: Mutex<()>,
    /// The rings that this process has and does not use, and how many it has in all.
    rings: Mutex<(Vec<OwnedRing>, usize)>,
    /// On a network: the rings that this process has opened.
    open_rings: Mutex<BTreeMap<usize, Arc<Fd>>>,
    /// Its own rings. These descriptors lead to them when `.shunt` has been removed or given away.
    own_rings: Mutex<BTreeMap<usize, Weak<Fd>>>,
}

/// A lane's ring. Its mapping holds the lock that says so.
pub(super) struct OwnedRing {
    pub lane: usize,
    pub ring: Ring,
    _reader: Option<Arc<Fd>>,
}

/// A lock on one file's part of the board.
pub(super) struct Held<'a> {
    locks: &'a Fd,
    byte: u64,
    _in_this_process: MutexGuard<'a, ()>,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.locks.unlock(self.byte);
    }
}

impl Deref for Board {
    type Target = Glance;

    #[inline]
    fn deref(&self) -> &Glance {
        &self.glance
    }
}

pub(super) fn ring_name(lane: usize) -> String {
    format!("{RING_PREFIX}{lane}")
}

impl Board {
    /// `path` is what [`Keeping::path`](super::Keeping::path) gives.
    pub fn open(path: &[u8], rights: Option<Arc<Rights>>, is_on_network: bool) -> Result<Arc<Self>> {
        let dir = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let (dir, root) = (Dir::new(Fd::new(dir), None).keep(), ancestors(path).nth(3).ok_or(Errno::INVAL)?);
        let locks = dir.open(BOARD, OFlags::RDWR)?.keep();
        let is_shared = split(path).1 != BUFFERS.as_bytes();
        let is_on_network = is_shared && is_on_network;
        // The boards of one user's hosts are no strangers to each other.
        let named_by = if is_shared { Stat::at(&dir, "..", AtFlags::empty()) } else { Stat::of(&locks) }?;
        let presence = Presence::open(root, named_by.identity.inode, is_on_network)?;
        let (clock, (turns, members, rings)) = (clock_name().map_or(0, |name| name + 1), Default::default());
        Ok(Arc::new(Self {
            glance: Glance::within(&dir)?,
            root: root.into(),
            dir,
            locks,
            presence,
            clock,
            rights: rights.filter(|_| is_shared),
            is_shared,
            is_on_network,
            turns,
            members,
            rings,
            open_rings: Mutex::default(),
            own_rings: Mutex::default(),
        }))
    }

    /// Runs `land`, and again once the envoy has dealt with a time in which other hosts went on without this one.
    pub(super) fn by_leave<T>(&self, mut land: impl FnMut() -> Result<T>) -> Result<T> {
        match (land(), &self.rights) {
            (Err(ABSENT), Some(rights)) => rights.attend().and_then(|_| land()),
            (outcome, _) => outcome,
        }
    }

    /// Before an `fsync`: a host that loses power must not be taken to have older writes pending than it has.
    pub fn sync(&self) -> Result<()> {
        if self.is_on_network { sync_data(&self.locks) } else { Ok(()) }
    }

    pub(super) fn outlet<'a>(&'a self, base: BorrowedFd<'a>, reopened: &'a Reopened) -> Result<Outlet<'a>> {
        Outlet::new(
            base,
            reopened,
            self.is_shared.then_some(Hosts { root: &self.root, rights: self.rights.as_deref() }),
        )
    }

    fn thread_turn(&self, inode: u64) -> &Mutex<()> {
        &self.turns[inode as usize % self.turns.len()]
    }

    /// For landing one ring, while others land theirs.
    pub(super) fn shared_turn(&self, inode: u64) -> Result<Held<'_>> {
        let is_wanted =
            |_: &u32| self.entry(inode).is_some_and(|it| it.wanted_until.load(Acquire) > monotonic_millis());
        (0..PRECEDENCE_MILLIS).take_while(is_wanted).for_each(|_| sleep_millis(1));
        self.hold(self.thread_turn(inode), lock::turn(inode), LockMode::Shared)
    }

    /// For landing all of a file's rings. Unless it `waits`, it gives EAGAIN where another lander has been stopped.
    pub(super) fn sole_turn(&self, inode: u64, waits: bool) -> Result<Held<'_>> {
        let (byte, _in_this_process) = (lock::turn(inode), self.thread_turn(inode).lock());
        let take = || self.locks.try_lock(byte, LockMode::Exclusive);
        if !take()? {
            // The kernel would let shared holders follow each other for ever.
            let want = |until| self.entry(inode).inspect(|entry| entry.wanted_until.store(until, Release));
            want(monotonic_millis() + u64::from(PRECEDENCE_MILLIS));
            let taken = match waits {
                true => self.locks.lock(byte, LockMode::Exclusive),
                false => {
                    let mut tries = (0..PRECEDENCE_MILLIS).inspect(|_| sleep_millis(1));
                    tries.any(|_| take() == Ok(true)).then_some(()).ok_or(Errno::AGAIN.into())
                }
            };
            want(0);
            taken?;
        }
        Ok(Held { locks: &self.locks, byte, _in_this_process })
    }

    /// For adding a lane to a file, or, with a turn, for removing one.
    pub(super) fn members(&self, inode: u64) -> Result<Held<'_>> {
        self.hold(&self.members, lock::members(inode), LockMode::Exclusive)
    }

    fn hold<'a>(&'a self, threads: &'a Mutex<()>, byte: u64, mode: LockMode) -> Result<Held<'a>> {
        let _in_this_process = threads.lock();
        self.locks.lock(byte, mode).map(|()| Held { locks: &self.locks, byte, _in_this_process })
    }

    /// Takes closed lanes from a file. The last one takes its entry along.
    pub(super) fn remove_lanes(&self, inode: u64, lanes: &[usize], _members: &Held<'_>) {
        for &lane in lanes {
            debug_assert!(self.slots[lane].fill() & fill::CLOSED != 0);
            let _ = self.files[lane].compare_exchange(inode, 0, SeqCst, SeqCst);
        }
        if !self.has(inode) {
            self.entry(inode).inspect(|entry| entry.inode.store(0, Release));
        }
        self.announce();
    }

    /// A ring that this process has had before, or else one that nobody owns.
    pub(super) fn take_ring(&self) -> Result<OwnedRing> {
        let (spare, count) = &mut *self.rings.lock();
        let is_free = |lane: usize| self.files[lane].load(SeqCst) == 0;
        if let Some(index) = spare.iter().position(|each| is_free(each.lane)) {
            return Ok(spare.swap_remove(index));
        }
        let looks_unowned = (0..LANES).filter(|&lane| self.slots[lane].owner.load(Acquire) == 0);
        // A few whose owners may have ended come first, so that short processes leave few files.
        let lanes = self.used().take(RINGS_A_PROCESS).chain(looks_unowned).chain(self.used());
        for lane in lanes.filter(|&lane| *count < RINGS_A_PROCESS && is_free(lane)) {
            self.end.fetch_max(lane as u64 + 1, AcqRel);
            let file = self.dir.open_or_create(&ring_name(lane))?;
            if file.try_lock(0, LockMode::Exclusive)? && is_free(lane) && Stat::of(&file)?.links > 0 {
                self.slots[lane].owner.store(1, Release);
                // Not `file` itself: a forked child would keep its lock.
                let reader = (!self.is_on_network).then(|| self.dir.open(&ring_name(lane), OFlags::RDONLY));
                let _reader = reader.transpose()?.map(|reader| Arc::new(reader.keep()));
                let ring = Ring::map(file, if self.is_on_network { LARGE_RING } else { RING }, 0, self.is_on_network)?;
                let readers = _reader.iter().chain(ring.file());
                self.own_rings.lock().extend(readers.map(|reader| (lane, Arc::downgrade(reader))));
                *count += 1;
                return Ok(OwnedRing { lane, ring, _reader });
            }
        }
        Err(Error::explained(Errno::NFILE, "too many files are buffered at once"))
    }

    pub(super) fn give_back(&self, ring: OwnedRing) {
        self.rings.lock().0.push(ring);
    }

    /// For a lander, which has seen that the lane has pending writes.
    pub(super) fn open_ring(&self, lane: usize) -> Result<Arc<Fd>> {
        let own = self.own_rings.lock().get(&lane).and_then(Weak::upgrade);
        let found = own.map_or_else(|| self.find_ring(lane), |own| Ok(Some(own)))?;
        found.ok_or_else(|| Error::damaged(format_args!("{} has been removed from .shunt", ring_name(lane))))
    }

    /// One that has been removed is found among its owner's descriptors. On a network it stays open, since each
    /// close there sends the ring's pages to the server.
    fn find_ring(&self, lane: usize) -> Result<Option<Arc<Fd>>> {
        let is_named = |ring: &Arc<Fd>| Stat::cached(&**ring).is_ok_and(|stat| stat.links > 0);
        let known = self.open_rings.lock().get(&lane).cloned();
        if let Some(ring) = known.filter(is_named) {
            return Ok(Some(ring));
        }
        let name = ring_name(lane);
        let removed = || self.dir.open_removed(&name, (self.slots[lane].owner.load(Acquire) >> 32) as u32);
        let ring = self.dir.open(&name, OFlags::RDONLY).tolerate(Errno::NOENT)?.or_else(removed);
        let mut rings = self.open_rings.lock();
        rings.remove(&lane);
        Ok(ring.map(|ring| match self.is_on_network && rings.len() < MOST_OPEN_RINGS {
            true => rings.entry(lane).or_insert(Arc::new(ring.keep())).clone(),
            false => Arc::new(ring),
        }))
    }

    /// Before the process ends.
    pub fn discard_spare_rings(&self) {
        let (spare, count) = &mut *self.rings.lock();
        for owned in spare.extract_if(.., |each| self.is_on_network && self.files[each.lane].load(SeqCst) == 0) {
            // Removing it would wait for the server to free its space. The next writer takes it.
            self.slots[owned.lane].owner.store(0, Release);
            owned.ring.discard();
            *count -= 1;
        }
    }

    /// Frees the space of this process's spare rings.
    pub(super) fn drop_spare_rings(&self) {
        let (spare, count) = &mut *self.rings.lock();
        for OwnedRing { lane, .. } in spare.extract_if(.., |each| self.files[each.lane].load(SeqCst) == 0) {
            self.slots[lane].owner.store(0, Release);
            let _ = self.dir.remove(&ring_name(lane));
            self.open_rings.lock().remove(&lane);
            *count -= 1;
        }
    }

    pub(super) fn is_owned(&self, lane: usize) -> Result<bool> {
        self.find_ring(lane)?.map_or(Ok(false), |ring| ring.is_locked(0))
    }

    fn is_idle(&self, lane: usize) -> bool {
        self.slots[lane].owner.load(Acquire) != 0 && self.files[lane].load(SeqCst) == 0
    }

    /// Removes the rings that have neither an owner nor a file. One that stays is used again.
    pub(super) fn sweep(&self) {
        self.open_rings.lock().retain(|&lane, _| self.files[lane].load(SeqCst) != 0);
        self.sweep_lanes(&self.used().filter(|&lane| self.is_idle(lane)).collect::<Vec<_>>(), SWEEPERS);
    }

    fn sweep_lanes(&self, lanes: &[usize], threads: usize) {
        if lanes.len().min(threads) < 2 {
            return lanes.iter().for_each(|&lane| drop(self.remove_if_idle(lane)));
        }
        let (first, second) = lanes.split_at(lanes.len() / 2);
        environment()
            .side_by_side(&mut || self.sweep_lanes(first, threads / 2), &|| self.sweep_lanes(second, threads / 2));
    }

    fn remove_if_idle(&self, lane: usize) -> Result<()> {
        let ring = self.dir.open(&ring_name(lane), OFlags::RDWR)?;
        if ring.try_lock(0, LockMode::Exclusive)? && self.is_idle(lane) && Stat::of(&ring)?.links > 0 {
            self.slots[lane].owner.store(0, Release);
            self.dir.remove(&ring_name(lane))?;
        }
        Ok(())
    }

    /// Frees the space that the file's lanes have set aside.
    pub(super) fn drop_ballast(&self, inode: u64) {
        for lane in self.lanes_of(inode) {
            let _ = self.dir.open(&ring_name(lane), OFlags::RDWR).and_then(|ring| truncate(ring, BALLAST_AT));
        }
    }
}
