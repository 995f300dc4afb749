//! Shunt's log store: each writer of a file appends to a log of its own.
//!
//! A door finds a [`Placeholder`] behind a descriptor or a path, asks the [`Store`] for its
//! [`LoggedFile`], and sends reads and writes there. Names, modes and locks stay with the
//! backing file system. docs/design.md gives the protocols and docs/format.md the bytes.
//!
//! | a program calls | the door calls |
//! |---|---|
//! | `open` with `O_CREAT`, of a missing name | [`Store::create`] |
//! | `open` | [`Placeholder::read`], [`Store::attach`], and [`LoggedFile::truncate`] for `O_TRUNC` |
//! | `stat` | [`may_be_placeholder`], [`Store::identify`], [`Store::attributes`] |
//! | `fstat` | [`LoggedFile::attributes`] |
//! | `read`, `write` | [`LoggedFile::read`], [`LoggedFile::write`] |
//! | `fsync`, `close` | [`LoggedFile::sync`], [`LoggedFile::flush`], then [`LoggedFile::stamp`] |
//! | lock, unlock | [`LoggedFile::refresh`] after, [`LoggedFile::flush`] before |
//! | `utimens` | [`LoggedFile::stamp`] before |
//! | `unlink`, `rename` over it | [`Store::remove`] |
//! | `chown` | [`LoggedFile::flatten`] before |
//!
//! A door holds a descriptor on the placeholder for as long as the file is open: that is what
//! keeps an unlinked file's logs. After [`Error::Flattened`] it asks
//! [`LoggedFile::is_plain_now`], and then uses that descriptor or tries again.
//! Something must call [`Store::tidy`] now and then; that is the keeper's work.
//!
//! The crate is `no_std` and reaches the kernel without libc, because it runs inside libc's own
//! system calls. Only [`LoggedFile::try_write`] and [`LoggedFile::try_read`] may be interrupted
//! by a signal handler that uses the store again.
#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod cluster;
mod control;
mod error;
mod file;
mod format;
mod store;
mod sys;
mod view;
mod writer;

pub use control::{Position, Target};
pub use error::{Error, Result};
pub use file::{Attributes, Damage, Info, LoggedFile, Mapping, Progress};
pub use format::placeholder::{FileId, LEN as PLACEHOLDER_LEN, may_be_placeholder};
pub use format::{MAX_SIZE, VERSION as FORMAT_VERSION};
pub use store::{Abilities, Created, HIDDEN_NAME, Leftover, Options, Placeholder, Store, Tuning};
pub use sys::{Call, Environment, Identity, Stat, Time, crc32c, proc_path, set_environment};
