//! Keeps descriptors open for a moment, so that work which comes back to an inode need not open it again.
//!
//! An idle mount holds nothing: no deleted file's space, no lower mount, and no way into a
//! directory that has been moved out of the source.

use std::io;
use std::mem::{replace, take};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use shunt_vfs::Ino;

/// Whatever leaves it is dropped outside its lock, since closing can take long.
pub(super) struct Recent<T>(Arc<Shared<T>>);

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// All goes when nothing has been kept or used for this long, or at most twice as long.
    pub(super) idle: Duration,
    /// A generation ends at this age, or with this many. The last two are kept.
    pub(super) age: Duration,
    pub(super) count: usize,
}

struct Shared<T> {
    bounds: Bounds,
    state: Mutex<State<T>>,
    no_longer_empty: Condvar,
}

struct State<T> {
    young: FxHashMap<Ino, T>,
    old: FxHashMap<Ino, T>,
    /// Since the last sweep.
    was_used: bool,
    ended: bool,
}

impl<T> State<T> {
    /// Returns the generation that goes.
    fn age(&mut self) -> FxHashMap<Ino, T> {
        replace(&mut self.old, take(&mut self.young))
    }
}

impl<T: Clone + Send + 'static> Recent<T> {
    pub(super) fn new(bounds: Bounds) -> io::Result<Self> {
        let state = State { young: FxHashMap::default(), old: FxHashMap::default(), was_used: false, ended: false };
        let shared = Arc::new(Shared { bounds, state: Mutex::new(state), no_longer_empty: Condvar::new() });
        let sweeper = shared.clone();
        thread::Builder::new().name("shunt-sweep".into()).spawn(move || sweeper.sweep())?;
        Ok(Self(shared))
    }

    pub(super) fn keep(&self, ino: Ino, kept: T) {
        let mut state = self.0.state.lock();
        let oldest = (state.young.len() >= self.0.bounds.count).then(|| state.age());
        let replaced = (state.young.insert(ino, kept), state.old.remove(&ino));
        state.was_used = true;
        self.0.no_longer_empty.notify_one();
        drop(state);
        drop((oldest, replaced));
    }

    /// What is kept for `ino`, which then stays longer.
    pub(super) fn use_again(&self, ino: Ino) -> Option<T> {
        let mut state = self.0.state.lock();
        if let Some(kept) = state.young.get(&ino).cloned() {
            state.was_used = true;
            return Some(kept);
        }
        let kept = state.old.remove(&ino)?;
        drop(state);
        self.keep(ino, kept.clone());
        Some(kept)
    }

    pub(super) fn remove(&self, ino: Ino) {
        let mut state = self.0.state.lock();
        let removed = (state.young.remove(&ino), state.old.remove(&ino));
        drop(state);
        drop(removed);
    }
}

impl<T> Drop for Recent<T> {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.no_longer_empty.notify_one();
    }
}

impl<T> Shared<T> {
    fn sweep(&self) {
        let (mut state, mut aged_at) = (self.state.lock(), Instant::now());
        while !state.ended {
            if state.young.is_empty() && state.old.is_empty() {
                self.no_longer_empty.wait(&mut state);
                aged_at = Instant::now();
                continue;
            }
            let mut closing = Vec::new();
            if !take(&mut state.was_used) {
                closing.extend([state.age(), state.age()]);
            } else if aged_at.elapsed() >= self.bounds.age {
                closing.push(state.age());
                aged_at = Instant::now();
            }
            MutexGuard::unlocked(&mut state, || {
                drop(closing);
                thread::sleep(self.bounds.idle);
            });
        }
    }
}
