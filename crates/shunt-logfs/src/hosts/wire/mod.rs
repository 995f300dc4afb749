//! What keepers say to each other, and the two ways in which it travels.

mod buffer;
mod link;
mod mailbox;
mod message;
mod network;
mod pipe;
mod server;
mod url;

pub use buffer::Buffer;
pub use link::{Link, Secret};
pub use message::*;
pub use network::Network;
pub use server::Server;
pub use url::{SyncUrl, hide_passwords_in_arguments};
