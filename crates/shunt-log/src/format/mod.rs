//! The bytes on disk, as docs/format.md describes them. Nothing here does I/O, and every
//! decoder takes arbitrary input: it allocates no more than the input's length justifies.

pub(crate) mod board;
pub(crate) mod claim;
pub(crate) mod control;
pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod item;
pub(crate) mod label;
mod limits;
pub(crate) mod placeholder;
pub(crate) mod record;
pub(crate) mod wire;

pub(crate) use limits::check_version;
pub use limits::{MAX_SIZE, VERSION};

#[cfg(test)]
mod fuzz;
