//! What the hooks of the commonest calls come to in a [calm] process. A system call pushes this code out of the
//! processor's caches, so each jump in it counts.

use rustix::io::Errno;
use shunt_log::buffer::MAX_BUFFERED_WRITE;
use shunt_log::may_be_placeholder;
use syscalls::Sysno;

use super::{landing, unknown};
use crate::library::process::descriptors::{self, CalmSlot};
use crate::library::process::{calm, usage};
use crate::library::runtime::call::{Call, Reply};
use crate::protocol::FSTATAT;

/// `None` leaves the call to its hook. Nothing has happened then that the hook could not do again.
#[inline(always)]
pub fn take(call: &Call) -> Option<Reply> {
    let (state, fd) = (calm::state()?, call.int(0));
    if call.is(FSTATAT) {
        look(call, state, call.int(3), Some(call.word(1)))
    } else if call.is(Sysno::read) || call.is(Sysno::pread64) {
        (CalmSlot::of(fd)?.is_plain() && !usage::may_be_written(fd)).then_some(Ok(None))
    } else if call.is(Sysno::write) {
        write(call, state)
    } else if call.is(Sysno::close) {
        CalmSlot::of(fd)?.forget();
        usage::forget_one(fd);
        Some(Ok(None))
    } else if call.is(Sysno::openat) {
        open_to_read(call)
    } else if call.is(Sysno::fcntl) {
        CalmSlot::of(fd).and(matches!(call.int(1), libc::F_GETFD | libc::F_SETFD | libc::F_GETFL).then_some(Ok(None)))
    } else if call.is(Sysno::fstat) {
        look(call, state, libc::AT_EMPTY_PATH, None)
    } else if call.is(Sysno::statx) {
        look(call, state, call.int(2), Some(call.word(1)))
    } else {
        None
    }
}

/// For a call of the `stat` family. All but `fstat` have the address of a `path`.
#[inline(always)]
fn look(call: &Call, state: u64, flags: i32, path: Option<usize>) -> Option<Reply> {
    let fd = call.int(0);
    let slot = if fd == libc::AT_FDCWD { None } else { Some(CalmSlot::of(fd)?) };
    let is_of_descriptor = flags & libc::AT_EMPTY_PATH != 0;
    if flags & !unknown::STAT != 0 || is_of_descriptor && usage::may_be_written(fd) {
        return None;
    }
    match call.perform_stat()? {
        Err(errno) => return Some(Err(errno)),
        Ok((mode, size)) if may_be_placeholder(mode, size) || !calm::is_still(state) => return None,
        Ok(_) => {}
    }
    // With a path, the flag means nothing.
    if let Some(slot) = slot.filter(|slot| is_of_descriptor && slot.is_fresh())
        && path.is_none_or(|path| path == 0 || call.load::<u8>(path, 0) == Ok(0))
    {
        slot.set_plain();
    }
    Some(Ok(Some(0)))
}

/// For a write that cannot begin buffering.
#[inline(always)]
fn write(call: &Call, state: u64) -> Option<Reply> {
    let fd = call.int(0);
    let (slot, usage) = (CalmSlot::of(fd).filter(|slot| slot.is_plain())?, usage::if_used(fd)?);
    if usage.is_known_to_be_no_file() {
        return Some(Ok(None));
    }
    if call.word(2) <= MAX_BUFFERED_WRITE || !usage.is_alone() {
        return None;
    }
    usage::end_run(fd);
    let _in_kernel = usage.enter_kernel();
    // A buffer may have taken the position over just before.
    let written = if slot.is_plain() { call.wait() } else { return None };
    if !calm::is_still(state) {
        landing::note_change(fd);
    }
    Some(written.map(Some))
}

/// Whether it is a placeholder is left to its first use. That is mostly an `fstat`, which tells for nothing.
#[inline(always)]
fn open_to_read(call: &Call) -> Option<Reply> {
    const CHANGING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
    if call.int(2) & (CHANGING | !unknown::OPEN) != 0 {
        return None;
    }
    let fd = match call.wait() {
        // Someone has a lease on it.
        Err(Errno::AGAIN) => return None,
        Err(errno) => return Some(Err(errno)),
        Ok(fd) => fd as i32,
    };
    usage::forget_one(fd);
    match CalmSlot::of(fd) {
        Some(slot) if call.int(2) & (libc::O_PATH | libc::O_DIRECTORY) == 0 => slot.set_fresh(),
        Some(slot) => slot.set_plain(),
        None => descriptors::mark_unknown(fd),
    }
    Some(Ok(Some(fd as usize)))
}
