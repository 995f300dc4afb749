//! From paths on a command line to logged files.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use shunt_log::{HIDDEN_NAME, LoggedFile, Placeholder, Stat, Store};

use super::job::Job;
use crate::stores;

/// A placeholder as a search found it. It holds no descriptor, since there may be millions.
pub struct Found {
    pub path: PathBuf,
    pub placeholder: Placeholder,
    pub store: Arc<Store>,
}

/// The descriptor comes last, because it keeps the logs of a file that is unlinked meanwhile.
pub struct Opened {
    pub file: Arc<LoggedFile>,
    pub descriptor: File,
}

impl Found {
    /// `None` if the file has become plain or gone since the search.
    pub fn open(&self) -> shunt_log::Result<Option<Opened>> {
        match stores::open_placeholder(&self.path) {
            Ok(Some((descriptor, placeholder))) => attach(&self.store, descriptor, &placeholder),
            Err(error) if error.errno() != rustix::io::Errno::NOENT => Err(error),
            _ => Ok(None),
        }
    }

    /// The file's share of a progress bar.
    pub fn weight(&self) -> u64 {
        self.store.attributes(&self.placeholder).map_or(0, |attributes| attributes.blocks * 512)
    }

    /// Whether this was copied outside Shunt, and names logs that belong to another placeholder.
    pub fn is_copy(&self) -> bool {
        let Placeholder { id, stat } = self.placeholder;
        self.store.owner_of(stat.uid, id).is_ok_and(|owner| !owner.matches(stat.identity))
    }
}

fn attach(store: &Store, descriptor: File, placeholder: &Placeholder) -> shunt_log::Result<Option<Opened>> {
    match store.attach(placeholder) {
        Ok(file) if file.may_be_plain() && file.is_plain_now(&descriptor)? => Ok(None),
        Ok(file) => Ok(Some(Opened { file, descriptor })),
        Err(_) if Placeholder::read(&descriptor, &Stat::of(&descriptor)?)?.is_none() => Ok(None),
        Err(error) => Err(error),
    }
}

/// The stores that have been opened, by their roots.
#[derive(Default)]
pub struct Finder(BTreeMap<PathBuf, Arc<Store>>);

impl Finder {
    pub fn store_at(&mut self, root: &Path) -> Result<Arc<Store>> {
        if !self.0.contains_key(root) {
            self.0.insert(root.into(), Arc::new(stores::open_containing(root)?));
        }
        Ok(self.0[root].clone())
    }

    /// `None` is a plain file.
    pub fn file(&mut self, path: &Path) -> Result<Option<Found>> {
        let stat = Stat::at(rustix::fs::CWD, path, rustix::fs::AtFlags::empty())?;
        if !shunt_log::may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        let Some((_, placeholder)) = stores::open_placeholder(path)? else { return Ok(None) };
        let mut nearest = None;
        // One store may lie inside another.
        for root in stores::roots_of(&path.canonicalize()?) {
            let store = self.store_at(root)?;
            if store.owner_of(placeholder.stat.uid, placeholder.id).is_ok() {
                return Ok(Some(Found { path: path.into(), placeholder, store }));
            }
            nearest.get_or_insert(store);
        }
        let Some(store) = nearest else {
            bail!("this is a placeholder, and no directory above it has a {HIDDEN_NAME}; move it back into its store");
        };
        Ok(Some(Found { path: path.into(), placeholder, store }))
    }

    /// The logged files at or under `paths`, each once, however many names it has.
    pub fn search(&mut self, job: &Job, paths: &[PathBuf]) -> Vec<Found> {
        let mut all = Vec::new();
        for top in paths {
            if !top.is_dir() {
                all.extend(job.attempt(top, || self.file(top)).flatten());
                continue;
            }
            for candidate in stores::candidates(top).take_while(|_| !job.is_interrupted()) {
                match candidate {
                    Ok(path) => all.extend(job.attempt(&path, || self.file_if_still_there(&path)).flatten()),
                    Err(error) => job.fail(error),
                }
            }
        }
        let mut seen = std::collections::BTreeSet::new();
        all.retain(|found| seen.insert((found.placeholder.stat.device, found.placeholder.stat.identity.inode)));
        all
    }

    fn file_if_still_there(&mut self, path: &Path) -> Result<Option<Found>> {
        self.file(path).or_else(|error| if matches!(path.try_exists(), Ok(false)) { Ok(None) } else { Err(error) })
    }
}
