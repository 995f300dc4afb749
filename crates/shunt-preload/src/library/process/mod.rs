//! What a process knows: its job, its stores, its descriptors and their positions.

pub mod abroad;
pub mod buffering;
pub mod calm;
pub mod closing;
pub mod course;
pub mod description;
pub mod descriptors;
pub mod environment;
mod flatten;
pub mod job;
pub mod locate;
pub mod logless;
pub mod minder;
pub mod parked;
pub mod peer;
mod per_process;
pub mod private;
pub mod program;
pub mod reopened;
pub mod section;
pub mod spare;
pub mod state;
pub mod strides;
pub mod submissions;
pub mod supervision;
pub mod tally;
pub mod usage;
