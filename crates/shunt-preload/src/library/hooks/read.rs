//! Reads and seeks.

use alloc::vec::Vec;

use rustix::fd::BorrowedFd;
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use syscalls::Sysno;

use super::classify::{may_be_logged, on_logged};
use super::landing::{Need, in_case_of_flattening, through_kernel};
use super::vectors::Vectors;
use crate::library::process::description::Description;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::{job, usage};
use crate::library::runtime::call::{Call, MAX_TRANSFER, Reply};
use crate::protocol::stats::Counter;

/// Trying a buffer takes memory for each of its pages.
const LONGEST_TO_TRY: usize = 256 << 10;

pub fn read(call: &Call) -> Reply {
    read_into(call, None)
}

pub fn pread(call: &Call) -> Reply {
    u64::try_from(call.long(3)).map_or(Ok(None), |offset| read_into(call, Some(offset)))
}

#[inline]
fn read_into(call: &Call, offset: Option<u64>) -> Reply {
    let fd = call.int(0);
    if !may_be_logged(fd)? {
        return through_kernel(call, offset.is_none(), Some(Need::Bytes));
    }
    let (address, len) = (call.word(1), call.word(2).min(MAX_TRANSFER));
    if let Some(description) = descriptors::use_logged(fd).filter(|description| description.can_read)
        && len <= LONGEST_TO_TRY
        && let Ok(buffer) = call.bytes_mut(address, len)
        && description.try_read(offset, buffer)
    {
        job::count(&[(Counter::Reads, 1), (Counter::BytesRead, buffer.len()), (Counter::CallsSaved, 1)]);
        return Ok(Some(buffer.len()));
    }
    in_case_of_flattening(fd)?;
    let count = on_logged(fd, |file, base| read_parts(call, file, base, offset, &[(address, len)]))?;
    count.map_or_else(|| through_kernel(call, offset.is_none(), Some(Need::Bytes)), |count| Ok(Some(count)))
}

pub fn readv(call: &Call) -> Reply {
    in_case_of_flattening(call.int(0))?;
    let count = on_logged(call.int(0), |file, base| {
        let vectors = Vectors::of(call)?;
        read_parts(call, file, base, vectors.offset, &vectors.parts().collect::<Result<Vec<_>, _>>()?)
    })?;
    count.map_or_else(|| through_kernel(call, !call.is(Sysno::preadv), Some(Need::Bytes)), |count| Ok(Some(count)))
}

/// Each part is an address and a length. What lies beyond the file's end need be no memory, and is not touched if it is much.
fn read_parts(
    call: &Call,
    file: &Description,
    base: BorrowedFd<'_>,
    offset: Option<u64>,
    parts: &[(usize, usize)],
) -> shunt_log::Result<usize> {
    if !file.can_read {
        return Err(Errno::BADF.into());
    }
    let first = |mut room: usize| {
        let cut = |&(address, len): &(usize, usize)| {
            let len = len.min(room);
            room -= len;
            call.bytes_mut(address, len)
        };
        parts.iter().map(cut).collect::<Result<Vec<_>, _>>()
    };
    let len = parts.iter().map(|(_, len)| len).sum();
    let mut buffers = match (len <= LONGEST_TO_TRY).then(|| first(len)) {
        Some(Ok(whole)) => whole,
        _ => {
            let start = offset.map_or_else(|| file.seek(base, SeekFrom::Current(0)), Ok)?;
            first(file.size(base)?.saturating_sub(start) as usize)?
        }
    };
    let count = file.read(base, offset, &mut buffers)?;
    job::count(&[(Counter::Reads, 1), (Counter::BytesRead, count)]);
    Ok(count)
}

pub fn lseek(call: &Call) -> Reply {
    let (fd, offset) = (call.int(0), call.long(1));
    let to = match call.int(2) {
        libc::SEEK_SET => Some(SeekFrom::Start(offset as u64)),
        libc::SEEK_CUR => Some(SeekFrom::Current(offset)),
        libc::SEEK_END => Some(SeekFrom::End(offset)),
        libc::SEEK_DATA => Some(SeekFrom::Data(offset as u64)),
        libc::SEEK_HOLE => Some(SeekFrom::Hole(offset as u64)),
        _ => None,
    };
    if !may_be_logged(fd)? {
        return seek_plain(call, to);
    }
    let to = to.ok_or(Errno::INVAL)?;
    if let Some(offset) = descriptors::use_logged(fd).and_then(|file| file.try_seek(to)) {
        job::count(&[(Counter::CallsSaved, 1)]);
        return Ok(Some(offset as usize));
    }
    in_case_of_flattening(fd)?;
    let offset = on_logged(fd, |file, base| Ok(file.seek(base, to)? as usize))?;
    offset.map_or_else(|| seek_plain(call, Some(to)), |offset| Ok(Some(offset)))
}

#[inline]
fn seek_plain(call: &Call, to: Option<SeekFrom>) -> Reply {
    let fd = call.int(0);
    if descriptors::kind(fd) == Kind::Buffered
        && let Some(offset) = descriptors::use_buffered(fd).and_then(|buffer| buffer.try_seek(to?))
    {
        job::count(&[(Counter::CallsSaved, 1)]);
        return Ok(Some(offset as usize));
    }
    if let (Some(SeekFrom::Start(offset)), Some(usage)) = (to, usage::if_used(fd)) {
        usage.note_seek(offset);
    }
    through_kernel(
        call,
        true,
        (!matches!(to, Some(SeekFrom::Start(_) | SeekFrom::Current(_)))).then_some(Need::Attributes),
    )
}
