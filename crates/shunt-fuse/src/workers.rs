//! Keeps few workers awake when few are needed.
//!
//! `fuser` runs a fixed set of threads that all read the device, and the kernel serves them in
//! turn, so that with many threads each request finds a cold one. Here a worker that has answered
//! parks itself if enough others are reading, and the last reader to take a request wakes the
//! worker that parked most recently. So one caller is served by the same few threads, 128 slow
//! calls get 128 threads, and no thread starts or ends while the mount lives.
//!
//! Invariant: while any worker is parked, one that has served before is reading or about to. Its
//! exit is how the parked ones learn that the connection has ended.

use std::cell::{OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use parking_lot::Mutex;

use crate::watch::Watch;

/// With fewer, a caller's `release` and its next request would park and wake a worker each time.
const READERS: usize = 8;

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

    fn begin(&self, request: u64) {
        let mut current = self.slot.request.lock();
        *current = request;
        self.slot.interrupted.store(false, Ordering::Relaxed);
        drop(current);

        let mut state = self.workers.state.lock();
        state.reading -= 1;
        if state.reading == 0
            && let Some(relief) = state.parked.pop()
        {
            state.reading = 1;
            drop(state);
            relief.wake();
        }
    }

    fn end(&self) {
        for task in self.after_reply.take() {
            task();
        }
        *self.slot.request.lock() = 0;

        let mut state = self.workers.state.lock();
        if state.reading < READERS || state.ended {
            state.reading += 1;
            drop(state);
            return self.workers.watch.after_reply();
        }
        self.slot.parked.store(true, Ordering::Relaxed);
        state.parked.push(self.slot.clone());
        drop(state);
        while self.slot.parked.load(Ordering::Acquire) {
            thread::park();
        }
    }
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
    pub(crate) fn serve(self: &Arc<Self>, request: u64, answer: impl FnOnce(&Worker)) {
        WORKER.with(|worker| {
            let worker = worker.get_or_init(|| self.enlist());
            worker.begin(request);
            // Unwinding drops the reply, which answers EIO.
            if catch_unwind(AssertUnwindSafe(|| answer(worker))).is_err() {
                tracing::error!("the file system panicked; its caller gets EIO");
            }
            worker.end();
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
