//! Having `shunt sites` work out a plan.
//!
//! The program may be large, and may be waiting for children of its own. So nothing is forked, and
//! the decoder is a grandchild: the child between never execs, and only such a child can end
//! without a SIGCHLD and unseen by `wait`.
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{c_int, c_void};

use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::MemfdFlags;
use shunt_log::Error;
use syscalls::{Sysno, syscall};

use super::cache::Key;
use crate::library::hooks::HOOKS;
use crate::library::process::job::job;
use crate::library::runtime::heap::Pages;
use crate::library::runtime::signals::BlockedSignals;
use crate::protocol::printable;

const STACK_LEN: usize = 64 << 10;

type Start = extern "C" fn(*mut c_void) -> c_int;

unsafe extern "C" {
    /// `clone`, by the name that sanitizers leave alone.
    fn __clone(start: Start, stack: *mut c_void, flags: c_int, argument: *mut c_void, ...) -> c_int;
}

struct Command {
    /// Addresses of strings, and a null.
    arguments: Vec<usize>,
    library: i32,
    plan: i32,
}

/// The plan for the code that is mapped from `offset` of `library`.
pub fn plan(library: BorrowedFd<'_>, offset: u64, key: Key) -> Result<OwnedFd, String> {
    let program = &job().config.program[..];
    let numbers = (0..HOOKS.len()).filter(|&number| HOOKS[number].is_some()).map(|number| format!("{number}").into());
    let words = [program.into(), "sites".into(), format!("{offset}").into(), key.plan_path()];
    let words: Vec<_> = words.into_iter().chain(numbers).flat_map(CString::new).collect();
    let arguments = words.iter().map(|word| word.as_ptr() as usize).chain([0]).collect();
    let plan = rustix::fs::memfd_create(c"shunt-plan", MemfdFlags::CLOEXEC);
    let plan = plan.map_err(|errno| format!("there is no place for its plan: {}", Error::Os(errno)))?;
    let command = Command { arguments, library: library.as_raw_fd(), plan: plan.as_raw_fd() };
    // The program's handlers must not run in the children, which share its memory.
    let _quiet = BlockedSignals::new();
    // qemu-user knows no child without a signal.
    let _ = run_child(start_decoder, 0, &command) || run_child(start_decoder, libc::SIGCHLD, &command);
    match rustix::fs::fstat(&plan) {
        Ok(stat) if stat.st_size > 0 => Ok(plan),
        _ => Err(format!("`{} sites` failed", printable(program))),
    }
}

/// Returns whether the child started, once it has ended.
fn run_child(start: Start, signal: c_int, command: &Command) -> bool {
    let Ok(stack) = Pages::new(STACK_LEN) else { return false };
    let (flags, command) = (libc::CLONE_VM | libc::CLONE_VFORK | signal, core::ptr::from_ref(command).cast_mut());
    // SAFETY: this thread stands still while the child uses the stack and the command.
    unsafe {
        let child = __clone(start, stack.range().end as *mut _, flags, command.cast());
        if child > 0 {
            let _ = syscall!(Sysno::wait4, child, 0, libc::__WALL, 0);
        }
        child > 0
    }
}

extern "C" fn start_decoder(command: *mut c_void) -> c_int {
    // SAFETY: `run_child` passes a command.
    run_child(become_decoder, libc::SIGCHLD, unsafe { &*command.cast() }).into()
}

extern "C" fn become_decoder(command: *mut c_void) -> c_int {
    // SAFETY: `run_child` passes a command, and this child's descriptors are its own.
    unsafe {
        let command: &Command = &*command.cast();
        // Either may have the number of a standard stream.
        let [library, plan] = [command.library, command.plan].map(|fd| syscall!(Sysno::fcntl, fd, libc::F_DUPFD, 3));
        // The program's standard error may be a placeholder, which a message would ruin.
        let mut streams =
            [(library, libc::STDIN_FILENO), (plan, libc::STDOUT_FILENO), (library, libc::STDERR_FILENO)].into_iter();
        if streams.all(|(fd, stream)| fd.and_then(|fd| syscall!(Sysno::dup3, fd, stream, 0)).is_ok()) {
            let _ = syscall!(Sysno::execve, command.arguments[0], command.arguments.as_ptr(), [0usize].as_ptr());
        }
    }
    1
}
