//! The `shunt` command.

mod bench;
mod manual;
mod mount;
mod run;
mod tools;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use shunt_preload::decoder;

/// User-space file systems at kernel speed
#[derive(Parser)]
#[command(
    name = "shunt",
    version,
    after_help = "Examples:
  shunt run /scratch/job -- mpirun -n 64 ./simulate
  shunt flatten /scratch/job
  shunt mount union /mnt/disk1:/mnt/disk2 /mnt/pool"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    #[command(flatten)]
    Mount(mount::Command),
    #[command(flatten)]
    Tools(tools::Command),
    /// Measure what Shunt gains on a file system
    #[command(subcommand, after_help = "Example:\n  shunt bench checkpoint /scratch")]
    Bench(bench::Command),
    #[command(flatten)]
    Manual(manual::Command),
    #[command(hide = true)]
    Sites {
        offset: u64,
        cache: PathBuf,
        hooked: Vec<u32>,
    },
}

/// Describing the other commands would delay each job.
#[derive(Parser)]
enum RunOnly {
    Run(run::Arguments),
}

/// The progress bars' only use of the system's maths library. Each library that is loaded delays each job.
#[allow(unsafe_code)]
// SAFETY: it has the C function's type and meaning.
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}

fn main() -> ExitCode {
    perform().unwrap_or_else(|error| {
        eprintln!("shunt: {error:#}");
        ExitCode::FAILURE
    })
}

fn perform() -> anyhow::Result<ExitCode> {
    let is_subcommand = |word: &OsStr| {
        word.to_str().is_some_and(|word| word == "help" || word == "umount" || Command::has_subcommand(word))
    };
    let arguments = mount::translate_arguments(std::env::args_os().collect(), is_subcommand)?;
    shunt_logfs::hide_passwords_in_arguments();
    let command = match RunOnly::try_parse_from(&arguments) {
        Ok(RunOnly::Run(arguments)) => Command::Run(arguments),
        Err(_) => Cli::parse_from(arguments).command,
    };
    match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Sites { offset, cache, hooked } => decoder::run(offset, &hooked, &cache).map(|()| ExitCode::SUCCESS),
        Command::Mount(command) => mount::run(command),
        Command::Tools(command) => tools::run(command),
        Command::Bench(command) => bench::run(command),
        Command::Manual(command) => manual::run(command, Cli::command()),
    }
}
