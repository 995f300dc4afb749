//! `shunt unmount`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};
use shunt_fuse::{Status, Unmount};

use super::{drop_in, table};

/// Our daemon may have logs to drain. Another program may serve the mount and never exit.
const OUR_DAEMON_SECONDS: i64 = 60;
const OTHER_DAEMON_SECONDS: i64 = 2;

pub fn run(mountpoint: &Path, force: bool) -> Result<()> {
    let mountpoint = &table::resolve(mountpoint)?;
    let shown = mountpoint.display();
    match table::type_at(mountpoint)? {
        None => bail!("{shown} is not mounted"),
        Some(other) if !(force && table::may_be_ours(&other) || table::is_ours(mountpoint, &other)) => {
            bail!("{shown} is not a Shunt mount, but {other}")
        }
        Some(_) => {}
    }
    let (daemon, how) = match (!force).then(|| Status::of(mountpoint)) {
        None => (None, Unmount::Forcibly),
        Some(Ok(status)) => (Daemon::find(status.pid), Unmount::IfIdle),
        Some(Err(error)) if table::means_dead(&error) => {
            eprintln!("shunt: the daemon of {shown} is dead; clearing the mount");
            (None, Unmount::Lazily)
        }
        // Root may unmount what it may not look into.
        Some(Err(_)) => (None, Unmount::IfIdle),
    };
    match unmount_patiently(mountpoint, how) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            bail!("{shown} is in use; close its files, or use --force")
        }
        outcome => outcome.with_context(|| format!("cannot unmount {shown}"))?,
    }
    if let Some(daemon) = daemon
        && !daemon.wait()
        && daemon.is_ours
    {
        bail!("{shown} is unmounted, but its daemon still runs: it may be mounted elsewhere too");
    }
    Ok(())
}

/// A passing `df`, or a daemon that is still starting its workers, holds the mount for a moment.
fn unmount_patiently(mountpoint: &Path, how: Unmount) -> io::Result<()> {
    for _ in 0..25 {
        match shunt_fuse::unmount(mountpoint, how) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

struct Daemon {
    process: OwnedFd,
    is_ours: bool,
}

impl Daemon {
    fn find(pid: u32) -> Option<Self> {
        let process = rustix::process::pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        Some(Self {
            process,
            is_ours: name == "shunt\n" || name.starts_with("mount.") || drop_in::NAMES.contains(&name.trim_end()),
        })
    }

    /// False if it is still there.
    fn wait(&self) -> bool {
        let tv_sec = if self.is_ours { OUR_DAEMON_SECONDS } else { OTHER_DAEMON_SECONDS };
        let mut exit = [PollFd::new(&self.process, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut exit, Some(&Timespec { tv_sec, tv_nsec: 0 }))) == Ok(1)
    }
}
