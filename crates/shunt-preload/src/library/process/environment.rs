//! What the store must heed, since it runs inside somebody else's program.

use core::fmt;
use core::sync::atomic::AtomicI32;

use rustix::fd::{BorrowedFd, OwnedFd};
use shunt_log::Environment;

use super::{minder, parked, private};
use crate::library::runtime::stack::Stack;
use crate::protocol::Message;

struct InsideLibc;

impl Environment for InsideLibc {
    fn keep(&self, descriptor: &AtomicI32) {
        private::move_away(descriptor);
        private::keep(descriptor);
    }

    fn forget(&self, descriptor: &AtomicI32) {
        private::forget(descriptor);
    }

    fn close(&self, descriptor: OwnedFd) {
        parked::close_later(descriptor);
    }

    /// A child has descriptors, and so locks, of its own.
    fn keeping_locks(&self, work: &mut dyn FnMut()) {
        let mut in_child = || Stack::take().ok()?.run_in_child(0, &mut *work);
        if !parked::may_hold_locks() || in_child().is_none() {
            work();
        }
    }

    fn flattened(&self, base: BorrowedFd<'_>, why: &str) {
        minder::note_plain(base, why);
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        minder::tell(Message::Warning, message);
    }
}

pub fn install() {
    shunt_log::set_environment(&InsideLibc);
}
