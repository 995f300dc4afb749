//! What is mounted where, and what is meant to be. Reading it sends no request to any file system.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::text::about;

/// A line of the kernel's mount table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounted {
    id: OsString,
    /// Where it is mounted.
    pub mountpoint: PathBuf,
    /// Its type, such as `ext4` or `fuse.shunt`.
    pub kind: String,
}

impl Mounted {
    /// The mount that a resolved path lies in.
    pub fn around(path: &Path) -> io::Result<Option<Self>> {
        let around = Self::all()?.into_iter().filter(|mount| path.starts_with(&mount.mountpoint));
        Ok(around.max_by_key(|mount| depth(&mount.mountpoint)))
    }

    fn all() -> io::Result<Vec<Self>> {
        let table = Path::new("/proc/self/mountinfo");
        let mounted = |fields: Vec<OsString>| {
            let kind = fields.iter().skip(6).skip_while(|field| *field != "-").nth(1)?.to_string_lossy().into();
            Some(Self { id: fields[0].clone(), mountpoint: fields[4].clone().into(), kind })
        };
        Ok(rows(table).map_err(|error| about(table, error))?.into_iter().filter_map(mounted).collect())
    }
}

/// True also if that cannot be told.
pub(crate) fn has_mounts_below(path: &Path) -> bool {
    let is_below = |mount: &Mounted| mount.mountpoint.starts_with(path) && mount.mountpoint != path;
    Mounted::all().map_or(true, |all| all.iter().any(is_below))
}

pub(crate) fn depth(path: &Path) -> usize {
    path.components().count()
}

/// The mountpoints that /etc/fstab lists.
pub(crate) fn planned_mountpoints() -> Vec<PathBuf> {
    let rows = rows(Path::new("/etc/fstab")).unwrap_or_default().into_iter();
    let entries = rows.filter(|fields| fields.len() > 1 && !fields[0].as_encoded_bytes().starts_with(b"#"));
    entries.map(|mut fields| fields.swap_remove(1).into()).collect()
}

fn rows(table: &Path) -> io::Result<Vec<Vec<OsString>>> {
    let fields = |line: &[u8]| {
        line.split(|byte| b" \t".contains(byte)).filter(|field| !field.is_empty()).map(unescape).collect()
    };
    Ok(std::fs::read(table)?.split(|byte| *byte == b'\n').map(fields).collect())
}

fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let escaped = rest.get(..3).filter(|_| *first == b'\\').and_then(octal);
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes)
}
