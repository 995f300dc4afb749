//! To map a write-only descriptor's file, its buffer opens the file again. Closing that tells inotify's watchers that
//! the file is finished. So where the buffer ends first, the second descriptor stays until the program closes its own.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix_futex_sync::Mutex;
use shunt_log::buffer::Reopened;

use super::calm;
use super::per_process::PerProcess;
use crate::library::runtime::thread;

/// More would take descriptors that the program may need.
const MOST: usize = 8;

#[derive(Default)]
struct Kept {
    is_any: AtomicBool,
    /// By the program's descriptor.
    all: Mutex<BTreeMap<i32, Arc<Reopened>>>,
}

static KEPT: PerProcess<Kept> = PerProcess::new();

#[inline]
pub fn is_any_kept() -> bool {
    KEPT.get().is_some_and(|kept| kept.is_any.load(Acquire)) && !thread::is_vfork_child()
}

/// For sections only.
pub fn keep(fd: i32, reopened: &Arc<Reopened>) {
    let kept = KEPT.get_or_default();
    let mut all = kept.all.lock();
    if reopened.is_open() && all.len() < MOST {
        if all.insert(fd, reopened.clone()).is_none() {
            calm::add_duty();
        }
        kept.is_any.store(true, Release);
    }
}

/// For sections only.
pub fn take(fd: i32) -> Option<Arc<Reopened>> {
    let kept = KEPT.get().filter(|_| is_any_kept())?;
    let mut all = kept.all.lock();
    all.remove(&fd).inspect(|_| {
        kept.is_any.store(!all.is_empty(), Release);
        calm::remove_duty();
    })
}

/// For sections only.
pub fn close_all() {
    let numbers: Vec<_> = KEPT.get().map(|kept| kept.all.lock().keys().copied().collect()).unwrap_or_default();
    numbers.into_iter().for_each(|fd| drop(take(fd)));
}
