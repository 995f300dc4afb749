//! The keeper: it drains what dead or idle writers left, and frees the logs of unlinked files.
//!
//! Every `shunt run` and `log` mount starts one. Of a user's keepers on one store and host, one
//! works and the others sleep until it ends. No file depends on a keeper to read rightly, and two
//! that work at once do no harm.

mod chores;
mod election;
mod sync;
mod thread;

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use shunt_log::Store;
use shunt_log::admin::Facts;

use self::chores::Chores;
pub use self::sync::{SyncUrl, hide_passwords_in_arguments};
use self::thread::spawn;

/// A writer that adds nothing between two visits counts as idle.
const PAUSE: Duration = Duration::from_secs(1);
/// There each visit asks a metadata server, which all hosts share.
const NETWORK_PAUSE: Duration = Duration::from_secs(5);

/// Looks after one store from a thread of its own.
pub struct Keeper {
    /// `None` once the keeper has finished.
    chores: Arc<Mutex<Option<Chores>>>,
}

impl Keeper {
    /// Without `sync`, this starts a thread and touches no file for the first second.
    /// With it, the processes that are to benefit open the store with `Options::is_synced`.
    pub fn start(store: Arc<Store>, sync: Option<SyncUrl>) -> Result<Self> {
        sync.iter().try_for_each(|url| sync::start(store.clone(), url))?;
        let chores = Arc::new(Mutex::new(Some(Chores::new(store.clone()))));
        let (shared, facts) = (chores.clone(), Facts::of(&store));
        let pause = if facts.is_on_network { NETWORK_PAUSE } else { PAUSE };
        spawn("keeper", move || {
            sleep(pause);
            // Where there can be no election, everybody keeps.
            let _office = election::wait_for_office(&facts.keeper_address);
            while shared.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(Chores::tidy).is_some() {
                sleep(pause);
            }
        })?;
        Ok(Self { chores })
    }

    /// Drains and publishes what ended processes left. Returns false, having said why, if some of
    /// it could not be drained: those bytes stay in their rings, where readers find them.
    pub fn drain(&self) -> bool {
        self.chores.lock().unwrap_or_else(PoisonError::into_inner).as_mut().is_none_or(Chores::tidy)
    }

    /// Drains for the last time, and ends the visits.
    pub fn finish(self) -> bool {
        let chores = self.chores.lock().unwrap_or_else(PoisonError::into_inner).take();
        chores.is_none_or(|mut chores| chores.tidy())
    }
}
