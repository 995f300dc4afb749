//! Putting a thread or a process, and all that it starts, under the minder's supervision.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use rustix::fd::{AsFd, FromRawFd, OwnedFd};
use rustix::io::Errno;
use syscalls::{Sysno, syscall};

use super::job::job;
use super::minder::Connection;
use super::state::Process;
use super::{peer, section};
use crate::library::runtime::arch;
use crate::protocol::supervised::CALLS;
use crate::protocol::{CALL_LIMIT, Message};

/// Before the process loses its way to `.shunt`.
pub fn leave_store(why: &str) -> Result<(), Errno> {
    section::enter(|process| {
        process.become_stranger();
        process.flatten_all(false, why)
    })
}

/// Before the process runs code whose calls no hook would see: supervises all of it, if it could meet a logged file.
/// `why` is for `--stats`. Returns what stood in the way.
pub fn begin_for_process(why: &str) -> Result<(), &'static str> {
    let supervise = |process: &Process| {
        process.become_stranger();
        process.flatten_all(false, why)?;
        peer::refuse_logged_files()?;
        job().bypasses_hooks.store(true, Release);
        if !process.may_meet_logs() {
            return Ok(Ok(()));
        }
        let begun = if job().is_supervised.load(Acquire) { Ok(()) } else { begin(Threads::All) };
        Ok(begun.map(|()| job().is_supervised.store(true, Release)))
    };
    section::enter_alone(supervise).unwrap_or(Err("its open files cannot be made plain"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    This,
    All,
}

/// Returns what stood in the way.
pub fn begin(threads: Threads) -> Result<(), &'static str> {
    let minder = Connection::open().map_err(|_| "the job's `shunt run` cannot be reached from here")?;
    let listener = install(threads).map_err(|errno| match errno {
        Errno::BUSY => "another seccomp supervisor is in charge",
        Errno::SRCH => "one of its threads has a seccomp filter of its own",
        _ if threads == Threads::All => "seccomp notifications are not available (they need Linux 5.7)",
        _ => "seccomp notifications are not available (they need Linux 5.5)",
    })?;
    minder.send(Message::Supervise, &[], &[listener.as_fd()]).map_err(|_| "the job's `shunt run` has ended")
}

fn filter() -> Vec<sock_filter> {
    let step =
        |code: u32, k: u32, jt: usize, jf: usize| sock_filter { code: code as u16, jt: jt as u8, jf: jf as u8, k };
    let load = |at: usize| step(BPF_LD | BPF_W | BPF_ABS, at as u32, 0, 0);
    let if_equal = |value: u32, skip: usize| step(BPF_JMP | BPF_JEQ | BPF_K, value, skip, 0);
    let answer = |action: u32| step(BPF_RET | BPF_K, action, 0, 0);
    let mut steps = Vec::from([
        load(core::mem::offset_of!(libc::seccomp_data, arch)),
        if_equal(arch::AUDIT_ARCH, 1),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
        load(core::mem::offset_of!(libc::seccomp_data, nr)),
        // A uring would open files unseen.
        step(BPF_JMP | BPF_JEQ | BPF_K, Sysno::io_uring_setup as u32, 0, 1),
        answer(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(BPF_JMP | BPF_JGE | BPF_K, CALL_LIMIT as u32, CALLS.len() + 1, 0),
    ]);
    steps.extend(CALLS.iter().enumerate().map(|(index, (number, _))| if_equal(*number as u32, CALLS.len() - index)));
    steps.extend([answer(libc::SECCOMP_RET_ALLOW), answer(libc::SECCOMP_RET_USER_NOTIF)]);
    steps
}

fn install(threads: Threads) -> Result<OwnedFd, Errno> {
    let mut steps = filter();
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let try_with = |flags: libc::c_ulong| {
        // SAFETY: the kernel copies the program, and returns a new descriptor.
        unsafe {
            syscall!(Sysno::seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
                .map(|fd| OwnedFd::from_raw_fd(fd as i32))
                .map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
        }
    };
    let all = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let flags = if threads == Threads::All { flags | all } else { flags };
    // From Linux 5.19, signals need not restart a call whose file is being flattened.
    let attempt = || try_with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| try_with(flags));
    attempt().or_else(|errno| match errno {
        Errno::ACCESS => rustix::thread::set_no_new_privs(true).and_then(|()| attempt()),
        _ => Err(errno),
    })
}
