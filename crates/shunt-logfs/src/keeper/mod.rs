//! The keeper: it lands and drains what dead or idle writers left, and frees the logs of unlinked files.
//!
//! Every `shunt run` and `log` mount starts one. Of a user's keepers on one store and host, one
//! looks after the logs and the others sleep until it ends. No file depends on a keeper to read rightly, and two
//! that work at once do no harm.

mod buffers;
mod chores;
mod election;
mod journal;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use shunt_log::Store;
use shunt_log::admin::Facts;

use self::buffers::{Buffers, complete_files_of_others};
pub use self::buffers::{complete_files, users_with_unfinished_files};
use self::chores::Chores;
use self::journal::Journal;
use crate::hosts::{Hosts, SyncUrl};
use crate::stores;
use crate::thread::spawn;

/// A writer that adds nothing between two visits counts as idle.
const PAUSE: Duration = Duration::from_secs(1);
/// There each visit asks a metadata server, which all hosts share.
const NETWORK_PAUSE: Duration = Duration::from_secs(5);

/// A write lands at the second visit that finds it pending.
const BUFFER_PAUSE: Duration = Duration::from_millis(250);

/// What a keeper sets up before its job starts. That takes no thread.
pub struct Duties {
    store: Arc<Store>,
    buffers: Buffers,
    pub hosts: Option<Hosts>,
    without_rights: Option<OwnedFd>,
}

impl Duties {
    /// Completes the files that killed jobs left. Unless it `may_buffer`, no file in the store is buffered while the keeper lives.
    pub fn open(store: Arc<Store>, may_buffer: bool) -> Self {
        // A named host that comes meanwhile must either be found, or find this.
        let without_rights = store.enter_without_rights();
        let others = stores::other_users(&store);
        stores::move_users_in(&store, &others);
        complete_files_of_others(&store, &others).into_iter().for_each(stores::warn);
        let hosts = Hosts::open(&store).inspect_err(|error| {
            stores::warn(format_args!("{}: files stay plain: {error:#}", stores::path_of(&store).display()));
        });
        let buffers = Buffers::open(store.clone(), may_buffer && hosts.is_ok());
        let hosts = hosts.unwrap_or_default();
        Self { store, buffers, without_rights: without_rights.filter(|_| hosts.is_none()), hosts }
    }

    /// What the job's processes open the board by.
    pub fn board(&self) -> Option<Vec<u8>> {
        self.buffers.board()
    }

    /// Whether the store is one host's, and each of its files is just what the kernel shows.
    pub fn is_calm(&self) -> bool {
        self.hosts.is_none() && self.buffers.is_calm() && !self.store.has_had_logs()
    }
}

/// Looks after one store from a thread of its own.
pub struct Keeper {
    /// `None` once the keeper has finished.
    chores: Arc<Mutex<Option<Chores>>>,
    buffers: Arc<Mutex<Buffers>>,
    journal: Option<Journal>,
    _hosts: Option<Hosts>,
    _without_rights: Option<OwnedFd>,
}

impl Keeper {
    /// For a mount. No file in the store is buffered while it lives.
    pub fn for_mount(store: Arc<Store>) -> Result<Self> {
        Self::start(Duties::open(store, false), SyncUrl::from_environment().as_ref(), true)
    }

    /// It `may_be_envoy` unless its own calls need the envoy, as they do under another job's hooks.
    pub fn start(duties: Duties, sync: Option<&SyncUrl>, may_be_envoy: bool) -> Result<Self> {
        let Duties { store, buffers, hosts, without_rights } = duties;
        match hosts.as_ref().filter(|_| may_be_envoy) {
            Some(hosts) => hosts.stand(sync)?,
            None => sync.into_iter().try_for_each(|url| url.server().map(drop))?,
        }
        let journal = buffers.board().and_then(|own| Journal::of(&store, &own));
        let (has_board, buffers) = (buffers.board().is_some(), Arc::new(Mutex::new(buffers)));
        if has_board {
            let buffers = Arc::downgrade(&buffers);
            spawn("buffers", move || {
                sleep(BUFFER_PAUSE);
                while buffers.upgrade().map(|buffers| visit(&buffers, false)).is_some() {
                    sleep(BUFFER_PAUSE);
                }
            })?;
        }
        let chores = Arc::new(Mutex::new(Some(Chores::new(store.clone()))));
        let (shared, facts) = (chores.clone(), Facts::of(&store));
        let pause = if facts.is_on_network { NETWORK_PAUSE } else { PAUSE };
        spawn("keeper", move || {
            sleep(pause);
            // Where there can be no election, everybody keeps.
            let _office = election::wait_for_office(&format!("shunt/keep/{}", facts.keeper_name));
            while shared.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(Chores::tidy).is_some() {
                sleep(pause);
            }
        })?;
        Ok(Self { chores, buffers, journal, _hosts: hosts, _without_rights: without_rights })
    }

    /// Lands, drains and publishes what ended processes left. Returns false, having said why, if some of
    /// it could not be drained: those bytes stay in their rings, where readers find them.
    pub fn drain(&self) -> bool {
        self.journal.iter().for_each(Journal::hurry);
        visit(&self.buffers, true)
            & self.chores.lock().unwrap_or_else(PoisonError::into_inner).as_mut().is_none_or(Chores::tidy)
    }

    /// Drains for the last time, and ends the visits.
    pub fn finish(self) -> bool {
        let chores = self.chores.lock().unwrap_or_else(PoisonError::into_inner).take();
        visit(&self.buffers, true) & chores.is_none_or(|mut chores| chores.tidy())
    }
}

fn visit(buffers: &Mutex<Buffers>, is_last: bool) -> bool {
    buffers.lock().unwrap_or_else(PoisonError::into_inner).visit(is_last)
}
