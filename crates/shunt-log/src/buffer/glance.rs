//! Looking at the board without a lock, a system call or an allocation.

use alloc::vec::Vec;
use core::ops::{Deref, Range};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, SeqCst};

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::format::board::{Entry, LANES, MAGIC, RING, Slot, Words, fill, state};
use crate::format::wire::digest;
use crate::layout::{Area, BUFFERS};
use crate::sys::{Dir, Identity, Map, Stat, Time, sleep_millis};
use crate::{Error, Result};

pub const BOARD: &str = "board";

#[inline]
pub(super) fn board_in(dir: &[u8]) -> Vec<u8> {
    [dir, b"/", BOARD.as_bytes()].concat()
}

/// A mapping of the board, which a forked child inherits.
pub struct Glance {
    map: Map,
    /// Only files on this device are buffered.
    pub device: u64,
    inode: u64,
}

impl Deref for Glance {
    type Target = Words;

    #[inline]
    fn deref(&self) -> &Words {
        self.map.get(0)
    }
}

/// For the area's jobs that began when it had no logs.
pub(crate) fn announce_logs(area: &Area) {
    let board = area.dir.child(BUFFERS).and_then(|dir| Glance::within(&dir));
    board.iter().for_each(|board| board.expect_logs());
}

impl Words {
    /// What [`Glance::state`] gives, unless the store has buffered files, or may have logged ones.
    #[inline(always)]
    pub fn calm_state(&self) -> Option<u64> {
        Some(self.state.load(SeqCst)).filter(|word| word & (state::BUSY | state::LOGS) == 0)
    }

    /// Ends that calm for good.
    pub fn expect_logs(&self) {
        if self.state.load(SeqCst) & state::LOGS == 0 {
            self.state.fetch_or(state::LOGS, SeqCst);
        }
    }
}

