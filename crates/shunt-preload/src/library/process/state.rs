//! What a process knows in a section, and how it finds the logged file behind a descriptor or a name.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;
use shunt_log::{Error, LoggedFile, Placeholder, Position, Result, Stat, Store, may_be_placeholder};

use super::description::Description;
use super::descriptors::{self, Kind};
use super::parked::Parked;
use super::per_process::PerProcess;
use super::stores::Stores;
use super::{locate, minder};
use crate::library::runtime::call::{Name, borrow};
use crate::library::runtime::thread;

const MAX_WATCHED: usize = 64;

static PROCESS: PerProcess<Process> = PerProcess::new();

#[derive(Default)]
pub struct Process {
    pub stores: Stores,
    pub parked: Parked,
    /// The inodes of the plain files that this process has written.
    pub plain_writes: Mutex<Vec<u64>>,
    /// Files with an inotify watch, which writers heed only while somebody has them attached.
    watched: Mutex<VecDeque<Arc<LoggedFile>>>,
}

/// A placeholder that was reached by its name.
pub struct Found {
    /// Holds the file without opening it: closing an `O_PATH` descriptor drops no locks.
    pub handle: OwnedFd,
    pub store: Arc<Store>,
    pub placeholder: Placeholder,
}

impl Found {
    pub fn attach(&self) -> Result<Arc<LoggedFile>> {
        self.store.attach(&self.placeholder)
    }
}

impl Process {
    /// For sections only.
    pub fn current() -> &'static Self {
        PROCESS.get_or_default()
    }

    /// The process's state, if the library may have descriptors of its own here.
    #[inline]
    pub fn with_stores() -> Option<&'static Self> {
        PROCESS.get().filter(|process| process.stores.is_any_open() && !thread::is_vfork_child())
    }

    /// The description behind `fd`. `None` means that the kernel serves it.
    pub fn description(&self, fd: i32) -> Result<Option<Arc<Description>>> {
        loop {
            let description = match descriptors::kind(fd) {
                Kind::Plain | Kind::Unwritten => return Ok(None),
                Kind::Private => return Err(Errno::BADF.into()),
                Kind::Logged => descriptors::use_logged(fd).map(|known| known.share()),
                Kind::Unknown => match self.identify(fd)? {
                    None => return Ok(None),
                    found => found,
                },
            };
            match description {
                Some(description) if description.file.may_be_plain() && self.leave_if_plain(fd, &description)? => {
                    return Ok(None);
                }
                Some(description) => return Ok(Some(description)),
                None => {}
            }
        }
    }

    pub fn keep_watching(&self, file: Arc<LoggedFile>) {
        let mut watched = self.watched.lock();
        watched.retain(|each| !Arc::ptr_eq(each, &file));
        watched.push_front(file);
        watched.truncate(MAX_WATCHED);
    }

    /// Does for every file what closing it would, and leaves the descriptors open.
    pub fn let_go(&self) {
        super::description::note_sharing();
        self.watched.lock().clear();
        for (fd, description) in self.known_descriptions() {
            if let Err(error) = description.flush(borrow(fd)) {
                minder::warn_about(borrow(fd), format_args!("its last writes could not be put in their log: {error}"));
            }
            descriptors::take(fd);
        }
    }

    /// Every logged descriptor that the table knows.
    fn known_descriptions(&self) -> Vec<(i32, Arc<Description>)> {
        (0..descriptors::end()).filter_map(|fd| Some((fd, descriptors::use_logged(fd)?.share()))).collect()
    }

    /// Runs `work` on the description behind `fd`, until it succeeds or the file is plain.
    pub fn with_description<T>(
        &self,
        fd: i32,
        mut work: impl FnMut(&Description) -> Result<Option<T>>,
    ) -> core::result::Result<Option<T>, Errno> {
        let mut attempt = || loop {
            let Some(description) = self.description(fd)? else { return Ok(None) };
            match work(&description) {
                Err(Error::Flattened) if self.leave_if_plain(fd, &description)? => return Ok(None),
                Err(Error::Flattened) => {}
                outcome => return outcome,
            }
        };
        attempt().map_err(|error| explain(borrow(fd), &error))
    }

    /// Gives the descriptor back to the kernel if its file has been flattened.
    fn leave_if_plain(&self, fd: i32, description: &Description) -> Result<bool> {
        let is_plain = description.file.is_plain_now(borrow(fd))?;
        if is_plain {
            description.position.hand_back(borrow(fd))?;
            descriptors::take(fd);
            descriptors::mark(fd, Kind::Unwritten);
        }
        Ok(is_plain)
    }

    /// Examines a descriptor that the process inherited, was sent, or opened behind libc's back.
    fn identify(&self, number: i32) -> Result<Option<Arc<Description>>> {
        let fd = borrow(number);
        let (stat, flags) = (Stat::of(fd)?, rustix::fs::fcntl_getfl(fd)?);
        let description = match stat.is_regular() && !flags.contains(OFlags::PATH) {
            true => self.recognise(fd, &stat, flags)?.map(Arc::new),
            false => None,
        };
        match &description {
            Some(description) => descriptors::set_logged(number, description.clone()),
            None => drop(descriptors::mark(number, if stat.is_regular() { Kind::Unwritten } else { Kind::Plain })),
        }
        Ok(description)
    }

    fn recognise(&self, fd: BorrowedFd<'_>, stat: &Stat, flags: OFlags) -> Result<Option<Description>> {
        let held = self.position_of(fd, stat)?;
        // The position names the file, so the placeholder need not be opened to be read.
        if let Some((store, position)) = held.as_ref().filter(|_| may_be_placeholder(stat.mode, stat.size))
            && let Ok(file) = store.attach(&Placeholder { id: position.file(), stat: *stat })
        {
            return Ok(held.map(|(store, position)| Description::new(store, file, position, flags)));
        }
        // It may have been flattened meanwhile.
        let found = self.stores.find(fd, &Stat::of(fd)?)?;
        let Some((store, file)) = attach_unless_plain(fd, found)? else {
            return held.map_or(Ok(()), |(_, position)| position.hand_back(fd)).map(|()| None);
        };
        let position = file.adopt(fd)?;
        Ok(Some(Description::new(store, file, position, flags)))
    }

    fn position_of(&self, fd: BorrowedFd<'_>, stat: &Stat) -> Result<Option<(Arc<Store>, Position)>> {
        if !rustix::fs::tell(fd).is_ok_and(Position::may_be_token) {
            return Ok(None);
        }
        let path = locate::path_of(fd)?;
        Ok(self
            .stores
            .near(&path)
            .flatten()
            .find_map(|store| Some((store.clone(), store.position_of(fd, stat).ok()??))))
    }

    /// The placeholder that `name` leads to. `None` is anything else, or nothing.
    pub fn find(&self, name: Name<'_>) -> Result<Option<Found>> {
        let Ok(handle) = hold(name) else { return Ok(None) };
        let found = self.stores.find(handle.as_fd(), &Stat::of(&handle)?)?;
        Ok(found.map(|(store, placeholder)| Found { handle, store, placeholder }))
    }

    /// Runs `work` on the placeholder that `name` leads to, until it succeeds or the file is plain.
    pub fn with_found<T>(
        &self,
        name: Name<'_>,
        mut work: impl FnMut(&Found) -> Result<T>,
    ) -> core::result::Result<Option<T>, Errno> {
        let report = |error: Error| hold(name).map_or(error.errno(), |handle| explain(handle.as_fd(), &error));
        let mut last_failure = None;
        loop {
            let Some(found) = self.find(name).map_err(report)? else { return Ok(None) };
            match work(&found) {
                Ok(done) => return Ok(Some(done)),
                Err(Error::Flattened)
                    if found.attach().is_ok_and(|file| file.is_plain_now(&found.handle) == Ok(true)) =>
                {
                    return Ok(None);
                }
                // Logs go when their file is flattened or unlinked, so look at the name once more.
                Err(error @ (Error::Damaged(_) | Error::Flattened | Error::Os(Errno::NOENT))) => {
                    if last_failure.replace(found.placeholder.id) == Some(found.placeholder.id) {
                        return Err(report(error));
                    }
                }
                Err(error) => return Err(report(error)),
            }
        }
    }
}

