//! File systems that stand on another directory: one [`Mirror`], and layers on it.
//!
//! A layer is a [`FileSystem`](shunt_vfs::FileSystem) that holds the mirror, writes out the
//! operations that it changes, and names the rest in [`forward!`].

#![warn(missing_docs)]

mod accounts;
mod audit;
mod bind;
mod forward;
mod listing;
mod mirror;
mod mount_table;
mod sdcard;
mod size;
mod text;
mod union;

pub use accounts::{group_id, groups_of, user_id};
pub use audit::{Audit, AuditFile, AuditFilter, AuditFormat, AuditLog, AuditOptions, LoggedFs, OPERATIONS, Transfers};
pub use bind::{Bind, BindOptions, ChangePolicy, IdMap, Permissions, XattrPolicy};
pub use glob::Pattern;
pub use listing::Adjusted;
pub use mirror::{Acting, Lifetimes, LinkRemoval, Mirror, MirrorDir, MirrorFile, MirrorOptions};
pub use mount_table::Mounted;
pub use sdcard::{Sdcard, SdcardOptions};
#[doc(hidden)]
pub use shunt_vfs as vfs;
pub use size::Size;
pub use text::{read_lines, require_utf8};
pub use union::{Branch, BranchMode, Refusal, Union, UnionDir, UnionFile, UnionOptions};
