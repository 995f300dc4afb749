//! From an inode number to a descriptor on the lower file.
//!
//! Names are opened one at a time, never following a link, and each result is compared with the
//! inode that the kernel means. So nothing swapped in behind the mount can redirect an operation:
//! a mismatch is `ESTALE`, on which the kernel looks the path up again, with its own checks.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::path::DecInt;
use shunt_vfs::{Entry, Errno, FileKind, Ino, Result};

use super::Mirror;
use super::nodes::{MAX_DEPTH, Place};
use super::status::{Key, Status};

/// The directory that the mount covers, if it lies inside the source. Its name would lead into
/// the mount itself, so it is reached through a descriptor from before.
pub(super) struct Covered {
    pub(super) parent: Key,
    pub(super) name: Box<OsStr>,
    pub(super) directory: OwnedFd,
}

/// For calls that take no `O_PATH` descriptor. It leads to the very inode, even a symbolic link.
pub(super) fn proc_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub(super) fn open_directory_path(path: &Path) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn means_stale(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::STALE)
}

impl Mirror {
    /// A descriptor on the lower file, which may be good only for naming it (`O_PATH`).
    pub fn descriptor(&self, ino: Ino) -> Result<Arc<OwnedFd>> {
        self.check_warm(ino);
        match self.resolve(ino) {
            Err(error) if means_stale(error) => {}
            outcome => return outcome,
        }
        // The name may be in the middle of a change through the mount, or one of several.
        let changing_names = self.nodes.lock().tree_of(ino)?.changing_names.clone();
        let _no_changes = changing_names.write();
        let places = self.places(ino);
        let by_other_name = |place: &Place| {
            let parent = self.resolve(place.parent).ok()?;
            self.open_node(ino, &parent, place.name()).ok()
        };
        match self.resolve(ino) {
            Err(error) if means_stale(error) => {
                places.iter().skip(1).find_map(by_other_name).ok_or_else(|| self.stale())
            }
            outcome => outcome,
        }
    }

    /// The error for a file that was replaced behind the mount, on which the kernel looks its path
    /// up again. For a while, what lookups find is then kept open.
    pub fn stale(&self) -> Errno {
        *self.last_stale.lock() = Some(Instant::now());
        Errno::STALE
    }

    /// Climbs to the nearest inode that has a descriptor, and opens the names from there down.
    fn resolve(&self, ino: Ino) -> Result<Arc<OwnedFd>> {
        let mut steps = Vec::new();
        let mut nodes = self.nodes.lock();
        let mut current = ino;
        let nearest = loop {
            if let Some(descriptor) = nodes.descriptors(current).next() {
                break Ok(descriptor);
            }
            let node = nodes.get(current)?;
            if node.is_root() {
                break Err(nodes.tree_of(current)?.path.clone().ok_or(Errno::STALE)?);
            }
            if node.nameless || steps.len() >= MAX_DEPTH {
                return Err(Errno::STALE);
            }
            steps.push((current, node.place.clone()));
            current = node.place.parent;
        };
        drop(nodes);
        let mut descriptor = nearest.or_else(|path| {
            let root = open_directory_path(&path)?;
            let status = Status::of(&root)?;
            self.recognise(current, Arc::new(root), &status)
        })?;
        for (ino, place) in steps.into_iter().rev() {
            descriptor = self.open_node(ino, &descriptor, place.name())?;
        }
        Ok(descriptor)
    }

    fn open_node(&self, ino: Ino, parent: &OwnedFd, name: &OsStr) -> Result<Arc<OwnedFd>> {
        let (descriptor, status) = self.open_child(parent, name)?;
        self.recognise(ino, descriptor, &status)
    }

    /// Hands `descriptor` back if it is on `ino`.
    fn recognise(&self, ino: Ino, descriptor: Arc<OwnedFd>, status: &Status) -> Result<Arc<OwnedFd>> {
        let mut nodes = self.nodes.lock();
        if !nodes.is_still(ino, status) {
            return Err(Errno::STALE);
        }
        if status.kind() == FileKind::Directory {
            nodes.borrow(ino, &descriptor);
            drop(nodes);
            self.directories.keep(ino, descriptor.clone());
        }
        Ok(descriptor)
    }

    /// The directory and name where `ino` was last seen; it may be there no longer.
    pub(super) fn last_place(&self, ino: Ino) -> Option<(Arc<OwnedFd>, Place)> {
        let place = self.nodes.lock().get(ino).ok().filter(|node| !node.is_root())?.place.clone();
        Some((self.resolve(place.parent).ok()?, place))
    }

    pub(super) fn status(&self, ino: Ino) -> Result<Status> {
        if let Some((_, status)) = self.check_warm(ino) {
            return Ok(status);
        }
        let open = self.nodes.lock().descriptors(ino).next();
        if let Some(descriptor) = open {
            return Status::of(descriptor);
        }
        let by_name =
            self.last_place(ino).and_then(|(parent, place)| self.child_status(parent.as_fd(), place.name()).ok());
        match by_name.filter(|status| self.nodes.lock().is(ino, status)) {
            Some(status) => Ok(status),
            None => Status::of(self.descriptor(ino)?),
        }
    }

    fn covered(&self, parent: BorrowedFd, name: &OsStr) -> Option<&OwnedFd> {
        let covered = self.covered.as_ref().filter(|covered| *covered.name == *name)?;
        (Status::of(parent).ok()?.key() == covered.parent).then_some(&covered.directory)
    }

