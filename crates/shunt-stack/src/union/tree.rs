//! The table of a union's directories. Each is made of up to one directory of the mirror per branch: its
//! parts. Everything else in a union is an inode of the mirror, under the mirror's number.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use shunt_vfs::{Errno, Ino, ROOT, Result};

use super::copies::Part;
use crate::mirror::stable_hash;

/// In the order of the branches.
pub(super) type Parts = Arc<[Part]>;

pub(super) type Place = (Ino, OsString);

/// So many forgotten directories are kept for their file handles, unless all are.
const KEPT: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Directory {
    /// None for the root, and once removed.
    pub(super) place: Option<Place>,
    pub(super) parts: Parts,
    /// When, and in which epoch of the branches, the parts were found.
    pub(super) found: Option<(Instant, u64)>,
    references: u64,
    generation: u32,
    /// Its parts do not let the same users in, so the kernel's check of one is not enough.
    pub(super) parts_disagree: bool,
    /// They differ in owner or mode, so some may not let the same users make changes.
    pub(super) parts_differ: bool,
    pub(super) listed_at: Option<Instant>,
    pub(super) clock: Clock,
}

/// Keeps a directory's times from going back when a part leaves.
#[derive(Default)]
pub(super) struct Clock {
    /// The parts that gave the times last shown, a bit for each branch.
    pub(super) branches: u64,
    /// Modification and change.
    pub(super) shown: Option<(SystemTime, SystemTime)>,
    pub(super) floor: Option<(SystemTime, SystemTime)>,
    /// When its times were last set on purpose. Parts that have not changed since have no say.
    pub(super) set_at: Option<SystemTime>,
}

pub(super) struct Tree {
    by_number: FxHashMap<Ino, Directory>,
    by_place: FxHashMap<Place, Ino>,
    by_part: FxHashMap<Ino, Ino>,
    last_generation: u32,
    forgotten: usize,
}

impl Tree {
    pub(super) fn new() -> Self {
        Self {
            by_number: [(ROOT, Directory { references: 1, ..Directory::default() })].into_iter().collect(),
            by_place: FxHashMap::default(),
            by_part: FxHashMap::default(),
            last_generation: fastrand::u32(..),
            forgotten: 0,
        }
    }

    pub(super) fn get(&mut self, ino: Ino) -> Result<&mut Directory> {
        self.by_number.get_mut(&ino).ok_or(Errno::STALE)
    }

    pub(super) fn contains(&self, ino: Ino) -> bool {
        self.by_number.contains_key(&ino)
    }

    /// The directory that a directory of the mirror is a part of.
    pub(super) fn with_part(&self, part: Ino) -> Option<Ino> {
        self.by_part.get(&part).copied()
    }

    /// `ino` and the directories above it.
    pub(super) fn ancestors(&self, ino: Ino) -> impl Iterator<Item = (Ino, &Directory)> {
        let numbered = |ino| Some((ino, self.by_number.get(&ino)?));
        let chain = std::iter::successors(numbered(ino), move |(_, directory)| numbered(directory.place.as_ref()?.0));
        chain.take(self.by_number.len())
    }

    pub(super) fn parent_of(&self, ino: Ino) -> Ino {
        self.ancestors(ino).nth(1).map_or(ino, |(parent, _)| parent)
    }

    /// From the root, with a leading slash.
    pub(super) fn path(&self, ino: Ino) -> PathBuf {
        let names: Vec<_> =
            self.ancestors(ino).filter_map(|(_, directory)| Some(&*directory.place.as_ref()?.1)).collect();
        [OsStr::new("/")].into_iter().chain(names.into_iter().rev()).collect()
    }

    /// A hash of the path, so that it is the same each time and whichever branches have a part.
    pub(super) fn number(&self, parent: Ino, name: &OsStr) -> Ino {
        let place = (parent, name.to_owned());
        self.by_place.get(&place).copied().unwrap_or_else(|| {
            let mut number = stable_hash(&place) | 1 << 62;
            while self.contains(number) {
                number += 1;
            }
            number
        })
    }

    /// The directory at a place, added if need be. It has no reference yet.
    pub(super) fn at(&mut self, parent: Ino, name: &OsStr) -> Ino {
        let ino = self.number(parent, name);
        if !self.contains(ino) {
            self.last_generation = self.last_generation.wrapping_add(1);
            self.by_number.insert(ino, Directory { generation: self.last_generation, ..Directory::default() });
            self.forgotten += 1;
            self.attach(Some(ino), (parent, name));
        }
        ino
    }

    /// Counts a reference, and returns the generation.
    pub(super) fn refer(&mut self, ino: Ino) -> Result<u64> {
        let directory = self.by_number.get_mut(&ino).ok_or(Errno::STALE)?;
        self.forgotten -= usize::from(directory.references == 0);
        directory.references += 1;
        Ok(directory.generation.into())
    }

    /// Returns the parts that it had.
    pub(super) fn set_parts(&mut self, ino: Ino, parts: Parts, epoch: u64) -> Parts {
        let Some(directory) = self.by_number.get_mut(&ino) else {
            return parts;
        };
        directory.found = Some((Instant::now(), epoch));
        let old = std::mem::replace(&mut directory.parts, parts);
        for part in &*old {
            if self.by_part.get(&part.ino) == Some(&ino) {
                self.by_part.remove(&part.ino);
            }
        }
        self.by_part.extend(directory.parts.iter().map(|part| (part.ino, ino)));
        old
    }

    /// Takes the directory at a place, if one is known there, out of the tree.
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

    /// The directory at a place is gone for good.
    pub(super) fn removed(&mut self, place: (Ino, &OsStr)) {
        if let Some(ino) = self.detach(place).filter(|ino| self.by_number[ino].references == 0) {
            self.drop_directory(ino);
        }
    }

    pub(super) fn forget(&mut self, ino: Ino, count: u64, keeps_all: impl FnOnce() -> bool) {
        let Some(directory) = self.by_number.get_mut(&ino).filter(|directory| ino != ROOT && directory.references > 0)
        else {
            return;
        };
        directory.references = directory.references.saturating_sub(count);
        if directory.references > 0 {
            return;
        }
        self.forgotten += 1;
        if directory.place.is_none() {
            self.drop_directory(ino);
        } else if self.forgotten > KEPT && !keeps_all() {
            let parents: FxHashSet<_> = self.by_place.keys().map(|(parent, _)| *parent).collect();
            let unused =
                self.by_number.iter().filter(|(ino, directory)| directory.references == 0 && !parents.contains(ino));
            for ino in unused.map(|(ino, _)| *ino).take(KEPT / 4).collect::<Vec<_>>() {
                self.drop_directory(ino);
            }
        }
    }

    fn drop_directory(&mut self, ino: Ino) {
        self.set_parts(ino, Parts::default(), 0);
        self.by_number.remove(&ino).and_then(|directory| self.by_place.remove(&directory.place?));
        self.forgotten -= 1;
    }
}
