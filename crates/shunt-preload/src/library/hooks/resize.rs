//! Truncation and `fallocate`.

use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;
use shunt_log::{Error, LoggedFile, Result};

use super::classify::{flatten_first, on_logged, suspect};
use super::write::too_large;
use crate::library::process::section;
use crate::library::runtime::call::{Call, Name, Reply, borrow};

pub fn truncate(call: &Call) -> Reply {
    let (Ok(size), Some(name)) = (u64::try_from(call.long(1)), suspect(Name::here(call, 0, true))) else {
        return Ok(None);
    };
    rustix::fs::accessat(name.dir, name.path, Access::WRITE_OK, AtFlags::EACCESS)?;
    section::enter(|process| {
        let resized = process.with_found(name, |found| {
            let file = found.attach()?;
            if file.is_duplicate() {
                return process
                    .flatten(rustix::fd::AsFd::as_fd(&found.handle), &file, "it is a copy of a placeholder")
                    .map(|()| None);
            }
            resize(&file, size)?;
            let _ = file.stamp_now(&found.handle);
            Ok(Some(0))
        });
        resized.map(Option::flatten)
    })
}

pub fn ftruncate(call: &Call) -> Reply {
    let Ok(size) = u64::try_from(call.long(1)) else { return Ok(None) };
    on_logged(call.int(0), |_, description| {
        if !description.can_write {
            return Err(Errno::INVAL.into());
        }
        resize(&description.file, size)?;
        description.note_change(borrow(call.int(0)));
        Ok(Some(0))
    })
}

fn resize(file: &LoggedFile, size: u64) -> Result<()> {
    file.truncate(size).map_err(|error| if error == Error::Os(Errno::FBIG) { too_large(size) } else { error })
}

/// No space is set aside, because a log cannot know how much it will need.
pub fn fallocate(call: &Call) -> Reply {
    const KEEP_SIZE: i32 = libc::FALLOC_FL_KEEP_SIZE;
    let (fd, mode) = (call.int(0), call.int(1));
    let (Ok(start), Ok(len @ 1..)) = (u64::try_from(call.long(2)), u64::try_from(call.long(3))) else {
        return Ok(None);
    };
    let zeroes = match mode & !KEEP_SIZE {
        0 => false,
        libc::FALLOC_FL_ZERO_RANGE => true,
        libc::FALLOC_FL_PUNCH_HOLE if mode & KEEP_SIZE != 0 => true,
        libc::FALLOC_FL_PUNCH_HOLE => return Ok(None),
        _ => return flatten_first(fd, "fallocate rearranges its blocks"),
    };
    on_logged(fd, |_, description| {
        let (file, end) = (&description.file, start + len);
        if !description.can_write {
            return Err(Errno::BADF.into());
        }
        if mode & KEEP_SIZE == 0 && end > file.max_size() {
            return Err(too_large(end));
        }
        if zeroes {
            file.punch_hole(start, end)?;
        }
        if mode & KEEP_SIZE == 0 && end > file.size()? {
            file.grow(end)?;
        }
        Ok(Some(0))
    })
}
