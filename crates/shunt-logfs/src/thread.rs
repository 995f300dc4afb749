//! The keeper's threads.

use std::thread;

use anyhow::{Context, Result};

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
