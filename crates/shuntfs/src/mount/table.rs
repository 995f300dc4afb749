//! What the mount table says about a path, without a request to whatever is mounted there.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use shunt_fuse::Status;
use shunt_stack::Mounted;

use super::drop_in;

const OUR_TYPE: &str = "fuse.shunt";

/// The absolute path without links, even of a mount that does not answer.
pub fn resolve(mountpoint: &Path) -> Result<PathBuf> {
    let by_parent = || -> Option<PathBuf> {
        let path = std::path::absolute(mountpoint).ok()?;
        let path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        type_at(&path).ok()?.map(|_| path)
    };
    by_parent().map_or_else(|| mountpoint.canonicalize(), Ok).with_context(|| mountpoint.display().to_string())
}

/// The type of the topmost mount at a resolved path.
pub fn type_at(path: &Path) -> Result<Option<String>> {
    Ok(Mounted::around(path)?.filter(|mount| mount.mountpoint == path).map(|mount| mount.kind))
}

/// Whether a mount of this type may be Shunt's: a drop-in command's has that of the tool it stands in for.
pub fn may_be_ours(kind: &str) -> bool {
    kind == OUR_TYPE || kind.strip_prefix("fuse.").is_some_and(|name| drop_in::NAMES.contains(&name))
}

/// Whether the mount at `path`, of this type, is Shunt's or is dead. Only a drop-in's type needs a request.
pub fn is_ours(path: &Path, kind: &str) -> bool {
    kind == OUR_TYPE || (may_be_ours(kind) && !Status::of(path).is_err_and(|error| means_foreign(&error)))
}

/// Whether `error` is what another program's mount answers to [`Status::of`].
pub fn means_foreign(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOTTY | Errno::NOSYS | Errno::INVAL))
}

/// Whether `error` is what a mount gives once its daemon is gone.
pub fn means_dead(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOTCONN | Errno::CONNABORTED))
}
