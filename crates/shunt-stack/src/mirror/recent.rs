//! Keeps a few descriptors open for a moment, so that work in one directory resolves it once.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

const CAPACITY: usize = 128;

/// An idle mount holds nothing: no deleted file's space, no lower mount, and no way into a
/// directory that has been moved out of the source.
const LIFETIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Recent(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    descriptors: VecDeque<Arc<OwnedFd>>,
    being_swept: bool,
}

impl Recent {
    pub(super) fn keep(&self, descriptor: Arc<OwnedFd>) {
        let mut state = self.0.lock();
        if !state.being_swept {
            let shared = self.0.clone();
            let sweeper = thread::Builder::new().name("shunt-sweep".into());
            if sweeper.spawn(move || sweep(&shared)).is_err() {
                return;
            }
            state.being_swept = true;
        }
        state.descriptors.push_back(descriptor);
        let oldest = (state.descriptors.len() > CAPACITY).then(|| state.descriptors.pop_front());
        drop(state);
        drop(oldest);
    }
}

fn sweep(shared: &Mutex<State>) {
    loop {
        thread::sleep(LIFETIME);
        let mut state = shared.lock();
        let descriptors = std::mem::take(&mut state.descriptors);
        state.being_swept = !descriptors.is_empty();
        drop(state);
        if descriptors.is_empty() {
            return;
        }
    }
}
