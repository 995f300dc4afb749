//! Making a file plain, for what logs cannot serve.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicI32};

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix_futex_sync::Mutex;
use shunt_log::{Error, LoggedFile, Result, Stat};

use super::call::{Name, borrow};
use super::descriptors::{self, Kind};
use super::process::Process;
use super::{mappings, minder, private};

/// Descriptors that flattening wrote through. Closing one drops the process's `fcntl` locks on
/// its file, so it stays open until the program closes one of its own, which drops them anyway.
#[derive(Default)]
pub struct Parked {
    descriptors: Mutex<Vec<(Stat, Box<AtomicI32>)>>,
    is_any: AtomicBool,
    /// The process has locked a logged file.
    pub has_locked: AtomicBool,
}

impl Parked {
    pub fn is_any(&self) -> bool {
        self.is_any.load(Acquire)
    }

    fn add(&self, fd: OwnedFd) -> Result<()> {
        if self.has_locked.load(Acquire) && super::hooks::is_locked(fd.as_fd()) {
            let (stat, number) = (Stat::of(&fd)?, Box::new(AtomicI32::new(fd.into_raw_fd())));
            private::keep(&number);
            self.descriptors.lock().push((stat, number));
            self.is_any.store(true, Release);
        }
        Ok(())
    }

    /// Closes those on the same file as `fd`, which is about to be closed.
    pub fn close_with(&self, fd: BorrowedFd<'_>) {
        let Ok(closing) = Stat::of(fd) else { return };
        let mut descriptors = self.descriptors.lock();
        for (_, number) in descriptors.extract_if(.., |(stat, _)| stat.is_same_file(&closing)) {
            private::forget(&number);
            private::close(number.load(Acquire));
        }
        self.is_any.store(!descriptors.is_empty(), Release);
    }
}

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
