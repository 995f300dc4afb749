//! From paths on a command line to logged files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use shunt_log::{Error, HIDDEN_NAME, LoggedFile, Placeholder, Stat, Store};
use shunt_logfs::stores;

use super::altered;
use super::job::{Job, count, shown};
use super::strays::{self, Fate, Stray};

/// A placeholder as a search found it. It holds no descriptor, since there may be millions.
pub struct Found {
    pub path: PathBuf,
    pub placeholder: Placeholder,
    pub store: Arc<Store>,
}

/// The descriptor comes last, because it keeps the logs of a file that is unlinked meanwhile.
pub struct Opened {
    pub file: Arc<LoggedFile>,
    pub placeholder: Placeholder,
    pub descriptor: File,
}

impl Found {
    /// The logged file that has the name now. `None` if it has become plain or gone since the search.
    pub fn open(&self) -> shunt_log::Result<Option<Opened>> {
        loop {
            let (descriptor, placeholder) = match stores::open_placeholder(&self.path) {
                Ok(Some(found)) => found,
                Err(error) if error.errno() != Errno::NOENT => return Err(error),
                _ => return Ok(None),
            };
            match attach(&self.store, &descriptor, &placeholder) {
                Err(_) if !leads_to(&self.path, &placeholder) => {}
                attached => return Ok(attached?.map(|file| Opened { file, placeholder, descriptor })),
            }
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

/// `None` if the file has become plain.
pub fn attach(store: &Store, file: &File, placeholder: &Placeholder) -> shunt_log::Result<Option<Arc<LoggedFile>>> {
    match store.attach(placeholder) {
        Ok(logged) if logged.may_be_plain() && logged.is_plain_now(file)? => Ok(None),
        Ok(logged) => Ok(Some(logged)),
        Err(_) if Placeholder::read(file, &Stat::of(file)?)?.is_none() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Fails for a placeholder that only seems sound, because whole MiB were appended to it.
pub fn refuse_appended(file: &File, placeholder: &Placeholder) -> Result<()> {
    if altered::has_appended_periods(file, placeholder)? {
        return Err(Error::Damaged("the placeholder was appended to outside Shunt".into()).into());
    }
    Ok(())
}

/// A file that is removed or replaced just as it is opened may have lost its logs.
pub fn leads_to(path: &Path, placeholder: &Placeholder) -> bool {
    Stat::at(CWD, path, AtFlags::empty()).is_ok_and(|stat| stat.is_same_file(&placeholder.stat))
}

/// What a search has met.
#[derive(Default)]
pub struct Search {
    /// Each logged file once, however many names it has.
    pub files: Vec<Found>,
    /// Placeholders whose text is damaged, and how.
    pub garbled: Vec<(PathBuf, anyhow::Error)>,
    /// The stores that hold the directories searched or lie under them, each with its part that was searched.
    pub stores: Vec<(Arc<Store>, PathBuf)>,
    /// Files of other users, and their directories that this one may not list.
    pub foreign_files: usize,
    pub foreign_directories: usize,
}

impl Search {
    /// What was left out, as a part of a sentence.
    pub fn left_out(&self) -> Option<String> {
        let what = match (self.foreign_files, self.foreign_directories) {
            (0, 0) => return None,
            (files, 0) => count(files, "file"),
            (0, 1) => "1 directory".into(),
            (0, directories) => format!("{directories} directories"),
            (files, directories) => format!("{} files and directories", files + directories),
        };
        Some(format!("{what} of other users left out"))
    }

    /// The logs in `store` that none of the files owns, and whether all of `top` could be searched.
    pub fn strays(&self, store: &Arc<Store>, top: &Path) -> Result<(Vec<Stray>, bool)> {
        // In a copied store that cannot be written, every placeholder is a copy.
        let owns = |found: &&Found| !found.is_copy() || !store.is_writable(found.placeholder.stat.uid);
        let files = self.files.iter().filter(|found| Arc::ptr_eq(&found.store, store));
        strays::find(store, top, &files.filter(owns).map(|found| found.placeholder.id).collect())
    }

    /// Names what was left out, and the placeholders that were altered. Returns the other strays, by store.
    pub fn report(&self, job: &Job) -> Vec<(&Path, Stray)> {
        let (mut named, mut orphans) = (BTreeSet::new(), Vec::new());
        for (store, top) in &self.stores {
            for stray in job.attempt(top, || self.strays(store, top)).into_iter().flat_map(|(strays, _)| strays) {
                match stray.fate {
                    Fate::Altered(path, change) => {
                        job.fail(format_args!("{}: {}", shown(&path), change.error()));
                        named.insert(path);
                    }
                    _ => orphans.push((top.as_path(), stray)),
                }
            }
        }
        for (path, error) in self.garbled.iter().filter(|(path, _)| !named.contains(path)) {
            job.fail(format_args!("{}: {error:#}", shown(path)));
        }
        self.left_out().into_iter().for_each(stores::warn);
        orphans
    }
}

fn is_foreign(path: &Path) -> bool {
    let me = rustix::process::geteuid();
    !me.is_root() && Stat::at(CWD, path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| stat.uid != me.as_raw())
}

#[derive(Default)]
pub struct Finder {
    /// The stores that have been opened, by their roots.
    stores: BTreeMap<PathBuf, Arc<Store>>,
    /// The store to ask about placeholders that no store around them knows.
    pub former_store: Option<Arc<Store>>,
}

impl Finder {
    pub fn store_at(&mut self, root: &Path) -> Result<Arc<Store>> {
        if !self.stores.contains_key(root) {
            self.stores.insert(root.into(), Arc::new(stores::open_containing(root)?));
        }
        Ok(self.stores[root].clone())
    }

    /// `None` is a plain file.
    pub fn file(&mut self, path: &Path) -> Result<Option<Found>> {
        let stat = Stat::at(CWD, path, AtFlags::empty())?;
        if !shunt_log::may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        let Some((file, placeholder)) = stores::open_placeholder(path)? else { return Ok(None) };
        refuse_appended(&file, &placeholder)?;
        Ok(Some(Found { path: path.into(), store: self.store_of(path, &placeholder)?, placeholder }))
    }

    /// The same for a path that the user gave, which must not be an altered placeholder.
    pub fn named_file(&mut self, path: &Path) -> Result<Option<Found>> {
        let found = self.file(path);
        if !matches!(found, Ok(Some(_))) && path.is_file() {
            File::open(path).map_or(Ok(()), |file| self.refuse_altered(path, &file))?;
        }
        found
    }

    /// Fails if `file`, which is at `path` and no sound placeholder, is an altered one. A plain file costs a read or two.
    pub fn refuse_altered(&mut self, path: &Path, file: &File) -> Result<()> {
        if !altered::is_suspect(file).unwrap_or(false) {
            return Ok(());
        }
        let real = path.canonicalize().unwrap_or_default();
        let around: Vec<_> = stores::roots_of(&real).map(|root| self.store_at(root)).collect::<Result<_>>()?;
        for store in around.iter().chain(&self.former_store) {
            if let Some(change) = strays::change_of(store, file)? {
                return Err(change.error());
            }
        }
        Ok(())
    }

    /// The store that has the logs of the placeholder at `path`, or else the nearest.
    pub fn store_of(&mut self, path: &Path, placeholder: &Placeholder) -> Result<Arc<Store>> {
        let mut nearest = None;
        // One store may lie inside another.
        for root in stores::roots_of(&path.canonicalize()?) {
            let store = self.store_at(root)?;
            if store.owner_of(placeholder.stat.uid, placeholder.id).is_ok() {
                return Ok(store);
            }
            nearest.get_or_insert(store);
        }
        self.former_store.clone().or(nearest).with_context(|| {
            format!(
                "this is a placeholder, and no directory above it has a {HIDDEN_NAME}; use `shunt flatten --from STORE`"
            )
        })
    }

    /// Finds the logged files at or under `paths`.
    pub fn search(&mut self, job: &Job, paths: &[PathBuf]) -> Search {
        let mut search = Search::default();
        for top in paths {
            if !top.is_dir() {
                search.files.extend(job.attempt(top, || self.named_file(top)).flatten());
                continue;
            }
            let real = top.canonicalize().unwrap_or_default();
            let mut parts: Vec<_> = stores::roots_of(&real).map(|root| (root.to_owned(), top.clone())).collect();
            let note_store = |root: &Path| parts.extend(root.canonicalize().map(|real| (real, root.to_owned())));
            for candidate in stores::candidates(top, note_store).take_while(|_| !job.is_interrupted()) {
                match candidate {
                    Ok(path) if is_foreign(&path) => search.foreign_files += 1,
                    Ok(path) => match self.file_if_still_there(&path) {
                        Err(error) if matches!(error.downcast_ref(), Some(Error::Damaged(_))) => {
                            search.garbled.push((path, error));
                        }
                        found => search.files.extend(job.attempt(&path, || found).flatten()),
                    },
                    Err(error) if error.depth() > 0 && error.path().is_some_and(is_foreign) => {
                        search.foreign_directories += 1;
                    }
                    Err(error) => job.fail(error),
                }
            }
            search.stores.extend(self.former_store.clone().map(|store| (store, top.clone())));
            for (root, part) in parts {
                // A store that others may only pass through holds nothing of theirs.
                let store = job.attempt(&part, || self.store_at(&root)).filter(|store| store.users().is_ok());
                search.stores.extend(store.map(|store| (store, part)));
            }
        }
        let mut seen = BTreeSet::new();
        search
            .files
            .retain(|found| seen.insert((found.placeholder.stat.device, found.placeholder.stat.identity.inode)));
        search
    }

    fn file_if_still_there(&mut self, path: &Path) -> Result<Option<Found>> {
        let is_missing = |error: &anyhow::Error| {
            error.downcast_ref() == Some(&Errno::NOENT)
                || error.downcast_ref() == Some(&Error::Os(Errno::NOENT))
                || error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::NotFound)
        };
        self.file(path).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
    }
}
