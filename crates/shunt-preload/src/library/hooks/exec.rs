//! `exec`: the new program stays under Shunt, or is given only plain files.

use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fd::OwnedFd;
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;
use shunt_log::Stat;

use crate::library::process::description::note_sharing;
use crate::library::process::job::job;
use crate::library::process::state::Process;
use crate::library::process::{closing, descriptors, minder, parked, program, section, supervision};
use crate::library::runtime::call::{Call, Name, Reply};
use crate::library::runtime::heap::Pages;
use crate::library::runtime::signals::BlockedSignals;
use crate::library::runtime::thread;
use crate::protocol::config::{LOCKS_VARIABLE, MAX_STORES, SUPERVISED_VARIABLE, VARIABLE, value_of};
use crate::protocol::program::Program;
use crate::protocol::{Message, is_library, preloads};

pub fn execve(call: &Call) -> Reply {
    exec(call, Name::here(call, 0, true), 2)
}

pub fn execveat(call: &Call) -> Reply {
    exec(call, Name::at(call, 0, call.int(4)), 3)
}

/// `environment` is the index of that argument.
fn exec(call: &Call, name: Result<Name<'_>, Errno>, environment: usize) -> Reply {
    // A search of PATH tries many names that are not there.
    let Ok((name, stat)) = name.and_then(|name| Ok((name, name.stat()?))) else { return Ok(None) };
    if needs_nothing(call, name, stat, call.word(environment)) {
        note_sharing();
        return Ok(None);
    }
    // They are closed if the exec fails.
    let mut locks: [Option<OwnedFd>; MAX_STORES] = Default::default();
    let prepare = |process: &Process| {
        let flatten = |name: Name<'_>| process.flatten_name(name, "it is executed").map(drop);
        let Some(program) = program::examine(name, stat, &flatten)? else { return Ok(None) };
        let can_preload = program != Program::ThirtyTwoBit && can_read_library();
        let mut is_supervised = job().is_supervised.load(Acquire);
        if program != Program::Hookable || !can_preload {
            locks.iter_mut().zip(process.make_way_for_stranger()).for_each(|(place, lock)| *place = Some(lock));
            is_supervised = guard_logs_from(process, name, program)?;
        }
        closing::let_go(process, true);
        complete_environment(call, call.word(environment), is_supervised, can_preload)
    };
    let entries = section::enter_alone(prepare)?;
    let call = entries.as_ref().map_or(*call, |entries| call.with(environment, entries.address()));
    thread::keep_until_exec_ends(entries);
    let failure = call.perform();
    thread::keep_until_exec_ends(None);
    failure.map(Some)
}

/// True of most execs. They are spared a section, whose stack and heap would cost a forked child ten page faults.
fn needs_nothing(call: &Call, name: Name<'_>, stat: Stat, environment: usize) -> bool {
    let is_unburdened = !descriptors::has_threads() && !Process::has_stores() && !parked::may_hold_locks();
    let value = |name| last_value(call, environment, name).ok().flatten();
    let examine = || {
        // A handler might take the number of the descriptor on the program.
        let _quiet = BlockedSignals::new();
        program::examine(name, stat, &|_| Err(Errno::AGAIN))
    };
    (is_unburdened || thread::is_vfork_child())
        && !job().is_supervised.load(Acquire)
        && value(VARIABLE).is_some()
        && value("LD_PRELOAD").is_some_and(|preloaded| preloads(preloaded).any(is_library))
        && examine() == Ok(Some(Program::Hookable))
        && can_read_library()
}

/// Otherwise the loader would only warn, and run the program without the hooks.
fn can_read_library() -> bool {
    rustix::fs::accessat(CWD, job().library.as_c_str(), Access::READ_OK, AtFlags::empty()).is_ok()
}

/// Those of the environment at `address`. They go on after an error.
fn entries(call: &Call, address: usize) -> impl Iterator<Item = Result<&CStr, Errno>> {
    let entry = move |index| match call.load::<usize>(address, index) {
        Ok(0) => None,
        entry => Some(entry.and_then(|entry| call.string(entry))),
    };
    (0..).take_while(move |_| address != 0).map_while(entry)
}

