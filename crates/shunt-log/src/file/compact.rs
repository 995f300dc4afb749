//! Compaction: copies what is still visible to a new log, and deletes all others.
//!
//! The new log ends with a truncation to zero that ranks just below the copy. That one frame
//! voids every older item, so a crash at any point leaves the file as it was. Between hosts, a
//! claim takes its place.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::hosts::claims::epoch_of;
use super::neighbours::recover_the_dead;
use super::pending::Pending;
use super::reader::{Progress, Reader};
use super::write::{Contents, LogWriter, slots};
use crate::format::claim::{Claim, Group, Placement};
use crate::format::control::notice;
use crate::format::item::{Change, Item};
use crate::format::record::Record;
use crate::order::{Chain, Control, Pause, Upkeep};
use crate::sys::sync;
use crate::{Error, Result};

const FRAME_BYTES: usize = 1 << 20;
const FRAME_RECORDS: usize = 4096;
const SMALL_COPY: u64 = 16 << 10;
/// In units of the garbage slack: what overwriting may leave before anyone acts, and the largest
/// file that a writer compacts itself. Larger ones need more memory than a writer may take.
const OVERWRITE_SLACK: u64 = 32;
/// An index is too long for its file with this many items, and one more for each stretch of this many bytes.
const SPARE_ITEMS: u64 = 256;
const BYTES_PER_ITEM: u64 = 1024;

/// Drops overwritten bytes, if that `is_due` once it is this process's turn. Writers wait meanwhile;
/// readers on this host do not.
pub fn run(reader: &Reader, is_due: impl Fn() -> bool, progress: Progress<'_>) -> Result<()> {
    let (control, upkeep) = (&reader.pending.control, reader.pending.publisher.upkeep()?);
    if !is_due() {
        return Ok(());
    }
    let mut compact = || match reader.pending.chain() {
        Some(chain) => compact_shared(reader, chain, &upkeep, progress),
        None => compact_local(reader, &upkeep, progress),
    };
    // The reserve would only be lost on a larger copy.
    if control.head().size <= SMALL_COPY { control.area.with_reserve(compact) } else { compact() }?;
    control.area.refill_reserve();
    [&control.words().next_survey, &control.words().next_sorting].iter().for_each(|word| word.store(0, Release));
    Ok(())
}

fn compact_local(reader: &Reader, upkeep: &Upkeep<'_>, progress: Progress<'_>) -> Result<()> {
    let Pending { control, logs, .. } = &reader.pending;
    let (mut pause, old) = (upkeep.pause()?, logs.seal());
    logs.rows.leave(write_copy(reader, &mut pause, progress)?.0.row);
    // What is still staged is in the copy.
    for (_, row) in control.rows() {
        row.slot.drained.fetch_max(row.slot.fill.load(Acquire), Release);
        row.slot.note_logged.fetch_max(row.slot.noted.load(Acquire), Release);
    }
    logs.delete(&old)
}

fn compact_shared(reader: &Reader, chain: &Chain, upkeep: &Upkeep<'_>, progress: Progress<'_>) -> Result<()> {
    let Pending { control, logs, publisher, members, .. } = &reader.pending;
    recover_the_dead(&reader.pending, true)?;
    let (_alone, mut pause) = (members.exclude_other_hosts(upkeep)?, publisher.pause(upkeep)?);
    let (host, words) = (control.host.name.to_string(), control.words());
    let (own_logs, mut old_logs) = (logs.seal(), chain.logs(&control.area)?);
    old_logs.extend(own_logs.iter().map(|&(_, number)| (host.clone(), number)));

    // Were the copy to outlive the claims that it is made from, their appends would count twice.
    chain.sync()?;
    let (mut log, items) = write_copy(reader, &mut pause, progress)?;
    control.row(log.row).log.published.store(log.length, Release);
    words.published_era.store(words.era.load(Acquire), Release);
    let mut bytes = Vec::new();
    Group { host: host.clone(), placement: Placement::Writes, items }.encode(&mut bytes);
    let index = log.append(control, Contents::Bytes(&[&bytes]), &[]);
    control.row(log.row).log.published.store(log.length, Release);
    if !control.has_notice(notice::JOINED) {
        logs.seal();
        logs.forget(&[(log.row, log.number)]);
    }
    logs.rows.leave(log.row);
    let index = index?.ok_or(Errno::BUSY)?;
    sync(&*log.fd)?;

    let (base, size, logged) = (words.claims.load(Acquire), pause.size, log.length);
    let (epoch, base_len) = (epoch_of(base), index.len());
    let claim =
        Claim { host, index, epoch, size, cut: epoch, base, base_len, compacted: base, logged, ..Claim::default() };
    if !chain.add(base, &claim)? {
        return Err(Error::explained(Errno::BUSY, "another host has written the file meanwhile"));
    }
    publisher.take_in(&mut pause, base + 1, &claim)?;
    chain.sync()?;
    logs.forget(&own_logs);
    old_logs.iter().try_for_each(|(host, number)| control.area.remove_log(host, control.id(), *number))
}

