//! Where things lie under `.shunt`, and reading them from there. Nothing here knows of order.

mod area;
mod blobs;
mod frames;
mod names;
mod positions;
mod ring;
mod root;
mod volume;

pub(crate) use area::{Area, HostDir, machine_dir};
pub(crate) use blobs::BlobReader;
pub(crate) use frames::{Frame, Frames};
pub use names::HIDDEN_NAME;
pub(crate) use names::*;
pub use positions::may_be_token;
pub(crate) use positions::{PROVISIONAL, Position, Positions, Snapshot};
pub(crate) use ring::Ring;
pub use root::{Options, Tuning};
pub(crate) use root::{Root, outer_user};
pub use volume::Sharing;
