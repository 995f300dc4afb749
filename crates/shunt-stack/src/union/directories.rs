//! A union's directories, each made of up to one directory of the mirror per branch: its parts.
//! Everything else in a union is an inode of the mirror, under the mirror's number.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use shunt_vfs::*;

use super::{BranchMode, Union};

/// By branch. Each holds one reference to the mirror's inode.
pub(super) type Parts = Arc<[Option<Ino>]>;

type Place = (Ino, OsString);

/// With what the kernel caches, this keeps a change behind the mount within a second.
const PARTS_TTL: Duration = Duration::from_millis(50);

pub(super) struct Directory {
    /// None for the root, and once removed.
    pub(super) place: Option<Place>,
    parts: Parts,
    found_at: Instant,
    references: u64,
    /// Its parts do not let the same users in, so the kernel's check of one is not enough.
    parts_disagree: bool,
    pub(super) listed_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Directories {
    pub(super) by_number: FxHashMap<Ino, Directory>,
    by_place: FxHashMap<Place, Ino>,
}

impl Directories {
    pub(super) fn insert(&mut self, ino: Ino, place: Option<Place>, parts: Parts) -> &mut Directory {
        self.by_place.extend(place.clone().map(|place| (place, ino)));
        self.by_number.entry(ino).or_insert(Directory {
            place,
            parts,
            found_at: Instant::now(),
            references: 0,
            parts_disagree: false,
            listed_at: None,
        })
    }

    /// A hash of the path, so that it is the same each time and whichever branches have a part.
    pub(super) fn number(&self, parent: Ino, name: &OsStr) -> Ino {
        let place = (parent, name.to_owned());
        self.by_place.get(&place).copied().unwrap_or_else(|| {
            let mut number = BuildHasherDefault::<DefaultHasher>::new().hash_one(&place) >> 2 | 1 << 62;
            while self.by_number.contains_key(&number) {
                number += 1;
            }
            number
        })
    }

    /// Takes the directory at a place, if the kernel holds one there, out of the tree.
    pub(super) fn detach(&mut self, (parent, name): (Ino, &OsStr)) -> Option<Ino> {
        let ino = self.by_place.remove(&(parent, name.to_owned()))?;
        self.by_number.get_mut(&ino)?.place = None;
        Some(ino)
    }

    pub(super) fn attach(&mut self, ino: Option<Ino>, (parent, name): (Ino, &OsStr)) {
        if let Some(ino) = ino
            && let Some(directory) = self.by_number.get_mut(&ino)
        {
            directory.place = Some((parent, name.to_owned()));
            self.by_place.insert((parent, name.to_owned()), ino);
        }
    }
}

/// The branches that have a part, each with its part.
pub(super) fn present(parts: &Parts) -> impl DoubleEndedIterator<Item = (usize, Ino)> + use<'_> {
    parts.iter().enumerate().filter_map(|(branch, part)| Some((branch, (*part)?)))
}

/// A name's inodes by branch, in order. The first hides the others, unless both are directories.
pub(super) struct Copies<'a> {
    union: &'a Union,
    pub(super) found: Vec<(usize, Entry)>,
    /// Every part that was asked has been removed or replaced behind the mount.
    pub(super) parent_is_stale: bool,
}

impl Copies<'_> {
    pub(super) fn in_branch(&self, branch: usize) -> bool {
        self.found.iter().any(|(index, _)| *index == branch)
    }

    /// Moves the directories out, with their references.
    fn take_parts(&mut self) -> Parts {
        let mut parts = vec![None; self.union.branches.len()];
        for (branch, entry) in self.found.extract_if(.., |(_, entry)| entry.attr.kind == FileKind::Directory) {
            parts[branch] = Some(entry.attr.ino);
        }
        parts.into()
    }
}

impl Drop for Copies<'_> {
    fn drop(&mut self) {
        self.found.iter().for_each(|(_, entry)| self.union.mirror.forget(entry.attr.ino, 1));
    }
}

impl Union {
    pub(super) fn is_directory(&self, ino: Ino) -> bool {
        self.directories.lock().by_number.contains_key(&ino)
    }

