//! Creating a file, logged if it lies in one of the job's stores.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{DupFlags, Errno};
use rustix::process::Resource;
use shunt_log::rights::Standing;
use shunt_log::{Error, HIDDEN_NAME, Handle, Stat, path_of, split};

use super::request::Request;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::{self, job};
use crate::library::process::minder;
use crate::library::process::state::{Process, describe, explain};
use crate::library::runtime::call::{Name, Reply};
use crate::protocol::stats::Counter;

const MAX_LINKS: usize = 40;
/// Logs outgrow their file, and would meet a lower limit first.
pub const SMALLEST_SIZE_LIMIT: u64 = 1 << 30;

/// For a path that led nowhere. EEXIST means that somebody else was faster.
pub fn create(process: &Process, request: &Request<'_>) -> Reply {
    let Some((dir, name)) = final_name(request)? else { return Ok(None) };
    let flags = request.flags - OFlags::TRUNC;
    let (opened, logged) = match create_logged(process, dir.as_fd(), &name, request) {
        Err(Error::Os(Errno::EXIST)) => return Err(Errno::EXIST),
        Ok(Some((opened, file))) => (opened, Some(file)),
        // A plain file is always right, and the kernel has the last word on errors.
        unlogged => {
            let opened = rustix::fs::openat(&dir, &name, flags | OFlags::EXCL, request.mode)?;
            if let Err(error) = unlogged {
                minder::note_plain(&opened, &alloc::format!("it could not be logged: {error}"));
            }
            (opened, None)
        }
    };
    let fd = lower(opened, dir, flags)?;
    descriptors::take(fd.as_raw_fd());
    match logged {
        Some(file) => {
            describe(fd.as_fd(), file, flags).map_err(|error| explain(Name::of(fd.as_fd()), &error))?;
            job::count(&[(Counter::FilesCreated, 1)]);
        }
        None => drop(descriptors::mark(fd.as_raw_fd(), Kind::Plain)),
    }
    Ok(Some(fd.into_raw_fd() as usize))
}

/// The directory and the name that the file gets, after any links that lead nowhere.
fn final_name(request: &Request<'_>) -> Result<Option<(OwnedFd, CString)>, Errno> {
    let (mut path, mut from) = (Vec::from(request.name.path.to_bytes()), None::<OwnedFd>);
    for _ in 0..MAX_LINKS {
        let (parent, name) = split(&path);
        if matches!(name, b"" | b"." | b"..") {
            break;
        }
        let (base, flags) =
            (from.as_ref().map_or(request.name.dir, AsFd::as_fd), OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC);
        let dir = match request.resolve {
            0 => rustix::fs::openat(base, parent, flags, Mode::empty())?,
            limits => rustix::fs::openat2(base, parent, flags, Mode::empty(), ResolveFlags::from_bits_retain(limits))?,
        };
        let may_follow = !request.flags.intersects(OFlags::EXCL | OFlags::NOFOLLOW);
        match may_follow.then(|| rustix::fs::readlinkat(&dir, name, Vec::new()).ok()).flatten() {
            Some(_) if request.resolve != 0 => break,
            Some(target) => (path, from) = (target.into_bytes(), Some(dir)),
            None => return Ok(CString::new(name).ok().map(|name| (dir, name))),
        }
    }
    Ok(None)
}

/// `None` means that the file is meant to be plain.
fn create_logged(
    process: &Process,
    dir: BorrowedFd<'_>,
    name: &CStr,
    request: &Request<'_>,
) -> shunt_log::Result<Option<(OwnedFd, Handle)>> {
    let parent = path_of(dir)?;
    let path = [parent.strip_suffix(b"/").unwrap_or(&parent), b"/", name.to_bytes()].concat();
    let is_hidden = || path.split(|&byte| byte == b'/').any(|each| each == HIDDEN_NAME.as_bytes());
    let Some(config) =
        job().config.store_holding(&path).filter(|store| store.keeps_logs && store.wants(&path) && !is_hidden())
    else {
        return Ok(None);
    };
    let store = process.stores.at(&config.path)?;
    let rights =
        job().config.stores.iter().position(|each| each.path == config.path).and_then(|index| job().rights_of(index));
    rights.iter().try_for_each(|rights| rights.settle())?;
    let why_plain = match () {
        _ if rights.is_some_and(|rights| rights.standing() == Standing::Stranded) => {
            "the hosts cannot reach each other"
        }
        _ if store.is_used_without_rights() => "a job or mount without SHUNT_HOST uses the store",
        _ if job().is_supervised.load(Relaxed) => "its program, or one that it descends from, bypasses the hooks",
        _ if job().uses_uring.load(Relaxed) => "the program uses io_uring",
        _ if !store.is_beside(&Stat::of(dir)?) => "another file system is mounted there",
        _ if request.mode.intersects(Mode::SUID | Mode::SGID) => "it has set-id bits",
        _ if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < SMALLEST_SIZE_LIMIT) => {
            "the size of files is limited"
        }
        _ => return store.create(dir, name, request.flags, request.mode).map(Some),
    };
    Err(Error::Explained(Errno::NOTSUP, why_plain.into()))
}

/// Gives `opened` the lowest number that was free before the hook began.
fn lower(opened: OwnedFd, mut dir: OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let on_exec = if flags.contains(OFlags::CLOEXEC) { DupFlags::CLOEXEC } else { DupFlags::empty() };
    // After links were followed, a lower one than the directory's may have come free again.
    if let Ok(other) = rustix::io::fcntl_dupfd_cloexec(&dir, 0)
        && other.as_raw_fd() < dir.as_raw_fd()
    {
        dir = other;
    }
    if opened.as_raw_fd() < dir.as_raw_fd() {
        return Ok(opened);
    }
    rustix::io::dup3(&opened, &mut dir, on_exec).map(|()| dir)
}
