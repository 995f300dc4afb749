//! The keeper's chores. None of them is needed for a file to read rightly.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Area, Host, LOCAL_HOST, Store};
use crate::format::placeholder::FileId;
use crate::{Error, LoggedFile, Result};

/// With fewer cells in use than this, a sweep is not worth its walk through /proc.
const POSITIONS_WORTH_A_SWEEP: usize = 4096;

fn id_in(name: &str) -> Option<FileId> {
    name.get(..32).and_then(FileId::parse)
}

impl Store {
    fn own_hosts(&self, area: &Area) -> Result<Vec<Arc<Host>>> {
        let names = [(false, LOCAL_HOST), (true, &self.site.host_name)];
        names.into_iter().filter(|(_, name)| area.has_host(name)).map(|(is_shared, _)| area.host(is_shared)).collect()
    }

    /// Drains what dead writers left, and what live ones have not added to since the last call;
    /// compacts where it is due; frees unlinked files. Returns what failed.
    pub fn tidy(&self, uid: u32) -> Result<Vec<(FileId, Error)>> {
        let area = self.area(uid)?;
        let (mut failures, mut seen) = (Vec::new(), BTreeMap::new());
        if !area.is_writable {
            return Ok(failures);
        }
        let seen_before = self.last_seen.lock().remove(&uid).unwrap_or_default();
        for host in self.own_hosts(&area)? {
            let names = host.live().list()?;
            if !self.site.is_network || host.is_shared {
                names
                    .iter()
                    .filter(|name| host.is_stale_positions(name))
                    .try_for_each(|name| host.live().remove(name))?;
            }
            for id in names.iter().filter_map(|name| id_in(name)).collect::<BTreeSet<_>>() {
                let tidied = LoggedFile::attach(area.clone(), id, None)
                    .and_then(|file| file.tidy(seen_before.get(&id).copied()));
                match tidied {
                    Ok(seq) => drop(seen.insert(id, seq)),
                    // It was freed or flattened meanwhile.
                    Err(_) if area.owner_of(id).is_err() => {}
                    Err(Error::Flattened) => {}
                    Err(error) => failures.push((id, error)),
                }
            }
        }
        self.last_seen.lock().insert(uid, seen);
        failures.extend(area.doomed()?.into_iter().filter_map(|id| Some((id, area.reap(id).err()?))));
        Ok(failures)
    }

    /// What `sync` does before the kernel's own: that covers the files at rest, which have no rings.
    pub fn sync_busy_files(&self, uid: u32) -> Result<()> {
        let area = self.area(uid)?;
        let mut ids = BTreeSet::new();
        for host in self.own_hosts(&area)? {
            ids.extend(host.live().list()?.iter().filter_map(|name| id_in(name)));
        }
        ids.into_iter().map(|id| LoggedFile::attach(area.clone(), id, None)?.sync()).fold(Ok(()), Result::and)
    }

    /// Frees the positions of descriptors that are gone. `held_tokens` gives the kernel's position
    /// of every descriptor on this machine, and is called only if there are many to free.
    pub fn sweep_positions(&self, uid: u32, held_tokens: impl Fn() -> BTreeSet<u64>) -> Result<()> {
        for host in self.own_hosts(&*self.area(uid)?)? {
            let positions = host.positions()?;
            if positions.in_use() >= POSITIONS_WORTH_A_SWEEP {
                let held = held_tokens();
                positions.sweep(&|token| held.contains(&token));
            }
        }
        Ok(())
    }

    /// Publishes what this host has written to a file, for a reader on another host.
    pub fn publish(&self, uid: u32, id: FileId) -> Result<()> {
        let file = LoggedFile::attach(self.area(uid)?, id, None)?;
        if file.has_unpublished()? { file.publish_now() } else { Ok(()) }
    }
}
