//! Which change comes first: by the commit on one host, and by claims between hosts.

mod chain;
mod commit;
mod control;
mod peek;
mod rows;
#[cfg(test)]
pub mod scratch;
mod upkeep;

pub(crate) use chain::Chain;
pub(crate) use commit::{Blocked, Commit, Effect, Target};
pub(crate) use control::Control;
pub(crate) use peek::{Loss, Peek, has_unpublished, log_numbers};
pub(crate) use rows::{Half, Rows};
pub(crate) use upkeep::{Pause, Upkeep, UpkeepLock};
