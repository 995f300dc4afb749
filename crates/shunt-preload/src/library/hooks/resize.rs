//! Truncation and `fallocate`.

use rustix::fs::{Access, AtFlags, FallocateFlags};
use rustix::io::Errno;

use super::classify::{on_base, on_logged, suspect};
use super::write::check_limit;
use crate::library::runtime::call::{Call, Name, Reply};

pub fn truncate(call: &Call) -> Reply {
    let (Ok(size), Some(name)) = (u64::try_from(call.long(1)), suspect(Name::here(call, 0, true))) else {
        return Ok(None);
    };
    rustix::fs::accessat(name.dir, name.path, Access::WRITE_OK, AtFlags::EACCESS)?;
    let resized = on_base(name, |process, base| {
        process.stores.open(base, true)?.map(|file| file.resize(base, size).map(|()| 0)).transpose()
    });
    check_limit(resized, size)
}

pub fn ftruncate(call: &Call) -> Reply {
    let Ok(size) = u64::try_from(call.long(1)) else { return Ok(None) };
    let resized = on_logged(call.int(0), |file, base| {
        if file.can_write { file.resize(base, size).map(|()| 0) } else { Err(Errno::INVAL.into()) }
    });
    check_limit(resized, size)
}

pub fn fallocate(call: &Call) -> Reply {
    let mode = FallocateFlags::from_bits_retain(call.int(1) as u32);
    let (Ok(start), Ok(len @ 1..)) = (u64::try_from(call.long(2)), u64::try_from(call.long(3))) else {
        return Ok(None);
    };
    // The kernel refuses a hole that may change the size.
    if mode == FallocateFlags::PUNCH_HOLE {
        return Ok(None);
    }
    let allocated = on_logged(call.int(0), |file, base| {
        if file.can_write { file.allocate(base, mode, start..start + len).map(|()| 0) } else { Err(Errno::BADF.into()) }
    });
    check_limit(allocated, start + len)
}
