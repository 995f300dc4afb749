//! The threads that take requests from the device, and how they keep a round trip short.

pub(crate) mod buffer;
mod crowd;
pub(crate) mod desk;
mod escorts;
pub(crate) mod interrupts;
mod scheduler;
mod watch;
pub(crate) mod workers;
