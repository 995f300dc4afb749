//! Callers that wait for a lock, without holding a worker each.
//!
//! A file system only ever tries a lock. One thread tries again for those who wait: at once when a
//! lock is dropped through this mount, and at growing intervals for locks held elsewhere.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use shunt_vfs::{Caller, Errno, FileSystem, Ino, Lock, LockKind, Result};

use crate::handles::OpenFile;
use crate::kernel::device::LateReply;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

/// `close` returns before the release that drops the file's `flock` or OFD lock. So a request that
/// finds the lock taken this soon after a close waits for that release.
const RELEASE_GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Range(Lock),
    Whole(LockKind),
}

pub(crate) struct LockRequest<F: FileSystem> {
    pub(crate) file: Arc<OpenFile<F>>,
    pub(crate) wanted: Wanted,
    pub(crate) wait: bool,
    pub(crate) reply: LateReply,
}

impl<F: FileSystem> LockRequest<F> {
    fn answer(self, outcome: Result<()>) {
        drop(self.file);
        self.reply.send(outcome);
    }
}

pub(crate) struct LockWaiters<F: FileSystem> {
    file_system: Arc<F>,
    state: Mutex<State<F>>,
    changed: Condvar,
}

struct State<F: FileSystem> {
    waiting: Vec<LockRequest<F>>,
    /// When each handle that has locked was last closed, until it is released.
    closing: FxHashMap<u64, (Ino, Instant)>,
    thread: Option<JoinHandle<()>>,
    ended: bool,
}

impl<F: FileSystem> State<F> {
    fn keeps_waiting(&self, request: &LockRequest<F>) -> bool {
        let just_closed = |&(ino, at): &(Ino, Instant)| ino == request.file.ino && at.elapsed() < RELEASE_GRACE;
        request.wait || self.closing.values().any(just_closed)
    }
}

impl<F: FileSystem> LockWaiters<F> {
    pub(crate) fn new(file_system: Arc<F>) -> Arc<Self> {
        Arc::new(Self {
            file_system,
            state: Mutex::new(State { waiting: Vec::new(), closing: FxHashMap::default(), thread: None, ended: false }),
            changed: Condvar::new(),
        })
    }

    fn attempt(&self, request: &LockRequest<F>) -> Result<()> {
        let OpenFile { ino, handle, .. } = &*request.file;
        match &request.wanted {
            Wanted::Range(lock) => self.file_system.try_lock(*ino, handle, lock),
            Wanted::Whole(kind) => self.file_system.try_flock(*ino, handle, *kind),
        }
    }

    /// Answers `request`, now or when its turn comes.
    pub(crate) fn submit(self: &Arc<Self>, caller: &Caller, request: LockRequest<F>) {
        let outcome = self.attempt(&request);
        if outcome != Err(Errno::AGAIN) {
            request.answer(outcome);
            // It may have been an unlock or a downgrade.
            self.changed.notify_one();
            return;
        }
        let mut state = self.state.lock();
        if !state.keeps_waiting(&request) {
            // The release that it would have waited for may have come since the first attempt.
            drop(state);
            let outcome = self.attempt(&request);
            return request.answer(outcome);
        }
        // A signal that comes from now on finds the request among those that wait.
        if caller.is_interrupted() {
            return request.answer(Err(Errno::INTR));
        }
        if request.wait && self.would_deadlock(&state, &request) {
            return request.answer(Err(Errno::DEADLK));
        }
        if state.thread.is_none() {
            let waiters = self.clone();
            match thread::Builder::new().name("shunt-locks".into()).spawn(move || waiters.retry()) {
                Ok(thread) => state.thread = Some(thread),
                Err(_) => return request.answer(Err(Errno::NOLCK)),
            }
        }
        state.waiting.push(request);
        self.changed.notify_one();
    }

    /// Whether the owner in the way waits, perhaps through others, for the owner that asks.
    fn would_deadlock(&self, state: &State<F>, request: &LockRequest<F>) -> bool {
        let owner = |request: &LockRequest<F>| match request.wanted {
            Wanted::Range(lock) => Some(lock.owner),
            Wanted::Whole(_) => None,
        };
        let in_the_way = |request: &LockRequest<F>| {
            let Wanted::Range(lock) = &request.wanted else {
                return None;
            };
            let held = self.file_system.test_lock(request.file.ino, &request.file.handle, lock);
            held.ok().flatten().map(|held| held.owner)
        };
        let next = |holder: &u64| {
            let waits = |other: &&LockRequest<F>| other.wait && owner(other) == Some(*holder);
            state.waiting.iter().find(waits).and_then(in_the_way)
        };
        std::iter::successors(in_the_way(request), next)
            .take(state.waiting.len() + 1)
            .any(|holder| Some(holder) == owner(request))
    }

    fn retry(&self) {
        let mut pause = FIRST_PAUSE;
        let mut state = self.state.lock();
        while !state.ended {
            for request in std::mem::take(&mut state.waiting) {
                match self.attempt(&request) {
                    Err(Errno::AGAIN) if state.keeps_waiting(&request) => state.waiting.push(request),
                    outcome => request.answer(outcome),
                }
            }
            if state.waiting.is_empty() {
                self.changed.wait(&mut state);
                pause = FIRST_PAUSE;
            } else if self.changed.wait_for(&mut state, pause).timed_out() {
                pause = (pause * 2).min(LONGEST_PAUSE);
            } else {
                pause = FIRST_PAUSE;
            }
        }
    }

    /// A descriptor of a handle that has locked was closed.
    pub(crate) fn closed(&self, handle: u64, ino: Ino) {
        self.state.lock().closing.insert(handle, (ino, Instant::now()));
        self.changed.notify_one();
    }

    /// A handle that has locked is gone, with its locks.
    pub(crate) fn released(&self, handle: u64) {
        self.state.lock().closing.remove(&handle);
        self.changed.notify_one();
    }

    /// Ends the wait of request `id` with EINTR, if it is waiting.
    pub(crate) fn interrupt(&self, id: u64) {
        let mut state = self.state.lock();
        if let Some(index) = state.waiting.iter().position(|request| request.reply.id == id) {
            state.waiting.remove(index).answer(Err(Errno::INTR));
        }
    }

    pub(crate) fn end(&self) {
        let mut state = self.state.lock();
        state.ended = true;
        state.waiting.clear();
        let thread = state.thread.take();
        drop(state);
        self.changed.notify_one();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the file system panicked while trying a lock");
        }
    }
}