/// Writes and syncs the copy, and returns its log and items. On failure nothing of it is left.
fn write_copy(reader: &Reader, pause: &mut Pause<'_>, progress: Progress<'_>) -> Result<(LogWriter, Vec<Item>)> {
    let Pending { control, logs, .. } = &reader.pending;
    let (voided, era) = (control.words().era.load(Acquire) as u32, pause.next_era(false)?);
    pause.next_era(false)?;
    // The view is made before the copy begins, and stays while the head does.
    reader.with_view(true, |_, _| Ok(()))?;
    let mut log = logs.create()?;
    let (row, number, fd, seq) = (log.row, log.number, log.fd.clone(), pause.seq);
    let (mut items, mut is_complete) = (Vec::new(), false);
    let mut write = || {
        let mut append = |records: &[Record], data: &[u8], notes: &[Item]| {
            let contents = if records.is_empty() { Contents::Nothing } else { Contents::Records { records, data } };
            let blob = log.append(control, contents, notes)?.ok_or(Errno::BUSY)?;
            items.extend(notes.iter().cloned().chain((!records.is_empty()).then(|| Item::describe(records, blob))));
            Ok::<_, Error>(())
        };
        let (mut records, mut data) = (Vec::new(), Vec::new());
        reader.copy_out(true, 1, |offset, bytes| {
            if !records.is_empty() && (data.len() + bytes.len() > FRAME_BYTES || records.len() == FRAME_RECORDS) {
                append(&records, &data, &[])?;
                records.clear();
                data.clear();
            }
            records.push(Record { seq, offset, len: bytes.len() as u32, at: data.len() as u32, era });
            data.extend_from_slice(bytes);
            progress(bytes.len() as u64)
        })?;
        append(&records, &data, &[Item::single(era, seq, Change::Grow { size: pause.size })])?;
        sync(&*fd)?;
        append(&[], &[], &[Item::single(voided, seq, Change::Truncate { size: 0 })])?;
        is_complete = !control.host.is_shared;
        log.summarize(control)?;
        sync(&*fd).and_then(|()| logs.sync_names())
    };
    if let Err(error) = write() {
        // Once the closing truncation is in place, the copy is the file.
        if !is_complete {
            let _ = logs.delete(&[(row, number)]);
        }
        logs.rows.leave(row);
        return Err(error);
    }
    control.row(row).log.set_synced(number, log.length);
    Ok((log, items))
}

/// A failed compaction loses nothing, and is tried again once the logs have grown by half.
fn run_quietly(reader: &Reader, is_due: impl Fn(&Control) -> bool) {
    let control = &reader.pending.control;
    if is_due(control) {
        let failed = run(reader, || is_due(control), &mut |_| Ok(())).is_err();
        control.words().retry_at.store(if failed { control.words().logged.load(Acquire) / 2 * 3 } else { 0 }, Release);
    }
}

