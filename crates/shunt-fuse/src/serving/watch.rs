//! Stays awake for the next request, since waking a worker costs more than most answers.
//!
//! After its reply one worker polls the device for a moment, yielding between looks; an idle mount
//! uses no processor. Yielding to a program that computes for a whole time slice makes the daemon
//! wait that slice out, so each time that happens watching is suspended for longer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::kernel::device::Device;

const WATCH: Duration = Duration::from_micros(200);
/// A watch that took longer than this for each request that others served meanwhile was starved.
const STARVED: Duration = Duration::from_micros(700);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// So many good watches repay a starved one.
const FORGIVEN_AFTER: u32 = 256;

pub(super) struct Watch {
    /// Locked by the one worker that is watching.
    watcher: Mutex<Option<Watcher>>,
    served: AtomicU64,
}

struct Watcher {
    resume_at: Instant,
    pause: Duration,
    good_watches: u32,
}

impl Watch {
    /// On one processor, watching would only delay the caller.
    pub(super) fn new() -> Self {
        let processors = thread::available_parallelism().map_or(1, usize::from);
        let watcher = Watcher { resume_at: Instant::now(), pause: SHORTEST_PAUSE, good_watches: 0 };
        Self { watcher: Mutex::new((processors > 1).then_some(watcher)), served: AtomicU64::new(0) }
    }

    /// Whether a request is waiting that nobody is watching for.
    pub(super) fn has_queue(&self, device: &Device) -> bool {
        self.watcher.try_lock().is_some_and(|watcher| watcher.is_some() && device.has_request())
    }

    /// Returns when a request is waiting, or watching is not worth it.
    pub(super) fn before_read(&self, device: &Device) {
        let served = self.served.fetch_add(1, Relaxed);
        let Some(mut watcher) = self.watcher.try_lock() else {
            return;
        };
        let start = Instant::now();
        let Some(watcher) = watcher.as_mut().filter(|watcher| start >= watcher.resume_at) else {
            return;
        };

        while !device.has_request() && start.elapsed() < WATCH {
            thread::yield_now();
        }

        let served_since = (self.served.load(Relaxed) - served).min(u32::MAX.into()) as u32;
        if start.elapsed() / served_since.max(1) > STARVED {
            watcher.resume_at = Instant::now() + watcher.pause;
            watcher.pause = (watcher.pause * 8).min(LONGEST_PAUSE);
            watcher.good_watches = 0;
        } else if watcher.good_watches < FORGIVEN_AFTER {
            watcher.good_watches += 1;
        } else {
            watcher.pause = SHORTEST_PAUSE;
        }
    }
}
