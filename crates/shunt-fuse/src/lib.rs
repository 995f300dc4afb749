//! Mounts a [`shunt_vfs::FileSystem`] through FUSE.
//!
//! [`mount`] turns the file system's [`Policy`](shunt_vfs::Policy) into whatever this kernel and
//! this user can have, and serves it from long-lived threads. It installs no signal handler and
//! changes nothing else in the process, so a program may hold many mounts. It needs no libfuse:
//! root mounts directly, and other users through `fusermount3`.
//!
//! A complete file system:
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```

#![warn(missing_docs)]

mod control;
mod door;
mod handles;
mod invalidator;
mod kernel;
mod listing;
mod lock_waiters;
mod mapped;
mod mount;
mod negotiate;
mod options;
mod passthrough;
mod presenter;
mod root_acl;
mod serving;
mod stripes;

pub use control::{Status, remount};
pub use kernel::unmount::{Unmount, unmount};
pub use mount::{Mount, mount};
pub use options::{MountOptions, OptionError, RawOption};
