//! mergerfs's control file, and the attributes that say where a file lies.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use shunt_vfs::*;

use super::Union;
use super::disk::Disk;
use super::options::{Refusal, UnionOptions};
use super::policy::Function;
use super::pool::Pool;
use crate::mirror::stable_hash;

pub(super) const CONTROL_NAME: &str = ".mergerfs";
pub(super) const CONTROL: Ino = (1 << 63) - 1;
/// The release whose options these are.
const VERSION: &str = concat!("2.42.0+shunt.", env!("CARGO_PKG_VERSION"));
const OWN_KEYS: [&str; 3] = ["mountpoint", "pid", "version"];
const LOCATION_KEYS: [&str; 4] = ["allpaths", "basepath", "fullpath", "relpath"];

fn key_of(name: &OsStr) -> Option<&str> {
    name.to_str()?.strip_prefix("user.mergerfs.")
}

/// The key of an attribute that says where a file lies.
pub(super) fn location_key(name: &OsStr) -> Option<&str> {
    key_of(name).filter(|key| LOCATION_KEYS.contains(key))
}

pub(super) fn control_attr() -> Attr {
    Attr::new(CONTROL, FileKind::File, 0o644)
}

pub(super) fn control_keys() -> Vec<u8> {
    let keys = UnionOptions::keys().into_iter().chain(OWN_KEYS.map(String::from));
    keys.flat_map(|key| format!("user.mergerfs.{key}\0").into_bytes()).collect()
}

impl Union {
    pub(super) fn get_setting(&self, name: &OsStr) -> Result<Vec<u8>> {
        let value = match key_of(name).ok_or(Errno::NODATA)? {
            "mountpoint" | "mount" => self.mirror().options().mountpoint.clone().map(OsString::from),
            "pid" => Some(std::process::id().to_string().into()),
            "version" => Some(VERSION.into()),
            key => self.pool().options.get(key),
        };
        value.map(OsString::into_vec).ok_or(Errno::NODATA)
    }

    pub(super) fn set_setting(&self, caller: &Caller, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        let key = key_of(name).ok_or(Errno::NODATA)?;
        if ![0, self.mirror().daemon().uid].contains(&caller.uid) {
            return Err(Errno::ACCESS);
        }
        match key {
            "cmd.gc" | "cmd.gc1" => return Ok(()),
            "cmd.invalidate-all-nodes" => {
                self.mirror().all_names_changed();
                return Ok(());
            }
            _ if OWN_KEYS.contains(&key) || key == "fsname" || UnionOptions::is_fixed(key) => return Err(Errno::ROFS),
            _ if flags.contains(XattrFlags::CREATE) => return Err(Errno::EXIST),
            _ => {}
        }
        let _one_at_a_time = self.configuring.lock();
        let before = self.pool();
        let mut options = before.options.clone();
        options.set(key, OsStr::from_bytes(value)).map_err(|refusal| match refusal {
            Refusal::Unknown => Errno::NODATA,
            Refusal::Lacking => Errno::OPNOTSUPP,
            Refusal::Expected(_) => Errno::INVAL,
            Refusal::Branches(complaint) => {
                tracing::warn!("{complaint}");
                Errno::INVAL
            }
        })?;
        let has_other_branches = options.branches != before.options.branches;
        let pool = Arc::new(Pool::new(&self.rack, options, Some(&before)));
        pool.disks.iter().for_each(|disk| _ = disk.look());
        *self.pool.write() = pool;
        self.rack.epoch.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if let Some(kernel) = self.mirror().kernel().filter(|_| has_other_branches) {
            let lifetimes =
                [self.policy().name_ttl, self.policy().missing_ttl, before.options.lifetimes.names.unwrap_or_default()];
            if lifetimes.iter().any(|&lifetime| lifetime > CacheMode::Auto.ttl()) {
                self.mirror().all_names_changed();
            }
            kernel.contents(ROOT);
        }
        Ok(())
    }

    /// From the root, with a leading slash.
    pub(super) fn path(&self, ino: Ino) -> PathBuf {
        if self.is_directory(ino) { self.tree.lock().path(ino) } else { self.mirror().path(ino) }
    }

    pub(super) fn location(&self, ino: Ino, key: &str) -> Result<Vec<u8>> {
        let (path, (disk, _)) = (self.path(ino), self.searched(&self.pool().options, Function::GetXattr, ino)?);
        let on = |disk: &Disk| -> OsString { disk.path.iter().chain(path.iter().skip(1)).collect::<PathBuf>().into() };
        let all_paths = || -> Result<Vec<_>> {
            let _stable = self.shape.read();
            if self.is_directory(ino) {
                return Ok(self.parts(ino)?.iter().map(|part| on(&part.disk)).collect());
            }
            let last_name =
                self.mirror().places(ino).first().and_then(|place| self.tree.lock().with_part(place.parent));
            let found = self.namesakes(ino).into_iter().next().filter(|(parent, _)| Some(*parent) == last_name);
            Ok(found
                .map_or_else(|| vec![on(&disk)], |(_, found)| found.iter().map(|copy| on(&copy.part.disk)).collect()))
        };
        let value = match key {
            "basepath" => disk.path.clone().into(),
            "fullpath" => on(&disk),
            "allpaths" => all_paths()?.join(OsStr::new("\0")),
            _ => path.clone().into(),
        };
        Ok(value.into_vec())
    }

    /// What `inodecalc` makes of `ino`. Under the default, `hybrid-hash`, that is `ino` itself.
    pub(super) fn calculated_number(&self, rule: &str, ino: Ino) -> u64 {
        let in_a_branch = || {
            let first_part =
                self.tree.lock().get(ino).ok().map(|directory| directory.parts.first().map(|part| part.ino));
            first_part.flatten().unwrap_or(ino)
        };
        let number = match rule.trim_end_matches("32") {
            _ if ino == CONTROL => ino,
            "passthrough" => self.mirror().lower_number(in_a_branch()).unwrap_or(ino),
            "devino-hash" => self.mirror().inode_number(in_a_branch()),
            "path-hash" => stable_hash(self.path(ino)),
            _ => self.mirror().inode_number(ino),
        };
        if rule.ends_with("32") { (stable_hash(number) & 0xFFFF_FFFF).max(1) } else { number }
    }
}