/// Compacts if the logs hold more than `times` the size, and `slacks` of garbage besides.
fn run_beyond(reader: &Reader, times: u64, slacks: u64) {
    run_quietly(reader, |control| {
        let allowed = control.head().size.saturating_mul(times).saturating_add(slacks * control.tuning().garbage_slack);
        control.words().logged.load(Acquire) > allowed.max(control.words().retry_at.load(Acquire))
    });
}

pub fn after_shrinking(reader: &Reader) {
    reader.pending.control.words().retry_at.store(0, Release);
    run_beyond(reader, 2, 1);
}

/// A large file is the keeper's to compact; a writer steps in only if no keeper does.
pub fn after_writing(reader: &Reader) {
    let control = &reader.pending.control;
    let slack = OVERWRITE_SLACK * control.tuning().garbage_slack;
    run_beyond(reader, if control.head().size <= slack { 3 } else { 6 }, OVERWRITE_SLACK);
    if control.words().logged.load(Acquire) > slack && !control.has_notice(notice::RINGS) {
        let _ = slots::rings_or_create(control);
    }
}

/// After a large hole, has the keeper count the live bytes at its next visit.
pub fn after_punching(control: &Control, len: u64) {
    if len >= control.tuning().garbage_slack {
        control.set_notice(notice::SURVEY, true);
        let _ = slots::rings_or_create(control);
    }
}

/// For a writer that leaves. Each opener that reads pays for the whole index, as this one has.
pub fn if_fragmented(reader: &Reader) {
    let Pending { control, members, .. } = &reader.pending;
    if !members.is_writer() || control.host.is_shared || control.is_gone() {
        return;
    }
    let words = control.words();
    run_quietly(reader, |control| {
        let size = control.head().size;
        reader.indexed_items() > SPARE_ITEMS + size / BYTES_PER_ITEM
            && size <= OVERWRITE_SLACK * control.tuning().garbage_slack
            && words.logged.load(Acquire) > words.retry_at.load(Acquire)
    });
}

/// The last writer's part. No keeper sees a file that is only ever open for a moment.
pub fn before_leaving(reader: &Reader) {
    let control = &reader.pending.control;
    run_quietly(reader, |_| {
        control.head().size == 0 && control.words().logged.load(Acquire) > control.tuning().garbage_slack / 16
    });
    if control.host.is_shared {
        after_shrinking(reader);
    }
    if !control.host.is_shared || control.has_notice(notice::SURVEY) {
        let _ = if_worthwhile(reader);
    }
    if_scattered(reader);
}

/// Sorts scattered writes once, where each reader would otherwise index them all and fetch them one by one.
fn if_scattered(reader: &Reader) {
    let (control, words) = (&reader.pending.control, reader.pending.control.words());
    let is_due = words.logged.load(Acquire) > words.next_sorting.load(Acquire).max(control.tuning().garbage_slack);
    if control.has_notice(notice::SCATTERED) && is_due && !control.has_notice(notice::DOOMED) {
        if reader.is_worth_sorting(false) == Ok(true) {
            run_quietly(reader, |_| true);
        }
        words.next_sorting.store(words.logged.load(Acquire) / 16 * 17, Release);
    }
    control.set_notice(notice::SCATTERED, false);
}

/// The keeper's part. In a file with holes the size says little, so now and then it counts.
pub fn if_worthwhile(reader: &Reader) -> Result<()> {
    run_beyond(reader, 3, OVERWRITE_SLACK);
    let control = &reader.pending.control;
    let (words, slack) = (control.words(), control.tuning().garbage_slack);
    let (logged, was_asked) = (words.logged.load(Acquire), control.set_notice(notice::SURVEY, false));
    // A checkpoint in the making has holes too, and is not worth reading the index for.
    let is_due =
        logged > words.next_survey.load(Acquire).max(OVERWRITE_SLACK * slack) && logged < control.head().size / 4;
    if was_asked || is_due {
        words.next_survey.store(4 * logged, Release);
        if logged > 2 * reader.live_bytes()? + slack {
            return run(reader, || true, &mut |_| Ok(()))
                .or_else(|error| if error.errno() == Errno::BUSY { Ok(()) } else { Err(error) });
        }
    }
    Ok(())
}
