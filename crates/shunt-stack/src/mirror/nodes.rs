//! The inodes that the kernel has been given: which lower file each is, and where it was seen.
//!
//! A node outlives the kernel's references, since an NFS client may come back with its handle. There
//! may be millions, so what only a few have lies in tables of its own.
//!
//! A node owns no descriptor, with two exceptions: the source, and an inode that has lost its last
//! known name and is about to be forgotten. Others only borrow what happens to be open.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use indexmap::IndexMap;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use rustix::fs::FsWord;
use shunt_vfs::{Entry, Errno, FileKind, Ino, ROOT, Result};
use smallvec::SmallVec;

use super::cached::Cached;
use super::status::Status;
use super::volumes::{VolumeId, Volumes};

/// Only stale places, after directories were moved behind the mount, can form a longer chain.
pub(super) const MAX_DEPTH: usize = 1 << 14;
/// So many forgotten nodes are kept, unless all are.
const KEPT: usize = 1 << 20;
/// The numbers of nodes whose natural one the kernel still had for an earlier file.
pub(super) const ALIASES: Range<Ino> = 1 << 62..1 << 63;

/// File systems that judge access by modes and POSIX ACLs alone, and whose change times show every change.
pub(super) const CONVENTIONAL: [FsWord; 5] =
    [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC, libc::F2FS_SUPER_MAGIC, libc::TMPFS_MAGIC];

/// overlayfs, FAT, exFAT, and SMB in its two versions.
const RENUMBERING: [FsWord; 5] =
    [libc::OVERLAYFS_SUPER_MAGIC, libc::MSDOS_SUPER_MAGIC, 0x2011_bab0, 0xff53_4d42, 0xfe53_4d42];

/// A name in a directory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) parent: Ino,
    name: SmallVec<[u8; 16]>,
}

impl Place {
    pub(super) fn new(parent: Ino, name: &OsStr) -> Self {
        Self { parent, name: SmallVec::from_slice(name.as_bytes()) }
    }

    pub(crate) fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name)
    }
}

/// A lower inode, whose number is reused once it is gone.
type Key = (VolumeId, u64);

pub(super) struct Node {
    /// Where it was seen last. A root's parent is zero.
    pub(super) place: Place,
    lower: u64,
    references: u64,
    volume: VolumeId,
    birth: u32,
    generation: u32,
    pub(super) cached: Cached,
    /// It has been open with `O_RDWR` since the kernel last forgot it. A mapping that passes through outlasts its handle unseen.
    pub(super) may_be_mapped: bool,
    kind: FileKind,
    /// That name has been removed through the mount, and no other is known.
    pub(super) nameless: bool,
}

impl Node {
    pub(super) fn is_root(&self) -> bool {
        self.place.parent == 0
    }

    fn key(&self) -> Key {
        (self.volume, self.lower)
    }
}

/// What all under one root share. A root that hangs keeps no other waiting.
#[derive(Default)]
pub(super) struct Tree {
    /// The way to a root that is not held open.
    pub(super) path: Option<PathBuf>,
    /// Shared by operations from their change of a lower name until the nodes have it too.
    pub(super) changing_names: Arc<RwLock<()>>,
    pub(super) name_changes: u64,
    pub(super) on_nfs: bool,
    /// On overlayfs, copying a file up gives it a new birth time.
    births_change: bool,
    /// The root's own volume, if that is of a [`CONVENTIONAL`] type.
    conventional: Option<VolumeId>,
}

#[derive(Default)]
pub(super) struct Nodes {
    nodes: IndexMap<Ino, Node, FxBuildHasher>,
    volumes: Volumes,
    trees: FxHashMap<Ino, Tree>,
    /// The few whose natural number was taken, or that have kept an earlier one.
    renumbered: FxHashMap<Key, Ino>,
    /// What programs see in place of each of the [`ALIASES`].
    shown: FxHashMap<Ino, Ino>,
    owned: FxHashMap<Ino, Arc<OwnedFd>>,
    borrowed: FxHashMap<Ino, SmallVec<[Weak<OwnedFd>; 2]>>,
    other_places: FxHashMap<Ino, FxHashSet<Place>>,
    /// When the listing that the kernel has cached was begun.
    pub(super) listed_at: FxHashMap<Ino, Option<Instant>>,
    last_generation: u32,
    forgotten: usize,
    /// No forgotten node is ever dropped.
    pub(super) keeps_all: bool,
}

