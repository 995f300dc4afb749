//! Looking after buffered files: their writes land within a second, whatever their writers do.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use shunt_log::admin::{Facts, UserArea};
use shunt_log::buffer::{Keeping, enter_as_stranger, wait_for_buffers};
use shunt_log::{Identity, Stat, Store};
use walkdir::DirEntryExt;

use crate::stores;

pub struct Buffers {
    store: Arc<Store>,
    /// `None` where this process's job cannot buffer files.
    keeping: Option<Keeping>,
    /// The locks that keep others from buffering what this process's job could not land.
    _as_stranger: Vec<OwnedFd>,
    failures: BTreeSet<String>,
}

/// Searches a store for a file that has been renamed.
fn search(store: &Store, file: Identity) -> Option<OwnedFd> {
    let mut entries = stores::walk(stores::path_of(store)).flatten().filter(|entry| entry.ino() == file.inode);
    let hold = |path| rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok();
    let is_it = |fd: &OwnedFd| Stat::of(fd).is_ok_and(|stat| stat.is_regular() && stat.identity.matches(file));
    entries.find_map(|entry| hold(entry.into_path()).filter(is_it))
}

/// Completes this user's files that killed jobs left. `None` if the store has no buffers.
fn join(store: &Store) -> shunt_log::Result<Option<Keeping>> {
    let area = UserArea::open(store, rustix::process::geteuid().as_raw()).ok();
    let area = area.filter(|area| area.is_writable() && !Facts::of(store).is_on_network);
    area.map(|area| area.keep_buffers(&|file| search(store, file))).transpose()
}

/// For the tools: lands all that is pending in this user's files. Returns what failed.
pub fn complete_files(store: &Store) -> Vec<String> {
    let visit = |mut keeping: Keeping| keeping.visit(true, &|file| search(store, file));
    join(store).map_or_else(|error| vec![error.to_string()], |keeping| keeping.map(visit).unwrap_or_default())
}

impl Buffers {
    /// For a job whose programs have the hooks, or, unless it `is_hooked`, for a mount.
    pub fn open(store: Arc<Store>, is_hooked: bool) -> Self {
        let (root, facts) = (stores::path_of(&store), Facts::of(&store));
        let joined = join(&store).and_then(|keeping| {
            let keeping = keeping.filter(|_| is_hooked && !facts.is_shared);
            keeping.iter().try_for_each(Keeping::enter).map(|()| keeping)
        });
        let is_full =
            |error: &shunt_log::Error| matches!(error.errno(), rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT);
        let keeping = joined.unwrap_or_else(|error| {
            if !is_full(&error) {
                stores::warn(format_args!("{}: files stay plain: {error}", root.display()));
            }
            None
        });
        // A job on a store around this one has another board.
        let foreign = stores::roots_of(root).skip(keeping.is_some().into()).filter(|_| !facts.is_on_network);
        let enter = |root: &[u8]| enter_as_stranger(root).and_then(|lock| wait_for_buffers(root).map(|()| lock)).ok();
        let _as_stranger = foreign.filter_map(|root| enter(root.as_os_str().as_bytes())).collect();
        Self { store, keeping, _as_stranger, failures: BTreeSet::new() }
    }

    /// What the job's processes open the board by.
    pub fn board(&self) -> Option<Vec<u8>> {
        self.keeping.as_ref().map(|keeping| keeping.path().into())
    }

    /// Returns whether all went well.
    pub(super) fn visit(&mut self, is_last: bool) -> bool {
        let search = |file| search(&self.store, file);
        let failures: BTreeSet<_> =
            self.keeping.iter_mut().flat_map(|keeping| keeping.visit(is_last, &search)).collect();
        failures.difference(&self.failures).for_each(stores::warn);
        self.failures = failures;
        self.failures.is_empty()
    }
}
