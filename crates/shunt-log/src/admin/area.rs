//! The view from `.shunt`: whose logs are there, and which placeholder they belong to.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustix::io::Errno;

use crate::buffer::{Keeping, Search, has_unfinished_files};
use crate::file::freeing;
use crate::file::stored::{self, Stored};
use crate::file::{LoggedFile, Placeholder};
use crate::format::placeholder::FileId;
use crate::layout::{Area, BUFFERS, WRITTEN, outer_user};
use crate::sys::{Identity, Stat, Tolerate};
use crate::{Result, Store};

/// All that one user has under a store's `.shunt`.
#[derive(Clone)]
pub struct UserArea(pub(super) Arc<Area>);

impl UserArea {
    pub fn open(store: &Store, uid: u32) -> Result<Self> {
        store.area(uid).map(Self)
    }

    /// The users whose logs this process may work on.
    pub fn users(store: &Store) -> Result<Vec<u32>> {
        let me = rustix::process::geteuid().as_raw();
        // In a container the names are the numbers from outside, and other users are out of reach.
        let is_contained = outer_user(me).is_some();
        let user = |(name, stat): (String, Stat)| match is_contained {
            true => (stat.uid == me).then_some(me),
            // A copy that cannot be written keeps the names that its areas had.
            false if stat.uid == me && (name == me.to_string() || store.root.area_name(me) == name) => Some(me),
            false => name.parse().ok().filter(|&uid| me == 0 || uid == me),
        };
        Ok(store.root.areas()?.into_iter().filter_map(user).collect())
    }

    pub fn is_writable(&self) -> bool {
        self.0.is_writable
    }

    /// Sets a little space aside, so that files can be opened and freed on a full disk.
    pub fn make_reserve(&self) {
        self.0.make_reserve();
    }

    /// Joins the jobs that buffer files here. The first one completes the files that killed jobs left.
    pub fn keep_buffers(&self, search: Search<'_>) -> Result<Keeping> {
        Keeping::join(&self.0, search)
    }

    /// Whether this host may have the file buffered. It takes fewer calls than joining does.
    pub fn may_buffer(&self, inode: u64) -> bool {
        Keeping::may_have(&self.0, inode)
    }

    /// Whether a job was killed with its keepers while it buffered files, and none has come since.
    pub fn has_unfinished_files(&self) -> bool {
        let names = self.0.dir.list().unwrap_or_default();
        names.iter().any(|name| name.starts_with(BUFFERS) && has_unfinished_files(&self.0.path_of(name)))
    }

    pub fn inventory(&self) -> Result<BTreeMap<FileId, Stored>> {
        stored::inventory(&self.0)
    }

    /// The placeholder that the logs of `id` belong to.
    pub fn owner_of(&self, id: FileId) -> Result<Identity> {
        stored::owner_of(&self.0, id)
    }

    /// Whether a program may have the file open, or be creating it.
    pub fn is_in_use(&self, id: FileId) -> Result<bool> {
        stored::is_attached_anywhere(&self.0, id)
    }

    /// The size that the logs give the file. `None` if it has been flattened, or is about to be.
    pub fn size_of(&self, id: FileId) -> Result<Option<u64>> {
        LoggedFile::attach(&self.0, id, None)?.reader.size().tolerate(Errno::RESTART)
    }

    /// Whether a living process has written the file and still has it open, or has it mapped shared.
    pub fn is_busy(&self, id: FileId) -> Result<bool> {
        Ok(LoggedFile::attach(&self.0, id, None)?.is_busy().tolerate(Errno::RESTART)? == Some(true))
    }

    /// Deletes logs that the caller knows no placeholder for. Returns false if they are in use.
    pub fn discard(&self, id: FileId, stored: &Stored) -> Result<bool> {
        if self.is_in_use(id)? {
            return Ok(false);
        }
        freeing::free_listed(&self.0, id, stored).map(|()| true)
    }

    /// Rebuilds a one-host file's control words from its logs, or publishes what dead hosts left.
    pub fn repair(&self, placeholder: &Placeholder) -> Result<()> {
        LoggedFile::repair(&self.0, placeholder.id, &placeholder.stat).tolerate(Errno::RESTART).map(drop)
    }

    /// The logged files that processes with `job` among their [`Options::jobs`](crate::Options::jobs) have changed.
    pub fn written_by(&self, job: &str) -> Result<Vec<FileId>> {
        let mut ids = Area::ids_in(self.0.dir.child(WRITTEN).and_then(|written| written.child(job)))?;
        ids.retain(|&id| self.owner_of(id).is_ok());
        Ok(ids)
    }

    pub fn forget_job(&self, job: &str) -> Result<()> {
        self.0.dir.child(WRITTEN).and_then(|written| written.remove_dir(job, None)).tolerate(Errno::NOENT).map(drop)
    }

    /// Removes what killed jobs noted of files that are no longer logged.
    pub fn forget_dead_jobs(&self) -> Result<()> {
        let Some(written) = self.0.dir.child(WRITTEN).tolerate(Errno::NOENT)? else { return Ok(()) };
        for job in written.list()? {
            let mut gone = Area::ids_in(written.child(&job))?
                .into_iter()
                .filter(|&id| self.owner_of(id) == Err(Errno::NOENT.into()));
            gone.try_for_each(|id| written.child(&job)?.remove(&id.to_string()))?;
            let _ = rustix::fs::unlinkat(&written, job.as_str(), rustix::fs::AtFlags::REMOVEDIR);
        }
        Ok(())
    }
}