impl Nodes {
    pub(super) fn new(keeps_all: bool) -> Self {
        // A handle from an earlier daemon must not match another file of the same number.
        Self { keeps_all, last_generation: fastrand::u32(..), ..Self::default() }
    }

    pub(super) fn get(&mut self, ino: Ino) -> Result<&mut Node> {
        self.nodes.get_mut(&ino).ok_or(Errno::STALE)
    }

    pub(super) fn root_of(&self, ino: Ino) -> Result<Ino> {
        Ok(self.volumes.get(self.nodes.get(&ino).ok_or(Errno::STALE)?.volume).root)
    }

    pub(super) fn tree_of(&mut self, ino: Ino) -> Result<&mut Tree> {
        self.trees.get_mut(&self.root_of(ino)?).ok_or(Errno::STALE)
    }

    pub(super) fn is_conventional(&self, ino: Ino) -> bool {
        let tree_of = |node: &Node| self.trees.get(&self.volumes.get(node.volume).root);
        self.nodes
            .get(&ino)
            .is_some_and(|node| tree_of(node).is_some_and(|tree| tree.conventional == Some(node.volume)))
    }

    pub(super) fn file_system_of(&mut self, ino: Ino) -> Result<&mut Option<FsWord>> {
        let volume = self.get(ino)?.volume;
        Ok(&mut self.volumes.all[volume as usize].file_system)
    }

    pub(super) fn lower_number(&self, ino: Ino) -> Option<u64> {
        self.nodes.get(&ino).map(|node| node.lower)
    }

    fn number(&self, key: Key) -> Ino {
        self.renumbered.get(&key).copied().unwrap_or_else(|| self.volumes.get(key.0).number(key.1))
    }

    pub(super) fn shown(&self, ino: Ino) -> Ino {
        self.shown.get(&ino).copied().unwrap_or(ino)
    }

    /// The number for a name in the listing of `parent`.
    pub(super) fn listed_number(&self, parent: Ino, lower: u64) -> Ino {
        self.nodes.get(&parent).map_or(lower, |parent| self.shown(self.number((parent.volume, lower))))
    }

    fn key_in(&mut self, parent: Ino, status: &Status) -> Result<Key> {
        let volume = self.get(parent)?.volume;
        Ok((self.volumes.reached(volume, status), status.ino()))
    }

    pub(super) fn descriptors(&self, ino: Ino) -> impl Iterator<Item = Arc<OwnedFd>> {
        let borrowed = self.borrowed.get(&ino).into_iter().flat_map(|files| files.iter().rev());
        self.owned.get(&ino).cloned().into_iter().chain(borrowed.filter_map(Weak::upgrade))
    }

    fn is_open(&self, ino: Ino) -> bool {
        self.owned.contains_key(&ino) || self.borrowed.get(&ino).is_some_and(|files| files.iter().any(is_alive))
    }

    pub(super) fn borrow(&mut self, ino: Ino, descriptor: &Arc<OwnedFd>) {
        if self.borrowed.len() == self.borrowed.capacity() {
            self.borrowed.retain(|_, files| files.iter().any(is_alive));
            self.borrowed.reserve(self.borrowed.len());
        }
        let files = self.borrowed.entry(ino).or_default();
        if files.len() == files.capacity() {
            files.retain(|file| is_alive(file));
        }
        files.push(Arc::downgrade(descriptor));
    }

    pub(super) fn is_among_other_places(&self, ino: Ino, place: &Place) -> bool {
        self.other_places.get(&ino).is_some_and(|others| others.contains(place))
    }

    /// Every name that it is known to have, the one seen last first.
    pub(super) fn places(&self, ino: Ino) -> impl Iterator<Item = &Place> {
        let last = self.nodes.get(&ino).filter(|node| !node.nameless && !node.is_root()).map(|node| &node.place);
        last.into_iter().chain(self.other_places.get(&ino).into_iter().flatten())
    }

