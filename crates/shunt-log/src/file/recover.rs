//! Rebuilding the control words after the page cache may have been lost.
//!
//! Each log is kept up to its first frame that is torn, and each ring up to its first record
//! that is. A fault in what was synced is damage, not tearing, and is left for reads to report.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::LoggedFile;
use super::logs::LOGS_A_SESSION;
use crate::control::{INLINE_LOG, INLINE_LOG_END, MAX_ROWS, log_start, notice, rows_within};
use crate::error::Tolerate;
use crate::format::item::{Change, Item, size_after};
use crate::sys::{Fd, Stat, read_full, sync, warn};
use crate::view::{BlobReader, Frame, Frames};
use crate::writer::Staged;
use crate::{Error, Result};

const SECTOR: usize = 512;

/// What may have happened to bytes that were never synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// The file system was mounted anew: they are there, or they are zeros.
    Unwritten,
    /// The machine was restarted.
    Anything,
}

struct Found {
    synced: u64,
    /// The end of each frame that counts, with its items.
    frames: Vec<(u64, Vec<Item>)>,
    summary: u64,
}

impl LoggedFile {
    /// The caller has the file to itself. With `distrust`, even a sealed control file is rebuilt.
    pub(super) fn recover(&self, loss: Loss, distrust: bool) -> Result<()> {
        let (words, stat) = (self.words(), Stat::of(&*self.control.fd)?);
        words.rows.fetch_min(rows_within(stat.size) as u64, Release);
        let is_sealed = !distrust && words.seal.load(Acquire) == self.control.digest();
        if !is_sealed || !self.logs_are_whole(loss)? {
            if is_sealed {
                warn(format_args!(
                    "the end of logged file {} was never synced, and did not survive a crash",
                    self.id()
                ));
            }
            words.seal.store(0, Release);
            words.rows.store(rows_within(stat.size) as u64, Release);
            self.rebuild(loss)?;
        }
        // What was found must stay found, and need not be read through again.
        if !self.control.is_private {
            self.sync_logs()?;
            sync(&*self.control.fd)?;
        }
        words.boot.store(self.area.site.boot, Release);
        words.mount.store(stat.mount, Release);
        Ok(())
    }

