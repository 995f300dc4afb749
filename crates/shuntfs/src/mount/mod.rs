//! The commands that start, inspect and end mounts.

mod daemon;
mod fstab;
mod kinds;
mod stats;
mod table;
mod unmount;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

pub use fstab::translate_helper_arguments;
use kinds::Kind;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Mount a file system, and return once it answers
    #[command(after_help = include_str!("help.txt"))]
    Mount(MountArguments),

    /// Flush a mount, unmount it and wait for its daemon; also clears a dead mount
    #[command(alias = "umount", after_help = "Example:\n  shunt unmount /mnt/pool")]
    Unmount {
        /// Where it is mounted
        mountpoint: PathBuf,
        /// Even if it is in use, or its daemon does not answer
        #[arg(short, long)]
        force: bool,
    },

    /// Show the requests that have reached a mount's daemon, by opcode
    #[command(after_help = "Examples:\n  shunt stats /mnt/pool\n  shunt stats /mnt/pool -- ls -lR /mnt/pool")]
    Stats {
        /// Where it is mounted
        mountpoint: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Run this, and count only the requests made meanwhile
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
pub struct MountArguments {
    /// The file system to serve
    kind: Kind,
    /// The directory to serve; for a union, its branches as A:B:…
    source: OsString,
    /// The directory to mount it on
    mountpoint: PathBuf,
    /// Stay in the foreground until unmounted
    #[arg(short, long)]
    foreground: bool,
    /// Options, separated by commas
    #[arg(short, value_name = "OPTIONS")]
    options: Vec<OsString>,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Mount(arguments) => daemon::run(&arguments),
        Command::Unmount { mountpoint, force } => unmount::run(&mountpoint, force).map(|()| ExitCode::SUCCESS),
        Command::Stats { mountpoint, json, command } => stats::run(&mountpoint, json, &command),
    }
}
