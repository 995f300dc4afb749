//! `shunt mount`: the process that serves a mount, in the foreground or detached.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit};
use shunt_fuse::{Mount, Status};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{MountArguments, kinds, table};

pub fn run(arguments: &MountArguments) -> Result<ExitCode> {
    let mountpoint = table::resolve(&arguments.mountpoint)?;
    check_vacant(&mountpoint)?;
    let starter = if arguments.foreground {
        None
    } else {
        match detach()? {
            Side::Starter(exit_code) => return Ok(exit_code),
            Side::Daemon(starter) => Some(starter),
        }
    };
    let _ = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).without_time().try_init();
    // Each file that a program has open in the mount is one of ours.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let mount = Arc::new(kinds::mount(arguments, &mountpoint)?);
    std::env::set_current_dir("/")?;
    notify_systemd();
    if let Some(mut starter) = starter {
        leave_the_terminal()?;
        // The starter may have been killed; the mount is good all the same.
        let _ = starter.write_all(b"!");
    }
    unmount_on(signals, mount.clone());
    mount.wait().with_context(|| format!("serving {}", mountpoint.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn check_vacant(mountpoint: &Path) -> Result<()> {
    let shown = mountpoint.display();
    if table::type_at(mountpoint)?.as_deref() != Some(table::OUR_TYPE) {
        return Ok(());
    }
    match Status::of(mountpoint) {
        Err(error) if table::means_dead(&error) => {
            bail!("{shown} is a dead mount; `shunt unmount` clears it")
        }
        _ => bail!("{shown} is mounted already"),
    }
}

fn unmount_on(mut signals: Signals, mount: Arc<Mount>) {
    thread::spawn(move || {
        signals.forever().next();
        if let Err(error) = mount.force_unmount() {
            // Our exit is what cuts off those who still use a detached mount.
            let detached = error.kind() == io::ErrorKind::ResourceBusy;
            tracing::warn!("unmounting {}: {error}", mount.mountpoint().display());
            std::process::exit(if detached { 0 } else { 1 });
        }
    });
}

enum Side {
    /// The daemon has mounted, or has said why not.
    Starter(ExitCode),
    /// A byte to this pipe says that the mount answers.
    Daemon(PipeWriter),
}

#[allow(unsafe_code)]
fn detach() -> Result<Side> {
    let (mut news, starter) = io::pipe()?;
    // SAFETY: no other thread has been started, so the child may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).context("cannot start the daemon"),
        0 => {
            drop(news);
            rustix::process::setsid()?;
            // An inherited lock or pipe would be held for as long as the mount lives.
            let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
            let inherited: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
            for number in inherited.into_iter().filter(|number| *number > 2 && *number != starter.as_raw_fd()) {
                // SAFETY: nothing in this process owns a descriptor yet, apart from those left out.
                unsafe { libc::close(number) };
            }
            Ok(Side::Daemon(starter))
        }
        daemon => {
            drop(starter);
            if news.read_exact(&mut [0]).is_ok() {
                return Ok(Side::Starter(ExitCode::SUCCESS));
            }
            let daemon = rustix::process::Pid::from_raw(daemon);
            let ended = rustix::process::waitpid(daemon, rustix::process::WaitOptions::empty())?;
            match ended.and_then(|(_, status)| status.terminating_signal()) {
                Some(signal) => bail!("the daemon died of signal {signal}"),
                None => Ok(Side::Starter(ExitCode::FAILURE)),
            }
        }
    }
}

/// From here on, what is written to standard error goes to the system log.
#[allow(unsafe_code)]
fn leave_the_terminal() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let (messages, standard_error) = io::pipe()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(standard_error)?;
    thread::spawn(move || {
        for line in BufReader::new(messages).split(b'\n').map_while(Result::ok).flat_map(CString::new) {
            // SAFETY: the format takes one string, and both end in a zero byte.
            unsafe { libc::syslog(libc::LOG_DAEMON | libc::LOG_WARNING, c"%s".as_ptr(), line.as_ptr()) };
        }
    });
    Ok(())
}

/// For a service of `Type=notify`.
fn notify_systemd() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let address = match name.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&name),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address)) {
        tracing::warn!("cannot tell systemd that the mount answers: {error}");
    }
}
