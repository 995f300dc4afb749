//! Unlinking, linking and renaming. The kernel does all three; the logs must follow.

use rustix::fd::AsFd;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use shunt_log::{Stat, Store, may_be_placeholder};
use syscalls::Sysno;

use super::classify::suspect;
use crate::library::process::job::job;
use crate::library::process::state::{Found, Process, hold};
use crate::library::process::{locate, section};
use crate::library::runtime::call::{Call, Name, Reply};
use crate::protocol::config::below;

type Given<'a> = Result<Name<'a>, Errno>;

pub fn unlinkat(call: &Call) -> Reply {
    match call.int(2) {
        0 => unlink(call, Name::at(call, 0, libc::AT_SYMLINK_NOFOLLOW)),
        _ => Ok(None),
    }
}

pub fn unlink(call: &Call, name: Given<'_>) -> Reply {
    suspect(name).map_or(Ok(None), |name| section::enter(|process| replace(process, call, name)))
}

/// Makes a call that takes `name` from its file.
fn replace(process: &Process, call: &Call, name: Name<'_>) -> Reply {
    // Logs that cannot be found are no reason to keep the name.
    match process.find(name) {
        Ok(Some(found)) => {
            let Found { handle, store, placeholder } = found;
            // On NFS and FUSE, an open file's name would only be hidden.
            drop(handle);
            store.remove(&placeholder, name.dir, name.path, || call.perform()).map(Some)
        }
        _ => call.perform().map(Some),
    }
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
        section::enter(|process| prepare_to_move(process, from, to))?;
    }
    Ok(None)
}

pub fn renameat(call: &Call) -> Reply {
    let name = |index| Name::at(call, index, libc::AT_SYMLINK_NOFOLLOW);
    rename(call, name(0), name(2), if call.is(Sysno::renameat2) { call.int(4) as u32 } else { 0 })
}

pub fn rename(call: &Call, from: Given<'_>, to: Given<'_>, flags: u32) -> Reply {
    let (Ok(from), Ok(to)) = (from, to) else { return Ok(None) };
    let Ok(source) = from.stat() else { return Ok(None) };
    let target = to.stat().ok();
    let may_have_logs = |stat: &Stat| stat.kind().is_dir() || may_be_placeholder(stat.mode, stat.size);
    let is_refused = target.is_some_and(|target| flags & libc::RENAME_NOREPLACE != 0 || target.is_same_file(&source));
    if is_refused || !may_have_logs(&source) && !target.as_ref().is_some_and(may_have_logs) {
        return Ok(None);
    }
    section::enter(|process| {
        locate::note_directory_change();
        prepare_to_move(process, from, to)?;
        match flags & libc::RENAME_EXCHANGE {
            0 => replace(process, call, to),
            _ => prepare_to_move(process, to, from).map(|()| None),
        }
    })
}

/// A placeholder outside its store would be cut off from its bytes.
pub fn prepare_to_move(process: &Process, from: Name<'_>, to: Name<'_>) -> Result<(), Errno> {
    let trimmed = to.path.to_bytes().strip_suffix(b"/").unwrap_or(to.path.to_bytes());
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(parent) = rustix::fs::openat(to.dir, locate::split(trimmed).0, flags, Mode::empty()) else { return Ok(()) };
    let (Ok(source), Ok(destination)) = (hold(from), locate::path_of(&parent)) else { return Ok(()) };
    let stat = Stat::of(&source)?;
    if stat.kind().is_dir() {
        let path = locate::path_of(&source)?;
        let above = locate::split(&path).0;
        let root =
            job().config.store_holding(above).map(|store| store.path.as_slice()).or_else(|| Store::root_of(above));
        // `mv` then copies, as it does between file systems.
        return if root.is_some_and(|root| below(root, &destination).is_none()) { Err(Errno::XDEV) } else { Ok(()) };
    }
    // Between file systems the kernel refuses anyway, and the file can stay as it is.
    let flatten = |found: &Found| match below(found.store.path(), &destination) {
        None if Stat::of(&parent)?.device == found.store.root().device => {
            process.flatten(found.handle.as_fd(), &*found.attach()?, "it leaves its store")
        }
        _ => Ok(()),
    };
    process.with_found(from, flatten).map(drop)
}
