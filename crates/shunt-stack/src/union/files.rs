//! Open files, and moving one to another branch when its own is full.
//!
//! The daemon only learns of a full disk from a write that it makes itself. So with `moveonenospc` a file
//! that is open for writing is not passed through, for any handle, and one that was passed through before
//! its writer came cannot move: the kernel would go on using the old file.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustc_hash::FxHashMap;
use rustix::fs::Advice;
use shunt_vfs::*;

use super::Union;
use super::copies::Found;
use super::disk::Disk;
use super::image::Image;
use crate::mirror::Place;
use crate::{Mirror, MirrorFile};

/// An open file of a [`Union`].
pub struct UnionFile {
    pub(super) lower: MirrorFile,
    shared: Arc<OpenInode>,
    /// `passthrough.io` allows it for a handle like this.
    may_pass_through: bool,
}

#[derive(Default)]
pub(super) struct OpenInode {
    /// Exclusive while the file moves.
    gate: RwLock<()>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    passed_through: bool,
    may_have_to_move: bool,
}

#[derive(Default)]
pub(super) struct OpenInodes(Mutex<FxHashMap<Ino, Weak<OpenInode>>>);

impl OpenInodes {
    pub(super) fn join(&self, ino: Ino) -> Arc<OpenInode> {
        let mut inodes = self.0.lock();
        if inodes.len() == inodes.capacity() {
            inodes.retain(|_, inode| inode.strong_count() > 0);
            let open = inodes.len();
            inodes.reserve(open);
        }
        let known = inodes.entry(ino).or_default();
        known.upgrade().unwrap_or_else(|| {
            let new = Arc::default();
            *known = Arc::downgrade(&new);
            new
        })
    }
}

impl OpenInode {
    /// While this lives, the file stays in its branch.
    pub(super) fn pin(&self) -> RwLockReadGuard<'_, ()> {
        self.gate.read()
    }
}

impl UnionFile {
    pub(super) fn backing_file<'a>(&'a self, mirror: &Mirror) -> Option<BorrowedFd<'a>> {
        let mut usage = self.shared.usage.lock();
        let backing = mirror.backing_file(&self.lower).filter(|_| self.may_pass_through && !usage.may_have_to_move);
        usage.passed_through |= backing.is_some();
        backing
    }

    pub(super) fn drop_cache(&self) {
        let _ = rustix::fs::fadvise(&self.lower, 0, None, Advice::DontNeed);
    }
}

impl Union {
    pub(super) fn wrap(
        &self,
        caller: &Caller,
        shared: Arc<OpenInode>,
        opened: Opened<MirrorFile>,
        flags: OFlags,
    ) -> Opened<UnionFile> {
        let pool = self.pool();
        let (options, writing) = (&pool.options, flags.intersects(OFlags::WRONLY | OFlags::RDWR));
        let mut flush = opened.flush;
        if writing && options.move_when_full.is_some() {
            flush |= pool.disks.iter().any(|disk| disk.is_up() && self.mirror().stores_at_close(disk.root));
            let first = pool.disks.first().map(|disk| disk.device());
            let has_somewhere_to_go = pool.disks.iter().any(|disk| Some(disk.device()) != first);
            shared.usage.lock().may_have_to_move |= has_somewhere_to_go;
        }
        let may_pass_through = match options.text("passthrough.io") {
            "ro" => !writing,
            "wo" => flags.contains(OFlags::WRONLY),
            mode => mode == "rw",
        };
        let is_listed = || {
            let program = std::fs::read_to_string(format!("/proc/{}/comm", caller.pid)).unwrap_or_default();
            options.text("cache.files.process-names").split('|').any(|name| name == program.trim_end())
        };
        let (direct_io, keep_cache) = match options.text("cache.files") {
            "off" => (true, false),
            "per-process" => (!is_listed(), false),
            "partial" | "libfuse" => (false, false),
            "full" => (false, true),
            _ => (false, opened.keep_cache),
        };
        Opened { direct_io, keep_cache, flush, ..opened.map(|lower| UnionFile { lower, shared, may_pass_through }) }
    }

    /// Does `write`, which needs `room` bytes; again on another branch if this one is full and the file can move.
    pub(super) fn with_room<T>(
        &self,
        ino: Ino,
        file: &UnionFile,
        room: u64,
        mut write: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut left = Vec::new();
        loop {
            let pinned = file.shared.pin();
            let (error, full) = match write() {
                Err(error @ (Errno::NOSPC | Errno::DQUOT)) => (error, self.disk_of(ino)?),
                outcome => return outcome,
            };
            drop(pinned);
            if self.pool().options.move_when_full.is_none() {
                return Err(error);
            }
            file.shared.usage.lock().may_have_to_move = true;
            let _moving = file.shared.gate.write();
            left.push(full.device());
            // Another writer may have moved it meanwhile.
            if self.disk_of(ino)?.root == full.root
                && let Err(cause) = self.move_file(ino, file, room, &mut left)
            {
                tracing::warn!(
                    "{} is full, and {} cannot move: {cause}",
                    full.path.display(),
                    self.path(ino).display()
                );
                return Err(error);
            }
        }
    }

