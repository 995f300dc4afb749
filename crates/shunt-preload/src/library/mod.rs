//! The preloaded library.
//!
//! [`patch`] diverts a program's system calls to [`hooks`], at its start and at each `dlopen`.
//! A hook may run before `main`, inside `malloc`, in a signal handler or after `vfork`, so it has
//! two gears:
//!
//! - On the program's stack it takes no lock, allocates nothing and calls nothing in libc but
//!   `memcpy` and its like. That is enough for files outside the store, and for most reads and
//!   writes inside it.
//! - All else happens in a [`process::section`]: with signals blocked, on a stack and a heap of its own.
//!
//! Each of [`start`], [`patch`], [`hooks`], [`process`] and [`runtime`] uses only those after it.

mod hooks;
mod patch;
mod process;
mod runtime;
mod start;
