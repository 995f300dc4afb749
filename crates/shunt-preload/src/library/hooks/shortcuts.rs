//! What the hooks of the commonest calls come to in a [calm] process. A system call pushes this code out of the
//! processor's caches, so its length is what a call costs.

use rustix::io::Errno;
use shunt_log::buffer::MAX_BUFFERED_WRITE;
use shunt_log::may_be_placeholder;
use syscalls::Sysno;

use super::classify::{DEVICES, size_of_new};
use super::{landing, unknown};
use crate::library::process::calm;
use crate::library::process::descriptors::CalmSlot;
use crate::library::process::usage::{self, Usage};
use crate::library::runtime::call::{Call, Reply, seldom};
use crate::protocol::FSTATAT;

/// It gets the process's [`calm::state`]. `None` leaves the call to its hook: nothing has happened that could not again.
pub type Shortcut = fn(&Call, u64) -> Option<Reply>;

pub const ROWS: &[(Sysno, Shortcut)] = &[
    (Sysno::openat, open_to_read),
    (Sysno::close, close),
    (Sysno::read, read),
    (Sysno::pread64, pread),
    (Sysno::write, write),
    (Sysno::pwrite64, pwrite),
    (Sysno::fcntl, fcntl),
    (Sysno::fstat, fstat),
    (FSTATAT, fstatat),
    (Sysno::statx, statx),
];

#[inline(always)]
fn close(call: &Call, _state: u64) -> Option<Reply> {
    CalmSlot::of(call.int(0))?.forget();
    usage::forget_one(call.int(0));
    Some(Ok(None))
}

#[inline(always)]
fn read(call: &Call, state: u64) -> Option<Reply> {
    // A buffer could take its position over meanwhile.
    if usage::if_calm(call.int(0)).is_some_and(Usage::is_alone) { None } else { pread(call, state) }
}

#[inline(always)]
fn pread(call: &Call, state: u64) -> Option<Reply> {
    let slot = CalmSlot::of(call.int(0))?;
    if !slot.is_plain() {
        (slot.is_fresh_and_no_device() && has_plain_size(call.int(0), state)).then(|| slot.set_plain())?;
    }
    usage::if_calm(call.int(0)).inspect(|usage| usage.end_run());
    Some(Ok(None))
}

/// Another thread that finds the file logged ends the calm before it moves the position.
#[inline(always)]
fn has_plain_size(fd: i32, state: u64) -> bool {
    size_of_new(fd).is_some_and(|size| !may_be_placeholder(libc::S_IFREG, size)) && calm::is_still(state)
}

#[inline(always)]
fn write(call: &Call, state: u64) -> Option<Reply> {
    write_plainly(call, state, None)
}

#[inline(always)]
fn pwrite(call: &Call, state: u64) -> Option<Reply> {
    write_plainly(call, state, Some(call.long(3).try_into().ok()?))
}

#[inline(always)]
fn fcntl(call: &Call, _state: u64) -> Option<Reply> {
    let is_harmless = matches!(call.int(1), libc::F_GETFD | libc::F_SETFD | libc::F_GETFL);
    CalmSlot::of(call.int(0)).filter(|_| is_harmless).map(|_| Ok(None))
}

#[inline(always)]
fn fstat(call: &Call, state: u64) -> Option<Reply> {
    look(&call.instead(Sysno::fstat, [call.word(0), call.word(1)]), state, libc::AT_EMPTY_PATH)
}

#[inline(always)]
fn fstatat(call: &Call, state: u64) -> Option<Reply> {
    let call = call.instead(FSTATAT, [call.word(0), call.word(1), call.word(2), call.word(3)]);
    look(&call, state, call.int(3))
}

#[inline(always)]
fn statx(call: &Call, state: u64) -> Option<Reply> {
    // What is not asked for may be stale.
    let mask = call.word(3) | libc::STATX_TYPE as usize;
    let call = call.instead(Sysno::statx, [call.word(0), call.word(1), call.word(2), mask, call.word(4)]);
    look(&call, state, call.int(2))
}

/// For a call of the `stat` family.
#[inline(always)]
fn look(call: &Call, state: u64, flags: i32) -> Option<Reply> {
    let fd = call.int(0);
    let slot = if fd == libc::AT_FDCWD { None } else { Some(CalmSlot::of(fd)?) };
    let is_of_descriptor = flags & libc::AT_EMPTY_PATH != 0;
    if flags & !unknown::STAT != 0 {
        return None;
    }
    usage::if_calm(fd).filter(|_| is_of_descriptor).inspect(|usage| usage.end_run());
    let path = match call.perform_stat()? {
        Err(errno) => return Some(Err(errno)),
        Ok((mode, size, _)) if seldom(may_be_placeholder(libc::S_IFREG, size)) && may_be_placeholder(mode, size) => {
            return None;
        }
        Ok(_) if seldom(!calm::is_still(state)) => return None,
        Ok((.., path)) => path,
    };
    // With a path, the flag means nothing.
    if let Some(slot) = slot.filter(|slot| is_of_descriptor && slot.is_fresh() && path.is_empty()) {
        slot.set_plain();
    }
    Some(Ok(Some(0)))
}

/// For a write that cannot begin buffering. `offset` is `None` for the descriptor's position.
#[inline(always)]
fn write_plainly(call: &Call, state: u64, offset: Option<u64>) -> Option<Reply> {
    let (fd, len) = (call.int(0), call.word(2));
    let (slot, usage) = (CalmSlot::of(fd).filter(|slot| slot.is_plain())?, usage::if_calm(fd)?);
    if usage.is_known_to_be_no_file() {
        return Some(Ok(None));
    }
    // No buffer takes the position over while the call may be moving it, but one may have just before.
    let in_kernel = if offset.is_none() && usage.is_alone() { Some(usage.enter_kernel()) } else { None };
    if usage.has_long_run() || !slot.is_plain() {
        return None;
    }
    if (1..=MAX_BUFFERED_WRITE).contains(&len) {
        usage.count_write(offset.or_else(|| usage.take_sought()), len, false, |_| false);
    } else {
        usage.end_run();
    }
    if offset.is_none() && in_kernel.is_none() {
        return Some(Ok(None));
    }
    let written = call.wait();
    if !calm::is_still(state) {
        landing::note_change(fd);
    }
    Some(written.map(Some))
}

/// Whether it is a placeholder is left to its first use. That is mostly an `fstat`, which tells for nothing.
#[inline(always)]
fn open_to_read(call: &Call, _state: u64) -> Option<Reply> {
    const CHANGING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
    if call.int(2) & (CHANGING | !unknown::OPEN) != 0 {
        return None;
    }
    let (fd, path) = match call.wait_for_open() {
        // Someone has a lease on it, or the library may have a descriptor to spare.
        Err(Errno::AGAIN | Errno::MFILE) => return None,
        Err(errno) => return Some(Err(errno)),
        Ok(opened) => opened,
    };
    usage::forget_one(fd);
    if let Some(slot) = CalmSlot::of(fd).or_else(|| CalmSlot::make(fd)) {
        match call.int(2) & (libc::O_PATH | libc::O_DIRECTORY) {
            0 => slot.set_fresh(seldom(path.starts_with(DEVICES))),
            _ => slot.set_plain(),
        }
    }
    Some(Ok(Some(fd as usize)))
}
