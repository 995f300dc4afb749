//! One hook for each system call that could meet a buffered or a logged file. docs/logged-files.md lists them.
//!
//! To hook another call, add a row to [`ROWS`] for logged files, and to [`landing::ROWS`] for buffered
//! ones. Its sites are found by its number.

mod actions;
mod asynchronous;
mod attributes;
mod buffered;
mod classify;
pub mod confinement;
mod control;
mod counting;
mod create;
mod devices;
mod duplicate;
mod exec;
mod hidden;
mod hosts;
pub mod landing;
mod lifecycle;
mod listing;
mod locks;
mod map;
mod names;
mod open;
mod read;
mod request;
mod resize;
mod shortcuts;
mod stat;
mod sync;
mod transfer;
mod unknown;
mod vectors;
mod write;

use syscalls::Sysno;

use crate::library::process::tally;
use crate::library::runtime::arch;
#[cfg(target_arch = "x86_64")]
use crate::library::runtime::call::Name;
use crate::library::runtime::call::{Call, Hook, Reply};
use crate::library::runtime::fate::Fate;
use crate::protocol::{CALL_LIMIT, FSTATAT};

const ROWS: &[(Sysno, Hook)] = &[
    (Sysno::openat, open::openat),
    (Sysno::openat2, open::openat2),
    (Sysno::open_by_handle_at, open::open_by_handle_at),
    (Sysno::close, duplicate::close),
    (Sysno::close_range, duplicate::close_range),
    (Sysno::dup, duplicate::dup),
    (Sysno::dup3, duplicate::dup_onto),
    (Sysno::sendmsg, duplicate::sendmsg),
    (Sysno::sendmmsg, duplicate::sendmmsg),
    (Sysno::read, read::read),
    (Sysno::pread64, read::pread),
    (Sysno::readv, read::readv),
    (Sysno::preadv, read::readv),
    (Sysno::preadv2, read::readv),
    (Sysno::lseek, read::lseek),
    (Sysno::write, write::write),
    (Sysno::pwrite64, write::pwrite),
    (Sysno::writev, write::writev),
    (Sysno::pwritev, write::writev),
    (Sysno::pwritev2, write::writev),
    (Sysno::sendfile, transfer::sendfile),
    (Sysno::splice, transfer::splice),
    (Sysno::copy_file_range, |call| unknown::with_flags(call, 5, 0, transfer::copy_file_range)),
    (Sysno::truncate, resize::truncate),
    (Sysno::ftruncate, resize::ftruncate),
    (Sysno::fallocate, resize::fallocate),
    (Sysno::fsync, sync::fsync),
    (Sysno::fdatasync, sync::fsync),
    (Sysno::sync, sync::sync),
    (Sysno::syncfs, sync::sync),
    (Sysno::fstat, stat::fstat),
    (FSTATAT, |call| unknown::with_flags(call, 3, unknown::STAT, stat::fstatat)),
    (Sysno::statx, |call| unknown::with_flags(call, 2, unknown::STAT, stat::statx)),
    (Sysno::fchown, attributes::fchown),
    (Sysno::fchownat, |call| unknown::with_flags(call, 4, unknown::LOOKUP, attributes::fchownat)),
    (Sysno::utimensat, |call| unknown::with_flags(call, 3, unknown::LOOKUP, attributes::utimensat)),
    (Sysno::inotify_add_watch, attributes::inotify_add_watch),
    (Sysno::fcntl, control::fcntl),
    (Sysno::ioctl, control::ioctl),
    (Sysno::flock, locks::flock),
    (Sysno::mmap, map::mmap),
    (Sysno::unlinkat, |call| unknown::with_flags(call, 2, libc::AT_REMOVEDIR, names::unlinkat)),
    (Sysno::linkat, |call| unknown::with_flags(call, 4, unknown::LINK, names::linkat)),
    (Sysno::renameat, names::renameat),
    (Sysno::renameat2, |call| unknown::with_flags(call, 4, unknown::RENAME, names::renameat)),
    (Sysno::getdents64, listing::getdents),
    (Sysno::io_submit, asynchronous::io_submit),
    (Sysno::io_uring_setup, asynchronous::io_uring_setup),
    (Sysno::io_uring_enter, asynchronous::io_uring_enter),
    (Sysno::swapon, devices::use_path),
    (Sysno::acct, devices::use_path),
    (Sysno::finit_module, |call| devices::use_descriptor(call.int(0))),
    (Sysno::kexec_file_load, devices::kexec_file_load),
    (Sysno::execve, exec::execve),
    (Sysno::execveat, exec::execveat),
    (Sysno::clone, lifecycle::clone),
    (Sysno::clone3, lifecycle::clone3),
    (Sysno::unshare, lifecycle::unshare),
    (Sysno::exit_group, lifecycle::exit_group),
    (Sysno::rt_sigaction, actions::sigaction),
    (Sysno::chdir, lifecycle::chdir),
    (Sysno::fchdir, lifecycle::chdir),
    (Sysno::chroot, lifecycle::chroot),
    (Sysno::pivot_root, lifecycle::change_root),
    (Sysno::setns, lifecycle::setns),
    (Sysno::setrlimit, |call| lifecycle::set_limit(call, 0)),
    (Sysno::prlimit64, |call| lifecycle::set_limit(call, 1)),
    (Sysno::setuid, lifecycle::change_user),
    (Sysno::setreuid, lifecycle::change_user),
    (Sysno::setresuid, lifecycle::change_user),
    (Sysno::setfsuid, lifecycle::change_user),
    (Sysno::seccomp, confinement::seccomp),
    (Sysno::prctl, confinement::prctl),
    (Sysno::landlock_restrict_self, confinement::confine),
];

