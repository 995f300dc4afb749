//! From items to an index, from the index to a plan, from a plan to bytes. It is told what to index.
//!
//! Where writes are too scattered for plans, a whole file is copied by replaying its history through a sorter.

mod cursor;
mod fetch;
mod history;
mod index;
mod pattern;
mod plan;
mod sorter;
mod spans;
mod staged;

pub(crate) use cursor::Cursor;
pub(crate) use index::{Index, Origin};
pub(crate) use pattern::Pattern;
pub(crate) use plan::{OpenLog, Plan, Source, View};
pub(crate) use sorter::Sorter;
pub(crate) use staged::Staged;
