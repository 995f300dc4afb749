//! The `log` kind: a mirror of a store, in which placeholders have their files' bytes.
//!
//! Programs under `shunt run` change the store at any time, so unless the cache is exclusive the
//! kernel keeps nothing: no name, no attribute, no byte and no lock.

mod attributes;
mod file;
mod file_system;
mod lower;

pub use file_system::Log;
