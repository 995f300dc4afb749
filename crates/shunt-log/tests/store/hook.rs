//! Lets a test step in before each of its own thread's calls to the backing file system.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use shunt_log::{Call, Environment};

type Hook = Box<dyn FnMut(Call, BorrowedFd<'_>) -> Result<(), Errno>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

struct Hooked;

impl Environment for Hooked {
    fn before(&self, call: Call, target: BorrowedFd<'_>) -> Result<(), Errno> {
        HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook(call, target)))
    }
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
