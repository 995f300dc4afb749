//! Writes.

use alloc::vec::Vec;

use rustix::fd::BorrowedFd;
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::process::Resource;
use shunt_log::buffer::MAX_BUFFERED_WRITE;
use shunt_log::{At, looks_like_placeholder};

use super::buffered;
use super::classify::{flatten_first, may_be_logged, on_logged};
use super::landing::in_case_of_flattening;
use super::vectors::Vectors;
use crate::library::process::description::Description;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job;
use crate::library::runtime::call::{Call, MAX_TRANSFER, Reply, borrow};
use crate::library::runtime::signals;
use crate::protocol::stats::Counter;

/// The loader opens libraries itself, before any hook exists.
const ELF_MAGIC: &[u8] = b"\x7fELF";
const FEW_PARTS: usize = 8;

pub fn write(call: &Call) -> Reply {
    write_from(call, None)
}

pub fn pwrite(call: &Call) -> Reply {
    u64::try_from(call.long(3)).map_or(Ok(None), |offset| write_from(call, Some(offset)))
}

#[inline(always)]
fn write_from(call: &Call, offset: Option<u64>) -> Reply {
    let may_fit = descriptors::kind(call.int(0)) == Kind::Buffered && call.word(2) <= MAX_BUFFERED_WRITE;
    match may_fit.then(|| call.bytes(call.word(1), call.word(2)).ok()).flatten() {
        Some(data) if buffered::try_write(call.int(0), offset, &[data]) => Ok(Some(data.len())),
        _ => write_otherwise(call, offset),
    }
}

#[inline(never)]
fn write_otherwise(call: &Call, offset: Option<u64>) -> Reply {
    let (fd, len) = (call.int(0), call.word(2).min(MAX_TRANSFER));
    if !may_be_logged(fd)? {
        return buffered::write(call, offset, Some(len), || call.bytes(call.word(1), len).ok().map(|data| [data]));
    }
    let data = call.bytes(call.word(1), len);
    if let Some(len) = data.ok().and_then(|data| try_write(fd, offset, &[data])) {
        return Ok(Some(len));
    }
    write_parts(fd, offset, 0, || Ok([data?]))?.map_or_else(|| buffered::write_past(call, offset), |len| Ok(Some(len)))
}

pub fn writev(call: &Call) -> Reply {
    let (fd, vectors) = (call.int(0), Vectors::of(call));
    let offset = vectors.as_ref().ok().and_then(|all| all.offset);
    let few = vectors.as_ref().ok().filter(|all| (1..=FEW_PARTS).contains(&all.count) && all.flags == 0);
    let room = &mut [&[][..]; FEW_PARTS];
    if !may_be_logged(fd)? {
        let len = few.and_then(|few| few.len().ok());
        let may_fit = descriptors::kind(fd) == Kind::Buffered && len.is_some_and(|len| len <= MAX_BUFFERED_WRITE);
        if may_fit && few.and_then(|few| few.bytes_in(room)).is_some_and(|all| buffered::try_write(fd, offset, all)) {
            return Ok(len);
        }
        return buffered::write(call, offset, len, || few?.bytes_in(room));
    }
    let written = match (few.and_then(|few| try_write(fd, offset, few.bytes_in(room)?)), vectors) {
        (Some(len), _) => Some(len),
        (None, Ok(all)) => write_parts(fd, offset, all.flags, || all.bytes().collect::<Result<Vec<_>, _>>())?,
        (None, Err(errno)) => on_logged(fd, |_, _| Err(errno.into()))?,
    };
    written.map_or_else(|| buffered::write_past(call, offset), |len| Ok(Some(len)))
}

#[inline(always)]
fn try_write(fd: i32, offset: Option<u64>, parts: &[&[u8]]) -> Option<usize> {
    let description = descriptors::use_logged(fd)?;
    let is_ordinary = description.can_write && !description.is_synchronous && !parts[0].starts_with(ELF_MAGIC);
    if !is_ordinary
        || looks_like_placeholder(parts[0])
        || !description.try_write(at(offset, description.appends()), parts)
    {
        return None;
    }
    let len = parts.iter().map(|part| part.len()).sum();
    job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len), (Counter::CallsSaved, 1)]);
    Some(len)
}