/// `None` if the file is plain, or has become so since it was found.
pub fn attach_unless_plain(
    fd: BorrowedFd<'_>,
    found: Option<(Arc<Store>, Placeholder)>,
) -> Result<Option<(Arc<Store>, Arc<LoggedFile>)>> {
    let Some((store, placeholder)) = found else { return Ok(None) };
    match store.attach(&placeholder) {
        Ok(file) if file.may_be_plain() && file.is_plain_now(fd)? => Ok(None),
        Ok(file) => Ok(Some((store, file))),
        Err(_) if store.identify(fd, c"", &Stat::of(fd)?)?.is_none() => Ok(None),
        Err(error) => Err(error),
    }
}

/// An `O_PATH` descriptor on what `name` leads to.
pub fn hold(name: Name<'_>) -> core::result::Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match name.path.is_empty() {
        true if name.dir.as_raw_fd() >= 0 => {
            rustix::fs::open(shunt_log::proc_path(name.dir).as_str(), flags, Mode::empty())
        }
        _ => rustix::fs::openat(
            name.dir,
            name.path,
            if name.follows { flags } else { flags | OFlags::NOFOLLOW },
            Mode::empty(),
        ),
    }
}

/// The errno for the program. What that cannot say goes to the user, with the file's name.
pub fn explain(file: BorrowedFd<'_>, error: &Error) -> Errno {
    if error.needs_message() {
        minder::warn_about(file, error);
    }
    error.errno()
}

pub fn describe(fd: impl AsFd, store: Arc<Store>, file: Arc<LoggedFile>, flags: OFlags) -> shunt_log::Result<()> {
    let position = file.new_position()?;
    position.set_flags(flags);
    let description = Description::new(store, file, position, flags);
    rustix::fs::seek(&fd, SeekFrom::Start(description.position.token()))?;
    // A `vfork` child's descriptor outlives what it knows of it.
    if !thread::is_vfork_child() {
        description.set_alone();
    }
    descriptors::set_logged(fd.as_fd().as_raw_fd(), Arc::new(description));
    Ok(())
}
