//! Rights: how hosts keep from reading or overwriting what another has pending.
//!
//! A host may keep writes to itself only in bytes to which it has the right, and may look at a file only
//! while no other host has any. So no two hosts' pending writes overlap, and no clock has to order them.
//! A process asks its host's *envoy*, and remembers the answer until the envoy takes it back.
//!
//! | part | job |
//! |---|---|
//! | `client` | a process's side |
//! | `cache` | what it remembers, and what it wishes for next |
//! | `message` | what it and the envoy say |
//! | `table` | the words that they share |
//! | `region` | the bytes of a right |

mod cache;
mod client;
mod message;
mod region;
mod table;

pub use client::{Permit, Rights};
pub use message::{Answer, Ask, Grant, MAX_MESSAGE, Need, Parcel, Request, Subject, Want};
pub use region::Region;
pub use table::{BUCKETS, LEASE_MILLIS, Standing, Table, Watch};
