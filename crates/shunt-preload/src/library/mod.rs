//! The preloaded library.
//!
//! At a program's start, [`patch`] diverts libc's system calls to [`hooks`]. A hook may run before
//! `main`, inside `malloc`, in a signal handler or after `vfork`, so it has two gears:
//!
//! - On the program's stack it takes no lock, allocates nothing and calls nothing in libc but
//!   `memcpy` and its like. That is enough for files outside the store, and for most reads and
//!   writes inside it.
//! - All else happens in a [`section`]: with signals blocked, on a stack and a heap of its own.

mod arch;
mod call;
mod cancellation;
mod description;
mod descriptors;
mod flatten;
mod heap;
mod hooks;
mod job;
mod locate;
mod mappings;
mod minder;
mod patch;
mod peer;
mod plain;
mod private;
mod process;
mod program;
mod section;
mod sites;
mod start;
mod stores;
mod submissions;
mod supervision;
mod thread;
mod unwinding;
