//! The mirror of the store's root, and the stores that have the bytes of what it shows.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use parking_lot::Mutex;
use shunt_log::{Error, HIDDEN_NAME, Handle, Store, Stores, may_be_placeholder};
use shunt_stack::Mirror;
use shunt_vfs::*;

use crate::keeper::Keeper;
use crate::stores;

pub struct Lower {
    pub mirror: Arc<Mirror>,
    pub store: Arc<Store>,
    /// With those inside or around the mounted one, which are opened when one of their files is met.
    pub stores: Stores,
    /// One for each store.
    pub keepers: Arc<Mutex<Vec<Keeper>>>,
}

pub fn is_hidden(parent: Ino, name: &OsStr) -> bool {
    parent == ROOT && name == HIDDEN_NAME
}

pub fn c_name(name: &OsStr) -> Result<CString> {
    CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)
}

pub fn may_be_logged(lower: &Attr) -> bool {
    may_be_placeholder(lower.kind.mode_bits(), lower.size)
}

impl Lower {
    pub fn new(mirror: Arc<Mirror>, store: Arc<Store>, keeper: Keeper) -> Self {
        let keepers = Arc::new(Mutex::new(vec![keeper]));
        let (mounted, all_keepers) = (store.clone(), keepers.clone());
        let open = move |root: &[u8]| match root == mounted.path() {
            true => Ok(mounted.clone()),
            false => stores::open(root).inspect(|other| all_keepers.lock().extend(Keeper::for_mount(other.clone()))),
        };
        Self { mirror, stores: Stores::new(vec![store.path().into()], open), store, keepers }
    }

    pub fn is_exclusive(&self) -> bool {
        self.mirror.options().cache == CacheMode::Exclusive
    }

    /// The errno for the caller. What that cannot say goes to the daemon's log.
    pub fn explain(&self, ino: Ino) -> impl Fn(Error) -> Errno {
        move |error| {
            if error.needs_message() {
                tracing::error!(
                    "{}{}: {error}",
                    stores::path_of(&self.store).display(),
                    self.mirror.path(ino).display()
                );
            }
            if error == Error::Os(Errno::STALE) { self.mirror.stale() } else { error.errno() }
        }
    }

    /// Does `work` on the file that has these lower attributes, if it is logged.
    pub fn if_logged(
        &self,
        lower: &Attr,
        work: impl FnOnce(&Handle, BorrowedFd<'_>) -> shunt_log::Result<()>,
    ) -> Result<()> {
        let Some(base) = may_be_logged(lower).then(|| self.mirror.descriptor(lower.ino)).transpose()? else {
            return Ok(());
        };
        let handle = self.stores.open(base.as_fd(), false);
        handle
            .and_then(|handle| handle.map_or(Ok(()), |handle| work(&handle, base.as_fd())))
            .map_err(self.explain(lower.ino))
    }

    /// Does `work` with the lower inode of a name.
    pub fn with_ino<T>(&self, (parent, name): (Ino, &OsStr), work: impl FnOnce(Ino) -> Result<T>) -> Result<T> {
        let ino = self.mirror.lookup(&self.mirror.daemon(), parent, name)?.attr.ino;
        let outcome = work(ino);
        self.mirror.forget(ino, 1);
        outcome
    }

    /// Runs `unlink`, which removes or replaces a name.
    pub fn remove(&self, (parent, name): (Ino, &OsStr), unlink: impl FnOnce() -> Result<()>) -> Result<()> {
        self.stores
            .remove(self.mirror.descriptor(parent)?.as_fd(), &c_name(name)?, unlink)
            .map_err(self.explain(parent))
    }

    /// Before `ino` gets a name in `directory`.
    pub fn prepare_to_move(&self, ino: Ino, directory: Ino) -> Result<()> {
        let (source, destination) = (self.mirror.descriptor(ino)?, self.mirror.descriptor(directory)?);
        self.stores.prepare_to_move(source.as_fd(), destination.as_fd()).map_err(self.explain(ino))
    }
}
