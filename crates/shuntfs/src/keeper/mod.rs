//! The keeper: it drains what dead or idle writers left, and frees the logs of unlinked files.
//!
//! Every `shunt run` and `log` mount starts one. Of a user's keepers on one store and host, one
//! works and the others sleep until it ends. No file depends on a keeper to read rightly, and two
//! that work at once do no harm.

mod chores;
mod election;
mod sync;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use shunt_log::Store;

use self::chores::Chores;
pub use self::sync::{SyncUrl, hide_passwords_in_arguments};
use crate::stores;

/// A writer that adds nothing between two visits counts as idle.
const BUSY_PAUSE: Duration = Duration::from_secs(1);
const IDLE_PAUSE: Duration = Duration::from_secs(3);
/// How long `shunt keep` stays after it last saw a file being written.
const LINGER: Duration = Duration::from_secs(5);

pub struct Keeper {
    store: Arc<Store>,
    sync: Option<SyncUrl>,
    /// `None` once the keeper has finished.
    chores: Arc<Mutex<Option<Chores>>>,
}

impl Keeper {
    /// Without `sync`, this starts a thread and touches no file for the first second.
    /// With it, the processes that are to benefit open the store with `Options::is_synced`.
    pub fn start(store: Arc<Store>, sync: Option<SyncUrl>) -> Result<Self> {
        sync.iter().try_for_each(|url| sync::start(store.clone(), url))?;
        let chores = Arc::new(Mutex::new(Some(Chores::new(store.clone()))));
        let (shared, address) = (chores.clone(), store.keeper_address(false));
        spawn("keeper", move || {
            thread::sleep(BUSY_PAUSE);
            // Where there can be no election, everybody keeps.
            let _office = election::wait_for_office(&address);
            loop {
                let is_busy = shared.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(Chores::visit);
                let Some(is_busy) = is_busy else { return };
                thread::sleep(if is_busy { BUSY_PAUSE } else { IDLE_PAUSE });
            }
        })?;
        Ok(Self { store, sync, chores })
    }

    /// Drains and publishes what ended processes left. Returns false, having said why, if some of
    /// it could not be drained: those bytes stay in their rings, where readers find them.
    pub fn finish(self) -> bool {
        let chores = self.chores.lock().unwrap_or_else(PoisonError::into_inner).take();
        chores.is_none_or(Chores::finish)
    }

    /// Starts a detached `shunt keep`, for processes that will outlive this one.
    #[expect(dead_code, reason = "for `shunt run`")]
    pub fn leave_successor(&self) -> Result<()> {
        let mut command = std::process::Command::new("/proc/self/exe");
        command.arg0("shunt").arg("keep").arg(stores::path_of(&self.store)).current_dir("/").process_group(0);
        command.env_remove("LD_PRELOAD").env_remove(SyncUrl::VARIABLE);
        command.envs(self.sync.iter().map(|url| (SyncUrl::VARIABLE, url.as_given())));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(drop).context("cannot start a keeper")
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    store: PathBuf,
    #[arg(long, env = SyncUrl::VARIABLE, hide_env_values = true)]
    sync: Option<SyncUrl>,
}

/// `shunt keep`: a keeper with no job of its own, which ends when the store is idle.
pub fn run(arguments: Arguments) -> Result<ExitCode> {
    close_inherited_descriptors()?;
    let store = Arc::new(stores::open_containing(&arguments.store)?);
    let keeper = Keeper::start(store.clone(), arguments.sync)?;
    let mut last_busy = Instant::now();
    while last_busy.elapsed() < LINGER {
        thread::sleep(BUSY_PAUSE);
        if chores::is_busy(&store) {
            last_busy = Instant::now();
        }
    }
    Ok(if keeper.finish() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// An inherited lock or pipe would be held for as long as the keeper lives.
#[allow(unsafe_code)]
fn close_inherited_descriptors() -> Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(number) };
    }
    Ok(())
}

/// Starts a thread that takes no signals, which are the main thread's to pass on.
#[allow(unsafe_code)]
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: a signal set is plain bits, and each call gets pointers to sets that outlive it.
    let spawned = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        spawned
    };
    spawned.map(drop).context("cannot start the keeper")
}
