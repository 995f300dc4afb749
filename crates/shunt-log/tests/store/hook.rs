//! Lets a test step in before each of its own thread's calls to the backing file system.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use shunt_log::{Call, Environment};

type Hook = Box<dyn FnMut(Call, BorrowedFd<'_>) -> Result<(), Errno>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
    static RANDOM: RefCell<Option<fastrand::Rng>> = const { RefCell::new(None) };
}

struct Hooked;

impl Environment for Hooked {
    fn before(&self, call: Call, target: BorrowedFd<'_>) -> Result<(), Errno> {
        HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook(call, target)))
    }

    fn random(&self) -> Option<u128> {
        RANDOM.with_borrow_mut(|random| random.as_mut().map(|random| random.u128(..)))
    }
}

/// The ids and salts that the store picks in this thread follow from `random`.
pub fn seed_store(random: fastrand::Rng) {
    shunt_log::set_environment(&Hooked);
    RANDOM.set(Some(random));
}

pub fn with_hook<T>(
    hook: impl FnMut(Call, BorrowedFd<'_>) -> Result<(), Errno> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    shunt_log::set_environment(&Hooked);
    let outer = HOOK.replace(Some(Box::new(hook)));
    let outcome = work();
    HOOK.set(outer);
    outcome
}
