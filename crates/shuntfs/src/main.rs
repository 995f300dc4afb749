//! The `shunt` command.

mod bench;
#[allow(dead_code)]
mod keeper;
mod mount;
mod run;
mod sites;
#[allow(dead_code)]
mod stores;
#[allow(dead_code, unused_imports)]
mod tools;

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
    Run(run::Arguments),
    #[command(flatten)]
    Mount(mount::Command),
    #[command(flatten)]
    Tools(tools::Command),
    /// Measure what Shunt gains on a file system
    #[command(subcommand)]
    Bench(bench::Command),
    #[command(hide = true)]
    Sites(sites::Arguments),
}

fn main() -> ExitCode {
    let arguments = mount::translate_helper_arguments(std::env::args_os().collect());
    keeper::hide_passwords_in_arguments();
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run(arguments) => run::run(arguments),
        Command::Sites(arguments) => sites::run(&arguments),
        Command::Mount(command) => mount::run(command),
        Command::Tools(command) => tools::run(command),
        Command::Bench(command) => bench::run(command),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("shunt: {error:#}");
        ExitCode::FAILURE
    })
}
