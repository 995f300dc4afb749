//! What the tools and the keeper use: [`File`] examines and converts one logged file, and [`UserArea`] looks
//! after all that one user has in a store.

mod area;
mod dissolve;
mod file;
mod hosts;
mod keep;
mod moved;
mod probe;
mod verify;

pub use area::UserArea;
pub use dissolve::dissolve;
pub use file::{File, Info, open_base, refuse_homeless};
pub use hosts::machine_path;
pub use keep::Visits;
pub use moved::Move;
pub use probe::{Abilities, Facts, inode_exists, locks_span_hosts};
pub use verify::Damage;

pub use crate::file::stored::Stored;
