//! The inodes that the kernel holds: which lower file each is, and where it was seen.
//!
//! A node owns no descriptor, with two exceptions: a root, and an inode that has lost its last
//! known name and is about to be forgotten. Others only borrow what happens to be open.

use std::collections::hash_map::Entry as Slot;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use shunt_vfs::{Entry, Errno, FileKind, Ino, ROOT, Result};

use super::status::{Key, Status};

/// Only stale places, after directories were moved behind the mount, can form a longer chain.
pub(super) const MAX_DEPTH: usize = 1 << 14;

/// A name in a directory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) parent: Ino,
    pub(super) name: Box<OsStr>,
}

impl Place {
    pub(super) fn new(parent: Ino, name: &OsStr) -> Self {
        Self { parent, name: name.into() }
    }
}

pub(super) struct Node {
    key: Key,
    kind: FileKind,
    birth: u64,
    generation: u32,
    references: u64,
    /// The root that it was last seen under.
    pub(super) root: Ino,
    /// Where it was seen last. A root has none.
    pub(super) place: Option<Place>,
    /// That name has been removed through the mount, and no other is known.
    pub(super) nameless: bool,
    borrowed: Vec<Weak<OwnedFd>>,
    rare: Option<Box<Rare>>,
    /// The version of the file that the kernel's cached bytes belong to.
    pub(super) cached_version: Option<u64>,
}

#[derive(Default)]
struct Rare {
    owned: Option<Arc<OwnedFd>>,
    other_places: FxHashSet<Place>,
    listed_at: Option<Instant>,
}

impl Node {
    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(super) fn device(&self) -> u64 {
        self.key.device
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = Arc<OwnedFd>> {
        let owned = self.rare.as_ref().and_then(|rare| rare.owned.clone());
        owned.into_iter().chain(self.borrowed.iter().rev().filter_map(Weak::upgrade))
    }

    fn is_open(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.owned.is_some())
            || self.borrowed.iter().any(|file| file.strong_count() > 0)
    }

    pub(super) fn borrow(&mut self, descriptor: &Arc<OwnedFd>) {
        if self.borrowed.len() == self.borrowed.capacity() {
            self.borrowed.retain(|file| file.strong_count() > 0);
        }
        self.borrowed.push(Arc::downgrade(descriptor));
    }

    pub(super) fn other_places(&self) -> Vec<Place> {
        self.rare.iter().flat_map(|rare| &rare.other_places).cloned().collect()
    }

    /// When the listing that the kernel has cached was begun.
    pub(super) fn listed_at(&mut self) -> &mut Option<Instant> {
        &mut self.rare().listed_at
    }

    fn seen_at(&mut self, parent: Ino, name: &OsStr, only_name: bool) {
        let same = self.place.as_ref().is_some_and(|place| place.parent == parent && *place.name == *name);
        if !same {
            let place = Place::new(parent, name);
            if let Some(rare) = &mut self.rare {
                rare.other_places.remove(&place);
            }
            if let Some(previous) = self.place.replace(place)
                && !only_name
                && !self.nameless
            {
                self.rare().other_places.insert(previous);
            }
        }
        if let Some(rare) = &mut self.rare {
            if self.nameless {
                rare.owned = None;
            }
            if only_name {
                rare.other_places.clear();
            }
        }
        self.nameless = false;
    }

    fn lost(&mut self, place: &Place) {
        if self.place.as_ref() != Some(place) {
            self.rare().other_places.remove(place);
        } else if let Some(other) = self.rare.as_ref().and_then(|rare| rare.other_places.iter().next().cloned()) {
            self.rare().other_places.remove(&other);
            self.place = Some(other);
        } else {
            self.nameless = true;
        }
    }
}

pub(super) struct Nodes {
    nodes: FxHashMap<Ino, Node>,
    root: Key,
    /// The few whose natural number was taken by a file of another device.
    renumbered: FxHashMap<Key, Ino>,
    /// False on overlayfs, where copying a file up gives it a new birth time.
    pub(super) births_are_stable: bool,
}

impl Nodes {
    pub(super) fn new(root: Key) -> Self {
        Self { nodes: FxHashMap::default(), root, renumbered: FxHashMap::default(), births_are_stable: true }
    }

    /// The lower number, so that `st_ino` is the same whenever the file is seen.
    pub(super) fn number(&self, key: Key) -> Ino {
        if let Some(&number) = self.renumbered.get(&key) {
            return number;
        }
        if key == self.root {
            return ROOT;
        }
        let other_device = (key.device ^ self.root.device).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (key.ino ^ (other_device >> 1 & !0xFF_FFFF_FFFF)).max(ROOT + 1)
    }

