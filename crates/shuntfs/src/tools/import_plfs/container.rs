//! A container: the directory that holds one PLFS file's droppings, and its parts on other backends.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::index::Index;

const ACCESS_FILE: &str = ".plfsaccess113918400";
const HOST_DIRECTORY: &[u8] = b"hostdir.";
pub const INDEX_PREFIX: &[u8] = b"dropping.index.";
pub const DATA_PREFIX: &[u8] = b"dropping.data.";

pub struct Container {
    /// The file's mode and owner.
    pub attributes: Metadata,
    /// Whichever of its parts changed last.
    pub newest: Metadata,
    pub data_len: u64,
    indexes: Vec<PathBuf>,
}

/// PLFS writes a backend as a path or as a `posix:` URL.
pub fn local_path(backend: &[u8]) -> &Path {
    let path = backend.strip_prefix(b"posix://").or_else(|| backend.strip_prefix(b"posix:")).unwrap_or(backend);
    Path::new(OsStr::from_bytes(path))
}

fn is_container(place: &Path) -> bool {
    !place.is_symlink() && place.join(ACCESS_FILE).is_file()
}

/// Whether `place` is a container, or holds droppings for one on another backend.
pub fn is_part_of_one(place: &Path) -> bool {
    let has_droppings = |dir: &PathBuf| names_in(dir, b"dropping.").is_ok_and(|droppings| !droppings.is_empty());
    is_container(place)
        || !place.is_symlink() && names_in(place, HOST_DIRECTORY).is_ok_and(|hosts| hosts.iter().any(has_droppings))
}

fn names_in(directory: &Path, prefix: &[u8]) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>();
    let mut names: Vec<OsString> = list().with_context(|| format!("cannot list {}", directory.display()))?;
    names.sort();
    Ok(names.iter().filter(|name| name.as_bytes().starts_with(prefix)).map(|name| directory.join(name)).collect())
}

impl Container {
    /// The container among `places`, which are one name on several backends.
    pub fn find(places: &[PathBuf]) -> Result<Option<Self>> {
        let home = match places.iter().filter(|place| is_container(place)).collect::<Vec<_>>()[..] {
            [home] => home,
            [_, other, ..] => bail!("{} is another container of the same name", other.display()),
            [] if places.iter().any(|place| is_part_of_one(place)) => {
                bail!("this is part of a container on another backend; name all backends")
            }
            [] => return Ok(None),
        };
        let attributes = home.join(ACCESS_FILE).metadata()?;
        let mut container = Self { newest: attributes.clone(), attributes, data_len: 0, indexes: Vec::new() };
        for host in names_in(home, HOST_DIRECTORY)? {
            let host = if host.is_symlink() { follow(&host, places)? } else { host };
            for data in names_in(&host, DATA_PREFIX)? {
                let stat = data.metadata().with_context(|| data.display().to_string())?;
                container.data_len += stat.size();
                if stat.modified()? > container.newest.modified()? {
                    container.newest = stat;
                }
            }
            container.indexes.extend(names_in(&host, INDEX_PREFIX)?);
        }
        Ok(Some(container))
    }

    pub fn index(&self) -> Result<Index> {
        Index::read(&self.indexes)
    }
}

/// The real host directory behind a link, which holds the length of its own backend's path and
/// then another backend's. Backends that have moved since are found among `places`.
fn follow(link: &Path, places: &[PathBuf]) -> Result<PathBuf> {
    let text = fs::read_link(link)?;
    let text = text.as_os_str().as_bytes();
    let (digits, backend) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let Some(own_len) = std::str::from_utf8(digits)?.parse::<usize>().ok().filter(|_| !backend.is_empty()) else {
        bail!("{} is not a link that PLFS made", link.display());
    };
    let backend = local_path(backend);
    let is_real = |dir: &PathBuf| dir.symlink_metadata().is_ok_and(|stat| stat.is_dir());
    let given: Vec<_> =
        places.iter().map(|place| place.join(link.file_name().unwrap_or_default())).filter(is_real).collect();
    let below = link.as_os_str().as_bytes().get(own_len..).map(|below| Path::new(OsStr::from_bytes(below)));
    let named = below.and_then(|below| below.strip_prefix("/").ok()).map(|below| backend.join(below));
    match &given[..] {
        [only] => Some(only.clone()),
        [] => named.filter(|named| named.is_absolute() && is_real(named)),
        several => several.iter().find(|dir| backend.canonicalize().is_ok_and(|root| dir.starts_with(root))).cloned(),
    }
    .with_context(|| format!("{} is on the backend {}; name all backends", link.display(), backend.display()))
}
