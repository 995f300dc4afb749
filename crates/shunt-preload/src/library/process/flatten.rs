//! Making a file plain, for what logs cannot serve.

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Release;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use shunt_log::{Error, LoggedFile, Result};

use super::descriptors::{self, Kind};
use super::state::Process;
use super::{mappings, minder};
use crate::library::runtime::call::{Name, borrow};

impl Process {
    /// `why` is for `--stats`, and for the message if it fails.
    pub fn flatten(&self, placeholder: BorrowedFd<'_>, file: &LoggedFile, why: &str) -> Result<()> {
        let moving = mappings::Moving::begin(file)?;
        let written_through = file.flatten(placeholder, &mut |_| Ok(()));
        moving.end(file, written_through.as_ref().map(|_| placeholder).ok())?;
        let explain =
            |error: Error| Error::Explained(error.errno(), format!("it must be made plain, because {why}: {error}"));
        let Some(written_through) = written_through.map_err(explain)? else { return Ok(()) };
        minder::note_plain(placeholder, why);
        self.parked.add(written_through)
    }

    /// Afterwards the kernel serves `fd`.
    pub fn flatten_descriptor(&self, fd: i32, why: &str) -> core::result::Result<(), Errno> {
        let flatten = |description: &super::description::Description| {
            self.flatten(borrow(fd), &description.file, why)?;
            // A copied placeholder leaves its original's logs as they are.
            description.position.hand_back(borrow(fd))?;
            descriptors::take(fd);
            descriptors::mark(fd, Kind::Unwritten);
            Ok(Some(()))
        };
        self.with_description(fd, flatten).map(drop)
    }

    pub fn flatten_name(&self, name: Name<'_>, why: &str) -> core::result::Result<(), Errno> {
        self.with_found(name, |found| self.flatten(found.handle.as_fd(), &*found.attach()?, why)).map(drop)
    }

    /// Attaches every inherited file, so that none is ever opened again to be recognised.
    pub fn guard_inherited_locks(&self) -> core::result::Result<(), Errno> {
        self.parked.has_locked.store(true, Release);
        open_descriptors()?.into_iter().for_each(|fd| drop(self.description(fd)));
        Ok(())
    }

    /// Flattens the files of all descriptors, or of those that an exec leaves open.
    pub fn flatten_all(&self, only_inherited: bool, why: &str) -> core::result::Result<(), Errno> {
        let is_wanted = |fd: &i32| {
            let flags = rustix::io::fcntl_getfd(borrow(*fd));
            descriptors::kind(*fd) != Kind::Private
                && flags.is_ok_and(|flags| !only_inherited || !flags.contains(FdFlags::CLOEXEC))
        };
        open_descriptors()?.into_iter().filter(is_wanted).try_for_each(|fd| self.flatten_descriptor(fd, why))
    }
}

fn open_descriptors() -> core::result::Result<Vec<i32>, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = match rustix::fs::open(c"/proc/thread-self/fd", flags, Mode::empty()) {
        Ok(directory) => Dir::new(directory)?,
        // After a chroot, only those that are known can be found.
        Err(_) => return Ok((0..descriptors::end().max(3)).collect()),
    };
    Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}
