//! Writes.

use alloc::vec::Vec;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::process::Resource;
use shunt_log::{Error, Result};

use super::classify::{classify, on_logged};
use super::vectors::Vectors;
use crate::library::process::description::Description;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::state::Process;
use crate::library::process::{job, plain};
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

#[inline]
fn may_write_logged(fd: i32) -> core::result::Result<bool, Errno> {
    match classify(fd) {
        Kind::Private => return Err(Errno::BADF),
        Kind::Logged => return Ok(true),
        Kind::Unwritten => plain::note_write(fd),
        Kind::Plain | Kind::Unknown => {}
    }
    Ok(false)
}

#[inline(always)]
fn write_from(call: &Call, offset: Option<u64>) -> Reply {
    let fd = call.int(0);
    if !may_write_logged(fd)? {
        return Ok(None);
    }
    let data = call.bytes(call.word(1), call.word(2)).map(|all| &all[..all.len().min(MAX_TRANSFER)]);
    if let Some(len) = data.ok().and_then(|data| try_write(fd, offset, &[data])) {
        return Ok(Some(len));
    }
    on_logged(fd, |process, description| write_parts(process, fd, description, offset, 0, &[data?]))
}

pub fn writev(call: &Call) -> Reply {
    let fd = call.int(0);
    if !may_write_logged(fd)? {
        return Ok(None);
    }
    let bytes = |part: core::result::Result<_, Errno>| part.and_then(|(address, len)| call.bytes(address, len));
    if let Ok(vectors @ Vectors { count: 1..=FEW_PARTS, flags: 0, .. }) = Vectors::of(call) {
        let mut parts: [&[u8]; FEW_PARTS] = [&[]; FEW_PARTS];
        let gathered =
            vectors.parts().zip(&mut parts).try_for_each(|(part, place)| bytes(part).map(|data| *place = data));
        if let Some(len) = gathered.ok().and_then(|()| try_write(fd, vectors.offset, &parts[..vectors.count])) {
            return Ok(Some(len));
        }
    }
    on_logged(fd, |process, description| {
        let vectors = Vectors::of(call)?;
        let parts = vectors.parts().map(bytes).collect::<core::result::Result<Vec<_>, _>>()?;
        write_parts(process, fd, description, vectors.offset, vectors.flags, &parts)
    })
}

#[inline(always)]
fn try_write(fd: i32, offset: Option<u64>, parts: &[&[u8]]) -> Option<usize> {
    let description = descriptors::use_logged(fd)?;
    let is_ordinary = description.can_write && !description.is_synchronous && !parts[0].starts_with(ELF_MAGIC);
    if !is_ordinary
        || !description.file.try_write_parts(description.target(offset, description.position.appends()), parts)
    {
        return None;
    }
    let len = parts.iter().map(|part| part.len()).sum();
    job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len), (Counter::CallsSaved, 1)]);
    Some(len)
}

fn write_parts(
    process: &Process,
    fd: i32,
    description: &Description,
    offset: Option<u64>,
    flags: i32,
    parts: &[&[u8]],
) -> Result<Option<usize>> {
    let (file, mut len) = (&description.file, parts.iter().map(|part| part.len()).sum::<usize>());
    if !description.can_write {
        return Err(Errno::BADF.into());
    }
    if offset.is_some_and(|offset| i64::try_from(offset + len as u64).is_err()) {
        return Err(Errno::INVAL.into());
    }
    let appends = flags & libc::RWF_APPEND != 0 || description.position.appends() && flags & libc::RWF_NOAPPEND == 0;
    let target = description.target(offset, appends);
    let written_at = match file.write(target, parts) {
        // Linux writes what fits.
        Err(Error::Os(Errno::FBIG)) => {
            let start = match offset {
                _ if appends => file.size()?,
                Some(offset) => offset,
                None => file.seek(&description.position, SeekFrom::Current(0))?,
            };
            let room = file.max_size().saturating_sub(start) as usize;
            if room == 0 || room >= len {
                return Err(too_large(start + 1));
            }
            len = room;
            file.write(target, &first_bytes(parts, len))?
        }
        other => other?,
    };
    job::count(&[(Counter::Writes, 1), (Counter::BytesWritten, len)]);

    // The write has happened, so a flattening from here on must not have it made again.
    let finish = || {
        if len > 0 {
            description.note_change(borrow(fd));
        }
        if description.is_synchronous || flags & (libc::RWF_SYNC | libc::RWF_DSYNC) != 0 {
            description.sync(borrow(fd))?;
        }
        if len > 0 && starts_as_program(description, written_at, parts)? {
            // It is whole in its logs, and only loading it would fail.
            let _ = process.flatten_descriptor(fd, "it is a program or a library");
        }
        Ok(())
    };
    match finish() {
        Err(Error::Flattened) => rustix::fs::fsync(borrow(fd))?,
        other => other?,
    }
    Ok(Some(len))
}

fn starts_as_program(description: &Description, written_at: u64, parts: &[&[u8]]) -> Result<bool> {
    let written = parts.iter().flat_map(|part| part.iter());
    let fits = |rest: &[u8]| !rest.is_empty() && rest.iter().zip(written).all(|(wanted, byte)| wanted == byte);
    let mut head = [0; ELF_MAGIC.len()];
    Ok(ELF_MAGIC.get(written_at as usize..).is_some_and(fits)
        && description.file.read(0, &mut head).map(|_| head)? == ELF_MAGIC)
}

fn first_bytes<'a>(parts: &[&'a [u8]], mut len: usize) -> Vec<&'a [u8]> {
    let cut = |part: &&'a [u8]| {
        let kept = &part[..part.len().min(len)];
        len -= kept.len();
        kept
    };
    parts.iter().map(cut).collect()
}

/// EFBIG, and the signal that comes with it if the process's own limit is the cause.
pub fn too_large(size: u64) -> Error {
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
        signals::raise(libc::SIGXFSZ);
    }
    Errno::FBIG.into()
}