    /// Whether `status` is of the file that `ino` names.
    pub(super) fn is(&self, ino: Ino, status: &Status) -> bool {
        self.nodes.get(&ino).is_some_and(|node| {
            let volume = self.volumes.get(node.volume);
            let births_change = || self.trees.get(&volume.root).is_some_and(|tree| tree.births_change);
            (volume.device, node.lower, node.kind) == (status.device(), status.ino(), status.kind())
                && (node.birth == status.birth() || births_change() || self.is_open(ino))
        })
    }

    /// The same for what is found where `ino` was seen. Some file systems, such as overlayfs and FAT, give a
    /// directory another number once they have dropped it from their cache.
    pub(super) fn is_still(&self, ino: Ino, status: &Status) -> bool {
        let is_renumbered = |node: &Node| {
            (node.kind, status.kind()) == (FileKind::Directory, FileKind::Directory)
                && (self.volumes.get(node.volume).device, node.birth) == (status.device(), status.birth())
                && node.birth != 0
                && !node.is_root()
                && self.volumes.get(node.volume).file_system.is_some_and(|kind| RENUMBERING.contains(&kind))
        };
        self.is(ino, status) || self.nodes.get(&ino).is_some_and(is_renumbered)
    }

    /// The node that has the lower number of `status`, if it may be another file's. That number can have been used again
    /// since the node was made, or since `status` was taken.
    pub(super) fn rival(&mut self, status: &Status, parent: Ino, name: &OsStr) -> Option<Ino> {
        let key = self.key_in(parent, status).ok()?;
        let ino = self.number(key);
        let node = self.nodes.get(&ino).filter(|node| node.key() == key && !node.is_root())?;
        let has_moved = !node.nameless
            && (node.place.parent != parent || node.place.name() != name)
            && !self.is_among_other_places(ino, &Place::new(parent, name));
        ((node.birth, node.kind) != (status.birth(), status.kind()) || has_moved && status.may_share_birth())
            .then_some(ino)
    }

    /// For a file that is gone, unless it is open. The kernel may still send calls for it, by names that it has kept,
    /// so the next file of its lower number gets a node of its own.
    pub(super) fn retire(&mut self, ino: Ino) {
        let is_open = self.is_open(ino);
        let Some(node) = self.nodes.get_mut(&ino).filter(|node| !is_open && !node.is_root()) else { return };
        self.renumbered.remove(&node.key());
        (node.lower, node.nameless) = (0, true);
        if node.references == 0 {
            self.remove(ino);
        }
    }

    /// The number that the file of `key` has, or is to get.
    fn allot(&mut self, key: Key) -> Ino {
        let mut ino = self.number(key);
        while let Some(other) = self.nodes.get(&ino).filter(|node| node.key() != key) {
            let retired = (other.lower == 0 && !other.is_root()).then_some(ino);
            ino = fastrand::u64(if retired.is_some() { ALIASES } else { 1 << 32..ALIASES.start });
            self.shown.extend(retired.map(|natural| (ino, natural)));
            self.renumbered.insert(key, ino);
        }
        ino
    }

    /// Counts a reference to the file of `status`, seen in `parent`, where it may have no name.
    pub(super) fn remember(&mut self, status: &Status, parent: Ino, name: Option<&OsStr>) -> Result<Entry> {
        let key = self.key_in(parent, status)?;
        let mut ino = self.allot(key);
        let is_earlier =
            |node: &Node| !node.is_root() && (node.nameless && !self.is_open(ino) || !self.is(ino, status));
        if self.nodes.get(&ino).is_some_and(is_earlier) {
            self.retire(ino);
            ino = self.allot(key);
        }
        if !self.nodes.contains_key(&ino) {
            self.last_generation = self.last_generation.wrapping_add(1);
            self.forgotten += 1;
            let node = Node {
                place: Place::new(parent, OsStr::new("")),
                lower: key.1,
                references: 0,
                volume: key.0,
                birth: 0,
                generation: self.last_generation,
                cached: Cached::default(),
                may_be_mapped: false,
                kind: status.kind(),
                nameless: true,
            };
            self.nodes.insert(ino, node);
        }
        if let Some(name) = name {
            self.seen_at(ino, parent, name, status.has_one_name());
        }
        self.refer(ino, status)
    }

