//! What must precede the end of a descriptor, or of the program.

use alloc::sync::Arc;

use rustix::io::{Errno, FdFlags};
use shunt_log::Error;

use super::description::{Description, note_sharing};
use super::state::{Process, explain};
use super::{buffering, descriptors, minder, parked, reopened, spare};
use crate::library::runtime::call::{Name, borrow};

/// Puts this process's writes in their log.
pub fn flush(fd: i32, description: &Description) -> Result<(), Errno> {
    let name = Name::of(borrow(fd));
    match description.flush(name.dir) {
        // Another process can empty this one's rings too.
        Err(error) if error.errno() == Errno::MFILE => {
            spare::in_child(&[name], |child| child.with_description(fd, |file| file.sync(name.dir)).map(drop))
        }
        flushed => flushed.map_err(|error| explain(name, &error)),
    }
}

/// Forgets `fd`. The description is to be dropped after the real `close`, which lets it free an unlinked file.
pub fn before_close(fd: i32) -> (Option<Arc<Description>>, Result<(), Errno>) {
    let landed = buffering::close(fd);
    reopened::take(fd);
    parked::close_with(borrow(fd));
    let Some(description) = descriptors::take(fd) else { return (None, landed) };
    let flushed = flush(fd, &description);
    // Failing that, the position stays in its cell, where the next holder finds it.
    let _ = description.remove_descriptor(borrow(fd));
    (Some(description), flushed)
}

/// Does for every file what closing it would, before an exit or an exec, and leaves the descriptors open.
/// They `are_used_on` by the next program, or by a process that shares them.
pub fn let_go(process: &Process, are_used_on: bool) {
    if are_used_on {
        note_sharing();
    }
    buffering::close_all();
    process.discard_spare_rings();
    process.stop_watching();
    for fd in (0..descriptors::end()).filter(|&fd| descriptors::kind(fd) == descriptors::Kind::Logged) {
        let Some(description) = descriptors::take(fd) else { continue };
        if let Err(errno) = flush(fd, &description) {
            let why = Error::Os(errno);
            minder::warn_about(borrow(fd), format_args!("its last writes could not be put in their log: {why}"));
        }
        // By its position, the next program knows a locked file without opening it again.
        let is_inherited = || rustix::io::fcntl_getfd(borrow(fd)).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC));
        if !(are_used_on && parked::may_hold_locks() && is_inherited()) {
            let _ = description.remove_descriptor(borrow(fd));
        }
    }
}
