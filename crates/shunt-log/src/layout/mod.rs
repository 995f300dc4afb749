//! Where things lie under `.shunt`, and reading them from there. Nothing here knows of order.

mod area;
mod blobs;
mod frames;
mod names;
mod positions;
mod relay;
mod ring;
mod root;

pub(crate) use area::{Area, HostDir};
pub(crate) use blobs::BlobReader;
pub(crate) use frames::{Frame, Frames};
pub use names::HIDDEN_NAME;
pub(crate) use names::*;
pub use positions::may_be_token;
pub(crate) use positions::{PROVISIONAL, Position, Positions, Snapshot};
pub(crate) use relay::{ask_to_publish, keeper_address};
pub(crate) use ring::Ring;
pub(crate) use root::{NFS, Root, outer_user};
pub use root::{Options, Tuning};
