//! Sections: where a hook may allocate, take locks and use the store.
//!
//! Signals are blocked, so no handler finds a lock held, and the stack is the library's own,
//! since the program's may be a few kilobytes. Nothing in a section waits for the program.

use rustix::io::Errno;
use rustix_futex_sync::RwLock;

use super::state::Process;
use crate::library::runtime::signals::BlockedSignals;
use crate::library::runtime::stack::Stack;
use crate::library::runtime::thread;

/// Held shared by every section, and alone by what moves or closes descriptors wholesale.
static GATE: RwLock<()> = RwLock::new(());

pub fn enter<T>(work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    run(|| GATE.read(), work)
}

/// A section during which no other thread is in one.
pub fn enter_alone<T>(work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    run(|| GATE.write(), work)
}

fn run<G, T>(pass_gate: fn() -> G, work: impl FnOnce(&Process) -> Result<T, Errno>) -> Result<T, Errno> {
    let _quiet = BlockedSignals::new();
    Stack::wait_for_one()?.run(|| {
        if thread::is_vfork_child() {
            return work(&Process::default());
        }
        let _gate = pass_gate();
        work(Process::current())
    })
}
