//! A file's pending writes, as one process has them attached: joining their users, and leaving them.

pub(crate) mod attach;
mod parts;
mod recover;
mod salvage;

pub(crate) use parts::Pending;
