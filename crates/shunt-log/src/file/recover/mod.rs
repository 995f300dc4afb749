//! Rebuilding the control words after the page cache may have been lost, or for a repair.
//!
//! What one recovery finds, the next must find again: it is synced, a log that was cut takes no
//! more frames, and the rings are emptied.

mod salvage;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::logs::LOGS_A_SESSION;
use super::{LoggedFile, rings_name};
use crate::cluster::Chain;
use crate::control::{INLINE_LOG, LogState, MAX_ROWS, SEALED, log_start, notice, rows_within};
use crate::error::Tolerate;
use crate::format::item::{Change, Item, size_after};
use crate::store::log_name;
use crate::sys::{Stat, warn};
use crate::writer::Staged;
use crate::{Error, Result};
use salvage::Salvage;

/// Log numbers rise by one, but a writer that dies can skip one.
const NUMBERS_TO_PROBE: u64 = 4;

/// What may have happened to bytes that were never synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// They are all there; only the control words are in doubt.
    Nothing,
    /// The file system was mounted anew: they are there, or they are zeros.
    Unwritten,
    /// The machine was restarted.
    Anything,
}

impl LoggedFile {
    /// The caller has the file to itself. After an error, the next to attach tries again.
    pub(super) fn recover(&self, mut loss: Loss) -> Result<()> {
        let (words, stat) = (self.words(), Stat::of(&*self.control.fd)?);
        let rows = rows_within(stat.size);
        let is_sealed = self.control.row_count() <= rows && words.seal.load(Acquire) == self.control.digest();
        // A closed file may have lain on the disk for months. Unless it hides synced bytes, a
        // fault that does not look like a lost write is better reported than dropped.
        if is_sealed && loss == Loss::Anything && words.names_synced.load(Acquire) == 0 {
            loss = Loss::Unwritten;
        }
        if !is_sealed || !self.is_at_rest(loss)? {
            let listed = words.rows.swap(rows as u64, Release);
            self.rebuild(loss).inspect_err(|_| words.rows.store(listed, Release))?;
        }
        if !self.control.is_private {
            self.keep_what_was_found()?;
        }
        words.mount.store(stat.mount, Release);
        words.boot.store(self.area.site.boot, Release);
        Ok(())
    }

    /// Whether the seal tells the whole story. Later writes may have reached the disk without its breaking.
    fn is_at_rest(&self, loss: Loss) -> Result<bool> {
        for (_, log) in self.control.logs() {
            if !self.is_as_listed(&log, loss)? {
                return Ok(false);
            }
        }
        let next = INLINE_LOG + 1 + self.words().logs_made.load(Acquire);
        for number in next..next + NUMBERS_TO_PROBE {
            if self.host.files()?.stat(&log_name(self.id(), number))?.is_some() {
                return Ok(false);
            }
        }
        Ok(self.open_rings().tolerate(Errno::NOENT)?.is_none())
    }

    fn keep_what_was_found(&self) -> Result<()> {
        // On a full disk the rings stay, and are read where they are.
        let is_drained = self.drain_all().and_then(|()| self.release_lanes()).is_ok();
        self.sync_on_this_host()?;
        if is_drained && self.open_rings().tolerate(Errno::NOENT)?.is_some() {
            self.host.live().remove(&rings_name(self.id()))?;
            self.host.live().sync()?;
        }
        Ok(())
    }

