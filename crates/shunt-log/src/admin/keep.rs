//! The keeper's chores. None of them is needed for a file to read rightly.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use rustix::io::Errno;

use super::UserArea;
use crate::file::{LoggedFile, freeing, stored};
use crate::format::placeholder::FileId;
use crate::layout::{Area, DOOMED};
use crate::sys::Tolerate;
use crate::{Error, Result};

/// What a keeper remembers of one user's files: each busy one's sequence number at the last visit.
#[derive(Default)]
pub struct Visits(BTreeMap<FileId, u64>);

impl Visits {
    /// Drains what dead writers left, and what live ones have not added to since the last call;
    /// compacts where it is due; frees unlinked files. Returns what failed.
    pub fn tidy(&mut self, UserArea(area): &UserArea) -> Result<Vec<(FileId, Error)>> {
        let (mut failures, seen_before) = (Vec::new(), core::mem::take(&mut self.0));
        if !area.is_writable || !area.has_hosts() {
            return Ok(failures);
        }
        let hosts = area.own_hosts()?;
        for host in hosts.iter().filter(|host| host.is_shared || !area.root.is_network) {
            host.remove_stale_positions()?;
        }
        for id in Area::live_ids_on(&hosts)? {
            match LoggedFile::attach(area, id, None).and_then(|file| file.tidy(seen_before.get(&id).copied())) {
                Ok(seq) => _ = self.0.insert(id, seq),
                // It was freed or flattened meanwhile.
                Err(error) if error == Error::OVERTAKEN || stored::owner_of(area, id).is_err() => {}
                Err(error) => failures.push((id, error)),
            }
        }
        let doomed = Area::ids_in(area.dir.child(DOOMED))?;
        // Another host's keeper may be freeing the same file. What is left then waits for the next visit.
        let reap = |id| freeing::reap(area, id).tolerate(Errno::RESTART).tolerate(Errno::STALE);
        failures.extend(doomed.into_iter().filter_map(|id| Some((id, reap(id).err()?))));
        Ok(failures)
    }
}
