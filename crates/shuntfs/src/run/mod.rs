//! `shunt run`.
//!
//! It is two processes. The one that the user started is the front: it stands for the command,
//! passes signals on, and ends when and how the command does. Its child, the minder, starts the
//! command and stays until the last of its descendants has gone, as their keeper and supervisor.

mod command;
mod front;
mod library;
mod minder;
mod roll_call;
mod service;
mod signals;
mod spawn;
mod stats;
mod supervisor;
mod untouched;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use shunt_log::admin::{Facts, UserArea};
use shunt_log::{Sharing, Store};
use shunt_logfs::SyncUrl;
use shunt_logfs::stores::{self, warn};

pub use self::command::{is_hooked, launch};

/// The status when Shunt itself fails, as with `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

/// Run a command; it writes the same ordinary files under STORE, sooner
#[derive(clap::Args)]
#[command(after_help = "Examples:
  shunt run /scratch/job -- mpirun -n 64 ./simulate
  srun shunt run /scratch/job -- ./simulate")]
pub struct Arguments {
    /// Any directory; it is created if need be
    store: PathBuf,
    /// Speed up only the files that match: by name, or by path from STORE if GLOB has a slash [repeatable]
    #[arg(long, value_name = "GLOB")]
    only: Vec<OsString>,
    /// Keep new files as a log per writer, behind a placeholder that only Shunt reads
    #[arg(long)]
    keep_logs: bool,
    /// Buffer every file from its first write, without waiting for evidence. For tests and benchmarks
    #[arg(long)]
    eager: bool,
    /// At the end, make the logged files plain that the command wrote; one that is busy is left to its last writer
    #[arg(long)]
    flatten: bool,
    /// Carry the hosts' messages through Valkey or Redis, where they cannot reach each other
    #[arg(long, value_name = "URL", env = SyncUrl::VARIABLE, hide_env_values = true)]
    sync: Option<SyncUrl>,
    /// At the end, show what was saved, how each file was written, and whether it was buffered and why; summed over ranks
    #[arg(long)]
    stats: bool,
    /// Write that report to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// For a program that a launcher has started: the name of the run above that launcher.
    #[arg(long, hide = true)]
    below: Option<String>,
    /// What that program was called.
    #[arg(long, hide = true)]
    argv0: Option<OsString>,
    /// It is one of several nodes' ranks.
    #[arg(long, hide = true)]
    roll_call: bool,
    /// Tells this run from all others.
    #[arg(skip = format!("{:032x}", fastrand::u128(..)))]
    name: String,
    /// For `--flatten`: the store's directory, whatever the command does to its path.
    #[arg(skip)]
    held: OnceLock<OwnedFd>,
}

impl Arguments {
    fn open_store(&self) -> Result<Arc<Store>> {
        if self.keep_logs { stores::open_for_work(&self.store) } else { stores::open_for_plain_files(&self.store) }
    }

    fn wants_stats(&self) -> bool {
        self.stats || self.stats_json.is_some()
    }

    /// Where the ranks of a launcher under this command meet, and find the address of `--sync`.
    fn launch_directory(&self, store: &Store) -> Option<PathBuf> {
        let area = UserArea::open(store, rustix::process::geteuid().as_raw()).ok()?;
        Some(OsString::from_vec(area.launch_path(self.below.as_ref().unwrap_or(&self.name))).into())
    }

    /// Whether files may be buffered or logged: not while some ranks of the launch are outside Shunt.
    fn may_keep_writes(&self, store: &Store) -> Result<bool> {
        let (facts, launch) = (Facts::of(store), launch());
        if facts.sharing == Sharing::Unknown && !self.keep_logs && launch.as_ref().is_none_or(|launch| launch.rank == 0)
        {
            let why = "Shunt does not know how its file system treats several hosts, so files stay plain, with or without --sync";
            warn(format_args!("{}: {why}; --keep-logs works there", stores::path_of(store).display()));
        }
        let call = launch.filter(|_| self.roll_call && facts.is_shared).zip(self.launch_directory(store));
        let are_all_in =
            call.map(|(launch, directory)| roll_call::are_all_under_shunt(&directory, &launch, &facts.host_name));
        are_all_in.unwrap_or(Ok(true)).context("cannot find the other ranks")
    }

    /// Its failure comes again when the store is opened.
    fn hold_store(&self) {
        if self.flatten && std::fs::create_dir_all(&self.store).is_ok() {
            let _ = rustix::fs::open(&self.store, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .map(|it| self.held.set(it));
        }
    }

    fn flatten_written(&self, is_last_time: bool) -> Result<()> {
        let root = self.held.get().and_then(|held| shunt_log::path_of(held).ok());
        // The command may have removed the store.
        match root
            .map(|root| PathBuf::from(OsString::from_vec(root)))
            .filter(|root| stores::roots_of(root).next() == Some(root))
        {
            Some(root) => crate::tools::flatten_written(
                &*stores::open_for_work(&root)?,
                &self.name,
                self.sync.as_ref(),
                is_last_time,
            ),
            None => Ok(()),
        }
    }
}

pub fn run(arguments: Arguments) -> ! {
    let front::End { mut status, has_started, is_minder_staying } = front::run(&arguments).unwrap_or_else(|error| {
        warn(format_args!("{error:#}"));
        front::End { status: exit_status(OWN_FAILURE), has_started: false, is_minder_staying: false }
    });
    if has_started && let Err(error) = arguments.flatten_written(!is_minder_staying) {
        warn(format_args!("{error:#}"));
        status = unless_failed(status);
    }
    match status.code() {
        Some(code) => signals::exit(code as u8),
        None => signals::die_of(status.signal().unwrap_or(libc::SIGKILL)),
    }
}

fn exit_status(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

/// The status after a failure of Shunt's. The command's own failure says more.
fn unless_failed(status: ExitStatus) -> ExitStatus {
    if status.success() { exit_status(OWN_FAILURE) } else { status }
}
