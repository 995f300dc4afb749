//! Buffered files: ordinary files whose small writes wait in rings for a moment, and then land in the file itself.
//!
//! Only writes are served. Before any other call, a door has the pending writes landed, and then
//! leaves the call to the kernel. Each part uses only those after it:
//!
//! | part | job |
//! |---|---|
//! | `keeping`, `orphans` | land what idle and dead writers left |
//! | `writer`, `lane` | take one descriptor's writes |
//! | `crowd`, `laps` | keep many writers, and those on several hosts, in step |
//! | `shares`, `overlap`, `landing`, `order`, `reach` | put pending writes in order, and find their file |
//! | `outlet`, `runs`, `remains` | write them there, in few calls and only once |
//! | `board`, `presence`, `glance` | what a user's processes on this host share, and who else is in the store |

mod board;
mod crowd;
mod glance;
mod keeping;
mod landing;
mod lane;
mod laps;
mod order;
mod orphans;
mod outlet;
mod overlap;
mod presence;
mod reach;
mod remains;
mod runs;
mod shares;
mod writer;

pub use crate::format::board::Words as BoardWords;
pub use board::Board;
pub use crowd::widest_stride;
pub use glance::Glance;
pub(crate) use glance::announce_logs;
pub use keeping::Keeping;
pub use lane::{Pattern, Place};
pub use laps::is_poor;
pub use orphans::{Search, Since};
pub use outlet::Reopened;
pub(crate) use presence::has_unfinished_files;
pub use presence::{enter_ahead, enter_as_stranger, enter_stores_around, wait_for_buffers, wait_until_plain};
pub use writer::{Buffer, MAX_BUFFERED_WRITE, SHUNNED, Taking};
