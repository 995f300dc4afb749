//! A process is calm while it has nothing of Shunt's to look after, and its store has neither buffered nor logged files.
//! Then its commonest calls can skip their hooks.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceRef;
use shunt_log::buffer::BoardWords;

use super::job::job;
use crate::library::runtime::thread;

static BOARD: OnceRef<'static, BoardWords> = OnceRef::new();
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// Only a job with one store on one host can be calm.
pub fn begin() {
    let job = job();
    if let ([store], [(_, board)]) = (&job.config.stores[..], &job.boards[..])
        && store.hosts.is_none()
        && !store.has_had_logs
        && job.config.stats.is_none()
        && !job.is_supervised.load(Acquire)
    {
        let _ = BOARD.set(board);
    }
}

/// Before the process gets a buffer, a logged file or a lock, or makes calls that no hook sees. That holds for its forks too.
pub fn end() {
    HAS_ENDED.store(true, Release);
}

/// After a logged file has been met, no process of the store's jobs is calm. Only an `open` that looks at its file at
/// once can try again, if that has just been replaced.
pub fn end_for_all() {
    BOARD.get().inspect(|board| board.expect_logs());
}

/// `None` unless the process is calm.
#[inline(always)]
pub fn state() -> Option<u64> {
    BOARD.get().filter(|_| !HAS_ENDED.load(Relaxed) && !thread::may_be_vfork_child())?.calm_state()
}

/// Whether no file has been buffered since the process was in this `state`.
#[inline(always)]
pub fn is_still(state: u64) -> bool {
    BOARD.get().is_some_and(|board| board.calm_state() == Some(state))
}
