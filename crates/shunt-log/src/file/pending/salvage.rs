//! Finding out how much of each log counts, when the control words cannot be trusted.
//!
//! A log is kept up to its first frame that is torn. A fault in what was synced is damage, not
//! tearing, and is left for reads to report. Nothing here changes a log.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::file::write::Logs;
use crate::format::control::{INLINE_LOG, INLINE_LOG_END, LogState, log_start};
use crate::format::frame::HEADER_LEN;
use crate::format::item::{Change, Item};
use crate::layout::{BlobReader, Frame, Frames, LOG_BITS};
use crate::order::{Control, Loss};
use crate::sys::{Fd, Stat, Tolerate, read_full};
use crate::{Error, Result};

const SECTOR: usize = 512;

pub struct Salvaged {
    pub frames: Vec<Frame>,
    pub length: u64,
    pub synced: u64,
    /// Something lies beyond `length`. Were the log to grow again, that could pass for its next frame.
    pub has_tail: bool,
}

/// The logs by number, and what a note's bytes must be among.
#[derive(Default)]
pub struct Salvage {
    pub logs: BTreeMap<u64, Salvaged>,
    /// Each blob's log, place and salt.
    blobs: BTreeSet<(u64, u64, u32)>,
    /// Earlier eras are void or published, and their bytes may be gone.
    first_era: u64,
}

impl Salvage {
    pub fn of(control: &Control, logs: &Logs, loss: Loss, published_era: u64) -> Result<Self> {
        let (prefix, session) = (alloc::format!("{}.", control.id()), control.label.session);
        let names = control.host.files()?.list()?;
        let named = names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(&prefix)?, 16).ok());
        let own = named.filter(|number| number >> LOG_BITS == session);
        let mut salvage = Self::default();
        for number in own.chain((session == 0).then_some(INLINE_LOG)) {
            let known = control.logs().map(|(_, log)| log).find(|log| log.number == number);
            salvage.logs.insert(number, salvage_log(control, logs, number, known, loss)?);
        }
        salvage.cut_dangling_notes(published_era, control.host.is_shared);
        Ok(salvage)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> + Clone {
        self.logs.values().flat_map(|log| &log.frames).flat_map(|frame| &frame.items)
    }

    pub fn logged(&self) -> u64 {
        self.logs.iter().map(|(&number, log)| log.length - log_start(number)).sum()
    }

    pub fn has_bytes_of(&self, item: &Item) -> bool {
        u64::from(item.era) < self.first_era
            || item.blob().is_none_or(|blob| self.blobs.contains(&(blob.log, blob.at, blob.salt)))
    }

    /// A note may be in one log and its bytes in another, where they were lost.
    /// Between hosts, a truncation that was never published voids nothing.
    fn cut_dangling_notes(&mut self, published_era: u64, is_shared: bool) {
        // Each turn but the last cuts a frame off.
        loop {
            let voided = self.items().filter(|item| !is_shared && item.change == Change::Truncate { size: 0 });
            self.first_era = voided.map(|item| u64::from(item.era) + 1).fold(published_era, u64::max);
            let frames = self.logs.values().flat_map(|log| &log.frames);
            self.blobs = frames.map(|frame| (frame.blob.log, frame.blob.at, frame.blob.salt)).collect();
            let first_dangling = |log: &Salvaged| {
                let is_whole = |frame: &Frame| frame.items.iter().all(|item| self.has_bytes_of(item));
                log.frames.iter().position(|frame| frame.end > log.synced && !is_whole(frame))
            };
            let cuts: Vec<_> = self.logs.values().map(first_dangling).collect();
            if cuts.iter().all(Option::is_none) {
                return;
            }
            for (log, first) in self.logs.values_mut().zip(cuts).filter_map(|(log, cut)| Some((log, cut?))) {
                (log.length, log.has_tail) = (log.frames[first].start(), true);
                log.frames.truncate(first);
            }
        }
    }
}

fn salvage_log(control: &Control, logs: &Logs, number: u64, known: Option<LogState>, loss: Loss) -> Result<Salvaged> {
    let fd = logs.open_own(number, OFlags::RDONLY)?;
    let (limit, mut length) = (extent_of(&fd, number)?, log_start(number));
    let synced = known.map_or(length, |log| log.synced);
    let (mut scan, mut frames) = (Frames::new(&fd, control.id(), number, limit), Vec::new());
    while length < limit.max(synced) {
        // Beyond the length that the words knew lies what killed writers had begun.
        let loss = if known.is_some_and(|log| length < log.length) { loss } else { Loss::Anything };
        let next = if length < synced { Some(scan.frame(length)?) } else { whole_frame(&fd, &mut scan, length, loss)? };
        let Some(frame) = next else { break };
        length = frame.end;
        frames.push(frame);
    }
    Ok(Salvaged { frames, length, synced, has_tail: has_tail(&fd, number, length)? })
}

/// Whether a log is just as the control words say, as far as `loss` could have changed it.
pub fn is_as_listed(control: &Control, logs: &Logs, log: &LogState, loss: Loss) -> Result<bool> {
    let Some(fd) = logs.open_own(log.number, OFlags::RDONLY).tolerate(Errno::NOENT)? else { return Ok(false) };
    let (mut scan, mut at) = (Frames::new(&fd, control.id(), log.number, log.length), log.synced);
    while at < log.length {
        match whole_frame(&fd, &mut scan, at, loss) {
            Ok(Some(frame)) => at = frame.end,
            Ok(None) => return Ok(false),
            Err(Error::Damaged(_)) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(log.is_sealed || !has_tail(&fd, log.number, log.length)?)
}

/// The frame at `at`, or `None` if `loss` explains a fault in it.
fn whole_frame(log: &Fd, scan: &mut Frames<'_>, at: u64, loss: Loss) -> Result<Option<Frame>> {
    let is_torn = |end| match loss {
        Loss::Unwritten => has_gap(log, at, end),
        _ => Ok(loss == Loss::Anything),
    };
    let frame = match scan.frame(at) {
        Err(Error::Damaged(_)) if is_torn(scan.end_of(at).unwrap_or(at + HEADER_LEN as u64))? => return Ok(None),
        other => other?,
    };
    match BlobReader::default().stream(log, &frame.blob, |_| ()) {
        Err(Error::Damaged(_)) if is_torn(frame.end)? => Ok(None),
        Ok(()) | Err(Error::Damaged(_)) => Ok(Some(frame)),
        Err(error) => Err(error),
    }
}

/// Where a log's bytes end.
fn extent_of(log: &Fd, number: u64) -> Result<u64> {
    Ok(Stat::of(log)?.size.min(if number == INLINE_LOG { INLINE_LOG_END } else { u64::MAX }))
}

fn has_tail(log: &Fd, number: u64, length: u64) -> Result<bool> {
    let beyond = extent_of(log, number)?.saturating_sub(length);
    if number != INLINE_LOG || beyond == 0 {
        return Ok(beyond > 0);
    }
    // Rows may follow the inline log, which then ends in zeros.
    let mut tail = alloc::vec![0; beyond as usize];
    read_full(log, &mut tail, length).map(|_| tail.iter().any(|&byte| byte != 0))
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
