//! Writes to files that are not logged. A run of small ones gets their descriptor a buffer.

use rustix::io::Errno;
use shunt_log::Error;
use shunt_log::buffer::{Buffer, MAX_BUFFERED_WRITE, Place, Taking};

use super::hosts::Written;
use super::landing::{self, Need, through_kernel, through_kernel_by};
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::{self, job};
use crate::library::process::state::{explain, reserve_for_landing};
use crate::library::process::strides::Step;
use crate::library::process::usage::{self, Usage};
use crate::library::process::{buffering, minder, section, tally};
use crate::library::runtime::call::{Call, Name, Reply, borrow};
use crate::protocol::stats::Counter;

/// Accepts a write without a system call, or returns false. `offset` is `None` for the descriptor's position.
#[inline(always)]
pub fn try_write(fd: i32, offset: Option<u64>, parts: &[&[u8]]) -> bool {
    let len = parts.iter().map(|part| part.len()).sum();
    let Some(buffer) = descriptors::use_buffered(fd) else { return false };
    let Some(place) = place(&buffer, offset) else { return false };
    let followed =
        if job().shared.is_empty() { None } else { usage::if_used(fd).zip(offset.or_else(|| buffer.position())) };
    let is_accepted = (1..=MAX_BUFFERED_WRITE).contains(&len)
        && followed.is_none_or(|(usage, offset)| usage.strides.step_to(offset, len) != Step::Leap)
        && buffer.try_write(place, parts, len);
    if is_accepted {
        if let Some((usage, offset)) = followed {
            usage.strides.follow(offset, len);
        }
        job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len), (Counter::CallsSaved, 1)]);
        tally::count_buffered(fd);
    }
    is_accepted
}

/// For a write that no buffer takes.
pub fn write_past(call: &Call, offset: Option<u64>) -> Reply {
    write(call, offset, None, || None::<[&[u8]; 0]>)
}

/// For any other write. Its `parts` are asked for only if a buffer is to take them, which it cannot without their `len`.
#[inline(always)]
pub fn write<'a, P: AsRef<[&'a [u8]]>>(
    call: &Call,
    offset: Option<u64>,
    len: Option<usize>,
    parts: impl FnOnce() -> Option<P>,
) -> Reply {
    let fd = call.int(0);
    if usage::if_used(fd).is_some_and(Usage::is_known_to_be_no_file) {
        return Ok(None);
    }
    let shared = if job().shared.is_empty() { None } else { Written::by(call) };
    let is_on_network = shared.is_some_and(|file| file.store.is_on_network);
    if let Some(len @ 1..=MAX_BUFFERED_WRITE) = len {
        let likely = offset.or_else(|| usage::if_used(fd)?.take_sought());
        let is_due = |usage: &Usage| {
            usage.count_write(likely, len, is_on_network, |lanes| is_urged(fd, lanes)) && may_begin(fd, usage)
        };
        let is_buffered = descriptors::kind(fd) == Kind::Buffered;
        if is_buffered && shared.is_some() {
            follow(fd, offset, len);
        }
        if (is_buffered || usage::of(fd).is_some_and(is_due))
            && let Some(parts) = parts()
            && write_in_section(fd, shared, (offset, likely), parts.as_ref())?
        {
            job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len)]);
            tally::count_buffered(fd);
            return Ok(Some(len));
        }
    } else {
        usage::end_run(fd);
    }
    match (shared.filter(|file| !file.is_free()), offset.zip(len)) {
        (Some(file), _) => write_by_right(call, file, offset, len),
        (None, Some((offset, len))) => landing::write_at(call, offset..offset + len as u64),
        (None, None) => through_kernel(call, offset.is_none(), Some(Need::Change)),
    }
}

/// Between hosts, a buffered descriptor's strides tell which rights it will need.
#[inline(never)]
fn follow(fd: i32, offset: Option<u64>, len: usize) {
    if let Some((usage, offset)) = usage::if_used(fd).zip(place_in_file(fd, offset)) {
        usage.strides.follow(offset, len);
    }
}

#[inline]
fn place_in_file(fd: i32, offset: Option<u64>) -> Option<u64> {
    offset.or_else(|| descriptors::use_buffered(fd)?.position())
}

#[inline(never)]
fn write_by_right(call: &Call, file: Written, offset: Option<u64>, len: Option<usize>) -> Reply {
    through_kernel_by(call, offset.is_none(), Some(Need::Change), Some(&|| file.write(call, offset, len)))
}

/// `None` for an append that names an offset, which must not move the position.
#[inline(always)]
fn place(buffer: &Buffer, offset: Option<u64>) -> Option<Place> {
    if buffer.appends {
        offset.is_none().then_some(Place::End)
    } else {
        Some(offset.map_or(Place::Position, Place::Offset))
    }
}

