//! `shunt stats`.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use shunt_fuse::Status;

use super::table;

pub fn run(mountpoint: &Path, json: bool, command: &[OsString]) -> Result<ExitCode> {
    let mut status = read(mountpoint)?;
    let mut exit_code = ExitCode::SUCCESS;
    if let [program, arguments @ ..] = command {
        let exit = Command::new(program).args(arguments).status();
        let exit = exit.with_context(|| format!("cannot run {}", program.display()))?;
        exit_code = exit.code().map_or(ExitCode::FAILURE, |code| (code as u8).into());
        let before = std::mem::replace(&mut status, read(mountpoint)?);
        for (name, count) in &mut status.requests {
            *count = count.saturating_sub(before.requests.get(name).copied().unwrap_or(0));
        }
    }
    let text = if json { status.to_json() + "\n" } else { as_table(&status) };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(exit_code)
}

fn read(mountpoint: &Path) -> Result<Status> {
    let shown = mountpoint.display();
    match Status::of(mountpoint) {
        Err(error) if table::means_dead(&error) => {
            bail!("the daemon of {shown} is dead; `shunt unmount` clears the mount")
        }
        Err(error) if table::means_foreign(&error) => {
            bail!("{shown} is not a Shunt mount")
        }
        outcome => outcome.with_context(|| shown.to_string()),
    }
}

fn as_table(status: &Status) -> String {
    let mut rows: Vec<_> = status.requests.iter().map(|(name, count)| (name.as_str(), *count)).collect();
    rows.retain(|(_, count)| *count > 0);
    rows.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    rows.push(("total", status.requests.values().sum()));
    let mut text = format!("daemon: {}\nfeatures: {}\n", status.pid, status.features.join(" "));
    for (name, count) in rows {
        let _ = writeln!(text, "{name:<16}{count:>12}");
    }
    text
}