impl Glance {
    /// `dir` is what [`Keeping::path`](super::Keeping::path) gives.
    #[inline]
    pub fn open(dir: &[u8]) -> Result<Self> {
        Self::of(rustix::fs::open(&*board_in(dir), OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub(super) fn within(dir: &Dir) -> Result<Self> {
        Self::of(dir.open(BOARD, OFlags::RDWR)?)
    }

    #[inline]
    fn of(file: impl AsFd) -> Result<Self> {
        let stat = Stat::of(&file)?;
        if stat.size < size_of::<Words>() as u64 || stat.uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::ACCESS.into());
        }
        let map = Map::inherited(&file, 0, size_of::<Words>(), false)?;
        let glance = Self { map, device: stat.device, inode: stat.identity.inode };
        match glance.magic.load(Acquire) {
            0 | MAGIC => Ok(glance),
            _ => Err(Error::explained(Errno::NOTSUP, "its board is damaged, or newer than this shunt reads")),
        }
    }

    pub fn is_same_board(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    /// Whether a process that starts now would find it in `dir`.
    pub fn is_in(&self, dir: &[u8]) -> bool {
        let found = Stat::at(CWD, &*board_in(dir), AtFlags::empty());
        found.is_ok_and(|stat| (stat.device, stat.identity.inode) == (self.device, self.inode))
    }

    /// It changes whenever a lane comes or goes.
    #[inline]
    pub fn state(&self) -> u64 {
        self.state.load(SeqCst)
    }

    /// Whether any file is buffered.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.state() & state::BUSY != 0
    }

    pub fn has(&self, inode: u64) -> bool {
        self.lanes_of(inode).next().is_some()
    }

    pub fn lane_count(&self, inode: u64) -> usize {
        self.lanes_of(inode).count()
    }

    pub fn may_have_pending_in(&self, inode: u64, bytes: &Range<u64>) -> bool {
        self.lanes_of(inode).any(|lane| self.slots[lane].may_touch(bytes))
    }

    pub fn has_pending(&self, inode: u64) -> bool {
        self.lanes_of(inode).any(|lane| !self.slots[lane].pending().is_empty())
    }

    /// For a store that hosts share. Runs `work`, and returns whether what was pending before it has landed by then, or does soon by its writers' own hands.
    pub fn lands_during<E>(
        &self,
        inode: u64,
        work: impl FnOnce() -> core::result::Result<(), E>,
    ) -> core::result::Result<bool, E> {
        const LONGEST_WAIT_MILLIS: u32 = 100;
        let slots = self.lanes_of(inode).map(|lane| &self.slots[lane]);
        let mut left: Vec<_> = slots.map(|slot| (slot, slot.fill())).collect();
        work()?;
        for _ in 0..LONGEST_WAIT_MILLIS {
            let is_any_idle =
                left.iter().any(|(slot, fill)| slot.busy_at.load(Acquire) == 0 && !slot.has_landed(*fill));
            left.retain(|(slot, fill)| !slot.has_landed(*fill));
            if is_any_idle || left.is_empty() {
                break;
            }
            sleep_millis(1);
        }
        Ok(left.is_empty())
    }

    /// Keeps the file from being buffered, for as long as any job runs in the store.
    pub fn shun(&self, file: Identity) {
        let (word, bit) = self.shun_bit(file);
        word.fetch_or(bit, SeqCst);
    }

    /// The same for every file, for a process that can reach nothing but this mapping. It gives writers and
    /// the keeper the time to land what is pending.
    pub fn shun_all(&self) {
        const LONGEST_WAIT_MILLIS: u32 = 1000;
        self.shunned.iter().for_each(|word| word.store(u64::MAX, SeqCst));
        let lanes = || self.used().filter(|&lane| self.files[lane].load(SeqCst) != 0);
        lanes().for_each(|lane| self.close_lane(lane));
        let is_any_pending = |_: &u32| lanes().any(|lane| !self.slots[lane].pending().is_empty());
        (0..LONGEST_WAIT_MILLIS).take_while(is_any_pending).for_each(|_| sleep_millis(1));
    }

    /// For a process that cannot land the file's writes: ends its buffering, and returns whether its writers
    /// or the keeper have landed them.
    pub fn have_others_land(&self, inode: u64) -> bool {
        const LONGEST_WAIT_MILLIS: u32 = 30_000;
        for _ in 0..LONGEST_WAIT_MILLIS {
            self.lanes_of(inode).for_each(|lane| self.close_lane(lane));
            if !self.has_pending(inode) {
                return true;
            }
            sleep_millis(1);
        }
        false
    }

    pub(super) fn close_lane(&self, lane: usize) {
        self.slots[lane].word.fetch_or(fill::CLOSED.into(), SeqCst);
    }

    /// Around a call that changes a buffered file, so that a recovery does not take that for an outsider's change.
    pub fn note_change(&self, inode: u64) {
        self.entry(inode).inspect(|entry| _ = entry.changed_at.fetch_max(Time::now().0, SeqCst));
    }

    pub(super) fn is_shunned(&self, file: Identity) -> bool {
        let (word, bit) = self.shun_bit(file);
        word.load(SeqCst) & bit != 0
    }

    fn shun_bit(&self, file: Identity) -> (&AtomicU64, u64) {
        let hash = digest(&[file.inode, file.birth]) as usize;
        (&self.shunned[hash / 64 % self.shunned.len()], 1 << (hash % 64))
    }

    pub(super) fn used(&self) -> Range<usize> {
        0..(self.end.load(SeqCst) as usize).min(LANES)
    }

    pub(super) fn lanes_in_use(&self) -> usize {
        self.used().filter(|&lane| self.files[lane].load(SeqCst) != 0).count()
    }

    pub(super) fn lanes_of(&self, inode: u64) -> impl Iterator<Item = usize> {
        self.used().filter(move |&lane| self.files[lane].load(SeqCst) == inode)
    }

    pub(super) fn entry(&self, inode: u64) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.inode.load(Acquire) == inode)
    }

    /// After a lane has come or gone.
    pub(super) fn announce(&self) {
        let is_any = || self.used().any(|lane| self.files[lane].load(SeqCst) != 0);
        let _ = self.state.fetch_update(SeqCst, SeqCst, |word| {
            Some((word | state::BUSY) + 1 + if is_any() { state::BUSY } else { 0 })
        });
    }
}

impl Slot {
    pub(super) fn fill(&self) -> u64 {
        self.word.load(SeqCst) as u64
    }

    /// Whether any of its pending writes may lie in `range`.
    pub(super) fn may_touch(&self, range: &Range<u64>) -> bool {
        !self.pending().is_empty() && self.start.load(Acquire) < range.end && range.start < self.end.load(Acquire)
    }

    /// Between hosts, where no write stays for the next lap: whether those up to `fill` are in the file.
    fn has_landed(&self, fill: u64) -> bool {
        self.fill() >> 32 != fill >> 32 || self.pending_up_to(fill).is_empty()
    }

    /// The numbers of the records that have not landed.
    pub(super) fn pending(&self) -> Range<usize> {
        self.pending_up_to(self.fill())
    }

    pub(super) fn pending_up_to(&self, fill: u64) -> Range<usize> {
        let count = |fill: u64| ((fill & !fill::FLAGS) as u32 as usize).min(RING.records);
        let landed = self.landed.load(Acquire);
        (if landed >> 32 == fill >> 32 { count(landed) } else { 0 })..count(fill)
    }
}

impl Entry {
    /// Several may do this at once, in any order.
    pub(super) fn see(&self, stat: &Stat) {
        self.seen_size.fetch_max(stat.size, SeqCst);
        self.seen_modified.fetch_max(stat.modified.0, SeqCst);
    }

    /// In its place, after a landing up to `end` that others will follow. To a recovery it is still under way.
    pub(super) fn pass(&self, end: u64) {
        self.busy_at.store(Time::now().0, SeqCst);
        self.seen_size.fetch_max(end, SeqCst);
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { inode: self.inode.load(Acquire), birth: self.birth.load(Acquire) }
    }
}
