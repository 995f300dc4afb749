//! The keepers of the hosts that share a store.
//!
//! One keeper on each host is its *envoy*, and one envoy is the *arbiter* too. A process asks its envoy for a
//! right, the envoy asks the arbiter, and the arbiter first recalls the rights that are in the way. None of them
//! holds anything that matters: when the arbiter changes, every host gives all rights up and starts again.
//!
//! | part | job |
//! |---|---|
//! | `envoy` | holds a host's rights, and lands or publishes before it gives one up |
//! | `arbiter` | grants and recalls rights, and goes on without a silent host |
//! | `courier`, `lander`, `target` | join the strides of several hosts into large writes |
//! | `patience`, `pace` | say how long writers wait for each other, and bring them back in step |
//! | `recovery` | completes the files of dead hosts |
//! | `roll` | what the store says of its keepers |
//! | `wire` | their messages, directly or through Valkey |

mod arbiter;
mod courier;
mod envoy;
mod lander;
mod pace;
mod patience;
mod recovery;
mod roll;
mod target;
mod wire;

pub use envoy::{Hosts, Survey};
pub(crate) use recovery::complete_files_of_dead_hosts;
pub use wire::{SyncUrl, hide_passwords_in_arguments};
