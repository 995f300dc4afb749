//! Which store has a placeholder's logs. One store may lie inside another.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::AtFlags;
use shunt_log::{Error, HIDDEN_NAME, Placeholder, Stat, Store};
use shunt_vfs::*;

use super::Log;
use crate::keeper::Keeper;
use crate::stores;

impl Log {
    /// Asks the store that has the logs of `placeholder`, on which `file` is any descriptor.
    /// `None` means that it has been flattened meanwhile.
    pub(super) fn ask_store<T>(
        &self,
        ino: Ino,
        placeholder: &Placeholder,
        file: impl AsFd,
        ask: impl Fn(&Store) -> shunt_log::Result<T>,
    ) -> Result<Option<(Arc<Store>, T)>> {
        let mut store = self.store.clone();
        loop {
            let error = match ask(&store) {
                Ok(answer) => return Ok(Some((store, answer))),
                Err(error) => error,
            };
            let now = Stat::of(&file)?;
            if now.links == 0 {
                return Err(self.mirror.stale());
            }
            if !shunt_log::may_be_placeholder(now.mode, now.size) {
                return Ok(None);
            }
            if error == Error::Flattened {
                // That waits for the flattener, or undoes the work of one that died.
                match store.attach(placeholder).and_then(|logged| logged.is_plain_now(&file)) {
                    Ok(true) => return Ok(None),
                    Ok(false) => continue,
                    Err(_) if self.identify(ino, &file)?.is_none() => return Ok(None),
                    Err(error) => return Err(self.explain(ino, error)),
                }
            }
            match self.other_store_of(placeholder, &file).filter(|other| !Arc::ptr_eq(other, &store)) {
                Some(other) => store = other,
                None => return Err(self.explain(ino, error)),
            }
        }
    }

    /// The store of a placeholder whose logs are not in the mounted one.
    pub(super) fn other_store_of(&self, placeholder: &Placeholder, file: impl AsFd) -> Option<Arc<Store>> {
        let has_logs = |store: &Store| store.owner_of(placeholder.stat.uid, placeholder.id).is_ok();
        if has_logs(&self.store) {
            return None;
        }
        let path = std::fs::read_link(shunt_log::proc_path(&file)).ok()?;
        let roots = stores::roots_of(path.parent()?).filter(|root| *root != stores::path_of(&self.store));
        roots.filter_map(|root| self.open_other(root)).find(|store| has_logs(store))
    }

    fn open_other(&self, root: &Path) -> Option<Arc<Store>> {
        let mut others = self.other_stores.lock();
        let is_it = |store: &&Arc<Store>| {
            Stat::at(rustix::fs::CWD, root, AtFlags::empty()).is_ok_and(|root| root.is_same_file(store.root()))
        };
        if let Some(known) = others.iter().find(is_it) {
            return Some(known.clone());
        }
        let store = Arc::new(stores::open_containing(root).ok()?);
        self.keepers.lock().extend(Keeper::start(store.clone(), None));
        others.push(store.clone());
        Some(store)
    }

    /// Before a name for `lower` is made in `directory`: out of an inner store, it would lose its logs.
    pub(super) fn prepare_move(&self, lower: &Attr, directory: Ino) -> Result<()> {
        let (from, to) = (self.mirror.path(lower.ino), self.mirror.path(directory));
        let root = self.mirror.descriptor(ROOT)?;
        let is_store = |directory: &Path| {
            let hidden = directory.strip_prefix("/").unwrap_or(directory).join(HIDDEN_NAME);
            Stat::at(&root, hidden, AtFlags::SYMLINK_NOFOLLOW).is_ok()
        };
        let mut left = from.ancestors().skip(1).take_while(|ancestor| !to.starts_with(ancestor));
        match left.any(is_store) {
            // `mv` then copies it.
            true if lower.kind == FileKind::Directory => Err(Errno::XDEV),
            true => self.flatten(lower),
            false => Ok(()),
        }
    }
}
