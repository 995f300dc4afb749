//! Putting the embedded library where the loader can find it.

use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::StatVfsMountFlags;
use shunt_preload::decoder::keep;
use shunt_preload::protocol::{INDEX_SUFFIX, LIBRARY_NAME};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libshunt.so"));

/// Returns its path, which no other build shares.
pub fn install() -> Result<PathBuf> {
    let build = format!("{}-{}", env!("CARGO_PKG_VERSION"), env!("SHUNT_LIBRARY_HASH"));
    let mut failures = String::new();
    for cache in caches() {
        match install_in(&cache, &build) {
            Ok(path) => return Ok(path),
            Err(error) => failures += &format!("\n  {}: {error}", cache.display()),
        }
    }
    bail!("found no place for the preloaded library; set XDG_CACHE_HOME to one{failures}")
}

/// A home comes first, since a cluster's hosts share it. Root's is closed to the users that its
/// programs may become.
fn caches() -> impl Iterator<Item = PathBuf> {
    let user = rustix::process::geteuid();
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = variable("HOME").filter(|home| home.is_dir() && !user.is_root()).map(|home| home.join(".cache"));
    let own = [variable("XDG_CACHE_HOME"), home].into_iter().flatten().map(|cache| cache.join("shunt"));
    let shared = [Some("/var/tmp".into()), Some("/tmp".into()), variable("TMPDIR"), Some("/dev/shm".into())];
    own.chain(shared.into_iter().flatten().map(move |shared: PathBuf| shared.join(format!("shunt-{}", user.as_raw()))))
}

fn install_in(cache: &Path, build: &str) -> Result<PathBuf> {
    let (directory, path) = (cache.join(build), cache.join(build).join(LIBRARY_NAME));
    ensure!(!cache.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)), "LD_PRELOAD cannot name it");
    for each in [cache, &directory] {
        if each.symlink_metadata().is_err() {
            DirBuilder::new().recursive(true).mode(0o755).create(each)?;
            fs::set_permissions(each, PermissionsExt::from_mode(0o755))?;
        }
        let stat = each.symlink_metadata()?;
        let is_own = stat.is_dir() && stat.uid() == rustix::process::geteuid().as_raw() && stat.mode() & 0o022 == 0;
        ensure!(is_own, "another user could change it");
    }
    ensure!(!rustix::fs::statvfs(cache)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    if !path.metadata().is_ok_and(|stat| stat.len() == LIBRARY.len() as u64) {
        keep(&[], &directory.join(format!("{LIBRARY_NAME}{INDEX_SUFFIX}")), None)?;
        keep(LIBRARY, &path, None)?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is loaded into programs in containers too, whose glibc may be older than this machine's.
    #[test]
    fn the_library_needs_nothing_newer_than_glibc_2_28() {
        let versions = LIBRARY.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(b"GLIBC_"));
        let versions: Vec<_> = versions.map(String::from_utf8_lossy).collect();
        let is_old = |version: &str| {
            version.split('.').nth(1).is_some_and(|minor| minor.parse().is_ok_and(|minor: u32| minor <= 28))
        };
        assert!(!versions.is_empty() && versions.iter().all(|version| is_old(version)), "{versions:?}");
    }
}
