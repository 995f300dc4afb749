//! Several directories as one, as mergerfs makes.

mod branches;
mod directories;
mod names;

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashSet;
use rustix::fs::StatVfsMountFlags;
use shunt_vfs::*;

pub use branches::{Branch, BranchMode, CreatePolicy, Size};
use directories::{Directories, present};

use crate::listing::{Name, all_names, is_dot};
use crate::mirror::cached_listing;
use crate::{Mirror, MirrorFile, MirrorOptions, forward};

/// Where a [`Union`] puts new files.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnionOptions {
    /// `category.create`.
    pub create: CreatePolicy,
    /// `minfreespace`: a branch with fewer bytes free gets nothing new.
    pub min_free: Option<u64>,
}

/// One [`Mirror`] with a root for each [`Branch`]. A name is taken from the first branch that has
/// it; directories of the same name are joined.
pub struct Union {
    mirror: Mirror,
    options: UnionOptions,
    branches: Vec<Branch>,
    roots: Vec<Ino>,
    /// One root on each file system, for `statfs` to add up.
    distinct_roots: Vec<Ino>,
    directories: Mutex<Directories>,
    /// Exclusive while a change spans branches, so that nobody sees half of it.
    shape: RwLock<()>,
}

/// An open directory of a [`Union`]: the names that it had when the listing began.
#[derive(Default)]
pub struct UnionDir(Vec<Name>);

impl Union {
    /// Joins `branches`, of which there must be one at least.
    pub fn new(mut branches: Vec<Branch>, options: UnionOptions, mirror: MirrorOptions) -> io::Result<Self> {
        let first = branches.first().ok_or_else(|| io::Error::other("a union needs a branch"))?;
        let mut mirror = Mirror::new(&first.path, mirror)?;
        let (mut roots, mut distinct_roots, mut devices) = (Vec::new(), Vec::new(), FxHashSet::default());
        let mut paths: Vec<std::path::PathBuf> = Vec::new();
        for branch in &mut branches {
            let path = branch.path.canonicalize()?;
            if let Some(other) = paths.iter().find(|other| path.starts_with(other) || other.starts_with(&path)) {
                return Err(io::Error::other(format!(
                    "the branches {} and {} overlap",
                    other.display(),
                    path.display()
                )));
            }
            let root = mirror.add_root(&path)?;
            roots.push(root);
            if devices.insert(path.metadata()?.dev()) {
                distinct_roots.push(root);
            }
            if rustix::fs::statvfs(&path)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
                branch.mode = BranchMode::ReadOnly;
            }
            paths.push(path);
        }
        let mut directories = Directories::default();
        directories.insert(ROOT, None, roots.iter().copied().map(Some).collect());
        Ok(Self {
            mirror,
            options,
            branches,
            roots,
            distinct_roots,
            directories: Mutex::new(directories),
            shape: RwLock::default(),
        })
    }

    /// The branch of a file that is about to be changed.
    fn changeable_branch(&self, ino: Ino) -> Result<usize> {
        let root = self.mirror.root_of(ino)?;
        let branch = self.roots.iter().position(|known| *known == root);
        branch.filter(|branch| self.branches[*branch].mode != BranchMode::ReadOnly).ok_or(Errno::ROFS)
    }

    /// Does `change` to a file, or to each part of a directory that can be changed.
    fn change_each(&self, ino: Ino, mut change: impl FnMut(Ino) -> Result<()>) -> Result<()> {
        if !self.is_directory(ino) {
            return self.changeable_branch(ino).and_then(|_| change(ino));
        }
        let _stable = self.shape.read();
        let parts = self.parts(ino)?;
        let mut changeable = present(&parts).filter(|(branch, _)| self.branches[*branch].mode != BranchMode::ReadOnly);
        change(changeable.next().ok_or(Errno::ROFS)?.1)?;
        // The first is the one that shows; another may be somebody else's, or lack the attribute.
        changeable.for_each(|(_, part)| _ = change(part));
        Ok(())
    }

    /// The mirror's inode that shows its attributes as `ino`'s.
    fn shown(&self, ino: Ino) -> Result<Ino> {
        if !self.is_directory(ino) {
            return Ok(ino);
        }
        let _stable = self.shape.read();
        let parts = self.parts(ino)?;
        let shown = present(&parts).min_by_key(|(branch, _)| self.branches[*branch].mode == BranchMode::ReadOnly);
        shown.map(|(_, part)| part).ok_or(Errno::STALE)
    }

    fn find(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        let copies = self.copies(&self.parts(parent)?, name, false)?;
        // The kernel then looks the parent up again, where it would remember a missing name.
        if copies.parent_is_stale {
            return Err(Errno::STALE);
        }
        let guards = self.guards(parent);
        if guards.is_empty() || copies.found.is_empty() {
            return self.enter(parent, name, copies);
        }
        // Any part lets the caller into a directory; its other parts are guarded inside it.
        let is_directory = |index: usize| copies.found[index].1.attr.kind == FileKind::Directory;
        let mut ways = copies.found.iter().enumerate().filter(|(index, _)| *index == 0 || is_directory(*index));
        if !ways.any(|(_, (branch, _))| self.pass(caller, &guards, *branch).is_ok()) {
            return Err(Errno::ACCESS);
        }
        Ok(Entry { ttl: Some(Duration::ZERO), ..self.enter(parent, name, copies)? })
    }

    fn merged_names(&self, caller: &Caller, ino: Ino) -> Result<Vec<Name>> {
        let guards = self.guards(ino);
        let parts = self.parts(ino)?;
        let directories = self.directories.lock();
        let parent =
            directories.by_number.get(&ino).and_then(|directory| directory.place.as_ref()).map_or(ino, |place| place.0);
        drop(directories);
        let dot = |name: &str, ino| Name { name: name.into(), ino, kind: FileKind::Directory };
        let mut names = vec![dot(".", ino), dot("..", parent)];
        let mut seen = FxHashSet::default();
        let joined = present(&parts).nth(1).is_some();
        for (branch, part) in present(&parts) {
            let listed = if guards.is_empty() {
                all_names(&self.mirror, &self.mirror.daemon(), part)
            } else {
                self.pass(caller, &guards, branch).and_then(|()| all_names(&self.mirror, caller, part))
            };
            match listed {
                Ok(more) => names.extend(more.into_iter().filter(|name| !joined || seen.insert(name.name.clone()))),
                Err(Errno::ACCESS | Errno::NOENT | Errno::STALE) if joined => {}
                Err(error) => return Err(error),
            }
        }
        Ok(names)
    }
}

