//! What a process knows in a section, and how it finds the logged file behind a descriptor or a name.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;
use shunt_log::buffer::Board;
use shunt_log::{Error, Handle, Options, Result, Stat, Store, Stores, by_name};

use super::description::Description;
use super::descriptors::{self, Kind};
use super::job::{self, job};
use super::per_process::PerProcess;
use super::{calm, minder};
use crate::library::runtime::call::{Name, borrow};
use crate::library::runtime::{heap, thread};
use crate::protocol::config::{Guard, StoreConfig};

const MAX_WATCHED: usize = 64;
/// Several times a ring's bytes.
const LANDING_MEMORY: usize = 8 << 20;
const LANDING_MEMORY_BETWEEN_HOSTS: usize = 32 << 20;

static PROCESS: PerProcess<Process> = PerProcess::new();

pub struct Process {
    pub stores: Stores,
    has_opened_a_store: AtomicBool,
    /// The boards that it has opened, by their stores' places in the job's list.
    boards: Mutex<BTreeMap<usize, Arc<Board>>>,
    /// Files with an inotify watch, by inode, which writers heed only while somebody has them open.
    watched: Mutex<VecDeque<(u64, Handle)>>,
}

impl Default for Process {
    fn default() -> Self {
        Self {
            stores: Stores::new(job().config.stores.iter().map(|store| store.path.clone()).collect(), open_store),
            has_opened_a_store: false.into(),
            boards: Mutex::default(),
            watched: Mutex::default(),
        }
    }
}

/// A landing cannot stop for want of memory, so a process that may have to land holds that back. This needs no section.
pub fn reserve_for_landing() -> core::result::Result<(), Errno> {
    heap::reserve(if job().shared.is_empty() { LANDING_MEMORY } else { LANDING_MEMORY_BETWEEN_HOSTS })
}

fn note_store() {
    if !thread::is_vfork_child() {
        Process::current().has_opened_a_store.store(true, Release);
    }
    job::start_counting();
}

fn open_store(root: &[u8]) -> Result<Arc<Store>> {
    note_store();
    let (job, index) = (job(), job().config.stores.iter().position(|store| store.path == root));
    let jobs = index.map(|index| job.config.stores[index].jobs.clone()).unwrap_or_default();
    let shared = job.shared.iter().find(|store| Some(store.index) == index);
    let is_exported = shared.is_some_and(|store| store.guard == Guard::Everything && !store.is_on_network);
    let store = Store::open(root, Options { host: job.host.clone(), is_exported, jobs, ..Options::default() })?;
    shared.inspect(|shared| store.use_rights(shared.rights.clone()));
    Ok(store)
}

