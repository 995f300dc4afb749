//! The keeper's threads.

use std::thread;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid};

const NO_GROUP: u32 = 65534;

/// Starts a thread that takes no signals, which are the main thread's to pass on.
#[allow(unsafe_code)]
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: a signal set is plain bits, and each call gets pointers to sets that outlive it.
    let spawned = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        spawned
    };
    spawned.map(drop).context("cannot start the keeper")
}

/// For root: runs `work` in a thread that can do only what the user `uid` can.
pub fn as_user<T: Send>(uid: u32, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let groups: Vec<_> = shunt_stack::groups_of(uid, None).into_iter().map(Gid::from_raw).collect();
    let act = || {
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_res_gid(None, groups.first().copied().unwrap_or(Gid::from_raw(NO_GROUP)), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(uid), None)?;
        work()
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, act)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
