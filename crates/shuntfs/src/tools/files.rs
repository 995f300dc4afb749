//! From paths on a command line to logged files.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use shunt_log::admin::{self, UserArea, open_base};
use shunt_log::{Error, HIDDEN_NAME, Placeholder, Stat, Store, Stores};
use shunt_logfs::stores;

use super::altered;
use super::job::{Job, count, shown};
use super::strays::{self, Fate, Stray};

/// A placeholder as a search found it. It holds no descriptor, since there may be millions.
pub struct Found {
    pub path: PathBuf,
    pub placeholder: Placeholder,
    pub store: Arc<Store>,
    stores: Arc<Stores>,
}

impl Found {
    /// The logged file that has the name now. `None` if it has become plain or gone since the search.
    pub fn open(&self) -> shunt_log::Result<Option<admin::File>> {
        match admin::File::open(&self.stores, || open_base(&self.path)) {
            Err(Error::Os(Errno::NOENT)) => Ok(None),
            opened => opened.map(Result::ok),
        }
    }

    /// The file's share of a progress bar.
    pub fn weight(&self) -> u64 {
        let attributes = open_base(&self.path).ok().and_then(|base| self.stores.attributes(base.as_fd()).ok()?);
        attributes.map_or(0, |attributes| attributes.blocks * 512)
    }

    pub fn area(&self) -> shunt_log::Result<UserArea> {
        UserArea::open(&self.store, self.placeholder.stat.uid)
    }

    /// Whether this was copied outside Shunt, and names logs that belong to another placeholder.
    pub fn is_copy(&self) -> bool {
        let Placeholder { id, stat } = self.placeholder;
        stores::owner_of(&self.store, stat.uid, id).is_ok_and(|owner| !owner.matches(stat.identity))
    }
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
        let owns = |found: &&Found| !found.is_copy() || !found.area().is_ok_and(|area| area.is_writable());
        let files = self.files.iter().filter(|found| Arc::ptr_eq(&found.store, store));
        let known: BTreeSet<_> = files.filter(owns).map(|found| found.placeholder.id).collect();
        strays::find(store, top, &|id| !known.contains(&id))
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

pub struct Finder {
    pub stores: Arc<Stores>,
    /// The store to ask about placeholders that no store around them knows.
    former_store: Option<Arc<Store>>,
}

impl Default for Finder {
    fn default() -> Self {
        Self { stores: stores::all(None).into(), former_store: None }
    }
}

impl Finder {
    pub fn with_former_store(root: &Path) -> Result<Self> {
        ensure!(stores::roots_of(root).next() == Some(root), "{} is not a store: it has no {HIDDEN_NAME}", shown(root));
        let finder = Self { stores: stores::all(Some(root)).into(), former_store: None };
        Ok(Self { former_store: Some(finder.store_at(root)?), ..finder })
    }

    pub fn store_at(&self, root: &Path) -> Result<Arc<Store>> {
        let store = self.stores.at(root.as_os_str().as_bytes());
        store.with_context(|| format!("cannot use {} as a store", root.display()))
    }

    /// `None` is a plain file.
    pub fn file(&self, path: &Path) -> Result<Option<Found>> {
        let stat = Stat::at(CWD, path, AtFlags::empty()).map_err(Error::from)?;
        if !shunt_log::may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        let base = open_base(path).map_err(Error::from)?;
        let stat = Stat::of(&base)?;
        let (store, placeholder) = match (self.stores.find(base.as_fd(), &stat)?, &self.former_store) {
            (Some(found), _) => (found.store, Some(found.placeholder)),
            // A repair may have recovered the file, and a flattening freed its logs.
            (None, Some(former)) => (former.clone(), Placeholder::read(&base, &stat)?),
            (None, None) => return Ok(admin::refuse_homeless(base.as_fd()).map(|()| None)?),
        };
        Ok(placeholder.map(|placeholder| Found { path: path.into(), placeholder, store, stores: self.stores.clone() }))
    }

    /// The same for a path that the user gave, which must not be an altered placeholder.
    pub fn named_file(&self, path: &Path) -> Result<Option<Found>> {
        let found = self.file(path);
        if !matches!(found, Ok(Some(_))) && path.is_file() {
            File::open(path).map_or(Ok(()), |file| self.refuse_altered(path, &file))?;
        }
        found
    }

    /// Fails if `file`, which is at `path` and no sound placeholder, is an altered one. A plain file costs a read or two.
    pub fn refuse_altered(&self, path: &Path, file: &File) -> Result<()> {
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

    /// Finds the logged files at or under `paths`.
    pub fn search(&self, job: &Job, paths: &[PathBuf]) -> Search {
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
                    Ok(path) => match self.file(&path) {
                        Err(error) if error.downcast_ref() == Some(&Error::Os(Errno::NOENT)) => {}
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
                let store = job.attempt(&part, || self.store_at(&root)).filter(|store| UserArea::users(store).is_ok());
                search.stores.extend(store.map(|store| (store, part)));
            }
        }
        let mut seen = BTreeSet::new();
        search
            .files
            .retain(|found| seen.insert((found.placeholder.stat.device, found.placeholder.stat.identity.inode)));
        search
    }
}
