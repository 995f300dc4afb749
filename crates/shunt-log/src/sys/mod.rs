//! The kernel, reached without libc. All of the crate's `unsafe` is in this module's children.

mod checksum;
mod clock;
mod dir;
mod environment;
mod fd;
mod lock;
mod map;
mod stat;
mod try_cell;

pub use checksum::crc32c;
pub use clock::Time;
pub(crate) use clock::{monotonic_millis, random, sleep_millis};
pub(crate) use dir::Dir;
pub use environment::{Call, Environment, set_environment};
pub(crate) use environment::{environment, warn};
pub use fd::proc_path;
pub(crate) use fd::{
    Fd, open_by_inode, punch, read_full, read_parts, reserve, start_writeback, sync, sync_data, truncate, write_full,
};
pub(crate) use lock::{Hold, take_lease};
pub(crate) use map::{Map, Shared, shared_struct};
pub use stat::{Identity, Stat};
pub(crate) use try_cell::{Taken, TryCell, thread_hint};