    /// Moves the file to a device that it has not `left`. One that fails counts as left.
    fn move_file(
        &self,
        ino: Ino,
        file: &UnionFile,
        room: u64,
        left: &mut Vec<Option<u64>>,
    ) -> std::result::Result<(), String> {
        let (pool, mirror, daemon) = (self.pool(), self.mirror(), &self.mirror().daemon());
        let failed = |error: Errno| std::io::Error::from(error).to_string();
        let policy = pool.options.move_when_full.ok_or("moveonenospc is off")?;
        let attr = mirror.getattr(daemon, ino, Some(&file.lower)).map_err(failed)?;
        if file.shared.usage.lock().passed_through {
            return Err("it was open for reading before it was opened for writing".into());
        }
        if mirror.options().forward_locks {
            return Err("it would lose its locks".into());
        }
        let (needed, mut failure) = ((attr.blocks * 512).saturating_add(room), "no other branch has room".into());
        loop {
            let (_, parent) =
                self.sole_place(ino).ok_or("it has lost its name, has several, or has a copy in another branch")?;
            let is_eligible = |disk: &Disk, free| !left.contains(&disk.device()) && free >= needed;
            let Ok(disks) = self.choose_disks(&pool, policy, parent, &is_eligible) else { return Err(failure) };
            match self.move_to(&disks[0], ino, file, attr.size) {
                Ok(()) => return Ok(()),
                Err(error) => failure = failed(error),
            }
            left.push(disks[0].device());
        }
    }

    /// The file's only name, and the directory that has it.
    fn sole_place(&self, ino: Ino) -> Option<(Place, Ino)> {
        let (mirror, place) = (self.mirror(), self.mirror().places(ino).into_iter().next()?);
        // The name may have gone to another file, behind the mount.
        let named = mirror.lookup(&mirror.daemon(), place.parent, place.name()).ok()?.attr;
        mirror.forget(named.ino, 1);
        let parent = self.tree.lock().with_part(place.parent)?;
        (named.ino == ino && named.nlink == 1 && self.namesakes(ino).is_empty()).then_some((place, parent))
    }

    /// Copies the file, and then puts the copy in its place.
    fn move_to(&self, disk: &Arc<Disk>, ino: Ino, file: &UnionFile, size: u64) -> Result<()> {
        let (mirror, daemon, mut copy) = (self.mirror(), &self.mirror().daemon(), Duplicate::on(disk)?);
        copy.fill(ino, size)?;

        let _changing = self.shape.write();
        let (place, parent) = self.sole_place(ino).ok_or(Errno::STALE)?;
        Image::of(mirror, ino, mirror.getattr(daemon, ino, Some(&file.lower))?)?.impose(mirror, copy.ino())?;
        let part = self.clone_path(parent, disk)?;
        copy.name(part, place.name())?;
        let durable = mirror.sync(daemon, copy.ino(), &copy.file, false).and_then(|()| mirror.sync_dir(daemon, part));
        let removed = durable.and_then(|()| mirror.unlink(daemon, place.parent, place.name()));
        removed.inspect_err(|_| _ = mirror.unlink(daemon, part, place.name()))?;
        mirror.transplant(ino, copy.ino(), &copy.file).map(|()| mirror.attributes_changed(ino))
    }
}

/// A file at the top of a branch that is gone when this is dropped, unless it has been named.
struct Duplicate {
    found: Found,
    file: MirrorFile,
    /// Where the file system cannot make a file without a name.
    temporary_name: Option<OsString>,
}

impl Duplicate {
    fn on(disk: &Arc<Disk>) -> Result<Self> {
        let (mirror, mut temporary_name) = (&disk.rack.mirror, None);
        let (entry, opened) =
            mirror.create_unnamed(&mirror.daemon(), disk.root, 0o600, OFlags::RDWR).or_else(|_| {
                let name = temporary_name.insert(OsString::from(format!(".shunt-moving-{:016x}", fastrand::u64(..))));
                mirror.create(&mirror.daemon(), disk.root, name, 0o600, OFlags::RDWR | OFlags::EXCL)
            })?;
        Ok(Self { found: Found::new(disk.clone(), entry), file: opened.handle, temporary_name })
    }

    fn ino(&self) -> Ino {
        self.found.part.ino
    }

    fn mirror(&self) -> &Mirror {
        &self.found.part.disk.rack.mirror
    }

    /// Copies the bytes of `original`, and leaves its holes.
    fn fill(&self, original: Ino, size: u64) -> Result<()> {
        let (mirror, daemon) = (self.mirror(), &self.mirror().daemon());
        let source = mirror.open(daemon, original, OFlags::RDONLY)?.handle;
        let (mut buffer, mut offset) = (vec![0; 1 << 20], 0);
        while offset < size {
            let data = match mirror.seek(daemon, original, &source, offset, Seek::Data) {
                Err(Errno::NXIO) => break,
                outcome => outcome?,
            };
            let hole = mirror.seek(daemon, original, &source, data, Seek::Hole)?;
            let length = buffer.len().min(hole.saturating_sub(data) as usize);
            let length = mirror.read(daemon, original, &source, data, &mut buffer[..length])?;
            offset = match rustix::io::pwrite(self.file.as_fd(), &buffer[..length], data)? {
                0 => return Err(Errno::IO),
                written => data + written as u64,
            };
        }
        rustix::fs::ftruncate(&self.file, size)?;
        rustix::fs::fdatasync(&self.file)
    }

    fn name(&mut self, part: Ino, name: &std::ffi::OsStr) -> Result<()> {
        let (mirror, daemon) = (self.mirror(), &self.mirror().daemon());
        match &self.temporary_name {
            Some(temporary) => {
                mirror.rename(daemon, (self.found.part.disk.root, temporary), (part, name), RenameFlags::empty())?
            }
            None => mirror.forget(mirror.link(daemon, self.ino(), part, name)?.attr.ino, 1),
        }
        self.temporary_name = None;
        Ok(())
    }
}

impl Drop for Duplicate {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            let _ = self.mirror().unlink(&self.mirror().daemon(), self.found.part.disk.root, name);
        }
    }
}
