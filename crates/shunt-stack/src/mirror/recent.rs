//! Keeps a few descriptors open for a moment, so that work in one directory resolves it once.
//!
//! An idle mount holds nothing: no deleted file's space, no lower mount, and no way into a
//! directory that has been moved out of the source.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const CAPACITY: usize = 128;

pub(super) struct Recent(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    no_longer_empty: Condvar,
}

#[derive(Default)]
struct State {
    descriptors: VecDeque<Arc<OwnedFd>>,
    /// So many at the front go at the next sweep.
    old: usize,
    ended: bool,
}

impl Recent {
    /// Each descriptor is kept for between one and two `periods`.
    pub(super) fn new(period: Duration) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let sweeper = shared.clone();
        thread::Builder::new().name("shunt-sweep".into()).spawn(move || sweeper.sweep(period))?;
        Ok(Self(shared))
    }

    pub(super) fn keep(&self, descriptor: Arc<OwnedFd>) {
        let mut state = self.0.state.lock();
        state.descriptors.push_back(descriptor);
        self.0.no_longer_empty.notify_one();
        if state.descriptors.len() > CAPACITY {
            state.old = state.old.saturating_sub(1);
            let oldest = state.descriptors.pop_front();
            drop(state);
            drop(oldest);
        }
    }
}

impl Drop for Recent {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.no_longer_empty.notify_one();
    }
}

impl Shared {
    fn sweep(&self, period: Duration) {
        let mut state = self.state.lock();
        while !state.ended {
            if state.descriptors.is_empty() {
                self.no_longer_empty.wait(&mut state);
                continue;
            }
            let old = state.old;
            let closing: Vec<_> = state.descriptors.drain(..old).collect();
            state.old = state.descriptors.len();
            MutexGuard::unlocked(&mut state, || {
                drop(closing);
                thread::sleep(period);
            });
        }
    }
}
