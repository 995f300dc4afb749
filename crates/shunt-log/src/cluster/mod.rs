//! Files that several hosts use.
//!
//! A host works alone between synchronisation points. There it publishes: it syncs its logs, and
//! adds a claim to the file's chain that says where its news are. A claim's number is its epoch,
//! so all hosts agree on the order without a clock or a server.

mod chain;
mod members;
mod publish;
mod snapshot;

use alloc::string::String;

pub(crate) use chain::Chain;

use crate::FileId;

/// Carries a reader's wish to the hosts that are writing.
pub trait Relay: Send + Sync {
    /// Has each of `hosts` call [`Store::publish`](crate::Store::publish), and waits until they
    /// have. If that fails it tells the user and returns: the reader then sees what is published.
    fn ask_to_publish(&self, uid: u32, file: FileId, hosts: &[String]);
}