/// Where a write goes that names `offset`, or none. Linux lets `O_APPEND` overrule it.
#[inline(always)]
fn at(offset: Option<u64>, appends: bool) -> At {
    if appends { At::End { moves: offset.is_none() } } else { offset.map_or(At::Position, At::Offset) }
}

fn write_parts<'a, P: AsRef<[&'a [u8]]>>(
    fd: i32,
    offset: Option<u64>,
    flags: i32,
    parts: impl Fn() -> Result<P, Errno>,
) -> Reply {
    in_case_of_flattening(fd)?;
    let mut start = 0;
    let written = on_logged(fd, |file, base| {
        let parts = if file.can_write { parts()? } else { return Err(Errno::BADF.into()) };
        let (parts, len) = (parts.as_ref(), parts.as_ref().iter().map(|part| part.len() as u64).sum::<u64>());
        if offset.is_some_and(|offset| i64::try_from(offset + len).is_err()) {
            return Err(Errno::INVAL.into());
        }
        let at = at(offset, flags & libc::RWF_APPEND != 0 || file.appends() && flags & libc::RWF_NOAPPEND == 0);
        let len = file.write(base, at, parts).inspect_err(|error| {
            start = if error.errno() == Errno::FBIG { place(file, base, at, 0).unwrap_or(0) } else { 0 };
        })?;
        let why_plain = match parts {
            [whole] if looks_like_placeholder(whole) => Some("it is a placeholder of another store"),
            _ if len > 0 && starts_as_program(file, base, at, parts, len) == Ok(true) => {
                Some("it is a program or a library")
            }
            _ => None,
        };
        Ok((len, file.is_synchronous, why_plain))
    });
    let Some((len, is_synchronous, why_plain)) = check_limit(written, start + 1)? else { return Ok(None) };
    job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len)]);
    // Each is a step of its own, so that the write is not made again with it.
    if is_synchronous || flags & (libc::RWF_SYNC | libc::RWF_DSYNC) != 0 {
        on_logged(fd, |file, base| file.sync(base))?.map_or_else(|| rustix::fs::fsync(borrow(fd)), Ok)?;
    }
    if let Some(why) = why_plain {
        // Failing that, it is whole in its logs.
        let _ = flatten_first(fd, why);
    }
    Ok(Some(len))
}

/// The offset of a write that has just put `len` bytes `at` a place.
fn place(file: &Description, base: BorrowedFd<'_>, at: At, len: usize) -> shunt_log::Result<u64> {
    match at {
        At::Offset(offset) => Ok(offset),
        At::Position => Ok(file.seek(base, SeekFrom::Current(0))?.saturating_sub(len as u64)),
        At::End { .. } => Ok(file.size(base)?.saturating_sub(len as u64)),
    }
}

fn starts_as_program(
    file: &Description,
    base: BorrowedFd<'_>,
    at: At,
    parts: &[&[u8]],
    len: usize,
) -> shunt_log::Result<bool> {
    let written = || parts.iter().flat_map(|part| part.iter());
    let fits = |&start: &usize| ELF_MAGIC[start..].iter().zip(written()).all(|(wanted, byte)| wanted == byte);
    let Some(start) = (0..ELF_MAGIC.len()).find(fits) else { return Ok(false) };
    let mut head = [0; ELF_MAGIC.len()];
    Ok(place(file, base, at, len)? == start as u64
        && file.read(base, Some(0), &mut [&mut head]).map(|_| head)? == ELF_MAGIC)
}

/// Adds the signal that comes with EFBIG, if the process's own limit is what forbids `size`.
pub fn check_limit<T>(outcome: Result<T, Errno>, size: u64) -> Result<T, Errno> {
    outcome.inspect_err(|&errno| {
        if errno == Errno::FBIG && rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit)
        {
            signals::raise(libc::SIGXFSZ);
        }
    })
}