    pub(super) fn child_status(&self, parent: BorrowedFd, name: &OsStr) -> Result<Status> {
        let status = self.covered(parent, name).map_or_else(|| Status::at(parent, name), Status::of)?;
        Ok(self.follow(parent, name, &status)?.map_or(status, |target| target.status))
    }

    pub(super) fn open_child(&self, parent: &OwnedFd, name: &OsStr) -> Result<(Arc<OwnedFd>, Status)> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let descriptor = match self.covered(parent.as_fd(), name) {
            Some(directory) => rustix::io::fcntl_dupfd_cloexec(directory, 0)?,
            None => rustix::fs::openat(parent, name, flags, Mode::empty())?,
        };
        let status = Status::of(&descriptor)?;
        Ok(match self.follow(parent.as_fd(), name, &status)? {
            Some(target) => (Arc::new(target.file), target.status),
            None => (Arc::new(descriptor), status),
        })
    }

    /// Counts a reference to whatever `name` is in `parent`, whose descriptor is `directory`.
    pub(super) fn enter(&self, parent: Ino, directory: &OwnedFd, name: &OsStr) -> Result<Entry> {
        loop {
            // The kernel revalidates names without a lock: what a rename has just recorded must not be
            // overwritten by what was seen before it.
            let changes = self.nodes.lock().tree_of(parent)?.name_changes;
            let status = self.child_status(directory.as_fd(), name)?;
            let mut nodes = self.nodes.lock();
            if nodes.rival(&status, parent, name).is_some() {
                drop(nodes);
                return self.enter_held(parent, directory, name).map(|(entry, _)| entry);
            }
            if nodes.tree_of(parent)?.name_changes == changes {
                return nodes.remember(&status, parent, Some(name));
            }
        }
    }

    /// The same while the file is held, so that its lower number is surely its own.
    fn enter_held(&self, parent: Ino, directory: &OwnedFd, name: &OsStr) -> Result<(Entry, Arc<OwnedFd>)> {
        loop {
            let (changes, changing_names) =
                self.nodes.lock().tree_of(parent).map(|tree| (tree.name_changes, tree.changing_names.clone()))?;
            let (descriptor, status) = self.open_child(directory, name)?;
            if self.nodes.lock().rival(&status, parent, name).is_some() {
                let _no_changes = changing_names.write();
                self.retire_rival(&status, parent, name);
            }
            let mut nodes = self.nodes.lock();
            if nodes.tree_of(parent)?.name_changes == changes {
                return Ok((nodes.remember(&status, parent, Some(name))?, descriptor));
            }
        }
    }

    /// For a file that is held. A node that none of its names leads to any more is taken for an earlier file's.
    pub(super) fn retire_rival(&self, status: &Status, parent: Ino, name: &OsStr) {
        let Some(rival) = self.nodes.lock().rival(status, parent, name) else { return };
        let leads_there = |place: &Place| {
            let found = self.resolve(place.parent).and_then(|parent| self.child_status(parent.as_fd(), place.name()));
            found.is_ok_and(|found| found.key() == status.key())
        };
        if !self.places(rival).iter().any(leads_there) {
            self.nodes.lock().retire(rival);
        }
    }

    /// The kernel looks a stale path up only once more. So while files are being replaced behind
    /// the mount, a lookup holds on to what it finds until the operation that follows.
    pub(super) fn enter_firmly(&self, parent: Ino, directory: &OwnedFd, name: &OsStr) -> Result<Entry> {
        if !self.last_stale.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(1)) {
            return self.enter(parent, directory, name);
        }
        let (entry, mut descriptor) = self.enter_held(parent, directory, name)?;
        if entry.attr.kind == FileKind::File {
            // A layer may tell by a lease whether a file is in use, and leases overlook `O_PATH`.
            descriptor = self.reopen(&descriptor, OFlags::RDONLY | OFlags::NONBLOCK).map_or(descriptor, Arc::new);
        }
        self.nodes.lock().borrow(entry.attr.ino, &descriptor);
        self.just_found.keep(entry.attr.ino, descriptor);
        Ok(entry)
    }

    /// Counts a reference to an inode that a file handle names.
    pub(super) fn recall(&self, ino: Ino) -> Result<Entry> {
        self.keep_all();
        let status = self.status(ino)?;
        self.nodes.lock().refer(ino, &status)
    }

    pub(super) fn parent_of(&self, ino: Ino) -> Result<Ino> {
        let mut nodes = self.nodes.lock();
        let node = nodes.get(ino)?;
        Ok(if node.is_root() { ino } else { node.place.parent })
    }

    pub(super) fn enter_open(
        &self,
        status: &Status,
        parent: Ino,
        name: Option<&OsStr>,
        descriptor: &Arc<OwnedFd>,
    ) -> Result<Entry> {
        let mut nodes = self.nodes.lock();
        let entry = nodes.remember(status, parent, name)?;
        nodes.borrow(entry.attr.ino, descriptor);
        Ok(entry)
    }

    /// Opens the inode behind a descriptor afresh, which checks the thread's permission on it.
    pub(super) fn reopen(&self, file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::openat(&self.own_descriptors, DecInt::from_fd(file), flags, Mode::empty())
    }
}