    fn logs_are_whole(&self, loss: Loss) -> Result<bool> {
        for (_, log) in self.control.logs().filter(|(_, log)| log.synced < log.length) {
            let Some(fd) = self.open_own_log(log.number, OFlags::RDONLY).tolerate(Errno::NOENT)? else {
                return Ok(false);
            };
            let (mut frames, mut at) = (Frames::new(&fd, self.id(), log.number, log.length), log.synced);
            while at < log.length {
                match self.whole_frame(&fd, &mut frames, at, loss) {
                    Ok(Some(frame)) => at = frame.end,
                    Ok(None) => return Ok(false),
                    Err(Error::Damaged(_)) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(true)
    }

    /// The frame at `at`, or `None` if `loss` explains a fault in it.
    fn whole_frame(&self, log: &Fd, frames: &mut Frames<'_>, at: u64, loss: Loss) -> Result<Option<Frame>> {
        let frame = match frames.frame(at) {
            Err(Error::Damaged(what)) => {
                let end = frames.end_of(at).unwrap_or(at + crate::format::frame::HEADER_LEN as u64);
                return if loss == Loss::Anything || has_gap(log, at, end)? {
                    Ok(None)
                } else {
                    Err(Error::Damaged(what))
                };
            }
            other => other?,
        };
        match BlobReader::default().stream(log, &frame.blob, |_| ()) {
            Err(Error::Damaged(_)) if loss == Loss::Anything || has_gap(log, at, frame.end)? => Ok(None),
            Ok(()) | Err(Error::Damaged(_)) => Ok(Some(frame)),
            Err(error) => Err(error),
        }
    }

    fn find_logs(&self, loss: Loss) -> Result<BTreeMap<u64, Found>> {
        let (prefix, session) = (alloc::format!("{}.", self.id()), self.control.label.session);
        let names = self.host.files()?.list()?;
        let named = names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(&prefix)?, 16).ok());
        let mut all = BTreeMap::new();
        for number in
            named.filter(|number| number >> LOGS_A_SESSION == session).chain((session == 0).then_some(INLINE_LOG))
        {
            let fd = self.open_own_log(number, OFlags::RDONLY)?;
            let limit = Stat::of(&*fd)?.size.min(if number == INLINE_LOG { INLINE_LOG_END } else { u64::MAX });
            let known = self.control.logs().find(|(_, log)| log.number == number);
            let mut found = Found {
                synced: known.map_or(log_start(number), |(_, log)| log.synced),
                frames: Vec::new(),
                summary: 0,
            };
            let (mut frames, mut at) = (Frames::new(&fd, self.id(), number, limit), log_start(number));
            while at < limit.max(found.synced) {
                // Beyond the length that the words knew lies what killed writers had begun.
                let loss = if known.is_some_and(|(_, log)| at < log.length) { loss } else { Loss::Anything };
                let next = if at < found.synced {
                    Some(frames.frame(at)?)
                } else {
                    self.whole_frame(&fd, &mut frames, at, loss)?
                };
                let Some(frame) = next else { break };
                if frame.is_summary {
                    found.summary = at + 1;
                }
                at = frame.end;
                found.frames.push((frame.end, frame.items));
            }
            all.insert(number, found);
        }
        Ok(all)
    }

    fn rebuild(&self, loss: Loss) -> Result<()> {
        let mut logs = self.find_logs(loss)?;
        let published_era = self.recover_publications()?;
        let voided = logs.values().flat_map(|log| &log.frames).flat_map(|(_, items)| items);
        let voided =
            voided.filter(|item| item.change == Change::Truncate { size: 0 }).map(|item| u64::from(item.era) + 1).max();
        let first_era = voided.unwrap_or(0).max(published_era);
        for (_, known) in self.control.logs() {
            // A compaction marks a log dead, durably, before it deletes it.
            if !logs.contains_key(&known.number)
                && known.synced > log_start(known.number)
                && voided.is_none()
                && self.chain.is_none()
            {
                return Err(Error::damaged(format_args!("log {:x} is missing", known.number)));
            }
        }

        // A note may be in one log and its bytes in another, where they were lost.
        let length_of = |number, log: &Found| log.frames.last().map_or(log_start(number), |(end, _)| *end);
        let lengths = loop {
            let lengths: BTreeMap<u64, u64> =
                logs.iter().map(|(&number, log)| (number, length_of(number, log))).collect();
            let mut has_changed = false;
            for log in logs.values_mut() {
                let dangles = |(end, items): &(u64, Vec<Item>)| {
                    *end > log.synced && !items.iter().all(|item| has_bytes(item, first_era, &lengths))
                };
                if let Some(first) = log.frames.iter().position(dangles) {
                    log.frames.truncate(first);
                    (log.summary, has_changed) = (0, true);
                }
            }
            if !has_changed {
                break lengths;
            }
        };

        let mut items = self.salvage_slots(|note| has_bytes(note, first_era, &lengths))?;
        if !self.control.is_private {
            self.control.grow_rows(logs.len().min(MAX_ROWS))?;
        }
        if logs.len() > self.control.row_count() {
            return Err(Error::damaged("the file has more logs than its control file has rows"));
        }
        for (_, row) in self.control.rows() {
            row.log.number.store(0, Release);
            row.log.busy.store(0, Release);
        }
        let words = self.words();
        for ((_, row), (number, log)) in self.control.rows().zip(logs) {
            row.log.start(number, lengths[&number], log.summary);
            row.log.set_synced(number, log.synced);
            items.extend(log.frames.into_iter().flat_map(|(_, items)| items));
        }
        let era = items.iter().map(|item| item.era.into()).fold(published_era, u64::max);
        words.era.store((era | 1) + 1, Release);
        words.logged.store(lengths.values().sum(), Release);
        words.logs_made.store(lengths.keys().next_back().map_or(0, |last| last % (1 << LOGS_A_SESSION)), Release);
        let kept = if self.chain.is_some() { notice::JOINED } else { words.notices.load(Acquire) & notice::SUPERSEDED };
        words.notices.store(notice::RINGS | kept, Release);
        for word in [&words.modified, &words.names_synced, &words.next_survey, &words.retry_at, &words.attempt] {
            word.store(0, Release);
        }
        self.control
            .reset_head(size_after(0, items.iter()), items.iter().map(|item| item.last_seq).max().unwrap_or(0) + 1);
        Ok(())
    }

    /// Cuts each slot back to what checks out, and returns that as items.
    fn salvage_slots(&self, has_bytes: impl Fn(&Item) -> bool) -> Result<Vec<Item>> {
        self.control.finish(self.control.head(), None);
        let rings = self.open_rings().tolerate(Errno::NOENT)?;
        let mut items = Vec::new();
        for (index, row) in self.control.rows() {
            let slot = &row.slot;
            let mut staged = Staged::default();
            if let Some(rings) = &rings {
                staged.extend(rings, &self.control.label, index, slot.fill.load(Acquire))?;
            }
            items.extend(
                staged
                    .records
                    .iter()
                    .map(|record| Item::single(record.era, record.seq, Change::Grow { size: record.end() })),
            );
            let note = slot.note(slot.noted.load(Acquire)).filter(&has_bytes);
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

/// Whether the item's blob is within what is left of its log, or no longer needed.
fn has_bytes(item: &Item, first_era: u64, lengths: &BTreeMap<u64, u64>) -> bool {
    u64::from(item.era) < first_era || item.blob().is_none_or(|blob| lengths.get(&blob.log) >= Some(&blob.end()))
}

/// Whether part of `start..end` was never written: the file ends, or a sector's share is zeros.
fn has_gap(log: &Fd, start: u64, end: u64) -> Result<bool> {
    let mut buffer = alloc::vec![0; 128 * SECTOR];
    let mut at = start;
    while at < end {
        let len = (buffer.len() - at as usize % SECTOR).min((end - at) as usize);
        let bytes = &mut buffer[..len];
        if read_full(log, bytes, at)? < len {
            return Ok(true);
        }
        let (first, rest) = bytes.split_at((SECTOR - at as usize % SECTOR).min(len));
        if core::iter::once(first).chain(rest.chunks(SECTOR)).any(|sector| sector.iter().all(|&byte| byte == 0)) {
            return Ok(true);
        }
        at += len as u64;
    }
    Ok(false)
}
