//! Making files plain, for what logs cannot serve. `why` is for `--stats`, and for the message if it fails.

use alloc::vec::Vec;

use rustix::fd::BorrowedFd;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, FdFlags};

use super::descriptors::{self, Kind};
use super::parked;
use super::state::{Process, explain, with_base};
use crate::library::runtime::call::{Name, borrow};

impl Process {
    pub fn flatten_base(&self, base: BorrowedFd<'_>, why: &str) -> shunt_log::Result<Option<()>> {
        self.stores.open(base, false)?.map(|file| file.flatten(base, why)).transpose()
    }

    pub fn flatten_name(&self, name: Name<'_>, why: &str) -> Result<(), Errno> {
        with_base(name, |base| self.flatten_base(base, why)).map(drop).map_err(|error| explain(name, &error))
    }

    /// Attaches every inherited file, so that none is ever opened again to be recognised.
    pub fn guard_inherited_locks(&self) -> Result<(), Errno> {
        parked::note_lock();
        open_descriptors()?.into_iter().for_each(|fd| drop(self.with_description(fd, |_| Ok(()))));
        Ok(())
    }

    /// Flattens the files of all descriptors, or of those that an exec leaves open.
    pub fn flatten_all(&self, only_inherited: bool, why: &str) -> Result<(), Errno> {
        let is_wanted = |fd: &i32| {
            let flags = rustix::io::fcntl_getfd(borrow(*fd));
            descriptors::kind(*fd) != Kind::Private
                && flags.is_ok_and(|flags| !only_inherited || !flags.contains(FdFlags::CLOEXEC))
        };
        open_descriptors()?.into_iter().filter(is_wanted).try_for_each(|fd| {
            let flattened = self.with_description(fd, |file| file.flatten(borrow(fd), why));
            flattened.map(drop).map_err(|error| explain(Name::of(borrow(fd)), &error))
        })
    }
}

fn open_descriptors() -> Result<Vec<i32>, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = match rustix::fs::open(c"/proc/thread-self/fd", flags, Mode::empty()) {
        Ok(directory) => Dir::new(directory)?,
        // After a chroot, only those that are known can be found.
        Err(_) => return Ok((0..descriptors::end().max(3)).collect()),
    };
    Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}
