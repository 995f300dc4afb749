//! `shunt run`.
//!
//! It is two processes. The one that the user started is the front: it stands for the command,
//! passes signals on, and ends when and how the command does. Its child, the minder, starts the
//! command and stays until the last of its descendants has gone, as their keeper and supervisor.

mod command;
mod front;
mod library;
mod minder;
mod report;
mod service;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use shunt_log::Store;
use shunt_log::admin::Facts;
use shunt_logfs::SyncUrl;
use shunt_logfs::stores::{self, warn};
use shunt_preload::protocol::config::Logs;

/// The status when Shunt itself fails, as with `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

/// Run a command; it writes the same ordinary files under STORE, sooner
#[derive(clap::Args)]
#[command(after_help = "Examples:
  shunt run /scratch/job -- mpirun -n 64 ./simulate
  srun shunt run /scratch/job --keep-logs --flatten --only '*.h5' -- ./simulate")]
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
    /// Let reads see what other hosts have not closed yet, through Redis or Valkey
    #[arg(long, value_name = "URL", env = SyncUrl::VARIABLE, hide_env_values = true)]
    sync: Option<SyncUrl>,
    /// At the end, show what was saved, and for each file whether it was buffered and why
    #[arg(long)]
    stats: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// Tells this run from all others.
    #[arg(skip = format!("{:032x}", fastrand::u128(..)))]
    name: String,
}

impl Arguments {
    /// Where the file system itself would lose what two hosts write, logs stand in until the job ends.
    fn logs(&self, store: &Store) -> Logs {
        match Facts::of(store) {
            facts if self.keep_logs || facts.loses_shared_writes => Logs::All,
            facts if facts.loses_shared_appends => Logs::Appending,
            _ => Logs::None,
        }
    }

    fn flattens(&self, store: &Store) -> bool {
        self.flatten || !self.keep_logs && self.logs(store) != Logs::None
    }

    fn flatten_written(&self, is_last_time: bool) -> Result<()> {
        // The command may have removed the store.
        let root = self.store.canonicalize().unwrap_or_default();
        match Store::open(root.as_os_str().as_bytes(), Default::default()) {
            Ok(store) if self.flattens(&store) => {
                crate::tools::flatten_written(&*stores::open_for_work(&root)?, &self.name, is_last_time)
            }
            _ => Ok(()),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (mut status, is_minder_staying) = front::run(&arguments).unwrap_or_else(|error| {
        warn(format_args!("{error:#}"));
        (exit_status(OWN_FAILURE), false)
    });
    if status != exit_status(OWN_FAILURE)
        && let Err(error) = arguments.flatten_written(!is_minder_staying)
    {
        warn(format_args!("{error:#}"));
        status = unless_failed(status);
    }
    Ok(status
        .code()
        .map_or_else(|| signals::die_of(status.signal().unwrap_or(libc::SIGKILL)), |code| (code as u8).into()))
}

fn exit_status(code: u8) -> ExitStatus {
    ExitStatus::from_raw(i32::from(code) << 8)
}

/// The status after a failure of Shunt's. The command's own failure says more.
fn unless_failed(status: ExitStatus) -> ExitStatus {
    if status.success() { exit_status(OWN_FAILURE) } else { status }
}
