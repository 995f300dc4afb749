//! Which hook each system call has.

use syscalls::Sysno;

#[cfg(target_arch = "x86_64")]
use super::hidden;
use super::{
    actions, asynchronous, attributes, confinement, control, devices, duplicate, exec, lifecycle, listing, locks, map,
    names, open, read, resize, stat, sync, transfer, unknown, write,
};
use crate::library::runtime::call::Hook;
#[cfg(target_arch = "x86_64")]
use crate::library::runtime::call::{Call, Name};
use crate::protocol::FSTATAT;

pub const ROWS: &[(Sysno, Hook)] = &[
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
pub const OLD_ROWS: &[(Sysno, Hook)] = &[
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
pub const OLD_ROWS: &[(Sysno, Hook)] = &[];

/// The `…at` form of a call whose first argument is a path.
#[cfg(target_arch = "x86_64")]
fn from_here(call: &Call, number: Sysno, [first, second]: [usize; 2]) -> Call {
    call.instead(number, [libc::AT_FDCWD as usize, call.word(0), first, second])
}

/// From Linux 7.3; the `syscalls` crate has no name for it.
pub const FCHROOT: usize = 472;
