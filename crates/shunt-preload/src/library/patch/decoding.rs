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

use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::MemfdFlags;
use shunt_log::Error;
use syscalls::{Sysno, syscall};

use super::cache::Key;
use crate::library::hooks::PLACES;
use crate::library::process::job::job;
use crate::library::runtime::signals::BlockedSignals;
use crate::library::runtime::stack::Stack;
use crate::protocol::printable;

struct Command {
    /// Addresses of strings, and a null.
    arguments: Vec<usize>,
    library: i32,
    plan: i32,
}

/// The plan for the code that is mapped from `offset` of `library`.
pub fn plan(library: BorrowedFd<'_>, offset: u64, key: Key) -> Result<OwnedFd, String> {
    let program = &job().config.program[..];
    let numbers = (0..PLACES.len()).filter(|&number| PLACES[number] != 0).map(|number| format!("{number}").into());
    let words = [program.into(), "sites".into(), format!("{offset}").into(), key.plan_path()];
    let words: Vec<_> = words.into_iter().chain(numbers).flat_map(CString::new).collect();
    let arguments = words.iter().map(|word| word.as_ptr() as usize).chain([0]).collect();
    let plan = rustix::fs::memfd_create(c"shunt-plan", MemfdFlags::CLOEXEC);
    let plan = plan.map_err(|errno| format!("there is no place for its plan: {}", Error::Os(errno)))?;
    let command = Command { arguments, library: library.as_raw_fd(), plan: plan.as_raw_fd() };
    // The program's handlers must not run in the children, which share its memory.
    let _quiet = BlockedSignals::new();
    // qemu-user knows no child without a signal.
    let start_decoder = || _ = run_child(libc::SIGCHLD, || become_decoder(&command));
    let _ = run_child(0, start_decoder) || run_child(libc::SIGCHLD, start_decoder);
    match rustix::fs::fstat(&plan) {
        Ok(stat) if stat.st_size > 0 => Ok(plan),
        _ => Err(format!("`{} sites` failed", printable(program))),
    }
}

/// Returns whether the child started, once it has ended.
fn run_child(signal: i32, work: impl FnOnce()) -> bool {
    let mut has_started = false;
    let start = || {
        has_started = true;
        work();
    };
    Stack::take().map(|mut stack| stack.run_in_child(signal, start)).is_ok() && has_started
}

fn become_decoder(command: &Command) {
    // SAFETY: this child's descriptors are its own, and the arguments are strings.
    unsafe {
        // Either may have the number of a standard stream.
        let [library, plan] = [command.library, command.plan].map(|fd| syscall!(Sysno::fcntl, fd, libc::F_DUPFD, 3));
        // The program's standard error may be a placeholder, which a message would ruin.
        let mut streams =
            [(library, libc::STDIN_FILENO), (plan, libc::STDOUT_FILENO), (library, libc::STDERR_FILENO)].into_iter();
        if streams.all(|(fd, stream)| fd.and_then(|fd| syscall!(Sysno::dup3, fd, stream, 0)).is_ok()) {
            let _ = syscall!(Sysno::execve, command.arguments[0], command.arguments.as_ptr(), [0usize].as_ptr());
        }
    }
}
