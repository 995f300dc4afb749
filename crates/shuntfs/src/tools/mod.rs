//! The commands that read, convert and check what is in a store.

mod altered;
mod cat;
mod check;
mod compact;
mod doctor;
mod files;
mod flatten;
mod hosts;
mod import_plfs;
mod info;
mod job;
mod rescue;
mod strays;

use std::path::PathBuf;
use std::process::ExitCode;

pub use flatten::flatten_written;
use job::Job;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the bytes of files, logged or plain
    #[command(after_help = "Example:\n  shunt cat store/checkpoint | sha256sum")]
    Cat {
        /// The files to print, one after another
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print zeros in place of damaged bytes, and go on; the exit status still tells
        #[arg(long)]
        salvage: bool,
    },

    /// Show a logged file's size, writers, space used and index size
    #[command(after_help = "Examples:\n  shunt info store/checkpoint\n  shunt info --json store | jq .stored_bytes")]
    Info {
        /// Files, or directories to search for logged files
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Print one JSON object a file
        #[arg(long)]
        json: bool,
    },

    /// Make logged files plain, in place, so that they can be read without Shunt
    #[command(after_help = "Examples:\n  shunt flatten store/checkpoint\n  shunt flatten store")]
    Flatten {
        /// Files, or directories to search for logged files
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The store that these placeholders were moved out of
        #[arg(long, value_name = "STORE")]
        from: Option<PathBuf>,
    },

    /// Give back the space of overwritten bytes; the files stay logged
    #[command(after_help = "Example:\n  shunt compact store")]
    Compact {
        /// Files, or directories to search for logged files
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },

    /// Verify every checksum, and find logs that have no file; fails if anything is damaged
    #[command(after_help = "Examples:\n  shunt check store\n  shunt check --repair store")]
    Check(check::Arguments),

    /// Copy what PLFS 2.x wrote, in shared-file or file-per-process mode, into a store
    #[command(after_help = "Example:\n  shunt import-plfs /lustre/vol1/.plfs /lustre/vol2/.plfs /lustre/store")]
    ImportPlfs {
        /// Each of the PLFS mount's backends, or one container
        #[arg(required = true, value_name = "BACKEND")]
        backends: Vec<PathBuf>,
        /// A directory in a store, or one that is to become a store
        destination: PathBuf,
    },

    /// Show which fast paths this kernel, user and file system allow, and how to get the rest
    #[command(after_help = "Examples:\n  shunt doctor /scratch\n  srun shunt doctor /scratch/job")]
    Doctor {
        /// A store, or a directory on the file system to test
        #[arg(default_value = ".")]
        path: PathBuf,
    },
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Cat { files, salvage } => Job::run(|job| cat::run(job, &files, salvage)),
        Command::Info { paths, json } => Job::run(|job| info::run(job, &paths, json)),
        Command::Flatten { paths, from } => Job::run_with_cleanup(|job| flatten::run(job, &paths, from.as_deref())),
        Command::Compact { paths } => Job::run_with_cleanup(|job| compact::run(job, &paths)),
        Command::Check(arguments) => Job::run_with_cleanup(|job| check::run(job, &arguments)),
        Command::ImportPlfs { backends, destination } => {
            Job::run_with_cleanup(|job| import_plfs::run(job, &backends, &destination))
        }
        Command::Doctor { path } => Job::run(|job| doctor::run(job, &path)),
    }
}
