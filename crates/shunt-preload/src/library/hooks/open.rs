//! `open` and its kin.
//!
//! In a store the kernel never sees `O_TRUNC`, which would destroy a placeholder, nor `O_CREAT`,
//! which would make a plain file.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, Timespec};
use rustix::io::Errno;
use shunt_log::{Stat, may_be_placeholder, proc_path};

use super::classify::{DEVICES, size_of_new};
use super::request::Request;
use super::{create, hosts, landing, unknown};
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::job;
use crate::library::process::state::{Process, describe, explain};
use crate::library::process::{locate, private, section, usage};
use crate::library::runtime::call::{Call, Name, Reply, borrow};
use crate::protocol::config::StoreConfig;

/// No open gives this, and no program sees it.
const NAME_HAS_CHANGED: Errno = Errno::RESTART;
/// `struct open_how` as Shunt knows it, and the most that any kernel takes: a page.
const HOW_LEN: usize = 24;
const LONGEST_HOW: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
/// `RESOLVE_NO_XDEV` to `RESOLVE_CACHED`.
const KNOWN_RESOLVE: u64 = 0x3f;
const MAX_RETRIES: usize = 500;
const RETRY_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

pub fn openat(call: &Call) -> Reply {
    if call.int(2) & !unknown::OPEN != 0 {
        return unknown::open(call, 0);
    }
    open(call, OFlags::from_bits_retain(call.int(2) as u32), Mode::from_bits_truncate(call.int(3) as u32), 0)
}

pub fn openat2(call: &Call) -> Reply {
    // The kernel refuses other lengths.
    let how = Some(call.word(3)).filter(|len| (HOW_LEN..=LONGEST_HOW).contains(len));
    let Some(Ok(how)) = how.map(|len| call.bytes(call.word(2), len)) else { return Ok(None) };
    let [flags, mode, resolve] = call.load::<[u64; 3]>(call.word(2), 0)?;
    let known_modes = if flags & libc::O_CREAT as u64 == 0 { 0 } else { 0o7777 };
    let unknown_bits = flags & !(unknown::OPEN as u64) | mode & !known_modes | resolve & !KNOWN_RESOLVE;
    if unknown_bits != 0 || how[HOW_LEN..].iter().any(|&byte| byte != 0) {
        return unknown::open(call, resolve);
    }
    open(call, OFlags::from_bits_retain(flags as u32), Mode::from_bits_retain(mode as u32), resolve)
}

/// Without `O_TRUNC`, the descriptor is recognised at its first use.
pub fn open_by_handle_at(call: &Call) -> Reply {
    if call.int(2) & (libc::O_TRUNC | !unknown::OPEN) == 0 {
        return Ok(None);
    }
    unknown::flatten_reached(
        &call.with(2, (libc::O_PATH | libc::O_CLOEXEC) as usize),
        "it is truncated through a handle",
    )
}

/// Whoever removes or replaces a logged file holds a lease on it for a moment, and then frees its
/// logs. An open that comes between must see the name's new state, and neither of those.
fn open(call: &Call, flags: OFlags, mode: Mode, resolve: u64) -> Reply {
    let is_worth_waiting = || {
        let stat = Name::at(call, 0, 0).and_then(|name| name.stat());
        stat.map_or_else(|errno| errno == Errno::NOENT, |stat| locate::is_on_a_store_device(&stat))
    };
    for attempt in 0..MAX_RETRIES {
        match open_once(call, flags, mode, resolve) {
            Err(NAME_HAS_CHANGED) => {}
            Err(Errno::NOENT) if attempt == 0 && Name::at(call, 0, 0).is_ok_and(hosts::forget_missing) => {}
            Err(Errno::AGAIN) if flags.contains(OFlags::NONBLOCK) && is_worth_waiting() => {
                let _ = rustix::thread::nanosleep(&RETRY_PAUSE);
            }
            Ok(Some(fd)) => {
                usage::note_open(fd as i32, can_write(flags));
                return Ok(Some(fd));
            }
            outcome => return outcome,
        }
    }
    Err(if flags.contains(OFlags::NONBLOCK) { Errno::AGAIN } else { Errno::IO })
}

#[inline]
fn open_once(call: &Call, flags: OFlags, mode: Mode, resolve: u64) -> Reply {
    if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
        return leave_plain(call.perform()?);
    }
    let creates_plain = !job().config.logs_new_files();
    if creates_plain && flags.contains(OFlags::CREATE | OFlags::EXCL) {
        return leave_plain(call.wait()?);
    }
    if !flags.contains(OFlags::TRUNC) && (creates_plain || !flags.contains(OFlags::CREATE)) {
        let fd = call.wait()?;
        return examine(call, fd, flags, call.string(call.word(1))?);
    }
    let Ok(name) = Name::at(call, 0, libc::AT_SYMLINK_NOFOLLOW) else { return Ok(None) };
    // Only a directory has such a name.
    if name.path.to_bytes().ends_with(b"/") {
        return Ok(None);
    }
    let request = Request { call, name, flags, mode, resolve };
    // Most files that are truncated like this are new, and then there is no placeholder to look for.
    if creates_plain
        && flags.contains(OFlags::CREATE)
        && let Ok(fd) = request.perform(name.path, flags | OFlags::EXCL)
    {
        return leave_plain(fd);
    }
    if flags.contains(OFlags::TRUNC) {
        landing::truncating(call)?;
    }
    if resolve == 0 {
        let is_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let is_ordinary = |stat: Stat| !stat.kind().is_symlink() && !may_be_placeholder(stat.mode, stat.size);
        if (creates_plain || name.is_outside()) && (is_new || name.stat().map_or(true, is_ordinary)) {
            return leave_plain(call.wait()?);
        }
    }
    match section::enter(|process| open_carefully(process, &request))? {
        // A device or a FIFO, whose opening may wait, or a name that the kernel will refuse.
        None => examine(call, call.wait()?, flags - OFlags::TRUNC, name.path),
        opened => Ok(opened),
    }
}

