//! What a door uses: [`Stores`] finds the logged file behind a descriptor, and its [`Handle`] serves it.

mod create;
mod handle;
mod names;
mod plain;
mod recent;
mod store;
mod stores;
mod tree;

pub use handle::{Handle, Locking};
pub use names::by_name;
pub use plain::At;
pub use store::Store;
pub use stores::{Found, Stores};
