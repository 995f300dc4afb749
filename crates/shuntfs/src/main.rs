//! The `shunt` command.

mod mount;
#[allow(dead_code)]
mod stores;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// User-space file systems at kernel speed
#[derive(Parser)]
#[command(name = "shunt", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Mount(mount::Command),
}

fn main() -> ExitCode {
    let arguments = mount::translate_helper_arguments(std::env::args_os().collect());
    let outcome = match Cli::parse_from(arguments).command {
        Command::Mount(command) => mount::run(command),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("shunt: {error:#}");
        ExitCode::FAILURE
    })
}
