//! From a command line to a mounted file system of each kind.

mod accounts;
mod audit;
mod bind;
mod log;
mod sdcard;
mod union;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use shunt_fuse::{Mount, MountOptions, RawOption};
use shunt_stack::{Mirror, MirrorOptions};
use shunt_vfs::FileSystem;

use super::MountArguments;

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

/// What a kind is built from.
struct Request<'a> {
    source: &'a Path,
    mountpoint: &'a Path,
    foreground: bool,
    common: MountOptions,
    mirror: MirrorOptions,
    /// Whether `locks=` sends them to the source, if it was given.
    locks: Option<bool>,
    /// The options that are the kind's own, or nobody's.
    own: Vec<RawOption>,
}

impl Request<'_> {
    fn open_mirror(&self) -> Result<Mirror> {
        Ok(Mirror::new(self.source, self.mirror.clone())?)
    }

    fn refuse_own_options(&self) -> Result<()> {
        self.own.first().map_or(Ok(()), |option| Err(option.unsupported().into()))
    }

    fn mount(&self, file_system: impl FileSystem) -> Result<Mount> {
        let mounted = shunt_fuse::mount(Arc::new(file_system), self.mountpoint, &self.common);
        mounted.with_context(|| format!("cannot mount on {}", self.mountpoint.display()))
    }
}

pub fn mount(arguments: &MountArguments, mountpoint: &Path) -> Result<Mount> {
    let (mut common, mut own) = MountOptions::parse(arguments.options.join(OsStr::new(",")))?;
    let source = Path::new(&arguments.source);
    if source.as_os_str().is_empty() {
        bail!("the source is empty");
    }
    if common.source == MountOptions::default().source {
        let kind = arguments.kind.to_possible_value().unwrap_or_default();
        common.source = format!("{}:{}", kind.get_name(), std::path::absolute(source)?.display());
    }
    // A store's keepers are started by the operations that meet it.
    common.escorts = arguments.kind != Kind::Log;
    let mut locks = None;
    for option in own.extract_if(.., |option| option.name == "locks") {
        locks = match option.text()? {
            "mount" => Some(false),
            "source" => Some(true),
            _ => bail!(option.invalid("mount or source")),
        };
    }
    let mirror = MirrorOptions {
        cache: common.cache,
        read_only: common.read_only,
        allow_other: common.allow_other,
        forward_locks: locks == Some(true),
        mountpoint: Some(mountpoint.into()),
    };

    let request = Request { source, mountpoint, foreground: arguments.foreground, common, mirror, locks, own };
    match arguments.kind {
        Kind::Log => log::mount(request),
        Kind::Mirror => {
            request.refuse_own_options()?;
            request.mount(request.open_mirror()?)
        }
        Kind::Bind => bind::mount(request),
        Kind::Union => union::mount(request),
        Kind::Audit => audit::mount(request),
        Kind::Sdcard => sdcard::mount(request),
    }
}
