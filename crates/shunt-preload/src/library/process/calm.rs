//! A process is calm while it has nothing of Shunt's to look after, and its store has neither buffered nor logged files.
//! Then its commonest calls can skip their hooks.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, SeqCst};

use once_cell::race::OnceRef;
use shunt_log::buffer::BoardWords;

use super::job::job;
use crate::library::runtime::thread;

static BOARD: OnceRef<'static, BoardWords> = OnceRef::new();
/// Counts the process's buffers, logged files and the like. [`FOR_GOOD`] is for what never ends.
static DUTIES: AtomicU64 = AtomicU64::new(0);
const FOR_GOOD: u64 = 1 << 63;

/// Only a job with one store on one host can be calm.
pub fn begin() {
    let job = job();
    if let ([store], [(_, board)]) = (&job.config.stores[..], &job.boards[..])
        && store.hosts.is_none()
        && !store.has_had_logs
        && !store.is_eager
        && job.config.stats.is_none()
        && !job.is_supervised.load(Acquire)
    {
        let _ = BOARD.set(board);
    }
}

/// Before the process takes a lock, or makes calls that no hook sees. That holds for its forks too.
pub fn end() {
    DUTIES.fetch_or(FOR_GOOD, SeqCst);
}

/// Before one of its descriptors gets something that its next calls or its close must see to.
pub fn add_duty() {
    DUTIES.fetch_add(1, SeqCst);
}

pub fn remove_duty() {
    DUTIES.fetch_sub(1, SeqCst);
}

/// After a logged file has been met, no process of the store's jobs is calm. Only an `open` that looks at its file at
/// once can try again, if that has just been replaced.
pub fn end_for_all() {
    BOARD.get().inspect(|board| board.expect_logs());
}

/// `None` unless the process is calm.
#[inline(always)]
pub fn state() -> Option<u64> {
    BOARD.get().filter(|_| DUTIES.load(Acquire) == 0 && !thread::may_be_vfork_child())?.calm_state()
}

/// Whether no file has been buffered since the process was in this `state`.
#[inline(always)]
pub fn is_still(state: u64) -> bool {
    BOARD.get().is_some_and(|board| board.calm_state() == Some(state))
}