    /// Looks for `name` in each of `parts`; no further than a first that is no directory, unless `all`.
    pub(super) fn copies(&self, parts: &Parts, name: &OsStr, all: bool) -> Result<Copies<'_>> {
        let mut copies = Copies { union: self, found: Vec::new(), parent_is_stale: true };
        for (branch, part) in present(parts) {
            let outcome = self.mirror.lookup(&self.mirror.daemon(), part, name);
            copies.parent_is_stale &= matches!(outcome, Err(Errno::STALE));
            match outcome {
                Ok(entry) => copies.found.push((branch, entry)),
                // A part may have been removed behind the mount.
                Err(Errno::NOENT | Errno::STALE) => {}
                Err(error) => return Err(error),
            }
            if !all && copies.found.first().is_some_and(|(_, entry)| entry.attr.kind != FileKind::Directory) {
                break;
            }
        }
        Ok(copies)
    }

    /// A directory's parts, looked for again if they may have changed behind the mount.
    pub(super) fn parts(&self, ino: Ino) -> Result<Parts> {
        let ttl = match self.mirror.options().cache {
            CacheMode::Auto => PARTS_TTL,
            other => other.ttl(),
        };
        let mut stale = Vec::new();
        let directories = self.directories.lock();
        let mut current = ino;
        let mut parts = loop {
            let directory = directories.by_number.get(&current).ok_or(Errno::STALE)?;
            match &directory.place {
                Some((parent, name))
                    if directory.found_at.elapsed() >= ttl && directories.by_number.contains_key(parent) =>
                {
                    stale.push((current, name.clone(), directory.parts.clone()));
                    current = *parent;
                }
                _ => break directory.parts.clone(),
            }
        };
        drop(directories);
        for (ino, name, old) in stale.into_iter().rev() {
            parts = self.copies(&parts, &name, true)?.take_parts();
            if present(&parts).next().is_some() {
                self.set_parts(ino, parts.clone());
            } else {
                // Moved or removed behind the mount: whoever is inside stays with what they had.
                parts = old;
            }
        }
        Ok(parts)
    }

    fn set_parts(&self, ino: Ino, mut parts: Parts) {
        if let Some(directory) = self.directories.lock().by_number.get_mut(&ino) {
            std::mem::swap(&mut directory.parts, &mut parts);
            directory.found_at = Instant::now();
        }
        self.release_parts(&parts);
    }

    fn release_parts(&self, parts: &Parts) {
        present(parts).for_each(|(_, part)| self.mirror.forget(part, 1));
    }

    /// The union's entry for what `copies` found at `name` in `parent`.
    pub(super) fn enter(&self, parent: Ino, name: &OsStr, mut copies: Copies) -> Result<Entry> {
        let &(_, first) = copies.found.first().ok_or(Errno::NOENT)?;
        if first.attr.kind != FileKind::Directory {
            copies.found.remove(0);
            return Ok(first);
        }
        let is_directory = |(_, attr): &(usize, Attr)| attr.kind == FileKind::Directory;
        let attrs: Vec<_> =
            copies.found.iter().map(|(branch, entry)| (*branch, entry.attr)).filter(is_directory).collect();

        let mut directories = self.directories.lock();
        let ino = directories.number(parent, name);
        let directory = directories.insert(ino, Some((parent, name.to_owned())), Arc::default());
        let old = std::mem::replace(&mut directory.parts, copies.take_parts());
        directory.found_at = Instant::now();
        directory.references += 1;
        drop(directories);
        self.release_parts(&old);
        self.merged(ino, &attrs).map(Entry::from)
    }

    pub(super) fn enter_new(&self, parent: Ino, name: &OsStr, branch: usize, entry: Entry) -> Result<Entry> {
        self.directories.lock().detach((parent, name));
        self.enter(parent, name, Copies { union: self, found: vec![(branch, entry)], parent_is_stale: false })
    }

    /// False if `ino` is not one of the union's directories.
    pub(super) fn forget_directory(&self, ino: Ino, count: u64) -> bool {
        let mut directories = self.directories.lock();
        let Some(directory) = directories.by_number.get_mut(&ino) else {
            return false;
        };
        directory.references = directory.references.saturating_sub(count);
        if directory.references == 0
            && let Some(directory) = directories.by_number.remove(&ino)
        {
            directory.place.and_then(|place| directories.by_place.remove(&place));
            drop(directories);
            self.release_parts(&directory.parts);
        }
        true
    }

    pub(super) fn directory_attr(&self, ino: Ino) -> Result<Attr> {
        let attr = |(branch, part)| Some((branch, self.mirror.getattr(&self.mirror.daemon(), part, None).ok()?));
        let attrs: Vec<_> = present(&self.parts(ino)?).filter_map(attr).collect();
        self.merged(ino, &attrs)
    }

    /// The owner and mode of the first part that can be changed, and the times of the one that was last.
    fn merged(&self, ino: Ino, attrs: &[(usize, Attr)]) -> Result<Attr> {
        let changeable = attrs.iter().find(|(branch, _)| self.branches[*branch].mode != BranchMode::ReadOnly);
        let (_, main) = *changeable.or(attrs.first()).ok_or(Errno::STALE)?;
        let all = || attrs.iter().map(|(_, attr)| attr);
        let latest = all().rev().max_by_key(|attr| attr.ctime).unwrap_or(&main);
        let subdirectories: u32 = all().map(|attr| attr.nlink.saturating_sub(2)).fold(0, u32::saturating_add);
        if self.mirror.options().allow_other {
            let access = |attr: &Attr| (attr.uid, attr.gid, attr.perm & 0o555);
            let disagree = all().any(|attr| attr.perm & 0o555 != 0o555 && access(attr) != access(&main));
            if let Some(directory) = self.directories.lock().by_number.get_mut(&ino) {
                directory.parts_disagree = disagree;
            }
        }
        Ok(Attr {
            ino,
            nlink: if main.nlink < 2 { main.nlink } else { subdirectories.saturating_add(2) },
            atime: latest.atime,
            mtime: latest.mtime,
            ctime: latest.ctime,
            ..main
        })
    }

    /// The parts of those directories, from `ino` up, whose parts disagree on who may enter.
    pub(super) fn guards(&self, ino: Ino) -> Vec<Parts> {
        if !self.mirror.options().allow_other {
            return Vec::new();
        }
        let directories = self.directories.lock();
        let parent = |directory: &&Directory| directories.by_number.get(&directory.place.as_ref()?.0);
        let ancestors = std::iter::successors(directories.by_number.get(&ino), parent);
        ancestors.filter(|directory| directory.parts_disagree).map(|directory| directory.parts.clone()).collect()
    }

    /// Whether `caller` could pass all `guards` in `branch` without the union.
    pub(super) fn pass(&self, caller: &Caller, guards: &[Parts], branch: usize) -> Result<()> {
        let mut parts = guards.iter().filter_map(|parts| parts[branch]);
        parts.try_for_each(|part| self.mirror.access(caller, part, Access::EXEC_OK))
    }

    /// The part of `ino` in `branch`, made in the image of the others, with its ancestors, if need be.
    pub(super) fn clone_path(&self, ino: Ino, branch: usize) -> Result<Ino> {
        let mut missing = Vec::new();
        let mut current = ino;
        let mut part = loop {
            if let Some(part) = self.parts(current)?[branch] {
                break part;
            }
            let place = self.directories.lock().by_number.get(&current).and_then(|directory| directory.place.clone());
            let (parent, name) = place.ok_or(Errno::NOENT)?;
            missing.push((current, parent, name));
            current = parent;
        };
        for (ino, parent, name) in missing.into_iter().rev() {
            let (parent_attr, model) = (self.directory_attr(parent)?, self.directory_attr(ino)?);
            let (_, model_part) = present(&self.parts(ino)?).next().ok_or(Errno::STALE)?;
            self.copy_directory(part, &name, &model, model_part)?;
            // To the user, nothing has changed in the parent.
            let _ = self.mirror.setattr(&self.mirror.daemon(), part, None, &times_of(&parent_attr));

            let parts = self.copies(&self.parts(parent)?, &name, true)?.take_parts();
            self.set_parts(ino, parts.clone());
            part = parts[branch].ok_or(Errno::NOTDIR)?;
        }
        Ok(part)
    }

    fn copy_directory(&self, parent: Ino, name: &OsStr, model: &Attr, model_part: Ino) -> Result<()> {
        let (mirror, daemon) = (&self.mirror, &self.mirror.daemon());
        let copy = match mirror.make(daemon, parent, name, NewNode::Directory { perm: 0o700 }) {
            Err(Errno::EXIST) => return Ok(()),
            outcome => outcome?.attr.ino,
        };
        // The branch may have no extended attributes, and the daemon may not give files away.
        for inherited in ["system.posix_acl_access", "system.posix_acl_default"] {
            let _ = mirror.remove_xattr(daemon, copy, inherited.as_ref());
        }
        let owner = SetAttr { uid: Some(model.uid), gid: Some(model.gid), ..SetAttr::default() };
        let _ = mirror.setattr(daemon, copy, None, &owner);
        let names = mirror.list_xattrs(daemon, model_part).unwrap_or_default();
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            let name = std::os::unix::ffi::OsStrExt::from_bytes(name);
            let value = mirror.get_xattr(daemon, model_part, name);
            let _ = value.and_then(|value| mirror.set_xattr(daemon, copy, name, &value, XattrFlags::empty()));
        }
        let outcome = mirror.setattr(daemon, copy, None, &SetAttr { perm: Some(model.perm), ..times_of(model) });
        mirror.forget(copy, 1);
        outcome.map(drop)
    }
}

pub(super) fn times_of(attr: &Attr) -> SetAttr {
    SetAttr { atime: Some(SetTime::At(attr.atime)), mtime: Some(SetTime::At(attr.mtime)), ..SetAttr::default() }
}
