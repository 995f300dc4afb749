//! Writes whose writers died together with every keeper. Anything may have happened to their file since,
//! so they land only if that cannot destroy a change. Otherwise they are set aside.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use rustix::fd::{AsFd, OwnedFd};

use super::landing::Landing;
use super::outlet::{Outlet, Reopened};
use crate::Result;
use crate::format::board::{LARGE_RING, era, fill, is_append, step};
use crate::format::record::Record;
use crate::layout::ASIDE;
use crate::sys::{Identity, Stat, crc32c, random, read_full, sync, truncate, warn};

/// Searches the store for a file that has been renamed.
pub type Search<'a> = &'a dyn Fn(Identity) -> Option<OwnedFd>;

/// What has happened to a file since a lane's last write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Since {
    Unknown,
    /// These bytes were written, and no others.
    Written(Vec<Range<u64>>),
    /// It was truncated or appended to.
    Resized,
}

/// In nanoseconds: how long after a lander has noted the time it surely changes the file, and how long it may.
const PROMPT: u64 = 10_000_000;
const LATEST: u64 = 2_000_000_000;
/// How many plain writes may have been under way when buffering began, with none of them living to say so.
const STRAGGLERS: u64 = 8;

impl Landing<'_> {
    /// When a landing that has not ended was last at work, or 0.
    fn landing_at(&self) -> u64 {
        let slots = self.board.lanes_of(self.inode).map(|lane| &self.board.slots[lane].busy_at);
        slots.chain([&self.entry.busy_at]).map(|at| at.load(Acquire)).max().unwrap_or(0)
    }

    /// The same for any change that no landing may have seen.
    fn busy_at(&self) -> u64 {
        self.landing_at().max(self.entry.changed_at.load(Acquire))
    }

    /// Whether the file has not shrunk, and has the time that the last landing saw. If a change was under way, the time may
    /// lie within `slack` of the job's last sign of life.
    fn is_within(&self, stat: &Stat, slack: u64) -> bool {
        let (size, modified) = (self.entry.seen_size.load(Acquire), self.entry.seen_modified.load(Acquire));
        let times = match self.busy_at() {
            0 => modified..=modified,
            // Of two landers that fault at once, the one with the earlier time may set it last.
            busy => modified.saturating_sub(slack)..=modified.max(busy) + slack,
        };
        times.contains(&stat.modified.0) && stat.size >= size
    }

    /// Whether the change looks like that of plain writes which were under way when buffering began, and were killed
    /// before they could note it. Those set the time, and add nothing or a few writes like the pending ones.
    fn is_left_by_stragglers(&self, stat: &Stat) -> Result<bool> {
        let queues = self.queues(|lane| self.board.slots[lane].fill())?;
        let lens = || queues.iter().flat_map(|queue| &queue.records).map(|record| u64::from(record.len));
        let strides = self.board.lanes_of(self.inode).map(|lane| self.board.slots[lane].stride.load(Acquire));
        let likely = lens().min().unwrap_or(0)..=lens().chain(strides).max().unwrap_or(0).saturating_mul(STRAGGLERS);
        let growth = stat.size.checked_sub(self.entry.seen_size.load(Acquire));
        let times = self.entry.seen_modified.load(Acquire)..=self.entry.began_at.load(Acquire) + LATEST;
        Ok(times.contains(&stat.modified.0) && growth.is_some_and(|growth| growth == 0 || likely.contains(&growth)))
    }

    pub(super) fn is_as_left(&self, stat: &Stat) -> bool {
        self.is_within(stat, PROMPT) && (self.busy_at() != 0 || stat.size == self.entry.seen_size.load(Acquire))
    }

    /// On a network, a killed landing's requests go on changing the file for a while. This is whether the last
    /// change looks like theirs: it came soon after the kill, and has left some of their bytes in place.
    pub(super) fn is_as_a_landing_left_it(&self, base: &OwnedFd, stat: &Stat) -> Result<bool> {
        let (reopened, has_landed) =
            (Reopened::default(), |found: &[u8], own: &[u8]| found == own && own.iter().any(|&byte| byte != 0));
        Ok(self.board.is_on_network
            && self.landing_at() != 0
            && self.is_within(stat, LATEST)
            && self.is_any_write(&self.board.outlet(base.as_fd(), &reopened)?, has_landed)?)
    }

    /// Makes the file of `base` plain, with its pending writes if that is safe. After a restart, `is_stale`,
    /// the board and the rings hold what happened to reach the disk.
    pub(super) fn recover(&self, base: &OwnedFd, is_stale: bool, since: Since) -> Result<()> {
        let reopened = Reopened::default();
        let (outlet, stat) = (self.board.outlet(base.as_fd(), &reopened)?, Stat::refresh(base)?);
        let land = |outlet: &Outlet<'_>| self.end_with(|| self.land(outlet).map(drop));
        let only_appends = || {
            let queues = self.queues(|lane| self.board.slots[lane].fill());
            queues.map(|queues| queues.iter().flat_map(|queue| &queue.records).all(is_append))
        };
        let is_safe = || match self.board.is_shared {
            // There the time says little, since the other hosts land in the file too.
            true => Ok(stat.size >= self.entry.seen_size.load(Acquire) && self.covers_nothing(&outlet)?),
            false if self.is_as_left(&stat) && !is_stale => Ok(true),
            false if self.is_within(&stat, LATEST) || self.is_left_by_stragglers(&stat)? => {
                self.covers_nothing(&outlet)
            }
            false => Ok(false),
        };
        match since {
            Since::Written(mut ranges) => {
                ranges.sort_unstable_by_key(|range| range.start);
                land(&outlet.sparing(&ranges))
            }
            Since::Resized if only_appends()? => land(&outlet),
            Since::Unknown if is_safe()? => land(&outlet),
            _ if is_stale && !self.board.is_shared => self.set_aside("the machine has been restarted"),
            _ => self.set_aside("it has been changed"),
        }
    }

    /// The same in a copy of the store, which may not have kept the file's time.
    pub(super) fn recover_copy(&self, base: &OwnedFd, is_stale: bool, since: Since) -> Result<()> {
        let reopened = Reopened::default();
        let outlet = self.board.outlet(base.as_fd(), &reopened)?;
        let has_its_size = Stat::of(base)?.size == self.entry.seen_size.load(Acquire);
        match since == Since::Unknown && has_its_size && self.covers_nothing(&outlet)? {
            true => self.end_with(|| self.land(&outlet).map(drop)),
            false => self.recover(base, is_stale, since),
        }
    }

    /// Whether each byte under the pending writes is zero, or is theirs already.
    fn covers_nothing(&self, outlet: &Outlet<'_>) -> Result<bool> {
        let covers = |found: &[u8], own: &[u8]| found.iter().zip(own).any(|(&found, &own)| found != 0 && found != own);
        Ok(!self.is_any_write(outlet, covers)?)
    }

    /// Whether `is_it` holds for what the file has under a pending write, and that write's bytes. Appends have no place yet.
    fn is_any_write(&self, outlet: &Outlet<'_>, is_it: impl Fn(&[u8], &[u8]) -> bool) -> Result<bool> {
        let mut ring = vec![0; LARGE_RING.bytes];
        for queue in self.queues(|lane| self.board.slots[lane].fill())? {
            self.board.read_ring(queue.lane, LARGE_RING.data_at(), &mut ring)?;
            for record in queue.records.iter().filter(|record| !is_append(record)) {
                let mut found = vec![0; record.len as usize];
                read_full(outlet.to_read()?, &mut found, record.offset)?;
                if is_it(&found, &ring[record.at as usize..][..found.len()]) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Cuts each ring at its first write that fails its check, as one may after a crash. Returns how many are lost.
    pub(super) fn drop_torn_writes(&self) -> usize {
        let (mut ring, mut lost) = (vec![0; LARGE_RING.data_at() + LARGE_RING.bytes], 0);
        for (lane, slot) in self.board.lanes_of(self.inode).map(|lane| (lane, &self.board.slots[lane])) {
            let (fill, pending, is_read) =
                (slot.fill(), slot.pending(), self.board.read_ring(lane, 0, &mut ring).is_ok());
            let is_intact = |&index: &usize| {
                let staged = &ring[index * Record::STAGED_LEN..][..Record::STAGED_LEN];
                let record = Record::unstage(staged);
                let data =
                    ring[LARGE_RING.data_at()..].get(record.at as usize..record.at as usize + record.len as usize);
                is_read
                    && record.era == era(fill, is_append(&record))
                    && data.is_some_and(|data| Record::is_intact(staged, crc32c(data)))
            };
            let sound = pending.clone().take_while(is_intact).count();
            if sound < pending.len() {
                lost += pending.len() - sound;
                slot.word.store((fill >> 32 << 32 | fill::CLOSED | (pending.start + sound) as u64).into(), SeqCst);
                slot.next_landed.fetch_min(slot.fill() & !fill::FLAGS, SeqCst);
            }
        }
        lost
    }

    /// For messages.
    pub(super) fn name(&self) -> String {
        let path = self.board.lanes_of(self.inode).find_map(|lane| self.board.path_of(lane).ok()).unwrap_or_default();
        String::from_utf8_lossy(&path).escape_debug().collect()
    }

    /// Lands the writes in a new file, each at its offset, because their own cannot have them.
    pub(super) fn set_aside(&self, why: &str) -> Result<()> {
        let (name, file_name) = (format!("{ASIDE}{:08x}", random() as u32), self.name());
        let ((aside, _), reopened) = (self.board.dir.create(&name)?, Reopened::default());
        let is_appending = self.entry.step.load(Acquire) == step::APPENDING;
        let land = || {
            let has_appends =
                self.board.lanes_of(self.inode).any(|lane| self.board.slots[lane].end.load(Acquire) == u64::MAX);
            truncate(&aside, if has_appends { self.entry.seen_size.load(Acquire) } else { 0 })?;
            if is_appending {
                self.entry.step.store(step::NONE, Release);
            }
            self.land(&self.board.outlet(aside.as_fd(), &reopened)?).and_then(|_| sync(&aside))
        };
        self.end_with(land)?;
        let path = crate::sys::path_of(&aside)?;
        let path = String::from_utf8_lossy(&path);
        warn(format_args!(
            "{file_name}: a killed job left writes to it, but {why} since; they are in {}, at their offsets",
            path.escape_debug()
        ));
        Ok(())
    }
}
