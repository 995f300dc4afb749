//! Keeps few workers awake when few are needed.
//!
//! `fuser` runs a fixed set of threads that all read the device, and the kernel serves them in
//! turn, so that with many threads each request finds a cold one. Here a worker that has answered
//! parks itself if enough others are reading, and the last reader to take a request wakes the
//! worker that parked most recently. So one caller is served by the same few threads, 128 slow
//! calls get 128 threads, and no thread starts or ends while the mount lives.
//!
//! While one thread makes quick requests, one worker does all the work: the kernel would wake a
//! second reader for each request, only for it to find nothing. A guard looks in at every tick, and
//! starts reading if that worker is held up.
//!
//! Invariant: while any worker is parked, one that has served before is reading or guarding. Its
//! exit is how the parked ones learn that the connection has ended.

use std::cell::{OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use fuser::Request;
use parking_lot::{Mutex, MutexGuard};

use crate::watch::Watch;

/// With fewer, a caller's `release` and its next request would park and wake a worker each time.
const READERS: usize = 8;
/// After so many quick requests in a row from one thread, the rest are left to one worker.
const STREAK: u32 = 16;
const QUICK: Duration = Duration::from_micros(400);
/// Waiting out a request this short is cheaper than waking another worker.
const BRIEF: Duration = Duration::from_micros(30);
/// A second caller waits at most two of these behind a request that turns out to be slow.
const TICK: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct Workers {
    state: Mutex<State>,
    pub(crate) watch: Watch,
}

#[derive(Default)]
struct State {
    all: Vec<Arc<Slot>>,
    parked: Vec<Arc<Slot>>,
    reading: usize,
    ended: bool,
    begun: u64,
    last_caller: u32,
    streak: u32,
    guarded: bool,
}

impl State {
    fn has_lone_caller(&self) -> bool {
        self.streak >= STREAK
    }

    fn count(&mut self, caller: u32) -> u64 {
        self.begun += 1;
        // A release or a forget comes from nobody.
        if caller != 0 && std::mem::replace(&mut self.last_caller, caller) != caller {
            self.streak = 0;
        }
        self.begun
    }

    /// Asynchronous I/O is how one thread's requests overlap, and they should then run at once.
    fn judge(&mut self, took: Duration, overlapped: bool) {
        self.streak = match took {
            _ if took >= QUICK => 0,
            _ if took >= BRIEF && overlapped => self.streak.saturating_sub(STREAK / 4),
            _ => (self.streak + 1).min(2 * STREAK),
        };
    }
}

/// What other threads see of a worker.
struct Slot {
    thread: Thread,
    parked: AtomicBool,
    /// The request being served, or zero. Locked so that an interrupt cannot hit the next one.
    request: Mutex<u64>,
    interrupted: AtomicBool,
}

impl Slot {
    fn wake(&self) {
        self.parked.store(false, Ordering::Release);
        self.thread.unpark();
    }
}

/// A worker's own state.
pub(crate) struct Worker {
    workers: Arc<Workers>,
    slot: Arc<Slot>,
    pub(crate) read_buffer: RefCell<Vec<u8>>,
    after_reply: RefCell<Vec<Box<dyn FnOnce()>>>,
}

thread_local! {
    static WORKER: OnceCell<Worker> = const { OnceCell::new() };
}

impl Worker {
    pub(crate) fn interrupted(&self) -> &AtomicBool {
        &self.slot.interrupted
    }

    /// Returns how many requests have begun.
    fn begin(&self, request: &Request) -> u64 {
        let mut current = self.slot.request.lock();
        *current = request.request_id().0;
        self.slot.interrupted.store(false, Ordering::Relaxed);
        drop(current);

        let mut state = self.workers.state.lock();
        let begun = state.count(request.pid());
        state.reading -= 1;
        if state.reading == 0
            && !(state.has_lone_caller() && state.guarded)
            && let Some(relief) = state.parked.pop()
        {
            state.reading = 1;
            drop(state);
            relief.wake();
        }
        begun
    }

    fn end(&self, begun: u64, took: Duration) {
        for task in self.after_reply.take() {
            task();
        }
        *self.slot.request.lock() = 0;

        let has_queue = (BRIEF..QUICK).contains(&took) && self.workers.watch.has_queue();
        let mut state = self.workers.state.lock();
        let overlapped = has_queue || state.begun != begun;
        state.judge(took, overlapped);
        let readers = if state.has_lone_caller() { 1 } else { READERS };
        if state.reading < readers || state.ended {
            state.reading += 1;
            drop(state);
            return self.workers.watch.after_reply();
        }
        if state.has_lone_caller() && !state.guarded {
            return guard(state);
        }
        self.slot.parked.store(true, Ordering::Relaxed);
        state.parked.push(self.slot.clone());
        drop(state);
        while self.slot.parked.load(Ordering::Acquire) {
            thread::park();
        }
    }
}

/// Returns, as a reader, once a tick has passed without a request or the caller has company.
fn guard(mut state: MutexGuard<State>) {
    state.guarded = true;
    while state.has_lone_caller() {
        let before = state.begun;
        MutexGuard::unlocked(&mut state, || thread::sleep(TICK));
        if state.begun == before {
            state.streak = 0;
        }
    }
    state.guarded = false;
    state.reading += 1;
}

impl Drop for Worker {
    fn drop(&mut self) {
        let mut state = self.workers.state.lock();
        state.ended = true;
        while let Some(slot) = state.parked.pop() {
            state.reading += 1;
            slot.wake();
        }
    }
}

impl Workers {
    /// Runs `answer` for a request that this thread has read. It may return long after.
    pub(crate) fn serve(self: &Arc<Self>, request: &Request, answer: impl FnOnce(&Worker)) {
        WORKER.with(|worker| {
            let worker = worker.get_or_init(|| self.enlist());
            let begun = worker.begin(request);
            let start = Instant::now();
            // Unwinding drops the reply, which answers EIO.
            if catch_unwind(AssertUnwindSafe(|| answer(worker))).is_err() {
                tracing::error!("the file system panicked; its caller gets EIO");
            }
            worker.end(begun, start.elapsed());
        });
    }

    fn enlist(self: &Arc<Self>) -> Worker {
        let slot = Arc::new(Slot {
            thread: thread::current(),
            parked: AtomicBool::new(false),
            request: Mutex::new(0),
            interrupted: AtomicBool::new(false),
        });
        let mut state = self.state.lock();
        state.all.push(slot.clone());
        state.reading += 1;
        Worker { workers: self.clone(), slot, read_buffer: RefCell::default(), after_reply: RefCell::default() }
    }

    /// How many workers have served a request.
    pub(crate) fn enlisted(&self) -> usize {
        self.state.lock().all.len()
    }

    /// Flags the worker that serves `request`; false if none does, or it is flagged already.
    pub(crate) fn interrupt(&self, request: u64) -> bool {
        self.state.lock().all.iter().any(|slot| {
            let current = slot.request.lock();
            *current == request && !slot.interrupted.swap(true, Ordering::Relaxed)
        })
    }
}

/// Runs `task` once this thread's request is answered; at once if it is not serving one.
pub(crate) fn outside_request(task: impl FnOnce() + 'static) {
    let mut task: Option<Box<dyn FnOnce()>> = Some(Box::new(task));
    let _ = WORKER.try_with(|worker| {
        if let Some(worker) = worker.get() {
            worker.after_reply.borrow_mut().extend(task.take());
        }
    });
    if let Some(task) = task {
        task();
    }
}