/// The loader heeds the last of several.
fn last_value<'a>(call: &'a Call, address: usize, name: &str) -> Result<Option<&'a [u8]>, Errno> {
    entries(call, address).try_fold(None, |last, entry| Ok(value_of(entry?, name).or(last)))
}

/// For a program that the hooks will not reach. Returns whether it will be supervised.
fn guard_logs_from(process: &Process, name: Name<'_>, program: Program) -> Result<bool, Errno> {
    let was_supervised = job().is_supervised.load(Acquire);
    let refuse = |why: &str| {
        let name = crate::protocol::printable(name.path.to_bytes());
        minder::tell(Message::Warning, format_args!("cannot run {name}: it would see placeholders, and {why}"));
        Errno::PERM
    };
    let may_meet_logs = process.may_meet_logs();
    if program == Program::ThirtyTwoBit && may_meet_logs {
        return Err(refuse("32-bit programs cannot be supervised"));
    }
    process.flatten_all(true, "a program that bypasses the hooks inherits it")?;
    if program == Program::Privileged || was_supervised || !may_meet_logs {
        return Ok(was_supervised);
    }
    supervision::begin(supervision::Threads::This).map_err(refuse)?;
    // The filter stays if the exec fails.
    if !thread::is_vfork_child() {
        job().is_supervised.store(true, Release);
    }
    Ok(true)
}

/// The environment at `address` with what Shunt needs in it, or `None` if that is there already.
fn complete_environment(
    call: &Call,
    address: usize,
    is_supervised: bool,
    can_load_library: bool,
) -> Result<Option<Pages>, Errno> {
    let mut entries = entries(call, address).collect::<Result<Vec<_>, _>>()?;
    let (job, given) = (job(), entries.len());
    let value = |name| last_value(call, address, name).ok().flatten();
    let mut added = Vec::<Vec<u8>>::new();
    let preloaded = value("LD_PRELOAD").unwrap_or_default();
    if !can_load_library {
        // The loader would complain of it.
        let others: Vec<_> = preloads(preloaded).filter(|entry| !is_library(entry)).collect();
        added.push([&b"LD_PRELOAD="[..], &others.join(&b':')].concat());
    } else if !preloads(preloaded).any(is_library) {
        let separator: &[u8] = if preloaded.is_empty() { b"" } else { b":" };
        added.push([b"LD_PRELOAD=", preloaded, separator, job.library.to_bytes()].concat());
    }
    if value(VARIABLE).is_none() {
        added.push(job.config_entry.to_bytes().into());
        added.extend(
            job.host_entry.iter().filter(|_| value("SHUNT_HOST").is_none()).map(|entry| entry.to_bytes().into()),
        );
    }
    if is_supervised && value(SUPERVISED_VARIABLE).is_none() {
        added.push(format!("{SUPERVISED_VARIABLE}=1").into());
    }
    if parked::may_hold_locks() {
        added.push(format!("{LOCKS_VARIABLE}={}", rustix::process::getpid().as_raw_pid()).into());
    }
    if added.is_empty() {
        return Ok(None);
    }
    let name_of = |entry: &[u8]| entry.split(|&byte| byte == b'=').next().map(Vec::from);
    entries.retain(|entry| !added.iter().any(|new| name_of(new) == name_of(entry.to_bytes())));

    let table_len = (given + added.len() + 1) * size_of::<usize>();
    let mut pages = Pages::new(table_len + added.iter().map(|entry| entry.len() + 1).sum::<usize>())?;
    let (table, mut text) = pages.bytes().split_at_mut(table_len);
    let copies = added.iter().map(|entry| {
        let copy = text.split_off_mut(..=entry.len()).unwrap_or_default();
        copy[..entry.len()].copy_from_slice(entry);
        copy.as_ptr() as usize
    });
    let addresses = entries.iter().map(|entry| entry.as_ptr() as usize).chain(copies);
    table
        .chunks_exact_mut(size_of::<usize>())
        .zip(addresses)
        .for_each(|(place, address)| place.copy_from_slice(&address.to_ne_bytes()));
    Ok(Some(pages))
}
