//! Rebuilding the control words after the page cache may have been lost, or for a repair.
//!
//! What one recovery finds, the next must find again: it is synced, a log that was cut takes no
//! more frames, and the rings are emptied.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::Pending;
use super::salvage::{self, Salvage};
use crate::file::view::Staged;
use crate::file::write::{Logs, slots};
use crate::format::control::{INLINE_LOG, LogState, MAX_ROWS, SEALED, log_start, notice, rows_within};
use crate::format::item::{Change, Item, size_after};
use crate::layout::{LOG_BITS, log_name, rings_name};
use crate::order::{Chain, Control, Loss};
use crate::sys::{Stat, Tolerate, warn};
use crate::{Error, Result};

/// Log numbers rise by one, but a writer that dies can skip one.
const NUMBERS_TO_PROBE: u64 = 4;

/// The caller has the file to itself. After an error, the next to attach tries again.
pub fn recover(pending: &Pending, mut loss: Loss) -> Result<()> {
    let control = &pending.control;
    let (words, stat) = (control.words(), Stat::of(&*control.fd()?)?);
    let rows = rows_within(stat.size);
    let is_sealed = control.row_count() <= rows && words.seal.load(Acquire) == control.digest();
    // A closed file may have lain on the disk for months. Unless it hides synced bytes, a
    // fault that does not look like a lost write is better reported than dropped.
    if is_sealed && loss == Loss::Anything && words.names_synced.load(Acquire) == 0 {
        loss = Loss::Unwritten;
    }
    if !is_sealed || !is_at_rest(control, &pending.logs, loss)? {
        let listed = words.rows.swap(rows as u64, Release);
        rebuild(pending, loss).inspect_err(|_| words.rows.store(listed, Release))?;
    }
    if !control.is_private {
        keep_what_was_found(pending)?;
    }
    words.mount.store(stat.mount, Release);
    words.boot.store(control.area.root.boot, Release);
    Ok(())
}

/// Whether the seal tells the whole story. Later writes may have reached the disk without its breaking.
fn is_at_rest(control: &Control, logs: &Logs, loss: Loss) -> Result<bool> {
    for (_, log) in control.logs() {
        if !salvage::is_as_listed(control, logs, &log, loss)? {
            return Ok(false);
        }
    }
    let next = INLINE_LOG + 1 + control.words().logs_made.load(Acquire);
    for number in next..next + NUMBERS_TO_PROBE {
        if control.host.files()?.stat(&log_name(control.id(), number))?.is_some() {
            return Ok(false);
        }
    }
    Ok(slots::open_rings(control).tolerate(Errno::NOENT)?.is_none())
}

fn keep_what_was_found(Pending { control, logs, lanes, .. }: &Pending) -> Result<()> {
    // On a full disk the rings stay, and are read where they are.
    let is_drained = lanes.drain_all().and_then(|()| lanes.release_all()).is_ok();
    logs.sync_with_control()?;
    if is_drained && slots::open_rings(control).tolerate(Errno::NOENT)?.is_some() {
        control.host.live().remove(&rings_name(control.id()))?;
        control.host.live().sync()?;
    }
    Ok(())
}

fn rebuild(pending: &Pending, loss: Loss) -> Result<()> {
    let control = &pending.control;
    let published_era = pending.chain().map_or(Ok(0), |chain| find_last_claim(control, chain))?;
    let salvage = Salvage::of(control, &pending.logs, loss, published_era)?;
    account_for_losses(control, &salvage, loss)?;
    if !control.is_private {
        control.grow_rows(salvage.logs.len().min(MAX_ROWS))?;
    }
    if salvage.logs.len() > control.row_count() {
        return Err(Error::damaged("the file has more logs than its control file has rows"));
    }

    let words = control.words();
    words.mount.store(0, Release);
    words.seal.store(0, Release);
    let staged = salvage_slots(control, &salvage)?;
    // A removed log's number is not used again: its row may stay on the disk, and claim that the new one was synced.
    let once_synced = control.logs().map(|(_, log)| log).filter(|log| log.synced > log_start(log.number));
    let last_log = once_synced.map(|log| log.number).chain(salvage.logs.keys().copied()).max();
    list_logs(control, &salvage);
    let items = salvage.items().chain(&staged);
    let era = items.clone().map(|item| item.era.into()).fold(published_era, u64::max);
    words.era.store((era | 1) + 1, Release);
    words.published_era.store(published_era, Release);
    words.logged.store(salvage.logged(), Release);
    words.logs_made.store(last_log.map_or(0, |last| last % (1 << LOG_BITS)), Release);
    let notices = match pending.chain() {
        Some(_) => notice::JOINED,
        None if control.has_notice(notice::SUPERSEDED) && Chain::open(&control.area, control.id())?.is_some() => {
            notice::SUPERSEDED
        }
        None => 0,
    };
    words.notices.store(notices | notice::RINGS, Release);
    for word in [&words.modified, &words.shown, &words.next_survey, &words.retry_at, &words.attempt] {
        word.store(0, Release);
    }
    words.names_synced.store(u64::MAX, Release);
    let last_seq = items.clone().map(|item| item.last_seq).max().unwrap_or(0);
    control.reset_head(size_after(0, items), last_seq + 1);
    Ok(())
}

