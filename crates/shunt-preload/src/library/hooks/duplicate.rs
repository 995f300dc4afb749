//! Closing descriptors, duplicating them, and sending them away.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::classify::may_be_logged;
use crate::library::process::description::Description;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::job::job;
use crate::library::process::state::{Process, explain};
use crate::library::process::{peer, private, section, submissions};
use crate::library::runtime::call::{Call, Reply, borrow};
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
    let has_parked = Process::with_stores().is_some_and(|process| process.parked.is_any());
    if !has_parked && descriptors::mark(fd, Kind::Unknown) {
        return Ok(None);
    }
    section::enter(|process| {
        let (description, flushed) = prepare_to_close(process, fd);
        let closed = call.perform();
        description.into_iter().for_each(Description::release);
        flushed.and(closed).map(Some)
    })
}

fn prepare_to_close(process: &Process, fd: i32) -> (Option<Arc<Description>>, Result<(), Errno>) {
    if process.parked.is_any() {
        process.parked.close_with(borrow(fd));
    }
    let description = descriptors::take(fd);
    let flushed = description.as_ref().map_or(Ok(()), |description| description.flush(borrow(fd)));
    (description, flushed.map_err(|error| explain(borrow(fd), &error)))
}

pub fn close_range(call: &Call) -> Reply {
    let (first, last, flags) = (call.int(0) as u32, call.int(1) as u32, call.int(2) as u32);
    if first > last || flags & !libc::CLOSE_RANGE_UNSHARE == libc::CLOSE_RANGE_CLOEXEC || thread::is_vfork_child() {
        return Ok(None);
    }
    // An unknown flag may close any descriptor, the library's too. Older kernels answer the same.
    if flags & !libc::CLOSE_RANGE_UNSHARE != 0 {
        return Err(Errno::INVAL);
    }
    section::enter_alone(|process| {
        let close = |first: u32, last: u32| call.with(0, first as usize).with(1, last as usize).perform();
        // Without the call, the program closes them one by one.
        close(u32::MAX, u32::MAX)?;
        let known = (first..last.saturating_add(1).min(descriptors::end() as u32)).map(|fd| fd as i32);
        let known = known.filter(|&fd| !matches!(descriptors::kind(fd), Kind::Private | Kind::Unknown));
        let closing: Vec<_> = known.filter_map(|fd| prepare_to_close(process, fd).0).collect();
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
        closing.into_iter().for_each(Description::release);
        Ok(Some(0))
    })
}

/// `dup`, and `fcntl`'s `F_DUPFD`.
pub fn dup(call: &Call) -> Reply {
    match descriptors::kind(call.int(0)) {
        Kind::Private => Err(Errno::BADF),
        Kind::Logged => section::enter(|_| {
            let copy = call.perform()?;
            copy_slot(call.int(0), copy as i32);
            Ok(Some(copy))
        }),
        kind => {
            let copy = call.perform()?;
            descriptors::mark(copy as i32, kind);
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
    if Process::with_stores().is_none() || from == to {
        let copy = call.perform()?;
        descriptors::mark(to, descriptors::kind(from));
        return Ok(Some(copy));
    }
    // Another thread's section may be using the number for a moment.
    section::enter_alone(|process| {
        rustix::io::fcntl_getfd(borrow(from))?;
        private::vacate(to)?;
        // As in the kernel, an error in closing the old one goes unreported.
        let (replaced, _) = prepare_to_close(process, to);
        let copied = call.perform();
        match (copied, replaced) {
            (Ok(_), replaced) => {
                copy_slot(from, to);
                replaced.into_iter().for_each(Description::release);
            }
            (Err(_), replaced) => replaced.into_iter().for_each(|description| descriptors::set_logged(to, description)),
        }
        copied.map(Some)
    })
}

fn copy_slot(from: i32, to: i32) {
    match descriptors::use_logged(from).map(|description| description.share()) {
        Some(description) => descriptors::set_logged(to, description),
        None => drop((descriptors::take(to), descriptors::mark(to, descriptors::kind(from)))),
    }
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
    if !may_be_logged(fd)? {
        return Ok(());
    }
    section::enter(|process| {
        if !peer::is_under_shunt(borrow(socket)) {
            return process.flatten_descriptor(fd, "its descriptor is sent to a process outside Shunt");
        }
        let pin = |description: &Description| {
            description.set_shared();
            description.position.pin();
            description.flush(borrow(fd)).map(Some)
        };
        process.with_description(fd, pin).map(drop)
    })
}
