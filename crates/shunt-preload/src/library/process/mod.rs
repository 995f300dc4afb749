//! What a process knows: its job, its stores, its descriptors and their positions.

pub mod description;
pub mod descriptors;
mod flatten;
pub mod job;
pub mod locate;
mod mappings;
pub mod minder;
mod parked;
pub mod peer;
mod per_process;
pub mod plain;
pub mod private;
pub mod program;
pub mod section;
pub mod state;
mod stores;
pub mod submissions;
pub mod supervision;
