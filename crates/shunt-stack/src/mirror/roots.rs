//! For a layer with several directories: roots that come and go, and files that move between them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use shunt_vfs::{Errno, Ino, Result};

use super::nodes::Place;
use super::resolve::open_directory_path;
use super::status::Status;
use super::volumes::salt_for;
use super::{Mirror, MirrorFile};

impl Mirror {
    /// The inode for whichever directory is attached at `path`, which is not held open. Also returns the
    /// way there: a path that the mount covers must be reached from beneath it.
    pub(crate) fn add_root(&self, path: &Path) -> (Ino, PathBuf) {
        let beneath = self.covered.as_ref().zip(self.options.mountpoint.as_ref()).and_then(|(covered, mountpoint)| {
            let rest = path.strip_prefix(mountpoint).ok()?;
            Some(Path::new(&super::resolve::proc_path(&covered.directory)).join(rest))
        });
        // With a slash at its end, the way leads through an automount point.
        let way = beneath.unwrap_or_else(|| path.into()).join("");
        (self.nodes.lock().add_root(salt_for(path), Some(way.clone())), way)
    }

    /// Makes `root` the directory that is at the end of its `way` now.
    pub(crate) fn attach(&self, root: Ino, way: &Path) -> Result<()> {
        let directory = open_directory_path(way)?;
        let (status, file_system) = (Status::of(&directory)?, rustix::fs::fstatfs(&directory)?.f_type);
        self.nodes.lock().attach(root, &status, file_system, None)
    }

    /// The root that `ino` lies under.
    pub(crate) fn root_of(&self, ino: Ino) -> Result<Ino> {
        self.nodes.lock().root_of(ino)
    }

    /// The names that `ino` is known to have.
    pub(crate) fn places(&self, ino: Ino) -> Vec<Place> {
        self.first_places(ino, usize::MAX)
    }

    pub(crate) fn first_places(&self, ino: Ino, count: usize) -> Vec<Place> {
        self.nodes.lock().places(ino).take(count).cloned().collect()
    }

    /// Whether `ino` has this name, and was last seen by another.
    pub(crate) fn is_among_other_places(&self, ino: Ino, place: &Place) -> bool {
        self.nodes.lock().is_among_other_places(ino, place)
    }

    /// What the lower file system calls `ino`.
    pub(crate) fn lower_number(&self, ino: Ino) -> Option<u64> {
        self.nodes.lock().lower_number(ino)
    }

    /// Whether forgotten inodes are kept however many there are.
    pub(crate) fn keeps_all(&self) -> bool {
        self.nodes.lock().keeps_all
    }

    /// File handles are in use.
    pub(crate) fn keep_all(&self) {
        self.nodes.lock().keeps_all = true;
    }

    /// Makes `ino`, and every handle on it, lead to the file `copy`, whose own number is gone.
    pub(crate) fn transplant(&self, ino: Ino, copy: Ino, file: &MirrorFile) -> Result<()> {
        let mut nodes = self.nodes.lock();
        let held = nodes.transplant(ino, copy)?;
        let descriptors: Vec<_> = nodes.descriptors(ino).collect();
        drop(nodes);
        drop(held);
        descriptors.iter().try_for_each(|descriptor| redirect(descriptor.as_fd(), file.as_fd()))
    }
}

#[allow(unsafe_code)]
fn redirect(descriptor: BorrowedFd, to: BorrowedFd) -> Result<()> {
    // SAFETY: both are open and ours, and `descriptor` is open at every moment, so its users are unharmed.
    match unsafe { libc::dup3(to.as_raw_fd(), descriptor.as_raw_fd(), libc::O_CLOEXEC) } {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}
