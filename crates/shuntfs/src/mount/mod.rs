//! The commands that start, inspect and end mounts.

use std::ffi::OsString;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

/// Rewrites the arguments that `mount -t fuse.shunt` passes into a `shunt mount` command line.
pub fn translate_helper_arguments(arguments: Vec<OsString>) -> Vec<OsString> {
    arguments
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}
