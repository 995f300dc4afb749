//! Looking after buffered files: their writes land within a second, whatever their writers do.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use shunt_log::admin::{Facts, UserArea, locks_span_hosts};
use shunt_log::buffer::{Keeping, enter_ahead, enter_as_stranger, enter_stores_around, wait_for_buffers};
use shunt_log::{Sharing, Store};

use crate::hosts::complete_files_of_dead_hosts;
use crate::stores::{self, search};
use crate::thread::as_user;

pub struct Buffers {
    store: Arc<Store>,
    /// `None` where this process's job cannot buffer files.
    keeping: Option<Keeping>,
    /// The locks that keep others from buffering what this process's job could not land.
    as_stranger: Option<OwnedFd>,
    _around: Vec<OwnedFd>,
    failures: BTreeSet<String>,
}

/// NFS has a cache of its own for that. Without locks that span hosts, nobody could complete a dead one's files.
fn can_buffer(store: &Store) -> bool {
    let Facts { sharing, mappings_need_space, .. } = Facts::of(store);
    matches!(sharing, Sharing::Coherent | Sharing::LosesAppends) && !mappings_need_space && locks_span_hosts(store)
}

/// Completes this user's files that killed jobs left. `None` if the store has no buffers.
fn join(store: &Store) -> shunt_log::Result<Option<Keeping>> {
    let area = UserArea::open(store, rustix::process::geteuid().as_raw()).ok();
    let area = area.filter(|area| area.is_writable() && can_buffer(store));
    area.map(|area| area.keep_buffers(&|file| search(store, file))).transpose()
}

/// For the tools: lands all that is pending in this user's files, and for root what other users' killed jobs left. Returns what failed.
pub fn complete_files(store: &Store) -> Vec<String> {
    [complete_own_files(store), complete_files_of_others(store, &stores::other_users(store))].concat()
}

/// The users whose killed jobs have left files unfinished, of those whose areas this process can read.
pub fn users_with_unfinished_files(store: &Store) -> Vec<u32> {
    let mut users = UserArea::users(store).unwrap_or_default();
    users.retain(|&uid| has_unfinished_files(store, uid));
    users
}

fn has_unfinished_files(store: &Store, uid: u32) -> bool {
    UserArea::open(store, uid).is_ok_and(|area| area.has_unfinished_files())
}

/// A board may name any file, so root does this as its user.
pub fn complete_files_of_others(store: &Store, users: &[u32]) -> Vec<String> {
    let complete = |uid| {
        let failures = as_user(uid, || Ok(complete_own_files(&*stores::open(store.path())?)));
        failures.unwrap_or_else(|error| vec![format!("cannot complete the files of user {uid}: {error:#}")])
    };
    users.iter().copied().filter(|&uid| has_unfinished_files(store, uid)).flat_map(complete).collect()
}

/// For a job further in, which could not land them.
fn complete_files_around(root: &[u8]) {
    let store = stores::open(root).ok().filter(|store| !users_with_unfinished_files(store).is_empty());
    store.iter().flat_map(|store| complete_files(store)).for_each(stores::warn);
}

fn complete_own_files(store: &Store) -> Vec<String> {
    let Some(area) = UserArea::open(store, rustix::process::geteuid().as_raw()).ok().filter(UserArea::is_writable)
    else {
        return Vec::new();
    };
    let mut failures = Vec::from_iter(complete_files_of_dead_hosts(store, &area).err().map(|error| error.to_string()));
    // Where hosts share the store, only a keeper that has their leave may land living writers' rings.
    if !Facts::of(store).is_shared {
        let visit = |mut keeping: Keeping| keeping.visit(true, &|file| search(store, file));
        failures.extend(
            join(store).map_or_else(|error| vec![error.to_string()], |keeping| keeping.map(visit).unwrap_or_default()),
        );
    }
    failures
}

impl Buffers {
    /// Unless it `may_buffer`, as a mount may not, no other job buffers files in the store either.
    pub fn open(store: Arc<Store>, may_buffer: bool) -> Self {
        let root = stores::path_of(&store);
        let joined = join(&store).and_then(|keeping| {
            let keeping = keeping.filter(|_| may_buffer);
            keeping.iter().try_for_each(Keeping::enter).map(|()| keeping)
        });
        let keeping = joined.unwrap_or_else(|error| {
            if !error.is_full() {
                stores::warn(format_args!("{}: files stay plain: {error}", root.display()));
            }
            None
        });
        let (path, can_buffer) = (store.path(), can_buffer(&store));
        let enter_around = || enter_stores_around(path, Facts::of(&store).is_on_network, complete_files_around);
        let _around = if can_buffer { enter_around() } else { Vec::new() };
        let enter = || enter_as_stranger(path).and_then(|lock| wait_for_buffers(path).map(|()| lock)).ok();
        let as_stranger = (keeping.is_none() && can_buffer).then(enter).flatten();
        Self { store, keeping, _around, as_stranger, failures: BTreeSet::new() }
    }

    /// What the job's processes open the board by.
    pub fn board(&self) -> Option<Vec<u8>> {
        self.keeping.as_ref().map(|keeping| keeping.path().into())
    }

    pub(super) fn is_calm(&self) -> bool {
        self.keeping.as_ref().is_some_and(Keeping::is_calm)
    }

    /// Returns whether all went well.
    pub(super) fn visit(&mut self, is_last: bool) -> bool {
        // The job's processes keep the old board, whatever store is made in its place.
        if !is_last
            && !Facts::of(&self.store).is_on_network
            && self.keeping.as_ref().is_some_and(|it| !it.is_in_place())
        {
            self.as_stranger = enter_ahead(self.store.path(), false);
        }
        let search = |file| search(&self.store, file);
        let failures: BTreeSet<_> =
            self.keeping.iter_mut().flat_map(|keeping| keeping.visit(is_last, &search)).collect();
        failures.difference(&self.failures).for_each(stores::warn);
        self.failures = failures;
        self.failures.is_empty()
    }
}
