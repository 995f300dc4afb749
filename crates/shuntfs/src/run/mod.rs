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
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use shunt_logfs::SyncUrl;
use shunt_logfs::stores::{self, warn};

/// The status when Shunt itself fails, as with `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

/// Run a command; the files that it creates under STORE get a log per writer
#[derive(clap::Args)]
#[command(after_help = "Examples:
  shunt run /scratch/job -- mpirun -n 64 ./simulate
  srun shunt run /scratch/job --only '*.h5' --stats -- ./simulate")]
pub struct Arguments {
    /// Any directory; it is created if need be
    store: PathBuf,
    /// Log only new files that match: by name, or by path from STORE if GLOB has a slash [repeatable]
    #[arg(long, value_name = "GLOB")]
    only: Vec<OsString>,
    /// At the end, make the files plain that the command wrote; one that is busy is left to its last writer
    #[arg(long)]
    flatten: bool,
    /// Let reads see what other hosts have not closed yet, through Redis or Valkey
    #[arg(long, value_name = "URL", env = SyncUrl::VARIABLE, hide_env_values = true)]
    sync: Option<SyncUrl>,
    /// At the end, show what was logged and which files stayed plain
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
    fn flatten_written(&self, is_last_time: bool) -> Result<()> {
        if self.flatten {
            crate::tools::flatten_written(&*stores::open_for_work(&self.store)?, &self.name, is_last_time)
        } else {
            Ok(())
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
