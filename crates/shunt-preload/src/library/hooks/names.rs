//! Unlinking, linking and renaming. The kernel does all three; the logs must follow.

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use shunt_log::{Stat, below, may_be_placeholder, path_of, split};
use syscalls::Sysno;

use super::classify::{on_names, suspect};
use super::landing::{before_removal, is_any_buffered};
use super::{hidden, hosts};
use crate::library::process::job::job;
use crate::library::process::locate;
use crate::library::process::logless::is_in_logless_directory;
use crate::library::process::state::{Process, hold, with_base};
use crate::library::runtime::call::{Call, Name, Reply};

type Given<'a> = Result<Name<'a>, Errno>;

pub fn unlinkat(call: &Call) -> Reply {
    match call.int(2) {
        0 => unlink(call, Name::at(call, 0, libc::AT_SYMLINK_NOFOLLOW)),
        _ => hidden::rmdir(call, Name::at(call, 0, libc::AT_SYMLINK_NOFOLLOW)),
    }
}

pub fn unlink(call: &Call, name: Given<'_>) -> Reply {
    let may_have_logs =
        |name: &Name<'_>| before_removal(*name).is_some_and(|stat| may_be_placeholder(stat.mode, stat.size));
    let needs_no_look =
        |name: &Name<'_>| hosts::is_network_quiet() && !is_any_buffered() && is_in_logless_directory(*name);
    let Some(name) = name.ok().filter(|name| !needs_no_look(name) && may_have_logs(name)) else { return Ok(None) };
    on_names(&[name], |process| process.stores.remove(name.dir, name.path, || call.perform().map(Some)))
}

pub fn linkat(call: &Call) -> Reply {
    let flags = call.int(4);
    let last = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
    link(Name::at(call, 0, flags & libc::AT_EMPTY_PATH | last), Name::at(call, 2, libc::AT_SYMLINK_NOFOLLOW))
}

pub fn link(from: Given<'_>, to: Given<'_>) -> Reply {
    if let (Some(from), Ok(to)) = (suspect(from), to)
        && to.stat().is_err()
    {
        on_names(&[from, to], |process| prepare_to_move(process, from, to))?;
    }
    Ok(None)
}

pub fn renameat(call: &Call) -> Reply {
    let name = |index| Name::at(call, index, libc::AT_SYMLINK_NOFOLLOW);
    rename(call, name(0), name(2), if call.is(Sysno::renameat2) { call.int(4) as u32 } else { 0 })
}

pub fn rename(call: &Call, from: Given<'_>, to: Given<'_>, flags: u32) -> Reply {
    let (Ok(from), Ok(to)) = (from, to) else { return Ok(None) };
    let Some(source) = before_removal(from) else { return Ok(None) };
    let target = before_removal(to);
    let may_have_logs = |stat: &Stat| stat.kind().is_dir() || may_be_placeholder(stat.mode, stat.size);
    let is_refused = target.is_some_and(|target| flags & libc::RENAME_NOREPLACE != 0 || target.is_same_file(&source));
    if is_refused || !may_have_logs(&source) && !target.as_ref().is_some_and(may_have_logs) {
        return Ok(None);
    }
    locate::note_directory_change();
    on_names(&[from, to], |process| {
        prepare_to_move(process, from, to)?;
        match flags & libc::RENAME_EXCHANGE {
            0 => process.stores.remove(to.dir, to.path, || hidden::replace(process, call, to).map(Some)),
            _ => prepare_to_move(process, to, from).map(|()| None),
        }
    })
}

pub fn prepare_to_move(process: &Process, from: Name<'_>, to: Name<'_>) -> shunt_log::Result<()> {
    let trimmed = to.path.to_bytes().strip_suffix(b"/").unwrap_or(to.path.to_bytes());
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match rustix::fs::openat(to.dir, split(trimmed).0, flags, Mode::empty()) {
        Ok(parent) => {
            if is_any_buffered() && parts_files_from_board(from, parent.as_fd()) {
                process.land_everything(true)?;
            }
            with_base(from, |source| process.stores.prepare_to_move(source, parent.as_fd()).map(Some)).map(drop)
        }
        Err(Errno::MFILE) => Err(Errno::MFILE.into()),
        // The kernel reports it.
        Err(_) => Ok(()),
    }
}

/// Whether moving `from` into `parent` takes a directory out of a store, or a store from its path. No keeper would
/// find a killed writer's file there, and no new process the board.
fn parts_files_from_board(from: Name<'_>, parent: BorrowedFd<'_>) -> bool {
    let is_directory = from.stat().is_ok_and(|stat| stat.kind().is_dir());
    let paths = is_directory.then(|| hold(from).and_then(path_of).ok().zip(path_of(parent).ok())).flatten();
    paths.is_some_and(|(from, to)| {
        let is_in = |outer: &[u8], path: &[u8]| below(outer, path).is_some();
        let mut roots = job().config.stores.iter().map(|store| &store.path);
        roots.any(|root| is_in(&from, root) || is_in(root, &from) && !is_in(root, &to))
    })
}
