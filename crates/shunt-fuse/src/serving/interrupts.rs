//! Brings the kernel's word of a signal to the thread that serves the request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

/// One thread may read an interrupt before another has looked at the request that it has just read.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(crate) struct Interrupts {
    slots: Mutex<Vec<Arc<Slot>>>,
    recent: Mutex<VecDeque<u64>>,
    /// Requests are numbered in order, so a later one is not among the recent.
    highest: AtomicU64,
}

/// What other threads see of one that serves.
#[derive(Default)]
pub(super) struct Slot {
    /// Locked so that an interrupt cannot hit the next request.
    request: Mutex<u64>,
    pub(super) interrupted: AtomicBool,
}

impl Interrupts {
    pub(super) fn new_slot(&self) -> Arc<Slot> {
        let slot = Arc::<Slot>::default();
        self.slots.lock().push(slot.clone());
        slot
    }

    pub(super) fn begin(&self, slot: &Slot, id: u64) {
        let mut current = slot.request.lock();
        *current = id;
        slot.interrupted.store(id <= self.highest.load(SeqCst) && self.recent.lock().contains(&id), SeqCst);
    }

    pub(crate) fn interrupt(&self, id: u64) {
        let mut recent = self.recent.lock();
        recent.truncate(REMEMBERED);
        recent.push_front(id);
        drop(recent);
        self.highest.fetch_max(id, SeqCst);
        for slot in &*self.slots.lock() {
            let current = slot.request.lock();
            if *current == id {
                slot.interrupted.store(true, SeqCst);
            }
        }
    }
}
