//! One hook for each system call that could meet a buffered or a logged file. docs/logged-files.md lists them.
//!
//! To hook another call, add a row to [`rows::ROWS`] for logged files, and to [`landing::ROWS`] for buffered
//! ones. Its sites are found by its number.

mod actions;
mod asynchronous;
mod attributes;
mod buffered;
mod classify;
pub mod confinement;
mod control;
mod counting;
mod create;
mod devices;
mod dispatch;
mod duplicate;
mod exec;
mod hidden;
mod hosts;
pub mod landing;
mod lifecycle;
mod listing;
mod locks;
mod map;
mod names;
mod open;
mod read;
mod request;
mod resize;
mod rows;
pub mod shortage;
mod shortcuts;
mod stat;
mod sync;
mod transfer;
mod unknown;
mod vectors;
mod write;

pub use self::dispatch::{PLACES, dispatch};
