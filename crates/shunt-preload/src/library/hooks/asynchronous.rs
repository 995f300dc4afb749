//! Linux AIO and io_uring, where the kernel reads and writes by itself.

use core::sync::atomic::Ordering::Release;

use rustix::io::Errno;
use syscalls::Sysno;

use super::classify::{flatten_first, flatten_named, on_names};
use super::{landing, names, unknown};
use crate::library::process::job::job;
use crate::library::process::{private, section, submissions};
use crate::library::runtime::call::{Call, Name, Reply};
use crate::library::runtime::optional;

const IOCB_DESCRIPTOR_AT: usize = 20;

const SETUP_FLAGS_AT: usize = 8;
const SETUP_KERNEL_POLLS: u32 = 1 << 1;
const SETUP_DISABLED: u32 = 1 << 6;
const SETUP_WITHOUT_DESCRIPTOR: u32 = 1 << 15;
const REGISTER_RESTRICTIONS: usize = 11;
const REGISTER_ENABLE_URING: usize = 12;
const REGISTER_PROBE: usize = 8;
const REGISTER_URING_DESCRIPTORS: u8 = 20;
const ALLOW_REGISTERING: u8 = 0;
const ALLOW_OPERATION: u8 = 1;
const ALLOW_FLAGS: u8 = 2;
const RENAME: u8 = 35;
const UNLINK: u8 = 36;
/// With `OPENAT`, `STATX`, `OPENAT2` and `LINKAT`, these would meet placeholders.
const PATH_OPERATIONS: [u8; 6] = [RENAME, UNLINK, 18, 21, 28, 39];
/// `URING_CMD128`. Later ones may name files too.
const NEWEST_OPERATION: u8 = 64;
/// The kernel completes it with EINVAL.
const NO_OPERATION: u8 = u8::MAX;
const MOST_REGISTRATIONS: u8 = 64;

pub fn io_submit(call: &Call) -> Reply {
    for index in 0..usize::try_from(call.long(1)).unwrap_or(0) {
        let request = call.load::<usize>(call.word(2), index);
        let Ok(fd) = request.and_then(|request| call.load(request.wrapping_add(IOCB_DESCRIPTOR_AT), 0)) else { break };
        landing::shun_descriptor(fd)?;
        flatten_first(fd, "it is used for Linux AIO")?;
    }
    Ok(None)
}

/// A process with a uring has only plain files open. A uring that cannot be watched may not name files.
pub fn io_uring_setup(call: &Call) -> Reply {
    let flags_at = call.word(1).wrapping_add(SETUP_FLAGS_AT);
    let Ok(flags) = call.load::<u32>(flags_at, 0) else { return Ok(None) };
    // libuv makes a uring whether it needs one or not, and does well without.
    if optional::libuv().is_some() {
        return Err(Errno::NOSYS);
    }
    section::enter_alone(|process| {
        process.become_stranger();
        if !process.may_meet_logs() {
            job().uses_uring.store(true, Release);
            return process.flatten_all(false, "the program uses io_uring").map(|()| None);
        }
        if flags & (SETUP_DISABLED | SETUP_WITHOUT_DESCRIPTOR) != 0 {
            return Err(Errno::NOSYS);
        }
        call.store(flags_at, flags | SETUP_DISABLED)?;
        let uring = call.perform();
        call.store(flags_at, call.load::<u32>(flags_at, 0)? & !SETUP_DISABLED)?;
        let uring = uring?;
        let watch = || call.load(call.word(1), 0).and_then(|parameters| submissions::watch(uring as i32, &parameters));
        let is_watched = flags & SETUP_KERNEL_POLLS == 0 && watch().is_ok();
        let prepared = restrict(call, uring, is_watched).map_err(|_| Errno::NOSYS).and_then(|()| {
            job().uses_uring.store(true, Release);
            process.flatten_all(false, "the program uses io_uring")
        });
        if prepared.is_err() {
            submissions::forget(uring as i32);
            private::close(uring as i32);
        }
        prepared.map(|()| Some(uring))
    })
}

/// Flattens the files that the submitted entries name.
pub fn io_uring_enter(call: &Call) -> Reply {
    for entry in submissions::queue_of(call.int(0)).into_iter().flat_map(|queue| queue.waiting(call.int(1) as u32)) {
        let operation = call.load::<u8>(entry, 0)?;
        if may_name_files(operation) && make_way_for(call, entry, operation).is_err() {
            call.store(entry, NO_OPERATION)?;
        }
    }
    Ok(None)
}

fn may_name_files(operation: u8) -> bool {
    PATH_OPERATIONS.contains(&operation) || operation > NEWEST_OPERATION
}

fn make_way_for(call: &Call, entry: usize, operation: u8) -> Result<(), Errno> {
    let [first, second_path, path, second]: [usize; 4] = call.load(entry, 0)?;
    let call = call.instead(Sysno::renameat, [first >> 32, path, second, second_path]);
    if operation > NEWEST_OPERATION {
        return unknown::flatten_arguments(&call, 4).map(drop);
    }
    let last = if matches!(operation, RENAME | UNLINK) { libc::AT_SYMLINK_NOFOLLOW } else { libc::AT_EMPTY_PATH };
    // What is wrong with a name is the kernel's to report.
    let Ok(name) = Name::at(&call, 0, last) else { return Ok(()) };
    let flatten = |name| flatten_named(name, "it is named through io_uring");
    if let Some(Ok(target)) = (operation == RENAME).then(|| Name::at(&call, 2, last)) {
        on_names(&[name, target], |process| names::prepare_to_move(process, name, target))?;
        flatten(target)?;
    }
    flatten(name).map(drop)
}

fn restrict(call: &Call, uring: usize, is_watched: bool) -> Result<(), Errno> {
    let register =
        |what, argument, count| call.instead(Sysno::io_uring_register, [uring, what, argument, count]).perform();
    let mut probe = [0u8; 16];
    register(REGISTER_PROBE, probe.as_mut_ptr() as usize, 0)?;
    let operations = (0..=probe[0]).filter(|operation| is_watched || !may_name_files(*operation));
    let allowed = operations.map(|operation| (ALLOW_OPERATION, operation)).chain([(ALLOW_FLAGS, u8::MAX)]);
    // Entering by a registered number would not say which uring is meant.
    let registrations = (0..=MOST_REGISTRATIONS).filter(|&what| what != REGISTER_URING_DESCRIPTORS);
    let allowed = allowed.chain(registrations.map(|what| (ALLOW_REGISTERING, what)));
    let rule = |(kind, what): (u8, u8)| u128::from_le_bytes([kind, 0, what, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    let rules: alloc::vec::Vec<u128> = allowed.map(rule).collect();
    // The kernel refuses a registration that it does not know, and does not say which it knows.
    let mut counts = (rules.len() - usize::from(MOST_REGISTRATIONS)..=rules.len()).rev();
    counts
        .find_map(|count| register(REGISTER_RESTRICTIONS, rules.as_ptr() as usize, count).ok())
        .ok_or(Errno::INVAL)?;
    register(REGISTER_ENABLE_URING, 0, 0).map(drop)
}
