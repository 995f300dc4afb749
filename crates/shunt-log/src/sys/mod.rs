//! The kernel, reached without libc. All of the crate's `unsafe` is in this module's children.

mod checksum;
mod clock;
mod dir;
mod environment;
mod error;
mod fd;
mod guard;
mod lock;
mod map;
mod pages;
mod proc;
mod signal;
mod socket;
mod stat;
mod try_cell;
mod window;

pub use checksum::{copy_with_crc32c, crc32c};
pub use clock::{Time, monotonic_nanos};
pub(crate) use clock::{clock_name, coarse_millis, monotonic_millis, random, sleep_millis};
pub(crate) use dir::Dir;
pub use environment::{Call, Environment, set_environment};
pub(crate) use environment::{environment, warn};
pub(crate) use error::{ATTEMPTS, Tolerate, gave_up};
pub use error::{Error, Result};
pub(crate) use fd::{
    Fd, open_by_inode, punch, read_full, read_parts, reserve, start_writeback, sync, sync_data, truncate, write_full,
};
pub(crate) use lock::{LockMode, is_local_type, is_on_nfs, is_on_tmpfs, take_lease};
pub(crate) use map::{Map, Shared, SharedRegions, shared_struct};
pub use pages::evict_nfs_pages;
pub(crate) use proc::ancestors;
pub use proc::{below, path_of, proc_path, read_proc, reopen, reopen_as_owner, split};
pub use signal::SignalAction;
pub use socket::peer_of;
pub use stat::{Identity, Stat};
pub(crate) use try_cell::{Taken, TryCell, thread_hint};
pub use try_cell::{assume_one_thread, expect_threads};
pub(crate) use window::{HUGE_PAGE, Window, prefetch};
