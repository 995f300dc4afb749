//! What hooks run on in place of libc: stacks, a heap, signals, and the program's calls.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod arch;
pub mod call;
pub mod fate;
pub mod faults;
pub mod heap;
pub mod optional;
pub mod plans;
pub mod signals;
pub mod stack;
pub mod thread;
pub mod unwinding;
pub mod wiped;
