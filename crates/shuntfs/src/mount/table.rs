//! What the mount table says about a path, without a request to whatever is mounted there.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;

pub const OUR_TYPE: &str = "fuse.shunt";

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
    let table = std::fs::read("/proc/self/mounts").context("/proc/self/mounts")?;
    let file_system_type = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let (mountpoint, name) = (fields.next()?, fields.next()?);
        (unescape(mountpoint) == path).then(|| String::from_utf8_lossy(name).into())
    };
    Ok(table.rsplit(|&byte| byte == b'\n').find_map(file_system_type))
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let escaped = rest.get(..3).filter(|_| *first == b'\\').and_then(octal);
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

/// Whether `error` is what a mount gives once its daemon is gone.
pub fn means_dead(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOTCONN | Errno::CONNABORTED))
}
