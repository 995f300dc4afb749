//! Getting the plan for a library: from the cache beside this one, or from `shunt sites`.
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::format;
use alloc::vec::Vec;

use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions};
use shunt_log::Error;
use syscalls::{Sysno, syscall};

use super::loaded::Library;
use crate::library::hooks::HOOKS;
use crate::library::process::job::job;
use crate::protocol::CANNOT_RUN;

fn cache_path(library: &Library) -> Vec<u8> {
    [&job().config.library, format!(".{}", library.fingerprint()).as_bytes()].concat()
}

pub fn cached(library: &Library) -> Result<OwnedFd, Error> {
    Ok(rustix::fs::open(cache_path(library).as_slice(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
}

/// The decoder would make every start slower, so it lives in the `shunt` binary.
pub fn work_out(library: &Library) -> Result<OwnedFd, Error> {
    let numbers = (0..HOOKS.len()).filter(|&number| HOOKS[number].is_some()).map(|number| format!("{number}").into());
    let words =
        [&job().config.program[..], b"sites", b"--", library.path.to_bytes(), &cache_path(library)].map(Vec::from);
    let words: Vec<_> = words.into_iter().chain(numbers).flat_map(CString::new).collect();
    let arguments: Vec<usize> = words.iter().map(|word| word.as_ptr() as usize).chain([0]).collect();
    let plan = rustix::fs::memfd_create(c"shunt-plan", MemfdFlags::empty())?;
    // The program may have inherited an ignored SIGCHLD, and then no status comes.
    // SAFETY: a fork; the child makes only system calls, on arguments that it has copies of.
    let child = unsafe {
        let child = syscall!(Sysno::clone, libc::SIGCHLD, 0, 0, 0, 0).map_err(|_| Errno::AGAIN)?;
        if child == 0 {
            let _ = syscall!(Sysno::dup3, plan.as_raw_fd(), libc::STDOUT_FILENO, 0);
            let _ = syscall!(Sysno::execve, arguments[0], arguments.as_ptr(), [0usize].as_ptr());
            let _ = syscall!(Sysno::exit_group, CANNOT_RUN);
        }
        child
    };
    let _ = retry_on_intr(|| rustix::process::waitpid(Pid::from_raw(child as i32), WaitOptions::empty()));
    if rustix::fs::fstat(&plan)?.st_size == 0 {
        return Err(Error::Explained(Errno::NOEXEC, format!("`{} sites` failed", words[0].to_string_lossy())));
    }
    Ok(plan)
}
