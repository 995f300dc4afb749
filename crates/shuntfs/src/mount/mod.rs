//! The commands that start, inspect and end mounts.

mod daemon;
mod drop_in;
mod fstab;
mod kinds;
mod order;
mod stats;
mod table;
mod unmount;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use shunt_fuse::RawOption;

use drop_in::Tool;
pub use fstab::translate_arguments;
use order::{Kind, Order};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Mount a file system, and return once it answers
    #[command(after_help = include_str!("help.txt"))]
    Mount(MountArguments),

    /// Mount a union from mergerfs's command line, with its defaults
    #[command(after_help = Tool::Mergerfs.help())]
    Mergerfs(drop_in::Arguments),

    /// Mount a directory with other owners and modes from bindfs's command line, with its defaults
    #[command(after_help = Tool::Bindfs.help())]
    Bindfs(drop_in::Arguments),

    /// Log what is done in a directory, from LoggedFS's command line and in its format
    #[command(after_help = Tool::Loggedfs.help())]
    Loggedfs(drop_in::Arguments),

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

impl MountArguments {
    fn into_order(self) -> anyhow::Result<Order> {
        let Self { kind, source, mountpoint, foreground, options } = self;
        let mut options = options.iter().flat_map(|list| RawOption::split(list)).collect();
        if kind == Kind::Union {
            options = kinds::expand_config_files(options)?;
            // A file that is shared with mergerfs may name it too.
            options.retain(|option| option.name != "mountpoint");
        }
        Ok(Order { kind, source, mountpoint, foreground, options, is_drop_in: false })
    }
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let stand_in = |tool: Tool, arguments| tool.order(arguments)?.map_or(Ok(ExitCode::SUCCESS), daemon::run);
    match command {
        Command::Mount(arguments) => daemon::run(arguments.into_order()?),
        Command::Mergerfs(arguments) => stand_in(Tool::Mergerfs, arguments),
        Command::Bindfs(arguments) => stand_in(Tool::Bindfs, arguments),
        Command::Loggedfs(arguments) => stand_in(Tool::Loggedfs, arguments),
        Command::Unmount { mountpoint, force } => unmount::run(&mountpoint, force).map(|()| ExitCode::SUCCESS),
        Command::Stats { mountpoint, json, command } => stats::run(&mountpoint, json, &command),
    }
}