    /// Counts a reference to a node, whose file has `status`.
    pub(super) fn refer(&mut self, ino: Ino, status: &Status) -> Result<Entry> {
        let node = self.nodes.get_mut(&ino).ok_or(Errno::STALE)?;
        self.forgotten -= usize::from(node.references == 0);
        node.references += 1;
        node.birth = status.birth();
        Ok(Entry { attr: status.attr(ino), generation: node.generation.into(), ttl: None })
    }

    fn seen_at(&mut self, ino: Ino, parent: Ino, name: &OsStr, only_name: bool) {
        let Some(node) = self.nodes.get_mut(&ino).filter(|node| !node.is_root()) else {
            return;
        };
        if node.place.parent != parent || node.place.name() != name {
            let previous = std::mem::replace(&mut node.place, Place::new(parent, name));
            if !only_name {
                let others = self.other_places.entry(ino).or_default();
                others.remove(&node.place);
                others.extend((!node.nameless).then_some(previous));
            }
        }
        if std::mem::take(&mut node.nameless) {
            self.owned.remove(&ino);
        }
        if only_name {
            self.other_places.remove(&ino);
        }
    }

    fn lost(&mut self, ino: Ino, place: &Place) {
        let (Some(node), others) = (self.nodes.get_mut(&ino), self.other_places.get_mut(&ino)) else {
            return;
        };
        if node.place != *place {
            others.map(|others| others.remove(place));
        } else if let Some(other) = others.and_then(|others| others.take(&others.iter().next()?.clone())) {
            node.place = other;
        } else {
            node.nameless = true;
        }
    }

    /// Adds a root, once for each salt. It leads nowhere until it is attached, and is never forgotten.
    pub(super) fn add_root(&mut self, salt: u64, path: Option<PathBuf>) -> Ino {
        let ino = ROOT ^ salt;
        if !self.trees.contains_key(&ino) {
            let node = Node {
                place: Place::new(0, OsStr::new("")),
                lower: 0,
                references: 1,
                volume: self.volumes.add_root(salt),
                birth: 0,
                generation: 0,
                cached: Cached::default(),
                may_be_mapped: false,
                kind: FileKind::Directory,
                nameless: false,
            };
            self.nodes.insert(ino, node);
            self.trees.insert(ino, Tree { path, ..Tree::default() });
        }
        ino
    }

    /// Makes the directory of `status` the one that `root` names. Nodes that are found again on it stay good.
    pub(super) fn attach(
        &mut self,
        root: Ino,
        status: &Status,
        file_system: FsWord,
        held: Option<OwnedFd>,
    ) -> Result<()> {
        let node = self.get(root)?;
        let (id, was) = (node.volume, (node.lower, node.birth));
        (node.lower, node.birth) = (status.ino(), status.birth());
        let old = *self.volumes.get(id);
        let is_another = (old.device, was) != (status.device(), (status.ino(), status.birth()));
        let open: Vec<_> = self.borrowed.keys().chain(self.owned.keys()).copied().collect();
        let mut retired = None;
        for ino in open {
            let is_open = self.is_open(ino);
            let Some(node) = self.nodes.get_mut(&ino).filter(|node| self.volumes.get(node.volume).root == root) else {
                continue;
            };
            if node.kind == FileKind::Directory {
                self.borrowed.remove(&ino);
            } else if is_another && is_open {
                // Its users keep it, and a file of the same number on the new disk gets another.
                node.volume = *retired.get_or_insert_with(|| self.volumes.add(old));
                node.nameless = true;
            }
        }
        let volume = &mut self.volumes.all[id as usize];
        (volume.device, volume.top, volume.file_system) = (status.device(), status.ino(), Some(file_system));
        let tree = self.tree_of(root)?;
        tree.on_nfs = file_system == libc::NFS_SUPER_MAGIC;
        tree.births_change = file_system == libc::OVERLAYFS_SUPER_MAGIC;
        tree.conventional = CONVENTIONAL.contains(&file_system).then_some(id);
        self.owned.extend(held.map(|directory| (root, Arc::new(directory))));
        Ok(())
    }