impl Process {
    /// For sections only.
    pub fn current() -> &'static Self {
        PROCESS.get_or_default()
    }

    /// Whether the library may have descriptors of its own here.
    #[inline]
    pub fn has_stores() -> bool {
        PROCESS.get().is_some_and(|process| process.has_opened_a_store.load(Acquire)) && !thread::is_vfork_child()
    }

    /// The board of the job's store number `index`.
    pub fn board(&self, index: usize) -> Result<Arc<Board>> {
        let mut boards = self.boards.lock();
        if let Entry::Vacant(place) = boards.entry(index) {
            // Under `mlockall` the reserve may be too large, and a landing still fit.
            reserve_for_landing().or_else(|errno| if errno == Errno::AGAIN { Ok(()) } else { Err(errno) })?;
            note_store();
            let StoreConfig { board, hosts, .. } = &job().config.stores[index];
            let is_on_network = hosts.as_ref().is_some_and(|hosts| hosts.is_on_network);
            let board =
                Board::open(board.as_ref().ok_or(Errno::NOENT)?, job().rights_of(index).cloned(), is_on_network)?;
            // Another job may have made `.shunt` anew, and the hooks would not see what is buffered there.
            let is_watched = job().boards.iter().any(|(_, known)| known.is_same_board(&board));
            place.insert(is_watched.then_some(board).ok_or(Errno::NOENT)?);
        }
        Ok(boards[&index].clone())
    }

    pub fn discard_spare_rings(&self) {
        self.boards.lock().values().for_each(|board| board.discard_spare_rings());
    }

    /// Closes the boards, and with them their rings. No descriptor may be buffered. Returns whether there were any.
    pub fn close_boards(&self) -> bool {
        self.discard_spare_rings();
        !core::mem::take(&mut *self.boards.lock()).is_empty()
    }

    /// Whether a program that the hooks do not reach could meet a logged file.
    pub fn may_meet_logs(&self) -> bool {
        let may_have_logs =
            |store: &StoreConfig| self.stores.at(&store.path).map_or(store.has_had_logs, |store| store.may_have_logs());
        job().config.logs_new_files() || job().config.stores.iter().any(may_have_logs)
    }

    pub fn keep_watching(&self, inode: u64, file: Handle) {
        let mut watched = self.watched.lock();
        watched.retain(|(each, _)| *each != inode);
        watched.push_front((inode, file));
        watched.truncate(MAX_WATCHED);
    }

    pub fn stop_watching(&self) {
        self.watched.lock().clear();
    }

    /// Runs `work` on the description behind `fd`. `None` means that the kernel serves it.
    pub fn with_description<T>(&self, fd: i32, work: impl FnOnce(&Description) -> Result<T>) -> Result<Option<T>> {
        let description = match (descriptors::kind(fd), descriptors::use_logged(fd).map(|known| known.share())) {
            (_, Some(known)) => Some(known),
            (Kind::Plain | Kind::Buffered, _) => None,
            (Kind::Private, _) => return Err(Errno::BADF.into()),
            (Kind::Unknown | Kind::Logged, _) => self.identify(fd)?,
        };
        let Some(description) = description else { return Ok(None) };
        let is_logged = description.is_logged(borrow(fd));
        let outcome = is_logged.and_then(|is_logged| is_logged.then(|| work(&description)).transpose());
        if description.is_plain() {
            descriptors::take(fd);
            descriptors::mark(fd, Kind::Plain);
        } else if !descriptors::can_remember(fd) {
            let _ = description.remove_descriptor(borrow(fd));
        }
        outcome
    }

    /// Examines a descriptor that the process inherited, was sent, or opened behind libc's back.
    fn identify(&self, number: i32) -> Result<Option<Arc<Description>>> {
        let fd = borrow(number);
        let (stat, flags) = (Stat::of(fd)?, rustix::fs::fcntl_getfl(fd)?);
        let handle =
            if stat.is_regular() && !flags.contains(OFlags::PATH) { self.stores.adopt(fd, &stat)? } else { None };
        let description = handle.map(|handle| Arc::new(Description::new(handle, flags, false)));
        match &description {
            Some(description) => {
                calm::end_for_all();
                descriptors::set(number, description.clone());
            }
            None => drop(descriptors::mark(number, Kind::Plain)),
        }
        Ok(description)
    }
}

/// Runs `work` on an `O_PATH` descriptor of what `name` leads to. `None` if it leads nowhere.
pub fn with_base<T>(name: Name<'_>, work: impl FnMut(BorrowedFd<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
    match by_name(|| hold(name), work) {
        Err(_) if name.stat().is_err() => Ok(None),
        outcome => outcome.map(|(_, outcome)| outcome),
    }
}

/// Holds what `name` leads to without opening it: closing an `O_PATH` descriptor drops no locks.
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
pub fn explain(name: Name<'_>, error: &Error) -> Errno {
    if error.needs_message() {
        minder::warn_about(hold(name).as_ref().map_or(name.dir, rustix::fd::AsFd::as_fd), error);
    }
    error.errno()
}

/// Remembers a logged file that has just been opened with `flags`.
pub fn describe(fd: BorrowedFd<'_>, handle: Handle, flags: OFlags) -> Result<()> {
    if descriptors::can_remember(fd.as_raw_fd()) {
        let description = Description::new(handle.with_position(fd, flags)?, flags, true);
        descriptors::set(fd.as_raw_fd(), Arc::new(description));
    }
    Ok(())
}
