//! What an envoy does to files: for its own host, and for one that is dead or silent.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::UserArea;
use crate::Result;
use crate::buffer::Keeping;
use crate::file::LoggedFile;
use crate::format::control::lock;
use crate::format::placeholder::FileId;
use crate::layout::{Area, KEEPERS, LAUNCH, Options, Root, machine_dir};
use crate::sys::{Tolerate, path_of};

/// A directory of this machine that is this user's alone.
pub fn machine_path() -> Result<Vec<u8>> {
    Ok(path_of(machine_dir()?)?)
}

impl UserArea {
    /// The directory in which the keepers of all hosts find each other. It need not exist.
    pub fn keepers_path(&self) -> Vec<u8> {
        self.0.path_of(KEEPERS)
    }

    /// The directory in which the ranks that one `shunt run` has launched meet. It need not exist.
    pub fn launch_path(&self, run: &str) -> Vec<u8> {
        self.0.path_of(&alloc::format!("{LAUNCH}.{run}"))
    }

    /// Publishes what this host has written to a file. A write that has not been committed by then looks at its right again.
    pub fn publish(&self, id: FileId) -> Result<()> {
        if !self.0.is_writable || self.0.host(true)?.live().stat(&id.to_string())?.is_none() {
            return Ok(());
        }
        match LoggedFile::attach(&self.0, id, None).and_then(|file| file.pending().publisher.publish_now()) {
            // It has been flattened or freed.
            Err(_) if self.owner_of(id).is_err() => Ok(()),
            outcome => outcome.tolerate(Errno::RESTART).map(drop),
        }
    }

    /// The same for every file.
    pub fn publish_all(&self) -> Result<()> {
        self.0.live_ids()?.into_iter().map(|id| self.publish(id)).fold(Ok(()), Result::and)
    }

    /// Publishes what the `absent` hosts have written to a file, as far as that can be reached. Returns one that is left.
    pub fn publish_for(&self, id: FileId, absent: &[String]) -> Result<Option<String>> {
        let (file, root) = (LoggedFile::attach(&self.0, id, None)?, &self.0.root);
        let mut left = file.other_writing_hosts()?.into_iter().filter(|host| absent.contains(host));
        // On one machine, all hosts have one page cache.
        let publish = |host: &String| {
            let control = self.0.live_of(host)?.open(&id.to_string(), OFlags::RDONLY)?;
            if root.is_network || root.options.is_exported || control.is_locked(lock::UPKEEP)? {
                return Err(Errno::AGAIN.into());
            }
            let theirs = Root::open(&root.path, Options { host: Some(host.clone()), ..Options::default() })?;
            Self(Arc::new(Area::open(Arc::new(theirs), self.0.uid, false, false)?)).publish(id)
        };
        Ok(left.find(|host| publish(host).is_err()))
    }

    /// Whether a host has logged files open, or had when it died.
    pub fn has_files_in_use(&self, host: &str) -> bool {
        Area::ids_in(self.0.live_of(host)).is_ok_and(|ids| !ids.is_empty())
    }

    /// The board of a host that shares the store, for landing its writes in its place.
    pub fn buffers_of(&self, host: &str) -> Result<Option<Keeping>> {
        Keeping::open(&self.0, Some(host), None).tolerate(Errno::NOENT)
    }
}
