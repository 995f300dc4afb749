//! The names under `.shunt`, as docs/format.md lists them.

use alloc::format;
use alloc::string::{String, ToString};

use crate::format::control::INLINE_LOG;
use crate::format::placeholder::FileId;

/// The directory at a store's root that doors hide from listings.
pub const HIDDEN_NAME: &str = ".shunt";
/// The host of all files that only one machine uses, whatever that machine is called.
pub const LOCAL_HOST: &str = "local";
/// Starts the name of a file that holds writes which could not land.
pub const ASIDE: &str = "aside-";
pub const BUFFERS: &str = "buffers";
pub const DOOMED: &str = "doomed";
pub const INODES: &str = "inodes";
pub const INTENTS: &str = "intents";
pub const KEEPERS: &str = "keepers";
pub const LAUNCH: &str = "launch";
/// Starts the name of a lane's ring.
pub const RING_PREFIX: &str = "ring.";
pub const WRITTEN: &str = "written";
/// A log's number holds its session above this many bits.
pub const LOG_BITS: u32 = 24;

pub fn log_name(file: FileId, number: u64) -> String {
    if number == INLINE_LOG { file.to_string() } else { format!("{file}.{number:x}") }
}

pub fn rings_name(file: FileId) -> String {
    format!("{file}.rings")
}

pub fn twin_name(file: FileId) -> String {
    format!("{file}.mirror")
}

/// A one-host file's control file, while its logs are freed.
pub fn condemned_name(file: FileId) -> String {
    format!("{file}.condemned")
}

/// The file that one of these names is for.
pub fn id_in(name: &str) -> Option<FileId> {
    name.get(..32).and_then(FileId::parse)
}
