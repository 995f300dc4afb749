//! From items to an index, from the index to a plan, from a plan to bytes. It is told what to index.

mod cursor;
mod fetch;
mod index;
mod pattern;
mod plan;
mod spans;
mod staged;

pub(crate) use cursor::Cursor;
pub(crate) use index::{Index, Origin};
pub(crate) use pattern::Pattern;
pub(crate) use plan::{OpenLog, Plan, Source, View};
pub(crate) use staged::Staged;
