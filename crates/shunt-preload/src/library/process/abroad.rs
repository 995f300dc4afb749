//! A launcher under `shunt run` carries the job's settings to other hosts, but not its keeper.
//! A program that starts there gets a `shunt run` of its own.
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr::null;

use syscalls::{Sysno, syscall};

use super::job::job;
use super::minder::Connection;
use crate::protocol::config::{VARIABLE, value_of};
use crate::protocol::launch::Launch;

/// Returns if the program is at home, or if `shunt` cannot be run here.
pub fn start_again_if_need_be<'a>(
    arguments: impl Iterator<Item = &'a CStr>,
    environment: impl Iterator<Item = &'a CStr> + Clone,
) {
    let (job, config) = (job(), &job().config);
    let is_shared = config.stores.iter().any(|store| store.hosts.is_some());
    let is_abroad = job.host.as_deref().unwrap_or_default() != config.host
        // A container may only have another name.
        || rustix::system::uname().nodename().to_bytes() != config.node && (is_shared || Connection::open().is_err());
    if !is_abroad && !is_shared {
        return;
    }
    let launch = Launch::of(|name| environment.clone().find_map(|entry| value_of(entry, name)));
    let is_new_rank = launch.is_some_and(|launch| launch.name != config.launch);
    let program =
        (is_abroad || is_new_rank).then(|| rustix::fs::readlink(c"/proc/self/exe", Vec::new()).ok()).flatten();
    let (Some(program), Some((dashes, run))) = (program, config.again.split_last()) else { return };

    let mut arguments = arguments.map(|argument| Vec::from(argument.to_bytes()));
    let mut all = Vec::from(run);
    all.extend(arguments.next().map(|name| [b"--argv0=", &name[..]].concat()));
    all.extend(is_new_rank.then(|| Vec::from(b"--roll-call")));
    all.extend([dashes.clone(), program.into_bytes()].into_iter().chain(arguments));
    let all: Vec<_> = all.into_iter().map(|argument| CString::new(argument).unwrap_or_default()).collect();
    let addresses: Vec<_> = all.iter().map(|argument| argument.as_ptr()).chain([null()]).collect();
    let kept = environment.filter(|entry| value_of(entry, VARIABLE).is_none());
    let kept: Vec<_> = kept.map(CStr::as_ptr).chain([null()]).collect();
    // SAFETY: both arrays hold strings that outlive the call, and end with null.
    let _ = unsafe { syscall!(Sysno::execve, addresses[0], addresses.as_ptr(), kept.as_ptr()) };
    job.is_without_keeper.store(is_abroad, core::sync::atomic::Ordering::Release);
}
