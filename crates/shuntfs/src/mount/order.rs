//! What is to be mounted, however it was asked for.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;
use shunt_fuse::RawOption;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// A store of logged files, shared with programs under `shunt run`
    Log,
    /// A directory as it is
    Mirror,
    /// A directory with other owners and modes, as bindfs
    Bind,
    /// Several directories as one, as mergerfs
    Union,
    /// A directory, with a log of who did what
    Audit,
    /// A directory as Android's shared storage
    Sdcard,
}

pub struct Order {
    pub kind: Kind,
    /// For a union, it may be empty if the options name the branches.
    pub source: OsString,
    pub mountpoint: PathBuf,
    pub foreground: bool,
    /// Later ones win.
    pub options: Vec<RawOption>,
    /// It came as another tool's command line, and gets that tool's defaults.
    pub is_drop_in: bool,
}

impl Order {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given.name == option)
    }
}