    /// Returns a descriptor that is no longer needed, to be closed outside the lock.
    pub(super) fn forget(&mut self, ino: Ino, count: u64) -> Option<Arc<OwnedFd>> {
        let node = self.nodes.get_mut(&ino).filter(|node| node.references > 0 && !node.is_root())?;
        node.references = node.references.saturating_sub(count);
        if node.references > 0 {
            return None;
        }
        self.forgotten += 1;
        node.may_be_mapped = false;
        if node.nameless {
            return self.remove(ino);
        }
        if self.forgotten > KEPT && !self.keeps_all {
            self.drop_oldest();
        }
        None
    }

    fn drop_oldest(&mut self) {
        let parents: FxHashSet<_> = self.nodes.values().map(|node| node.place.parent).collect();
        let unused = self.nodes.iter().filter(|(ino, node)| node.references == 0 && !parents.contains(ino));
        for ino in unused.map(|(ino, _)| *ino).take(KEPT / 4).collect::<Vec<_>>() {
            self.remove(ino);
        }
    }

    fn remove(&mut self, ino: Ino) -> Option<Arc<OwnedFd>> {
        let node = self.nodes.swap_remove(&ino)?;
        self.forgotten -= usize::from(node.references == 0);
        self.renumbered.remove(&node.key());
        self.shown.remove(&ino);
        if self.nodes.capacity() > 4096.max(self.nodes.len() * 8) {
            self.nodes.shrink_to(self.nodes.len() * 2);
        }
        self.drop_extras(ino)
    }

    fn drop_extras(&mut self, ino: Ino) -> Option<Arc<OwnedFd>> {
        self.borrowed.remove(&ino);
        self.other_places.remove(&ino);
        self.listed_at.remove(&ino);
        self.owned.remove(&ino)
    }

    fn find(&mut self, status: &Status, parent: Ino) -> Option<Ino> {
        let key = self.key_in(parent, status).ok()?;
        Some(self.number(key)).filter(|ino| self.is(*ino, status))
    }

    /// A name is gone. If it was the last one known, `descriptor` serves the inode from now on.
    pub(super) fn removed(&mut self, status: &Status, place: &Place, descriptor: Option<&Arc<OwnedFd>>) {
        let Some(ino) = self.find(status, place.parent) else {
            return;
        };
        self.lost(ino, place);
        match self.nodes.get(&ino).filter(|node| node.nameless) {
            Some(node) if node.references == 0 => _ = self.remove(ino),
            Some(_) => self.owned.extend(descriptor.map(|descriptor| (ino, descriptor.clone()))),
            None => {}
        }
    }

    pub(super) fn moved(&mut self, status: &Status, from: &Place, to: &Place) {
        if let Some(ino) = self.find(status, from.parent).filter(|ino| !self.trees.contains_key(ino)) {
            self.lost(ino, from);
            self.seen_at(ino, to.parent, to.name(), status.has_one_name());
        }
    }

    /// From now on `ino` names the file that `copy` did, and `copy` nothing.
    pub(super) fn transplant(&mut self, ino: Ino, copy: Ino) -> Result<Option<Arc<OwnedFd>>> {
        let old_key = self.get(ino)?.key();
        let new = self.get(copy)?;
        let (place, key, birth) = (new.place.clone(), new.key(), new.birth);
        self.remove(copy);
        let node = self.get(ino)?;
        (node.place, (node.volume, node.lower), node.birth, node.nameless) = (place, key, birth, false);
        self.renumbered.remove(&old_key);
        // That number is free for another file now.
        self.shown.remove(&ino);
        self.renumbered.insert(key, ino);
        Ok(self.owned.remove(&ino))
    }

    /// From the root, with a leading slash: the name by which the inode was last reached.
    pub(super) fn path(&self, ino: Ino) -> PathBuf {
        let place = |ino: Ino| self.nodes.get(&ino).filter(|node| !node.is_root()).map(|node| &node.place);
        let places = std::iter::successors(place(ino), |child| place(child.parent));
        let mut names: Vec<&OsStr> = places.take(MAX_DEPTH).map(Place::name).collect();
        names.push(OsStr::new("/"));
        names.into_iter().rev().collect()
    }
}

fn is_alive(file: &Weak<OwnedFd>) -> bool {
    file.strong_count() > 0
}
