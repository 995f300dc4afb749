//! Reads and seeks.

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::classify::{may_be_logged, on_logged};
use super::vectors::Vectors;
use crate::library::process::description::Description;
use crate::library::process::{descriptors, job};
use crate::library::runtime::call::{Call, MAX_TRANSFER, Reply};
use crate::protocol::stats::Counter;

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
        return Ok(None);
    }
    let buffer =
        || call.bytes_mut(call.word(1), call.word(2)).map(|all| all.split_at_mut(all.len().min(MAX_TRANSFER)).0);
    if let Some(description) = descriptors::use_logged(fd).filter(|description| description.can_read)
        && let Ok(buffer) = buffer()
        && match offset {
            Some(offset) => description.file.try_read(offset, buffer),
            None => description.file.try_read_on(&description.position, buffer),
        }
    {
        job::count(&[(Counter::Reads, 1), (Counter::BytesRead, buffer.len()), (Counter::CallsSaved, 1)]);
        return Ok(Some(buffer.len()));
    }
    on_logged(fd, |_, description| read_with(description, offset, |at| description.file.read(at, buffer()?)))
}

pub fn readv(call: &Call) -> Reply {
    on_logged(call.int(0), |_, description| {
        let vectors = Vectors::of(call)?;
        read_with(description, vectors.offset, |at| {
            let mut done = 0;
            for part in vectors.parts() {
                let (address, len) = part?;
                let count = description.file.read(at + done as u64, call.bytes_mut(address, len)?)?;
                done += count;
                if count < len {
                    break;
                }
            }
            Ok(done)
        })
    })
}

fn read_with(
    description: &Description,
    offset: Option<u64>,
    mut read: impl FnMut(u64) -> shunt_log::Result<usize>,
) -> shunt_log::Result<Option<usize>> {
    let count = match offset {
        _ if !description.can_read => return Err(Errno::BADF.into()),
        Some(offset) => read(offset)?,
        None => description.file.read_on(&description.position, read)?,
    };
    job::count(&[(Counter::Reads, 1), (Counter::BytesRead, count)]);
    Ok(Some(count))
}

pub fn lseek(call: &Call) -> Reply {
    let (fd, offset) = (call.int(0), call.long(1));
    if !may_be_logged(fd)? {
        return Ok(None);
    }
    let to = match call.int(2) {
        libc::SEEK_SET => Some(SeekFrom::Start(offset as u64)),
        libc::SEEK_CUR => Some(SeekFrom::Current(offset)),
        libc::SEEK_END => Some(SeekFrom::End(offset)),
        libc::SEEK_DATA => Some(SeekFrom::Data(offset as u64)),
        libc::SEEK_HOLE => Some(SeekFrom::Hole(offset as u64)),
        _ => None,
    };
    let to = to.ok_or(Errno::INVAL)?;
    if let Some(offset) =
        descriptors::use_logged(fd).and_then(|description| description.file.try_seek(&description.position, to))
    {
        job::count(&[(Counter::CallsSaved, 1)]);
        return Ok(Some(offset as usize));
    }
    on_logged(fd, |_, description| Ok(Some(description.file.seek(&description.position, to)? as usize)))
}
