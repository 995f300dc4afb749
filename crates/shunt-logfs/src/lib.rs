//! What an ordinary program, with threads and std, needs to serve a Shunt store.
//!
//! [`stores`] finds and opens a store. A [`Keeper`] looks after it in the background, and [`Log`]
//! is the [`shunt_vfs::FileSystem`] in which its placeholders have their files' bytes. The format
//! and the protocols are [`shunt_log`]'s; this crate knows nothing of FUSE or of hooks.

mod hosts;
mod keeper;
mod log;
pub mod stores;
mod thread;

pub use hosts::{Hosts, Survey, SyncUrl, hide_passwords_in_arguments};
pub use keeper::{Duties, Keeper, complete_files, users_with_unfinished_files};
pub use log::Log;
