//! Files that several hosts use.
//!
//! A host works alone between synchronisation points. There it publishes: it syncs its logs, and
//! adds a claim to the file's chain that says where its news are. A claim's number is its epoch,
//! so all hosts agree on the order without a clock or a server.

pub(crate) mod claims;
mod members;
mod publish;

pub(crate) use members::Members;
pub(crate) use publish::Publisher;
