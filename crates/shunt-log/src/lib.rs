//! Shunt's log store: each writer of a file appends to a log of its own.
//!
//! A door has a descriptor on a file, its *base*. It asks [`Stores`] for the file's [`Handle`], and sends
//! reads and writes there. Names, modes and locks stay with the backing file system. The tools and the
//! keeper use [`admin`]. docs/design.md gives the protocols and docs/format.md the bytes.
//!
//! | a program calls | the door calls |
//! |---|---|
//! | `open` with `O_CREAT`, of a missing name | [`Store::create`] |
//! | `open` | [`Stores::open`], and [`Handle::resize`] for `O_TRUNC` |
//! | `stat` | [`may_be_placeholder`], then [`Stores::attributes`] |
//! | `read`, `write`, `lseek`, `ftruncate`, `fsync` | the [`Handle`]'s method of that name |
//! | lock, unlock | [`Handle::lock`] |
//! | `close` | [`Handle::flush`], and [`Handle::close`] if it has a position |
//! | `unlink`, `rename`, `link` | [`Stores::remove`], [`Stores::prepare_to_move`] |
//! | what logs cannot serve | [`Handle::flatten`] |
//!
//! The crate is `no_std` and reaches the kernel without libc, because it runs inside libc's own
//! system calls. Only the handle's `try_` methods may be interrupted by a signal handler that uses
//! the store again. A call that fails with a bare EMFILE has done nothing that cannot be done again.
#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

pub mod admin;
mod api;
pub mod buffer;
mod file;
mod format;
mod layout;
mod order;
pub mod rights;
mod sys;

pub use api::{At, Found, Handle, Locking, Store, Stores, by_name};
pub use file::{Attributes, Placeholder, Progress};
pub use format::placeholder::{FileId, LEN as PLACEHOLDER_LEN, looks_like_placeholder, may_be_placeholder};
pub use format::{MAX_SIZE, VERSION as FORMAT_VERSION};
pub use layout::{HIDDEN_NAME, Options, Sharing, Tuning, may_be_token};
pub use sys::{Call, Environment, Error, Identity, Result, Stat, Time, crc32c, monotonic_nanos, set_environment};
pub use sys::{
    SignalAction, assume_one_thread, below, evict_nfs_pages, expect_threads, path_of, peer_of, proc_path, read_proc,
    reopen, reopen_as_owner, split,
};
