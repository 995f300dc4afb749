//! Owners, times and watches.

use rustix::fd::AsRawFd;
use rustix::io::Errno;
use shunt_log::Stat;

use super::classify::{flatten_named, on_base, on_logged, suspect};
use crate::library::process::descriptors::{self, Kind};
use crate::library::runtime::call::{Call, Name, Reply, borrow};

pub fn fchown(call: &Call) -> Reply {
    chown(Ok(Name::of(borrow(call.int(0)))), call.int(1))
}

pub fn fchownat(call: &Call) -> Reply {
    chown(Name::at(call, 0, call.int(4)), call.int(2))
}

/// Logs are their owner's, so a file changes hands plain.
pub fn chown(name: Result<Name<'_>, Errno>, user: i32) -> Reply {
    let gives_away = |name: &Name<'_>| name.stat().is_ok_and(|stat| stat.uid != user as u32);
    let may_give_away = || {
        let capabilities = rustix::thread::capabilities(None);
        capabilities.is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::CHOWN))
    };
    let name = (user != -1).then(|| suspect(name)).flatten().filter(gives_away).filter(|_| may_give_away());
    name.map_or(Ok(None), |name| flatten_named(name, "its owner changes"))
}

pub fn utimensat(call: &Call) -> Reply {
    set_times(if call.word(1) == 0 { Ok(Name::of(borrow(call.int(0)))) } else { Name::at(call, 0, call.int(3)) })
}

/// A write's pending time would hide the new one, so it goes to the placeholder first.
pub fn set_times(name: Result<Name<'_>, Errno>) -> Reply {
    match name {
        Ok(name) if name.path.is_empty() && descriptors::kind(name.dir.as_raw_fd()) == Kind::Logged => {
            on_logged(name.dir.as_raw_fd(), |file, base| file.update_times(base)).map(|_| None)
        }
        _ => {
            let Some(name) = suspect(name) else { return Ok(None) };
            // Whether the caller may set the times is for the kernel to say.
            let _ =
                on_base(name, |process, base| match process.stores.attributes(base)?.and_then(|all| all.modified) {
                    Some(_) => process.stores.open(base, false)?.map(|file| file.update_times(base)).transpose(),
                    None => Ok(None),
                });
            Ok(None)
        }
    }
}

/// A write to a log raises no event on the placeholder, unless its writer is told to.
pub fn inotify_add_watch(call: &Call) -> Reply {
    let events = call.int(2) as u32;
    if events & libc::IN_MODIFY != 0
        && let Some(name) = suspect(Name::here(call, 1, events & libc::IN_DONT_FOLLOW == 0))
    {
        let _ = on_base(name, |process, base| {
            let (Some(file), stat) = (process.stores.open(base, false)?, Stat::of(base)?) else { return Ok(None) };
            file.watch(base).map(|()| process.keep_watching(stat.identity.inode, file)).map(Some)
        });
    }
    Ok(None)
}