fn leave_plain(fd: usize) -> Reply {
    // A logged descriptor of this number was closed behind libc's back.
    if !descriptors::mark(fd as i32, Kind::Plain) {
        section::enter(|_| Ok(descriptors::take(fd as i32).map(drop)))?;
        descriptors::mark(fd as i32, Kind::Plain);
    }
    Ok(Some(fd))
}

fn can_write(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR)
}

/// Looks at a file that the kernel has opened.
fn examine(call: &Call, number: usize, flags: OFlags, path: &CStr) -> Reply {
    let fd = borrow(number as i32);
    let is_plain_by_size = |size: u64| (size != 0 || !may_meet_intents()) && !may_be_placeholder(libc::S_IFREG, size);
    let size = (!path.to_bytes().starts_with(DEVICES)).then(|| size_of_new(number as i32)).flatten();
    if size.is_some_and(is_plain_by_size) {
        return leave_plain(number);
    }
    match Stat::of(fd) {
        Ok(stat) if may_be_placeholder(stat.mode, stat.size) || may_be_unfinished(fd, &stat) => {
            section::enter(|process| serve(process, call, number, flags))
        }
        // Its size is a placeholder's, and `serve` looks again.
        Err(_) if size.is_some() => section::enter(|process| serve(process, call, number, flags)),
        _ => leave_plain(number),
    }
}

/// Where there is no `O_TMPFILE`, a placeholder is empty for a moment.
fn may_be_unfinished(fd: BorrowedFd<'_>, stat: &Stat) -> bool {
    may_meet_intents() && stat.is_regular() && stat.size == 0 && !locate::is_file_outside(fd.as_raw_fd(), stat)
}

#[inline]
fn may_meet_intents() -> bool {
    let may_meet = |(index, store): (usize, &StoreConfig)| {
        store.keeps_logs || job().rights_of(index).map_or(store.board.is_none(), |rights| rights.may_meet_intents())
    };
    job().config.stores.iter().enumerate().any(may_meet)
}

fn open_carefully(process: &Process, request: &Request<'_>) -> Reply {
    let (flags, path) = (request.flags, request.name.path);
    for _ in 0..MAX_RETRIES {
        let stat = match request.stat() {
            Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => match create::create(process, request) {
                Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => continue,
                outcome => return outcome,
            },
            Err(errno) => return Err(errno),
            Ok(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Ok(stat) => stat,
        };
        if !stat.is_regular()
            || !may_be_placeholder(stat.mode, stat.size) && !locate::is_on_a_store_device(&stat) && stat.size > 0
        {
            return Ok(None);
        }
        // On another user's file, `O_CREAT` brings the kernel's protection of sticky directories.
        let is_own = stat.uid == rustix::process::geteuid().as_raw();
        match request.perform(path, if is_own { flags - OFlags::CREATE } else { flags } - OFlags::TRUNC) {
            Err(Errno::NOENT) => {}
            opened => return serve(process, request.call, opened?, flags),
        }
    }
    Err(NAME_HAS_CHANGED)
}

/// Makes a description for a file that was opened without `O_TRUNC`, and truncates it if asked.
fn serve(process: &Process, call: &Call, number: usize, flags: OFlags) -> Reply {
    let fd = borrow(number as i32);
    descriptors::take(number as i32);
    let attempt = || {
        if flags.contains(OFlags::TRUNC) && !can_write(flags) {
            rustix::fs::accessat(CWD, proc_path(fd).as_str(), Access::WRITE_OK, AtFlags::EACCESS)?;
        }
        if serve_logged(process, fd, flags)? {
            return Ok(());
        }
        descriptors::mark(number as i32, Kind::Plain);
        match flags.contains(OFlags::TRUNC) && Stat::of(fd)?.is_regular() {
            true if !can_write(flags) => {
                drop(rustix::fs::open(proc_path(fd).as_str(), OFlags::TRUNC | OFlags::CLOEXEC, Mode::empty())?);
            }
            true => rustix::fs::ftruncate(fd, 0)?,
            false => {}
        }
        Ok(())
    };
    attempt().map(|()| Some(number)).map_err(|error| {
        let named = Name::at(call, 0, 0).and_then(|name| name.stat());
        let is_named = named.is_ok_and(|named| Stat::of(fd).map_or(true, |own| own.is_same_file(&named)));
        let errno = if is_named { explain(Name::of(fd), &error) } else { NAME_HAS_CHANGED };
        private::close(number as i32);
        errno
    })
}

/// Returns false if the file is plain.
fn serve_logged(process: &Process, fd: BorrowedFd<'_>, flags: OFlags) -> shunt_log::Result<bool> {
    let changes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
    let Some(file) = process.stores.open(fd, changes)? else { return Ok(false) };
    if flags.contains(OFlags::TRUNC) {
        file.resize(fd, 0)?;
    }
    let why_plain = match () {
        _ if changes && Stat::of(fd)?.mode & (libc::S_ISUID | libc::S_ISGID) != 0 => {
            "writing must clear its set-id bits"
        }
        _ if job().uses_uring.load(Relaxed) => "the program uses io_uring",
        _ if job().is_supervised.load(Relaxed) || job().bypasses_hooks.load(Relaxed) => {
            "its program bypasses the hooks"
        }
        _ => return describe(fd, file, flags).map(|()| true),
    };
    file.flatten(fd, why_plain).map(|()| false)
}
