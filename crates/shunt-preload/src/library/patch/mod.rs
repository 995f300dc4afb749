//! Turning a program's system calls into jumps to stubs, which call the hooks.

mod apply;
mod cache;
mod cancellation;
mod copy;
mod decoding;
mod dispatch;
pub mod divert;
mod loaded;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod stubs;