/// The older forms, which later architectures lack.
#[cfg(target_arch = "x86_64")]
const OLD_ROWS: &[(Sysno, Hook)] = &[
    (Sysno::open, |call| open::openat(&from_here(call, Sysno::openat, [call.word(1), call.word(2)]))),
    (Sysno::creat, |call| {
        let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        open::openat(&from_here(call, Sysno::openat, [flags as usize, call.word(1)]))
    }),
    (Sysno::dup2, duplicate::dup_onto),
    (Sysno::stat, |call| stat::fstatat(&from_here(call, Sysno::newfstatat, [call.word(1), 0]))),
    (Sysno::lstat, |call| {
        stat::fstatat(&from_here(call, Sysno::newfstatat, [call.word(1), libc::AT_SYMLINK_NOFOLLOW as usize]))
    }),
    (Sysno::chown, |call| attributes::chown(Name::here(call, 0, true), call.int(1))),
    (Sysno::lchown, |call| attributes::chown(Name::here(call, 0, false), call.int(1))),
    (Sysno::utime, |call| attributes::set_times(Name::here(call, 0, true))),
    (Sysno::utimes, |call| attributes::set_times(Name::here(call, 0, true))),
    (Sysno::futimesat, |call| attributes::utimensat(&call.with(3, 0))),
    (Sysno::unlink, |call| names::unlink(call, Name::here(call, 0, false))),
    (Sysno::rmdir, |call| hidden::rmdir(call, Name::here(call, 0, false))),
    (Sysno::link, |call| names::link(Name::here(call, 0, false), Name::here(call, 1, false))),
    (Sysno::rename, |call| names::rename(call, Name::here(call, 0, false), Name::here(call, 1, false), 0)),
    (Sysno::getdents, listing::getdents),
    (Sysno::fork, lifecycle::fork),
    (Sysno::vfork, lifecycle::vfork),
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_ROWS: &[(Sysno, Hook)] = &[];

/// The `…at` form of a call whose first argument is a path.
#[cfg(target_arch = "x86_64")]
fn from_here(call: &Call, number: Sysno, [first, second]: [usize; 2]) -> Call {
    call.instead(number, [libc::AT_FDCWD as usize, call.word(0), first, second])
}

/// From Linux 7.3; the `syscalls` crate has no name for it.
const FCHROOT: usize = 472;

/// What must land before a call, and its hook.
#[derive(Clone, Copy)]
struct Treatment(Option<landing::Step>, Hook);

/// By system call number.
const BY_NUMBER: [Option<Treatment>; CALL_LIMIT] = {
    let (mut all, mut index) = ([None; CALL_LIMIT], 0);
    while index < landing::ROWS.len() {
        let (number, step) = landing::ROWS[index];
        all[number as usize] = Some(Treatment(Some(step), |_| Ok(None)));
        index += 1;
    }
    index = 0;
    while index < ROWS.len() + OLD_ROWS.len() {
        let (number, hook) = if index < ROWS.len() { ROWS[index] } else { OLD_ROWS[index - ROWS.len()] };
        let step = if let Some(Treatment(step, _)) = all[number as usize] { step } else { None };
        all[number as usize] = Some(Treatment(step, hook));
        index += 1;
    }
    all[FCHROOT] = Some(Treatment(None, lifecycle::chroot));
    all
};

/// The same without its gaps, since the loader copies and relocates each page of pointers for each process.
/// The first is for calls that are newer than Shunt.
const PACKED: ([Treatment; 128], [u8; CALL_LIMIT]) = {
    let (mut treatments, mut places) = ([Treatment(None, unknown::call); _], [0; _]);
    let (mut number, mut count) = (0, 0);
    while number < CALL_LIMIT {
        if let Some(treatment) = BY_NUMBER[number] {
            count += 1;
            (treatments[count as usize], places[number]) = (treatment, count);
        }
        number += 1;
    }
    (treatments, places)
};
/// A function for each of those, so that its hook is inlined. After a system call each return costs much.
static TREATERS: [[extern "C" fn(&mut Call) -> Fate; 16]; PACKED.0.len() / 16] = {
    macro_rules! rows {
        ($($row:literal)*) => { [$(rows!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($row:literal: $($column:literal)*) => { [$(treat::<{ 16 * $row + $column }>),*] };
    }
    rows!(0 1 2 3 4 5 6 7)
};
/// Each call's place among those, or 0 if it has no hook.
pub static PLACES: [u8; CALL_LIMIT] = PACKED.1;

pub extern "C" fn dispatch(call: &mut Call) -> Fate {
    match shortcuts::take(call) {
        Some(reply) => conclude(call, reply, true),
        None => dispatch_to_hook(call),
    }
}

#[inline(never)]
extern "C" fn dispatch_to_hook(call: &mut Call) -> Fate {
    let place = match PLACES.get(call.number) {
        Some(0) => return Fate::Left,
        place => place.map_or(0, |&place| usize::from(place) % PACKED.0.len()),
    };
    if confinement::is_confined() {
        confinement::before(call);
        return Fate::Left;
    }
    if tally::is_wanted() {
        counting::before(call);
    }
    TREATERS.as_flattened()[place](call)
}

extern "C" fn treat<const PLACE: usize>(call: &mut Call) -> Fate {
    let Treatment(step, hook) = const { PACKED.0[PLACE] };
    let reply = step.map_or(Ok(()), |step| step(call)).and_then(|()| hook(call));
    conclude(call, reply, !SERVED_FROM_MEMORY.iter().any(|&number| PACKED.1[number as usize] as usize == PLACE))
}

/// The calls whose hooks often need no system call.
const SERVED_FROM_MEMORY: [Sysno; 8] = [
    Sysno::read,
    Sysno::pread64,
    Sysno::lseek,
    Sysno::write,
    Sysno::pwrite64,
    Sysno::writev,
    Sysno::pwritev,
    Sysno::pwritev2,
];

#[inline(always)]
fn conclude(call: &mut Call, reply: Reply, needs_kernel: bool) -> Fate {
    call.number = match reply {
        Ok(None) => return Fate::Left,
        Ok(Some(result)) => result,
        Err(errno) => -errno.raw_os_error() as usize,
    };
    if needs_kernel { arch::performed() } else { Fate::Served }
}
