//! Owners, times and watches.

use rustix::fd::{AsFd, AsRawFd};
use rustix::io::Errno;

use super::classify::{on_logged, suspect};
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::section;
use crate::library::process::state::Found;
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
    if let Some(name) = (user != -1).then(|| suspect(name)).flatten().filter(gives_away).filter(|_| may_give_away()) {
        section::enter(|process| process.flatten_name(name, "its owner changes"))?;
    }
    Ok(None)
}

pub fn utimensat(call: &Call) -> Reply {
    set_times(if call.word(1) == 0 { Ok(Name::of(borrow(call.int(0)))) } else { Name::at(call, 0, call.int(3)) })
}

/// A write's pending time would hide the new one, so it goes to the placeholder first.
pub fn set_times(name: Result<Name<'_>, Errno>) -> Reply {
    match name {
        Ok(name) if name.path.is_empty() && descriptors::kind(name.dir.as_raw_fd()) == Kind::Logged => {
            on_logged(name.dir.as_raw_fd(), |_, description| description.file.stamp(name.dir).map(|()| None))
        }
        _ => {
            let Some(name) = suspect(name) else { return Ok(None) };
            let stamp = |found: &Found| match found.store.attributes(&found.placeholder)?.modified {
                Some(_) => found.attach()?.stamp(found.handle.as_fd()),
                None => Ok(()),
            };
            // Whether the caller may set the times is for the kernel to say.
            let _ = section::enter(|process| process.with_found(name, stamp));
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
        let _ = section::enter(|process| {
            process.with_found(name, |found| {
                let file = found.attach()?;
                file.watch().map(|()| process.keep_watching(file))
            })
        });
    }
    Ok(None)
}
