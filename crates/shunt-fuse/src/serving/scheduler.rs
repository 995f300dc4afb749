//! Where a thread runs, and who goes before it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;

use rustix::process::{getpriority_process, setpriority_process};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

fn set_class(thread: Option<Pid>, class: libc::c_int) {
    let priority: libc::c_int = 0;
    // SAFETY: the kernel reads one integer, the priority.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, Pid::as_raw(thread), class, &raw const priority) };
}

/// When a pinned thread runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    /// Only when nothing else wants to.
    Yielding,
    /// For whole turns, with the share of about nine threads. When woken it interrupts nobody.
    InTurns,
}

/// How the daemon's threads are scheduled.
pub(super) struct Usual {
    pub(super) processors: CpuSet,
    nice: i32,
}

impl Usual {
    /// None unless it is in the ordinary class, and may come back to that from the idle one.
    pub(super) fn of_this_thread() -> Option<Self> {
        // SAFETY: the call takes no pointer.
        let is_ordinary =
            unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } == libc::c_long::from(libc::SCHED_OTHER);
        let (processors, nice) = (sched_getaffinity(None).ok()?, getpriority_process(None).ok()?);
        // Coming back takes the same privilege as a higher priority, which is safe to try.
        let set_nice = |nice| setpriority_process(None, nice).is_ok();
        (is_ordinary && nice > -20 && set_nice(nice - 1) && set_nice(nice)).then_some(Self { processors, nice })
    }

    /// Makes this thread's priority on disks explicit, or it would follow the thread into the idle class.
    pub(super) fn keep_disk_priority(&self) {
        const THIS_THREAD: libc::c_int = 1;
        const CLASS_SHIFT: u32 = 13;
        const BEST_EFFORT: libc::c_int = 2;
        let level = (self.nice + 20) / 5;
        // SAFETY: neither call takes a pointer.
        unsafe {
            if libc::syscall(libc::SYS_ioprio_get, THIS_THREAD, 0) >> CLASS_SHIFT == 0 {
                libc::syscall(libc::SYS_ioprio_set, THIS_THREAD, 0, BEST_EFFORT << CLASS_SHIFT | level);
            }
        }
    }

    /// From now on this thread runs only on `processor`.
    pub(super) fn pin(&self, processor: usize, manner: Manner) {
        let mut only = CpuSet::new();
        only.set(processor);
        match manner {
            _ if sched_setaffinity(None, &only).is_err() => {}
            Manner::Yielding => set_class(None, libc::SCHED_IDLE),
            Manner::InTurns => {
                set_class(None, libc::SCHED_BATCH);
                let _ = setpriority_process(None, self.nice - 10);
            }
        }
    }

    /// Undoes [`Self::pin`] for one of our threads.
    pub(super) fn restore(&self, thread: Pid) {
        set_class(Some(thread), libc::SCHED_OTHER);
        let _ = setpriority_process(Some(thread), self.nice);
        let _ = sched_setaffinity(Some(thread), &self.processors);
    }
}

/// Where a thread ran last. This waits for a thread that is in `execve`, which may be waiting for a reply.
pub(super) fn processor_of(thread: u32) -> Option<usize> {
    const FIELD_AFTER_NAME: usize = 36;
    let mut line = [0; 1024];
    let length = File::open(format!("/proc/{thread}/task/{thread}/stat")).ok()?.read(&mut line).ok()?;
    let after_name = line[..length].rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(FIELD_AFTER_NAME)?.parse().ok()
}
