//! `shunt mount`: the process that serves a mount, in the foreground or detached.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit};
use shunt_fuse::{Mount, MountOptions, Status, Unmount};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::order::{Kind, Order};
use super::{fstab, kinds, table};

pub fn run(mut order: Order) -> Result<ExitCode> {
    order.options.retain(|option| !fstab::is_for_mount(option));
    let mountpoint = table::resolve(&order.mountpoint)?;
    if order.has("remount") {
        return remount(order, &mountpoint).map(|()| ExitCode::SUCCESS);
    }
    make_room(&order, &mountpoint)?;
    let starter = if order.foreground {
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

    // Scripts send the first two to mergerfs and bindfs. The third must fail one write, not the mount.
    for harmless in [SIGUSR1, SIGUSR2, SIGXFSZ] {
        signal_hook::flag::register(harmless, Arc::default())?;
    }
    let mount = Arc::<OnceLock<Mount>>::default();
    unmount_on(Signals::new([SIGTERM, SIGINT, SIGHUP])?, mount.clone());
    let mounted = kinds::mount(&order, &mountpoint)?;
    let mount = mount.get_or_init(|| mounted);
    std::env::set_current_dir("/")?;
    notify_systemd();
    if let Some(mut starter) = starter {
        leave_the_terminal()?;
        // The starter may have been killed; the mount is good all the same.
        let _ = starter.write_all(b"!");
    }
    mount.wait().with_context(|| format!("serving {}", mountpoint.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn remount(mut order: Order, mountpoint: &Path) -> Result<()> {
    let shown = mountpoint.display();
    if !table::type_at(mountpoint)?.is_some_and(|kind| table::is_ours(mountpoint, &kind)) {
        bail!("{shown} is not a Shunt mount");
    }
    order.options.retain(|option| option.name != "remount");
    let (options, others) = MountOptions::from_list(order.options)?;
    // `mount` repeats those of /etc/fstab, so they cannot be refused.
    let fixed: Vec<_> = others.iter().map(|option| &*option.name).filter(|name| *name != "branches").collect();
    if !fixed.is_empty() && !order.is_drop_in {
        eprintln!("shunt: a remount changes only the kernel's flags, and not {}", fixed.join(", "));
    }
    shunt_fuse::remount(mountpoint, &options).with_context(|| format!("cannot remount {shown}"))
}

fn make_room(order: &Order, mountpoint: &Path) -> Result<()> {
    let (shown, Some(kind)) = (mountpoint.display(), table::type_at(mountpoint)?) else {
        return Ok(());
    };
    if order.kind == Kind::Union && kinds::is_switched_on(&order.options, "lazy-umount-mountpoint") {
        return shunt_fuse::unmount(mountpoint, Unmount::Lazily).with_context(|| format!("cannot unmount {shown}"));
    }
    match table::may_be_ours(&kind).then(|| Status::of(mountpoint)) {
        Some(Err(error)) if table::means_dead(&error) => bail!("{shown} is a dead mount; `shunt unmount` clears it"),
        // The other tools mount one on top of another.
        Some(_) if !order.is_drop_in && table::is_ours(mountpoint, &kind) => bail!("{shown} is mounted already"),
        _ => Ok(()),
    }
}

fn unmount_on(mut signals: Signals, mount: Arc<OnceLock<Mount>>) {
    /// Mounting takes no longer than this, unless it waits for branches; then there is nothing to undo.
    const PATIENCE: Duration = Duration::from_secs(5);
    const STEPS: u32 = 500;
    thread::spawn(move || {
        signals.forever().next();
        (0..STEPS).take_while(|_| mount.get().is_none()).for_each(|_| thread::sleep(PATIENCE / STEPS));
        let Some(mount) = mount.get() else { std::process::exit(1) };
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