/// Refuses to go on without what cannot have been lost, and tells of what was.
fn account_for_losses(control: &Control, salvage: &Salvage, loss: Loss) -> Result<()> {
    let length_of = |number| salvage.logs.get(&number).map_or(log_start(number), |log| log.length);
    // Two records of the lengths must agree, since either may be the damage.
    let is_all_there = (1..=salvage.logged()).contains(&control.words().logged.load(Acquire));
    let short = control.logs().map(|(_, log)| log).filter(|log| length_of(log.number) < log.length);
    let is_damage = |log: &LogState| match loss {
        Loss::Nothing => !is_all_there,
        // Between hosts, a compaction elsewhere may have removed it.
        _ => length_of(log.number) < log.synced && !control.host.is_shared,
    };
    let (damaged, torn): (Vec<_>, Vec<_>) = short.partition(is_damage);
    if let Some(log) = damaged.first() {
        return Err(Error::damaged(format_args!("log {:x} is missing or cut short", log.number)));
    }
    if loss != Loss::Nothing && !torn.is_empty() {
        warn(format_args!("writes to logged file {} that were never synced did not survive a crash", control.id()));
    }
    Ok(())
}

fn list_logs(control: &Control, salvage: &Salvage) {
    for (_, row) in control.rows() {
        row.log.number.store(0, Release);
        row.log.busy.store(0, Release);
    }
    for ((_, row), (&number, log)) in control.rows().zip(&salvage.logs) {
        let summary = log.frames.iter().rfind(|frame| frame.is_summary).map_or(0, |frame| frame.start() + 1);
        row.log.start(number, log.length | if log.has_tail { SEALED } else { 0 }, summary);
        row.log.set_synced(number, log.synced);
    }
}

/// Cuts each slot back to what checks out, and returns that as items.
fn salvage_slots(control: &Control, salvage: &Salvage) -> Result<Vec<Item>> {
    control.finish(control.head(), None);
    let rings = slots::open_rings(control).tolerate(Errno::NOENT)?;
    let mut items = Vec::new();
    for (index, row) in control.rows() {
        let (slot, mut staged) = (&row.slot, Staged::default());
        if let Some(rings) = &rings {
            staged.extend(rings, &control.label, index, slot.fill.load(Acquire))?;
        }
        let reaches = staged.records.iter().map(|record| (record, Change::Grow { size: record.end() }));
        items.extend(reaches.map(|(record, reach)| Item::single(record.era, record.seq, reach)));
        let note = slot.note(slot.noted.load(Acquire)).filter(|note| salvage.has_bytes_of(note));
        slot.fill.store(staged.fill, Release);
        slot.noted.store(note.as_ref().map_or(0, |note| note.first_seq), Release);
        for word in [&slot.drained, &slot.note_logged, &slot.busy, &slot.follow_up.seq] {
            word.store(0, Release);
        }
        items.extend(note);
    }
    Ok(items)
}

/// Finds this session's last claim. Returns the first era that is unpublished.
fn find_last_claim(control: &Control, chain: &Chain) -> Result<u64> {
    let ((count, _), words) = (chain.tip(0)?, control.words());
    let (mut claims, mut era) = (words.claims.load(Acquire).min(count), 0);
    for number in (0..count).rev() {
        let claim = chain.existing_claim(number)?;
        if claim.session == control.label.session {
            (claims, era) = (claims.max(number + 1), claim.through_era);
            break;
        }
    }
    words.claims.store(claims, Release);
    words.published_era.store(era, Release);
    Ok(era)
}