impl FileSystem for Union {
    type File = MirrorFile;
    type Dir = UnionDir;

    forward!(mirror: mounted, read_link, backing_file, read, write, flush, release, sync, allocate, seek, copy_range, locks);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // Offsets here are places in one handle's list of names.
        policy.no_open_dir = false;
        policy
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        let _stable = self.shape.read();
        self.find(caller, parent, name)
    }

    fn forget(&self, ino: Ino, count: u64) {
        if !self.forget_directory(ino, count) {
            self.mirror.forget(ino, count);
        }
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>) -> Result<Attr> {
        if !self.is_directory(ino) {
            return self.mirror.getattr(caller, ino, file);
        }
        let _stable = self.shape.read();
        self.directory_attr(ino)
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>, changes: &SetAttr) -> Result<Attr> {
        if !self.is_directory(ino) {
            self.changeable_branch(ino)?;
            return self.mirror.setattr(caller, ino, file, changes);
        }
        // Afterwards any part may be the one changed last, whose times show.
        let before = self.getattr(caller, ino, None)?;
        let mut is_first = true;
        let mut shown = before;
        self.change_each(ino, |part| {
            let attr = self.mirror.setattr(caller, part, None, changes)?;
            if std::mem::take(&mut is_first) {
                shown.atime = changes.atime.map_or(before.atime, |_| attr.atime);
                shown.mtime = changes.mtime.map_or(before.mtime, |_| attr.mtime);
            }
            if (attr.atime, attr.mtime) != (shown.atime, shown.mtime) {
                let _ = self.mirror.setattr(&self.mirror.daemon(), part, None, &directories::times_of(&shown));
            }
            Ok(())
        })?;
        self.getattr(caller, ino, None)
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        self.in_new_place(parent, Some(name), |branch, part| {
            self.enter_new(parent, name, branch, self.mirror.make(caller, part, name, node)?)
        })
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        self.in_new_place(parent, Some(name), |_, part| self.mirror.create(caller, part, name, perm, flags))
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        self.in_new_place(parent, None, |_, part| self.mirror.create_unnamed(caller, part, perm, flags))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.link_in_branch(caller, ino, parent, name)
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        let _stable = self.shape.read();
        self.remove(caller, parent, name, false)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        let _changing = self.shape.write();
        self.remove(caller, parent, name, true)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let _changing = self.shape.write();
        self.rename_in_branches(caller, from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
            self.changeable_branch(ino)?;
        }
        self.mirror.open(caller, ino, flags)
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<UnionDir>> {
        if caller.uid != self.mirror.daemon().uid {
            self.mirror.access(caller, self.shown(ino)?, Access::READ_OK)?;
        }
        // What a guarded directory lists depends on who asks.
        let cache = if self.guards(ino).is_empty() { self.mirror.options().cache } else { CacheMode::None };
        let mut directories = self.directories.lock();
        let directory = directories.by_number.get_mut(&ino).ok_or(Errno::STALE)?;
        Ok(cached_listing(UnionDir::default(), cache, &mut directory.listed_at))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut UnionDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let _stable = self.shape.read();
        if offset == 0 || dir.0.is_empty() {
            dir.0 = self.merged_names(caller, ino)?;
        }
        for (index, Name { name, ino: lower, kind }) in dir.0.iter().enumerate().skip(offset as usize) {
            if !listing.has_room(name) {
                break;
            }
            let next = index as u64 + 1;
            let entry = (listing.wants_entries() && !is_dot(name)).then(|| self.find(caller, ino, name));
            match entry {
                Some(Ok(entry)) => listing.add_entry(name, next, &entry),
                Some(Err(Errno::NOENT)) => {}
                _ if *kind != FileKind::Directory || is_dot(name) => listing.add(name, next, *lower, *kind),
                _ => listing.add(name, next, self.directories.lock().number(ino, name), *kind),
            }
        }
        Ok(())
    }

    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        let parts = {
            let _stable = self.shape.read();
            self.parts(ino)?
        };
        present(&parts).try_for_each(|(_, part)| self.mirror.sync_dir(caller, part))
    }

    fn statfs(&self, caller: &Caller, _: Ino) -> Result<StatFs> {
        let spaces =
            self.distinct_roots.iter().map(|root| self.mirror.statfs(caller, *root)).collect::<Result<Vec<_>>>()?;
        let block_size = spaces.iter().map(|space| space.block_size).min().unwrap_or(4096).max(1);
        let sum = |count: &dyn Fn(&StatFs) -> u64| spaces.iter().map(count).fold(0, u64::saturating_add);
        let blocks = |count: fn(&StatFs) -> u64| {
            sum(&|space| count(space).saturating_mul((space.block_size / block_size).into()))
        };
        Ok(StatFs {
            block_size,
            blocks: blocks(|space| space.blocks),
            blocks_free: blocks(|space| space.blocks_free),
            blocks_available: blocks(|space| space.blocks_available),
            files: sum(&|space| space.files),
            files_free: sum(&|space| space.files_free),
            name_max: spaces.iter().map(|space| space.name_max).min().unwrap_or(255),
        })
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        self.mirror.get_xattr(caller, self.shown(ino)?, name)
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.mirror.list_xattrs(caller, self.shown(ino)?)
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        self.change_each(ino, |part| self.mirror.set_xattr(caller, part, name, value, flags))?;
        self.mirror.attributes_changed_by_xattr(ino, name);
        Ok(())
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.change_each(ino, |part| self.mirror.remove_xattr(caller, part, name))
    }
}