    pub(super) fn get(&mut self, ino: Ino) -> Result<&mut Node> {
        self.nodes.get_mut(&ino).ok_or(Errno::STALE)
    }

    /// Whether `status` is of the file that `ino` names.
    pub(super) fn is(&self, ino: Ino, status: &Status) -> bool {
        self.nodes.get(&ino).is_some_and(|node| {
            let same_birth = node.birth == status.birth() || !self.births_are_stable;
            node.key == status.key() && node.kind == status.kind() && (same_birth || node.is_open())
        })
    }

    /// Counts a reference to the file of `status`, seen in `parent`, where it may have no name.
    pub(super) fn remember(&mut self, status: &Status, parent: Ino, name: Option<&OsStr>) -> Entry {
        let root = self.nodes.get(&parent).map_or(ROOT, |parent| parent.root);
        let key = status.key();
        let mut ino = self.number(key);
        while self.nodes.get(&ino).is_some_and(|node| node.key != key) {
            ino = fastrand::u64(1 << 62..1 << 63);
            self.renumbered.insert(key, ino);
        }
        let fresh = |generation, references| Node {
            key,
            kind: status.kind(),
            birth: 0,
            generation,
            references,
            root: ino,
            place: None,
            nameless: true,
            borrowed: Vec::new(),
            rare: None,
            cached_version: None,
        };
        let same = self.is(ino, status);
        let node = match self.nodes.entry(ino) {
            Slot::Vacant(slot) => slot.insert(fresh(0, 0)),
            Slot::Occupied(slot) => {
                let node = slot.into_mut();
                let was_freed = node.nameless && !node.is_open();
                if !same || was_freed {
                    // The kernel's forgets for the old file will come under the same number.
                    *node = fresh(node.generation.wrapping_add(1), node.references);
                }
                node
            }
        };
        node.birth = status.birth();
        node.references += 1;
        let is_root = node.place.is_none() && !node.nameless;
        if !is_root {
            node.root = root;
            match name {
                Some(name) => node.seen_at(parent, name, status.has_one_name()),
                None => node.place = Some(Place::new(parent, OsStr::new(""))),
            }
        }
        Entry { attr: status.attr(ino), generation: node.generation.into(), ttl: None }
    }

    /// Adds a directory that is always there. Its reference is never given back.
    pub(super) fn add_root(&mut self, status: &Status, directory: Arc<OwnedFd>) -> Result<Ino> {
        let ino = self.remember(status, ROOT, None).attr.ino;
        let node = self.get(ino)?;
        (node.root, node.place, node.nameless) = (ino, None, false);
        node.rare().owned = Some(directory);
        Ok(ino)
    }

    /// Returns the node if that was its last reference, to be dropped outside the lock.
    pub(super) fn forget(&mut self, ino: Ino, count: u64) -> Option<Node> {
        let node = self.nodes.get_mut(&ino)?;
        node.references = node.references.saturating_sub(count);
        if node.references > 0 {
            return None;
        }
        let node = self.nodes.remove(&ino)?;
        self.renumbered.remove(&node.key);
        if self.nodes.capacity() > 4096.max(self.nodes.len() * 8) {
            self.nodes.shrink_to(self.nodes.len() * 2);
        }
        Some(node)
    }

    fn find(&mut self, status: &Status) -> Option<&mut Node> {
        let ino = self.number(status.key());
        self.is(ino, status).then(|| self.nodes.get_mut(&ino))?
    }

    /// A name is gone. If it was the last one known, `descriptor` serves the inode from now on.
    pub(super) fn removed(&mut self, status: &Status, place: &Place, descriptor: Option<&Arc<OwnedFd>>) {
        if let Some(node) = self.find(status) {
            node.lost(place);
            if node.nameless && descriptor.is_some() {
                node.rare().owned = descriptor.cloned();
            }
        }
    }

    pub(super) fn moved(&mut self, status: &Status, from: &Place, to: &Place) {
        if let Some(node) = self.find(status).filter(|node| node.place.is_some()) {
            node.lost(from);
            node.seen_at(to.parent, &to.name, status.has_one_name());
        }
    }

    /// From the root, with a leading slash: the name by which the inode was last reached.
    pub(super) fn path(&self, ino: Ino) -> PathBuf {
        let place = |ino: Ino| self.nodes.get(&ino)?.place.as_ref();
        let places = std::iter::successors(place(ino), |child| place(child.parent));
        let mut names: Vec<&OsStr> = places.take(MAX_DEPTH).map(|place| &*place.name).collect();
        names.push(OsStr::new("/"));
        names.into_iter().rev().collect()
    }
}