#[inline(always)]
fn is_eager() -> bool {
    job().config.stores.iter().any(|store| store.is_eager)
}

#[inline(always)]
fn is_urged(fd: i32, too_few_lanes: usize) -> bool {
    too_few_lanes == 0 && is_eager()
        || landing::board_with(fd).is_some_and(|(board, inode)| board.lane_count(inode) >= too_few_lanes)
}

#[cold]
fn may_begin(fd: i32, usage: &Usage) -> bool {
    // With `--stats`, a section finds out why not.
    let may_begin = landing::could_be_buffered(fd) || tally::is_wanted();
    if !may_begin {
        usage.refuse_for_good();
    }
    // The first section makes a stack, which stays. The write must not fail for want of either.
    let has_memory = || reserve_for_landing().and_then(|()| section::enter(|_| Ok(())));
    may_begin && has_memory().inspect_err(|_| usage.refuse()).is_ok()
}

/// Returns false if the write is left to the kernel.
#[cold]
fn write_in_section(
    fd: i32,
    shared: Option<Written>,
    offsets: (Option<u64>, Option<u64>),
    parts: &[&[u8]],
) -> Result<bool, Errno> {
    // A lease can run out while a ring lands, and a plain write would put its writer out of step with the others.
    match offer(fd, shared, offsets, parts)? {
        Taking::Forbidden => offer(fd, shared, offsets, parts),
        taking => Ok(taking),
    }
    .map(|taking| taking == Taking::Accepted)
}

/// A write at the position is `likely` to go where a seek has just led.
fn offer(
    fd: i32,
    shared: Option<Written>,
    (offset, likely): (Option<u64>, Option<u64>),
    parts: &[&[u8]],
) -> Result<Taking, Errno> {
    let Some(usage) = usage::of(fd) else { return Ok(Taking::Declined) };
    let end = || buffering::close(fd).map(|()| Taking::Ended);
    let len = parts.iter().map(|part| part.len()).sum();
    section::enter(|process| {
        let shifts = |offset| descriptors::use_buffered(fd).is_some_and(|buffer| buffer.shifts_stride(offset, len));
        let leaves_partners = |file: Written| {
            usage.strides.has_leapt() || file.store.is_on_network && place_in_file(fd, offset).is_some_and(shifts)
        };
        // They are about to do the same. Asking first would make their hosts land alone, write by write.
        if shared.is_some_and(leaves_partners) {
            buffering::land_by(fd, Buffer::leave_partners)?;
        }
        let ask = || {
            let file = shared.filter(|_| landing::could_be_buffered(fd));
            file.map_or(Ok(Some(None)), |file| file.right_to_buffer(place_in_file(fd, offset), len))
        };
        let mut right = ask();
        if matches!(right, Ok(Some(_))) && descriptors::kind(fd) != Kind::Buffered {
            // A part is let go meanwhile, or other hosts would wait for theirs until the ring is set up.
            let kept = Some(right).filter(|_| !shared.is_some_and(|file| file.store.is_on_network && !file.appends()));
            let why = match () {
                _ if is_eager() => "--eager",
                _ if landing::board_with(fd).is_some() => "several descriptors write it",
                _ => "a run of small writes",
            };
            let pattern = likely.map(|offset| usage.pattern(offset, len)).unwrap_or_default();
            process.begin_buffering(fd, usage, pattern, offset.is_none(), why);
            right = kept.unwrap_or_else(ask);
        }
        let _permit = match right {
            Ok(Some(permit)) => permit,
            Ok(None) => {
                usage.refuse();
                minder::note_plain(borrow(fd), "other hosts keep using the same bytes, or cannot be reached");
                return end();
            }
            Err(_) => return Ok(Taking::Declined),
        };
        let Some(buffer) = descriptors::use_buffered(fd).map(|buffer| buffer.share()) else {
            return Ok(Taking::Declined);
        };
        let (Some(place), quiet) = (place(&buffer, offset), usage.quiet_since()) else {
            usage.refuse();
            return end();
        };
        let may_keep_position = || quiet.is_some() && usage.quiet_since() == quiet && usage.has_own_position();
        match tally::time_landing(borrow(fd), || buffer.write(borrow(fd), place, parts, may_keep_position)) {
            Ok(taking @ (Taking::Accepted | Taking::Forbidden)) => Ok(taking),
            Ok(Taking::Declined) if place != Place::Position || usage.has_own_position() => Ok(Taking::Declined),
            // Another host has had its turn.
            Ok(Taking::Ended) if shared.is_some() && buffer.has_paid() => {
                usage.resume_run();
                end()
            }
            Ok(_) | Err(Error::Os(Errno::MFILE)) => end(),
            Err(error) => Err(explain(Name::of(borrow(fd)), &error)),
        }
    })
}
