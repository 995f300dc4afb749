//! Forked children, and counters that outlive them.
#![allow(unsafe_code)]

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Pid, Signal, WaitOptions};

pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zeroed counters that children share. They are never freed.
pub fn shared_counters(count: usize) -> &'static [AtomicU64] {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping is zeroed and aligned, and this one stays for good.
    unsafe {
        let start = rustix::mm::mmap_anonymous(std::ptr::null_mut(), count * 8, access, MapFlags::SHARED).unwrap();
        std::slice::from_raw_parts(start.cast(), count)
    }
}

/// Dropping it kills it.
pub struct Child(Option<Pid>);

impl Child {
    pub fn spawn(work: impl FnOnce()) -> Self {
        // SAFETY: the other threads only wait for their turn, and the child never returns from here.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "cannot fork");
        if pid > 0 {
            return Self(Pid::from_raw(pid));
        }
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        // The test harness would capture a panic's message in this process's own memory.
        std::panic::set_hook(Box::new(|panic| drop(writeln!(std::io::stderr(), "in a child: {panic}"))));
        let status = i32::from(catch_unwind(AssertUnwindSafe(work)).is_err());
        // SAFETY: ends the process without running the parent's destructors.
        unsafe { libc::_exit(status) }
    }

    pub fn signal(&self) {
        self.0.into_iter().for_each(|pid| rustix::process::kill_process(pid, Signal::KILL).unwrap());
    }

    /// Returns whether it was killed; it must not have failed.
    pub fn wait(&mut self) -> bool {
        self.reap(WaitOptions::empty()) == Some(true)
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.is_none() || self.reap(WaitOptions::NOHANG).is_some()
    }

    fn reap(&mut self, options: WaitOptions) -> Option<bool> {
        let (_, status) = rustix::process::waitpid(Some(self.0?), options).unwrap()?;
        self.0 = None;
        let was_killed = status.terminating_signal() == Some(libc::SIGKILL);
        assert!(was_killed || status.exit_status() == Some(0), "a child failed: {status:?}");
        Some(was_killed)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal();
        self.0.into_iter().for_each(|pid| _ = rustix::process::waitpid(Some(pid), WaitOptions::empty()));
    }
}