    fn rebuild(&self, loss: Loss) -> Result<()> {
        let published_era = self.recover_publications()?;
        let salvage = self.salvage_logs(loss, published_era)?;
        self.account_for_losses(&salvage, loss)?;
        if !self.control.is_private {
            self.control.grow_rows(salvage.logs.len().min(MAX_ROWS))?;
        }
        if salvage.logs.len() > self.control.row_count() {
            return Err(Error::damaged("the file has more logs than its control file has rows"));
        }

        let words = self.words();
        words.mount.store(0, Release);
        words.seal.store(0, Release);
        let staged = self.salvage_slots(&salvage)?;
        self.list_logs(&salvage);
        let items = salvage.items().chain(&staged);
        let era = items.clone().map(|item| item.era.into()).fold(published_era, u64::max);
        words.era.store((era | 1) + 1, Release);
        words.published_era.store(published_era, Release);
        words.logged.store(salvage.logged(), Release);
        words.logs_made.store(salvage.logs.keys().next_back().map_or(0, |last| last % (1 << LOGS_A_SESSION)), Release);
        let notices = match self.chain {
            Some(_) => notice::JOINED,
            None if self.has_notice(notice::SUPERSEDED) && Chain::open(&self.area, self.id())?.is_some() => {
                notice::SUPERSEDED
            }
            None => 0,
        };
        words.notices.store(notices | notice::RINGS, Release);
        for word in [&words.modified, &words.stamped, &words.next_survey, &words.retry_at, &words.attempt] {
            word.store(0, Release);
        }
        words.names_synced.store(u64::MAX, Release);
        let last_seq = items.clone().map(|item| item.last_seq).max().unwrap_or(0);
        self.control.reset_head(size_after(0, items), last_seq + 1);
        Ok(())
    }

    /// Refuses to go on without what cannot have been lost, and tells of what was.
    fn account_for_losses(&self, salvage: &Salvage, loss: Loss) -> Result<()> {
        let length_of = |number| salvage.logs.get(&number).map_or(log_start(number), |log| log.length);
        // Two records of the lengths must agree, since either may be the damage.
        let is_all_there = (1..=salvage.logged()).contains(&self.words().logged.load(Acquire));
        let short = self.control.logs().map(|(_, log)| log).filter(|log| length_of(log.number) < log.length);
        let is_damage = |log: &LogState| match loss {
            Loss::Nothing => !is_all_there,
            // Between hosts, a compaction elsewhere may have removed it.
            _ => length_of(log.number) < log.synced && self.chain.is_none(),
        };
        let (damaged, torn): (Vec<_>, Vec<_>) = short.partition(is_damage);
        if let Some(log) = damaged.first() {
            return Err(Error::damaged(format_args!("log {:x} is missing or cut short", log.number)));
        }
        if loss != Loss::Nothing && !torn.is_empty() {
            warn(format_args!("writes to logged file {} that were never synced did not survive a crash", self.id()));
        }
        Ok(())
    }

    fn list_logs(&self, salvage: &Salvage) {
        for (_, row) in self.control.rows() {
            row.log.number.store(0, Release);
            row.log.busy.store(0, Release);
        }
        for ((_, row), (&number, log)) in self.control.rows().zip(&salvage.logs) {
            let summary = log.frames.iter().rfind(|frame| frame.is_summary).map_or(0, |frame| frame.start() + 1);
            row.log.start(number, log.length | if log.has_tail { SEALED } else { 0 }, summary);
            row.log.set_synced(number, log.synced);
        }
    }

    /// Cuts each slot back to what checks out, and returns that as items.
    fn salvage_slots(&self, salvage: &Salvage) -> Result<Vec<Item>> {
        self.control.finish(self.control.head(), None);
        let rings = self.open_rings().tolerate(Errno::NOENT)?;
        let mut items = Vec::new();
        for (index, row) in self.control.rows() {
            let (slot, mut staged) = (&row.slot, Staged::default());
            if let Some(rings) = &rings {
                staged.extend(rings, &self.control.label, index, slot.fill.load(Acquire))?;
            }
            let reaches = staged.records.iter().map(|record| (record, Change::Grow { size: record.end() }));
            items.extend(reaches.map(|(record, reach)| Item::single(record.era, record.seq, reach)));
            let note = slot.note(slot.noted.load(Acquire)).filter(|note| salvage.has_bytes_of(note));
            slot.fill.store(staged.fill, Release);
            slot.noted.store(note.as_ref().map_or(0, |note| note.first_seq), Release);
            for word in [&slot.drained, &slot.note_logged, &slot.busy, &slot.pending.seq] {
                word.store(0, Release);
            }
            items.extend(note);
        }
        Ok(items)
    }
}
