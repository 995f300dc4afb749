//! What must land before a call. The kernel serves all calls on a buffered file but its small writes,
//! so the writes that any process has pending must be in the file first.

use core::cell::Cell;
use core::ops::Range;

use rustix::fs::OFlags;
use rustix::io::Errno;
use shunt_log::Stat;
use shunt_log::buffer::{Buffer, Glance, SHUNNED};
use syscalls::Sysno;

use super::classify::{may_be_logged, on_names};
use super::hosts::{self, Purpose, file_of, regular};
use crate::library::process::buffering::{self, busy_boards};
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::job;
use crate::library::process::usage::{self, Usage};
use crate::library::process::{locate, reopened, section, tally};
use crate::library::runtime::call::{Call, Name, Reply, borrow};

/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`, whose arguments start with flags.
pub const SETTING_FLAGS: [u32; 2] = [0x4008_6602, 0x401c_5820];

pub type Step = fn(&Call) -> Result<(), Errno>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The call reads the file.
    Bytes,
    /// It depends on its size or times, or orders its users.
    Attributes,
    /// It syncs what this host has written.
    Sync,
    /// It changes the bytes. The caller sees to the other hosts.
    Change,
    /// It changes what a later landing depends on: the name, the times or the permissions.
    Plain,
    /// The same for the size.
    Size,
}

use Need::{Attributes, Bytes, Plain, Size};

impl Need {
    #[inline]
    fn ends_buffering(self) -> bool {
        matches!(self, Plain | Size)
    }

    /// Has the other hosts land theirs.
    #[inline]
    fn ask_hosts<'a>(self, name: impl FnOnce() -> Result<Name<'a>, Errno>) -> Result<(), Errno> {
        match self {
            Bytes => hosts::before(name, Purpose::Read),
            Attributes | Plain => hosts::before(name, Purpose::Look),
            Size => hosts::before(name, Purpose::Change),
            Self::Sync | Self::Change => Ok(()),
        }
    }
}

/// Reads, writes and seeks are missing here: their hooks end in [`through_kernel`]. Those of `stat`, `open`, `unlink`
/// and `rename` look at the name anyway, and call [`look`], [`truncating`] or [`before_removal`].
pub const ROWS: &[(Sysno, Step)] = &[
    (Sysno::openat2, |call| truncating_somehow(call.load(call.word(2), 0).unwrap_or(0))),
    (Sysno::open_by_handle_at, |call| truncating_somehow(call.int(2))),
    (Sysno::fsync, |call| syncing(call.int(0))),
    (Sysno::fdatasync, |call| syncing(call.int(0))),
    (Sysno::sync_file_range, |call| descriptor(call.int(0), Need::Sync)),
    (Sysno::sync, |_| everything(false)),
    (Sysno::syncfs, |_| everything(false)),
    (Sysno::flock, |call| descriptor(call.int(0), Attributes)),
    (Sysno::fcntl, fcntl),
    (Sysno::ioctl, ioctl),
    (Sysno::mmap, mmap),
    (Sysno::sendfile, |call| transfer(call.int(1), call.int(0))),
    // It may wait for its pipe, and write at any later time.
    (Sysno::splice, |call| shun_descriptor(call.int(2)).and_then(|()| transfer(call.int(0), call.int(2)))),
    (Sysno::copy_file_range, |call| transfer(call.int(0), call.int(2))),
    (Sysno::dup, |call| close_buffer(call.int(0))),
    (Sysno::dup3, |call| close_buffer(call.int(0))),
    (Sysno::truncate, |call| named(|| Name::here(call, 0, true), Size)),
    (Sysno::ftruncate, |call| descriptor(call.int(0), Size)),
    (Sysno::fallocate, |call| descriptor(call.int(0), Size)),
    (Sysno::fchmod, |call| descriptor(call.int(0), Plain)),
    (Sysno::fchmodat, |call| named(|| Name::at(call, 0, 0), Plain)),
    (Sysno::fchmodat2, |call| named(|| Name::at(call, 0, call.int(3)), Plain)),
    (Sysno::fchown, |call| descriptor(call.int(0), Plain)),
    (Sysno::fchownat, |call| named(|| Name::at(call, 0, call.int(4)), Plain)),
    (Sysno::utimensat, |call| times(call, call.int(3))),
    (Sysno::fsetxattr, |call| descriptor(call.int(0), Plain)),
    (Sysno::setxattr, |call| named(|| Name::here(call, 0, true), Plain)),
    (Sysno::lsetxattr, |call| named(|| Name::here(call, 0, false), Plain)),
    (Sysno::setxattrat, |call| named(|| Name::at(call, 0, call.int(2)), Plain)),
    (Sysno::file_setattr, |call| named(|| Name::at(call, 0, call.int(4)), Plain)),
    (Sysno::execve, |call| executing(|| Name::here(call, 0, true))),
    (Sysno::execveat, |call| executing(|| Name::at(call, 0, call.int(4)))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::dup2, |call| close_buffer(call.int(0))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chmod, |call| named(|| Name::here(call, 0, true), Plain)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chown, |call| named(|| Name::here(call, 0, true), Plain)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::lchown, |call| named(|| Name::here(call, 0, false), Plain)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::utime, |call| named(|| Name::here(call, 0, true), Plain)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::utimes, |call| named(|| Name::here(call, 0, true), Plain)),
    #[cfg(target_arch = "x86_64")]
    (Sysno::futimesat, |call| times(call, 0)),
];

#[inline(always)]
pub fn is_any_buffered() -> bool {
    busy_boards().next().is_some()
}

/// The board on which any process is buffering the file of `fd`.
#[inline(always)]
pub fn board_with(fd: i32) -> Option<(&'static Glance, u64)> {
    if is_any_buffered() { board_of_descriptor(fd) } else { None }
}

#[inline(never)]
fn board_of_descriptor(fd: i32) -> Option<(&'static Glance, u64)> {
    file_of(fd).and_then(board_of)
}

fn board_of((device, inode): (u64, u64)) -> Option<(&'static Glance, u64)> {
    busy_boards().map(|(_, board)| (board, inode)).find(|(board, _)| board.device == device && board.has(inode))
}

/// Whether `fd` is on a regular file that some board could have.
pub fn could_be_buffered(fd: i32) -> bool {
    file_of(fd).is_some_and(|(device, _)| job().boards.iter().any(|(_, board)| board.device == device))
}

fn land(name: Name<'_>, (board, inode): (&Glance, u64), need: Need) -> Result<(), Errno> {
    if need.ends_buffering() || board.has_pending(inode) {
        match on_names(&[name], |process| process.land(name, need.ends_buffering())) {
            // It can have neither a descriptor nor a child to help.
            Err(Errno::MFILE) if board.have_others_land(inode) => {}
            landed => landed?,
        }
    }
    if need == Need::Change {
        board.note_change(inode);
    }
    Ok(())
}

#[inline(always)]
pub fn descriptor(fd: i32, need: Need) -> Result<(), Errno> {
    if need != Need::Change {
        usage::end_run(fd);
    }
    appenders(fd)?;
    let is_quiet = job().shared.is_empty() && !is_any_buffered() && descriptors::kind(fd) != Kind::Buffered;
    if is_quiet { Ok(()) } else { land_descriptor(fd, need) }
}

#[inline(never)]
fn land_descriptor(fd: i32, need: Need) -> Result<(), Errno> {
    // A logged file has rights of its own, but another host may have flattened it and have writes pending.
    let asked = if need == Size && descriptors::kind(fd) == Kind::Logged { Attributes } else { need };
    asked.ask_hosts(|| Ok(Name::of(borrow(fd))))?;
    if descriptors::kind(fd) == Kind::Buffered {
        own_buffer(fd, need)?;
    }
    board_with(fd).map_or(Ok(()), |found| land(Name::of(borrow(fd)), found, need))
}

/// Before a call through a logged file's handle, which goes on with the plain file if it finds that another host has flattened it.
#[inline]
pub fn in_case_of_flattening(fd: i32) -> Result<(), Errno> {
    if !job().shared.is_empty() && may_be_logged(fd)? { land_descriptor(fd, Attributes) } else { Ok(()) }
}

fn own_buffer(fd: i32, need: Need) -> Result<(), Errno> {
    match descriptors::use_buffered(fd).map(|buffer| buffer.is_caught_up() && !buffer.has_ended()) {
        _ if need.ends_buffering() => close_buffer(fd),
        Some(true) => Ok(()),
        _ => section::enter(|_| buffering::catch_up(fd)),
    }
}

/// Before a call that uses a position which the process's other descriptors may share, and have appended at.
#[inline]
fn appenders(fd: i32) -> Result<(), Errno> {
    let may_share = |&inode: &u64| {
        !usage::if_used(fd).is_some_and(Usage::has_own_position) && file_of(fd).is_some_and(|file| file.1 == inode)
    };
    let shared = buffering::appended_by_others(fd).find(may_share);
    shared.map_or(Ok(()), |inode| section::enter(|_| buffering::catch_up_with_appenders(fd, inode)))
}

#[inline]
pub fn close_buffer(fd: i32) -> Result<(), Errno> {
    if descriptors::kind(fd) == Kind::Buffered { section::enter(|_| buffering::close(fd)) } else { Ok(()) }
}

#[inline]
pub fn close_buffers() {
    if buffering::may_have_buffers() {
        let _ = section::enter(|_| {
            buffering::close_all();
            Ok(())
        });
    }
}

/// Whatever is wrong with the name is the kernel's to report.
#[inline]
fn named<'a>(name: impl Fn() -> Result<Name<'a>, Errno>, need: Need) -> Result<(), Errno> {
    need.ask_hosts(&name)?;
    let Some(Ok(name)) = is_any_buffered().then(name) else { return Ok(()) };
    if let Some(fd) = name.descriptor() {
        return descriptor(fd, need);
    }
    name.stat().ok().as_ref().and_then(regular).and_then(board_of).map_or(Ok(()), |found| land(name, found, need))
}

/// Runs `stat` as if its file had no pending writes. `file_in` takes a regular file's device and inode from its answer.
#[inline(always)]
pub fn look<'a, T>(
    name: impl Fn() -> Result<Name<'a>, Errno>,
    descriptor_meant: Option<i32>,
    stat: impl Fn() -> Result<T, Errno>,
    file_in: impl Fn(&T) -> Option<(u64, u64)>,
) -> Result<T, Errno> {
    match descriptor_meant {
        Some(fd) => descriptor(fd, Attributes).and_then(|()| stat()),
        None => look_by_name(name, Attributes, stat, file_in),
    }
}

/// Few files are buffered, so `stat` goes first, and shows which file the name leads to.
#[inline(always)]
fn look_by_name<'a, T>(
    name: impl Fn() -> Result<Name<'a>, Errno>,
    need: Need,
    stat: impl Fn() -> Result<T, Errno>,
    file_in: impl Fn(&T) -> Option<(u64, u64)>,
) -> Result<T, Errno> {
    let are_settled = hosts::are_settled();
    if !are_settled {
        need.ask_hosts(&name)?;
    }
    // A lane that has left meanwhile may have been this file's.
    let states = || job().boards.iter().map(|(_, board)| board.state()).fold(0, u64::wrapping_add);
    let (before, answer) = (states(), stat()?);
    let Some(file) = file_in(&answer) else { return Ok(answer) };
    if are_settled && hosts::may_have_pending(file) {
        hosts::before_call_on(name()?, Some(file), Purpose::Look)?;
    } else if states() == before && (!is_any_buffered() || board_of(file).is_none()) {
        return Ok(answer);
    }
    board_of(file).map_or(Ok(()), |found| land(name()?, found, need)).and_then(|()| stat())
}

/// Before a name goes. Returns what it leads to: writes that cannot land are no reason to keep it.
#[inline]
pub fn before_removal(name: Name<'_>) -> Option<Stat> {
    let found = Cell::new(None);
    let _ = look_by_name(|| Ok(name), Plain, || name.stat().inspect(|&stat| found.set(Some(stat))), regular);
    found.get()
}

pub fn everything(ends: bool) -> Result<(), Errno> {
    let land = || on_names(&[Name::of(rustix::fs::CWD)], |process| process.land_everything(ends));
    if is_any_buffered() { land() } else { Ok(()) }
}

/// Before the kernel, or a process outside Shunt, gets at a file in a way that no later hook sees.
pub fn shun(name: Name<'_>) -> Result<(), Errno> {
    if let Some(stat) = name.stat().ok().filter(Stat::is_regular) {
        job()
            .boards
            .iter()
            .filter(|(_, board)| board.device == stat.device)
            .for_each(|(_, board)| board.shun(stat.identity));
    }
    if !job().boards.is_empty() {
        hosts::before(|| Ok(name), Purpose::Shun)?;
    }
    name.descriptor().map_or_else(|| named(|| Ok(name), Plain), |fd| descriptor(fd, Plain))
}

pub fn shun_descriptor(fd: i32) -> Result<(), Errno> {
    let usage = usage::of(fd);
    if usage.is_some_and(|usage| usage.is_shunned()) || !could_be_buffered(fd) {
        return Ok(());
    }
    if tally::is_wanted() && descriptors::kind(fd) != Kind::Logged {
        section::enter(|_| Ok(tally::explain_plain(fd, SHUNNED)))?;
    }
    shun(Name::of(borrow(fd))).map(|()| usage.iter().for_each(|usage| usage.note_shunned()))
}

/// Ends a read, a write or a seek that the library does not serve.
#[inline(always)]
pub fn through_kernel(call: &Call, uses_position: bool, need: Option<Need>) -> Reply {
    through_kernel_by(call, uses_position, need, None)
}

/// The same, where `perform` may have to make the call.
#[inline(always)]
pub fn through_kernel_by(
    call: &Call,
    uses_position: bool,
    need: Option<Need>,
    perform: Option<&dyn Fn() -> Result<usize, Errno>>,
) -> Reply {
    let fd = call.int(0);
    let land = || match need {
        Some(need) => descriptor(fd, need),
        None if descriptors::kind(fd) == Kind::Buffered => appenders(fd).and_then(|()| own_buffer(fd, Bytes)),
        None => appenders(fd),
    };
    // No buffer takes the position over while the call may be moving it.
    let in_kernel = usage::if_used(fd).filter(|usage| uses_position && usage.is_alone()).map(Usage::enter_kernel);
    let changes = need == Some(Need::Change);
    land()?;
    let outcome = match perform {
        Some(perform) => perform(),
        None if in_kernel.is_some() || changes && !uses_position => call.wait(),
        None => return Ok(None),
    };
    if changes {
        note_change(fd);
    }
    outcome.map(Some)
}

/// After the kernel has changed the file: buffering may have begun meanwhile.
#[inline(always)]
pub fn note_change(fd: i32) {
    if let Some((board, inode)) = board_with(fd) {
        board.note_change(inode);
    }
}

/// The same for a write at an offset, which need not wait for pending ones that lie elsewhere.
#[inline(always)]
pub fn write_at(call: &Call, bytes: Range<u64>) -> Reply {
    let fd = call.int(0);
    let is_apart = |&(board, inode): &(&Glance, u64)| {
        !board.may_have_pending_in(inode, &bytes)
            && rustix::fs::fcntl_getfl(borrow(fd)).is_ok_and(|flags| !flags.contains(OFlags::APPEND))
    };
    let Some((board, inode)) = board_with(fd).filter(is_apart) else {
        return through_kernel(call, false, Some(Need::Change));
    };
    board.note_change(inode);
    let outcome = call.wait();
    board.note_change(inode);
    outcome.map(Some)
}

/// For the loader's `openat`. Its reads come to no hook.
pub fn loading(call: &Call) -> Result<(), Errno> {
    named(|| Name::at(call, 0, 0), Bytes)
}

fn executing<'a>(program: impl Fn() -> Result<Name<'a>, Errno>) -> Result<(), Errno> {
    if is_any_buffered() {
        let _ = section::enter(|_| {
            buffering::end_on_lost_boards();
            Ok(())
        });
    }
    named(program, Bytes)
}

/// Before an open with `O_TRUNC`.
#[inline]
pub fn truncating(call: &Call) -> Result<(), Errno> {
    named(|| Name::at(call, 0, 0), Size)
}

#[inline]
fn syncing(fd: i32) -> Result<(), Errno> {
    let Some(store) = hosts::store_that_may_buffer(fd) else { return descriptor(fd, Need::Sync) };
    // Taking along what other writers have added meanwhile would put them out of step.
    let land_own = |(board, inode): (&Glance, u64)| {
        section::enter(|_| board.lands_during(inode, || buffering::land_by(fd, Buffer::land_own)))
    };
    if !board_with(fd).map_or(Ok(false), land_own)? {
        descriptor(fd, Need::Sync)?;
    }
    on_names(&[Name::of(borrow(fd))], |process| process.board(store)?.sync())
}

fn truncating_somehow(flags: i32) -> Result<(), Errno> {
    if flags & libc::O_TRUNC == 0 { Ok(()) } else { everything(true) }
}

fn times(call: &Call, flags: i32) -> Result<(), Errno> {
    if call.word(1) == 0 { descriptor(call.int(0), Plain) } else { named(|| Name::at(call, 0, flags), Plain) }
}

fn fcntl(call: &Call) -> Result<(), Errno> {
    match call.int(1) {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => close_buffer(call.int(0)),
        // Another process may be buffering through the same description.
        libc::F_SETFL => {
            usage::if_used(call.int(0)).inspect(|usage| usage.forget_role());
            descriptor(call.int(0), Plain)
        }
        libc::F_GETLK | libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => {
            descriptor(call.int(0), Attributes)
        }
        // Landing may open the file, and closing it would drop the process's locks.
        libc::F_SETLK | libc::F_SETLKW => shun_descriptor(call.int(0)),
        // A lease is for a file's only descriptor.
        libc::F_SETLEASE => {
            shun_descriptor(call.int(0))?;
            section::enter(|_| Ok(reopened::take(call.int(0)).map(drop))).map(drop)
        }
        _ => Ok(()),
    }
}

fn ioctl(call: &Call) -> Result<(), Errno> {
    // Of the terminals' requests, only the one for the bytes left to read is for files.
    let asks_for_size = call.int(1) == libc::FIONREAD as i32;
    if call.int(1).to_le_bytes()[1] != b'T' || asks_for_size {
        Attributes.ask_hosts(|| Ok(Name::of(borrow(call.int(0)))))?;
    }
    if asks_for_size {
        hosts::update_size(call.int(0));
    }
    match call.int(1).to_le_bytes()[1] {
        _ if SETTING_FLAGS.contains(&(call.int(1) as u32)) => descriptor(call.int(0), Plain),
        // Those of ext4, XFS, Btrfs and F2FS may name a second file.
        b'f' | b'X' | 0x94 | 0xf5 => descriptor(call.int(0), Need::Change).and_then(|()| everything(false)),
        _ => descriptor(call.int(0), Need::Change),
    }
}

/// A private mapping shows later writes too, in the pages that it has not changed.
fn mmap(call: &Call) -> Result<(), Errno> {
    let (flags, fd) = (call.int(3), call.int(4));
    if flags & libc::MAP_ANONYMOUS != 0 {
        return Ok(());
    }
    // Most such mappings are of the system's files, which would crowd the board. Only a lone name tells where a file lies.
    let has_other_names = |stat: &Stat| stat.links > 1 && locate::is_on_a_store_device(stat);
    let is_outside =
        || Stat::of(borrow(fd)).is_ok_and(|stat| !has_other_names(&stat) && locate::is_file_outside(fd, &stat));
    if flags & libc::MAP_SHARED != 0 || !is_outside() {
        shun_descriptor(fd)?;
    }
    descriptor(fd, Bytes)
}

fn transfer(from: i32, to: i32) -> Result<(), Errno> {
    // The call may wait for a pipe, and move a position at any time.
    [from, to].into_iter().filter_map(usage::if_used).for_each(|usage| usage.set_shared());
    descriptor(from, Bytes)?;
    Size.ask_hosts(|| Ok(Name::of(borrow(to)))).and_then(|()| descriptor(to, Need::Change))
}
