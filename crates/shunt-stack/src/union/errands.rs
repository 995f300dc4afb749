//! Threads for calls that may never return, so that whoever wants the answer can stop waiting.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// One thread is always idle. It starts the next, so that none inherits from a thread that serves the mount.
pub(super) struct Errands(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    news: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    idle: usize,
    ended: bool,
}

impl Errands {
    pub(super) fn new() -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        shared.add_thread(&mut shared.state.lock())?;
        Ok(Self(shared))
    }

    /// An answer that nobody receives is dropped.
    pub(super) fn send<T: Send + 'static>(&self, errand: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
        let (sender, answer) = mpsc::channel();
        self.0.state.lock().waiting.push_back(Box::new(move || _ = sender.send(errand())));
        self.0.news.notify_one();
        answer
    }
}

impl Drop for Errands {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.news.notify_all();
    }
}

impl Shared {
    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let shared = self.clone();
        thread::Builder::new().name("shunt-errand".into()).spawn(move || shared.run())?;
        state.idle += 1;
        Ok(())
    }

    fn run(self: Arc<Self>) {
        let mut state = self.state.lock();
        while !state.ended {
            let Some(errand) = state.waiting.pop_front() else {
                self.news.wait(&mut state);
                continue;
            };
            state.idle -= 1;
            if state.idle == 0
                && let Err(error) = self.add_thread(&mut state)
            {
                tracing::warn!("cannot start a thread: {error}");
            }
            // A panic has been printed, and is an error to whoever waits.
            let _ = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(errand)));
            state.idle += 1;
        }
    }
}
