//! Where a thread runs, and who goes before it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;

use rustix::thread::{CpuSet, Pid, sched_setaffinity};

fn set_class(thread: Option<Pid>, class: libc::c_int) -> bool {
    let priority: libc::c_int = 0;
    // SAFETY: the kernel reads one integer, the priority.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, Pid::as_raw(thread), class, &raw const priority) == 0 }
}

/// Whether threads are in the ordinary class, and may come back to it from the idle one.
pub(super) fn may_yield_and_return() -> bool {
    // SAFETY: the call takes no pointer.
    let is_ordinary =
        unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } == libc::c_long::from(libc::SCHED_OTHER);
    // Coming back takes the same privilege as a higher priority, which is safe to try.
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);
    let set_nice = |nice| rustix::process::setpriority_process(None, nice).is_ok();
    is_ordinary && nice > -20 && set_nice(nice - 1) && set_nice(nice)
}

/// Makes this thread's priority on disks explicit, or it would follow the thread into the idle class.
pub(super) fn keep_disk_priority() {
    const THIS_THREAD: libc::c_int = 1;
    const CLASS_SHIFT: u32 = 13;
    const BEST_EFFORT: libc::c_int = 2;
    let level = (rustix::process::getpriority_process(None).unwrap_or(0) + 20) / 5;
    // SAFETY: neither call takes a pointer.
    unsafe {
        if libc::syscall(libc::SYS_ioprio_get, THIS_THREAD, 0) >> CLASS_SHIFT == 0 {
            libc::syscall(libc::SYS_ioprio_set, THIS_THREAD, 0, BEST_EFFORT << CLASS_SHIFT | level);
        }
    }
}

/// When a pinned thread runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Only when nothing else wants to.
    Yielding,
    /// For whole turns, as any other; but being woken, it waits for the end of the current one.
    InTurns,
}

/// From now on this thread runs only on `processor`.
pub(super) fn pin(processor: usize, manner: Manner) {
    let mut only = CpuSet::new();
    only.set(processor);
    if sched_setaffinity(None, &only).is_ok() {
        set_class(None, if manner == Manner::Yielding { libc::SCHED_IDLE } else { libc::SCHED_BATCH });
    }
}

/// Undoes [`pin`] for one of our threads.
pub(super) fn lift(thread: Pid, processors: &CpuSet) {
    set_class(Some(thread), libc::SCHED_OTHER);
    let _ = sched_setaffinity(Some(thread), processors);
}

/// Where a thread ran last. This waits for a thread that is in `execve`, which may be waiting for a reply.
pub(super) fn processor_of(thread: u32) -> Option<usize> {
    const FIELD_AFTER_NAME: usize = 36;
    let mut line = [0; 1024];
    let length = File::open(format!("/proc/{thread}/task/{thread}/stat")).ok()?.read(&mut line).ok()?;
    let after_name = line[..length].rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(FIELD_AFTER_NAME)?.parse().ok()
}
