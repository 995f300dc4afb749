//! Closing descriptors, duplicating them, and sending them away.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::process::Resource;
use syscalls::Sysno;

use super::classify::{flatten_first, may_be_logged, on_logged, on_names};
use super::landing;
use super::lifecycle;
use crate::library::process::closing::{before_close, flush};
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::job;
use crate::library::process::state::Process;
use crate::library::process::{parked, peer, private, reopened, section, submissions, usage};
use crate::library::runtime::call::{Call, Name, Reply, borrow};
use crate::library::runtime::thread;

pub fn close(call: &Call) -> Reply {
    let fd = call.int(0);
    if descriptors::kind(fd) == Kind::Private {
        return Err(Errno::BADF);
    }
    if job().uses_uring.load(Relaxed) && !thread::is_vfork_child() && submissions::queue_of(fd).is_some() {
        section::enter(|_| {
            submissions::forget(fd);
            Ok(())
        })?;
    }
    // Closing any descriptor of a file gives up its locks, even one that has never been used.
    if parked::may_hold_locks() && descriptors::kind(fd) == Kind::Unknown {
        let _ = on_logged(fd, |_, _| Ok(()));
    }
    let landed = landing::close_buffer(fd);
    usage::forget_one(fd);
    if landed.is_ok() && !parked::may_be_any() && !reopened::is_any_kept() && descriptors::mark(fd, Kind::Unknown) {
        return Ok(None);
    }
    section::enter(|_| {
        let (_description, flushed) = before_close(fd);
        landed.and(flushed).and(call.perform()).map(Some)
    })
}

pub fn close_range(call: &Call) -> Reply {
    let (first, last, flags) = (call.int(0) as u32, call.int(1) as u32, call.int(2) as u32);
    if flags & libc::CLOSE_RANGE_UNSHARE != 0 {
        lifecycle::before_own_descriptors(call)?;
    }
    if first > last || flags & !libc::CLOSE_RANGE_UNSHARE == libc::CLOSE_RANGE_CLOEXEC || thread::is_vfork_child() {
        return Ok(None);
    }
    // An unknown flag may close any descriptor, the library's too. Older kernels answer the same.
    if flags & !libc::CLOSE_RANGE_UNSHARE != 0 {
        return Err(Errno::INVAL);
    }
    section::enter_alone(|_| {
        let close = |first: u32, last: u32| call.with(0, first as usize).with(1, last as usize).perform();
        // Without the call, the program closes them one by one.
        close(u32::MAX, u32::MAX)?;
        let known = (first..last.saturating_add(1).min(descriptors::end() as u32)).map(|fd| fd as i32);
        let known = known.filter(|&fd| !matches!(descriptors::kind(fd), Kind::Private | Kind::Unknown));
        let _descriptions: Vec<_> = known.filter_map(|fd| before_close(fd).0).collect();
        usage::forget(first, last);
        let mut from = first;
        for private in private::numbers().into_iter().map(|fd| fd as u32).filter(|fd| (first..=last).contains(fd)) {
            if from < private {
                close(from, private - 1)?;
            }
            from = private + 1;
        }
        if from <= last {
            close(from, last)?;
        }
        Ok(Some(0))
    })
}

/// `dup`, and `fcntl`'s `F_DUPFD`.
#[inline(always)]
pub fn dup(call: &Call) -> Reply {
    match descriptors::kind(call.int(0)) {
        Kind::Private => Err(Errno::BADF),
        Kind::Logged => section::enter(|_| {
            let copy = call.perform()?;
            copy_slot(call.int(0), copy as i32);
            Ok(Some(copy))
        }),
        _ => {
            let copy = call.perform()?;
            note_plain_copy(call.int(0), copy as i32);
            Ok(Some(copy))
        }
    }
}

/// `dup2` and `dup3`.
pub fn dup_onto(call: &Call) -> Reply {
    let (from, to) = (call.int(0), call.int(1));
    if descriptors::kind(from) == Kind::Private {
        return Err(Errno::BADF);
    }
    if !Process::has_stores() || from == to {
        let copy = call.perform()?;
        note_plain_copy(from, to);
        return Ok(Some(copy));
    }
    // Another thread's section may be using the number for a moment.
    section::enter_alone(|_| {
        rustix::io::fcntl_getfd(borrow(from))?;
        // The old one is given up only for a call that will succeed.
        let is_beyond = rustix::process::getrlimit(Resource::Nofile).current.is_some_and(|limit| to as u64 >= limit);
        if is_beyond || call.is(Sysno::dup3) && call.int(2) & !libc::O_CLOEXEC != 0 {
            return Ok(None);
        }
        private::vacate(to)?;
        // As in the kernel, an error in closing the old one goes unreported.
        let (_replaced, _) = before_close(to);
        let copy = call.perform()?;
        copy_slot(from, to);
        Ok(Some(copy))
    })
}

fn copy_slot(from: i32, to: i32) {
    match descriptors::use_logged(from).map(|description| description.share()) {
        Some(description) => {
            usage::forget_one(to);
            description.add_descriptor();
            descriptors::set(to, description);
        }
        None => {
            descriptors::take(to);
            note_plain_copy(from, to);
        }
    }
}

#[inline(always)]
fn note_plain_copy(from: i32, to: i32) {
    usage::note_duplicate(from, to);
    descriptors::note_duplicate(from);
    descriptors::mark(to, Some(descriptors::kind(from)).filter(|&kind| kind != Kind::Buffered).unwrap_or(Kind::Plain));
}

pub fn sendmsg(call: &Call) -> Reply {
    before_sending(call, call.word(1))
}

pub fn sendmmsg(call: &Call) -> Reply {
    let count = (call.int(2) as u32).min(libc::UIO_MAXIOV as u32) as usize;
    (0..count)
        .try_fold(None, |_, index| before_sending(call, call.word(1).wrapping_add(index * size_of::<libc::mmsghdr>())))
}

fn before_sending(call: &Call, message: usize) -> Reply {
    const HEADER_LEN: usize = size_of::<libc::cmsghdr>();
    let Ok(message) = call.load::<libc::msghdr>(message, 0) else { return Ok(None) };
    let (mut at, mut left) = (message.msg_control as usize, message.msg_controllen);
    while left >= HEADER_LEN {
        let Some(header) =
            call.load::<libc::cmsghdr>(at, 0).ok().filter(|header| (HEADER_LEN..=left).contains(&header.cmsg_len))
        else {
            break;
        };
        if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
            for index in 0..(header.cmsg_len - HEADER_LEN) / size_of::<i32>() {
                share_over_socket(call.int(0), call.load(at + HEADER_LEN, index)?)?;
            }
        }
        let step = header.cmsg_len.next_multiple_of(size_of::<usize>());
        (at, left) = (at + step, left.saturating_sub(step));
    }
    Ok(None)
}

fn share_over_socket(socket: i32, fd: i32) -> Result<(), Errno> {
    usage::if_used(fd).inspect(|usage| usage.set_shared());
    landing::shun_descriptor(fd)?;
    let is_served = |_: &Process| Ok(peer::is_under_shunt(borrow(socket)));
    if may_be_logged(fd)? && !on_names(&[Name::of(borrow(socket))], is_served)? {
        return flatten_first(fd, "its descriptor is sent to a process outside Shunt").map(drop);
    }
    on_logged(fd, |_, _| Ok(()))?;
    let Some(description) = descriptors::use_logged(fd).map(|known| known.share()) else { return Ok(()) };
    section::enter(move |_| {
        description.set_shared();
        flush(fd, &description)
    })
}
