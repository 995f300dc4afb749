//! Turning a library's system calls into jumps to stubs, which call the hooks.

pub mod apply;
mod cancellation;
mod loaded;
mod plans;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod stubs;
