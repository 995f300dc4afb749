//! The life of a mount.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use fuser::{Config, MountOption, Session, SessionACL};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;
use rustix::process::Resource;
use shunt_vfs::{FileSystem, Invalidator, Policy};

use crate::door::{Door, Shared};
use crate::workers::Workers;
use crate::{MountOptions, Status, Unmount};

/// How long a forced unmount waits for a connection that it could not cut.
const PATIENCE: Duration = Duration::from_secs(2);

/// A mounted file system. Dropping it is [`force_unmount`](Self::force_unmount).
pub struct Mount {
    mountpoint: PathBuf,
    device: Device,
    shared: Arc<Shared>,
    end: Arc<End>,
}

type Device = (u32, u32);

/// How serving ended, once it has.
#[derive(Default)]
struct End {
    outcome: Mutex<Option<Result<(), String>>>,
    reached: Condvar,
}

/// Mounts `file_system` on the directory `mountpoint`, and returns once the kernel has been
/// answered. It is served by threads of its own until it is unmounted, by anyone.
pub fn mount<F: FileSystem>(
    file_system: Arc<F>,
    mountpoint: impl AsRef<Path>,
    options: &MountOptions,
) -> io::Result<Mount> {
    let mountpoint = mountpoint.as_ref().canonicalize()?;
    if !mountpoint.metadata()?.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let door = Door::new(file_system.clone(), options);
    let (shared, workers) = (door.shared.clone(), door.workers.clone());
    let config = config(options, &door.policy);
    let session = Session::new(door, &mountpoint, &config)?;
    let device = device_at(&mountpoint)?;
    grow_descriptor_table(&session);
    workers.watch.set_device(session.as_fd().try_clone_to_owned().ok());
    shared.kernel.connect(Some(session.notifier()));
    file_system.mounted(shared.kernel.clone());

    let end = Arc::new(End::default());
    let serve = {
        let (kernel, workers, end) = (shared.kernel.clone(), workers.clone(), end.clone());
        move || {
            let serve = std::panic::AssertUnwindSafe(move || {
                let outcome = session.run();
                workers.watch.set_device(None);
                kernel.connect(None);
                file_system.unmounted();
                outcome.map_err(|error| error.to_string())
            });
            let outcome = std::panic::catch_unwind(serve);
            *end.outcome.lock() = Some(outcome.unwrap_or(Err("the file system panicked".into())));
            end.reached.notify_all();
        }
    };
    thread::Builder::new().name("shunt-mount".into()).spawn(serve)?;
    let mount = Mount { mountpoint, device, shared, end };
    greet(&mount, &workers, options.workers)?;
    Ok(mount)
}

/// Once there are threads, each doubling of the table stalls all opens for an RCU grace period.
fn grow_descriptor_table(any: impl AsFd) {
    const ROOM: u64 = 8192;
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(ROOM);
    let _ = rustix::io::fcntl_dupfd_cloexec(any, limit.min(ROOM) as i32 - 1);
}

/// Sends each worker a first request. That shows that the mount answers, and lets them park, or
/// else the first callers would each meet a cold thread.
fn greet(mount: &Mount, workers: &Workers, count: usize) -> io::Result<()> {
    let greeter = &mount.shared.greeter;
    greeter.store(rustix::thread::gettid().as_raw_pid() as u32, Ordering::Relaxed);
    let mut calls = (0..count * 4).take_while(|_| workers.enlisted() < count);
    let outcome = calls.try_for_each(|_| rustix::fs::statfs(&mount.mountpoint).map(drop));
    greeter.store(0, Ordering::Relaxed);
    Ok(outcome?)
}

fn config(options: &MountOptions, policy: &Policy) -> Config {
    let mut config = Config::default();
    config.n_threads = Some(options.workers.max(1));
    config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
    config.mount_options = vec![
        MountOption::FSName(options.source.clone()),
        // fuser passes `Subtype` to fusermount3 only; this spelling reaches the kernel too.
        MountOption::CUSTOM("subtype=shunt".into()),
    ];
    let flags = [
        (MountOption::DefaultPermissions, policy.check_permissions),
        (MountOption::RO, options.read_only),
        (MountOption::Suid, options.suid),
        (MountOption::Dev, options.devices),
        (MountOption::NoExec, !options.exec),
        (MountOption::NoAtime, !options.atime),
    ];
    config.mount_options.extend(flags.into_iter().filter_map(|(flag, set)| set.then_some(flag)));
    config
}

/// The device of whatever is mounted at `path`, without a request to it.
fn device_at(path: &Path) -> io::Result<Device> {
    let status = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((status.stx_dev_major, status.stx_dev_minor))
}

impl Mount {
    /// Where it is mounted, as an absolute path without links.
    pub fn mountpoint(&self) -> &Path {
        &self.mountpoint
    }

    /// The same that [`FileSystem::mounted`] was given.
    pub fn invalidator(&self) -> Arc<dyn Invalidator> {
        self.shared.kernel.clone()
    }

    /// How many requests have reached user space, by opcode: `lookup`, `open` and so on.
    pub fn requests(&self) -> BTreeMap<&'static str, u64> {
        self.shared.requests.snapshot()
    }

    /// The requests, and the features that the kernel has granted.
    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// Waits until it has been unmounted and [`FileSystem::unmounted`] has returned.
    pub fn wait(&self) -> io::Result<()> {
        let mut outcome = self.end.outcome.lock();
        self.end.reached.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.clone().unwrap_or(Ok(())).map_err(io::Error::other)
    }

    /// Unmounts and [`wait`](Self::wait)s, or fails with `EBUSY` and stays mounted.
    pub fn unmount(&self) -> io::Result<()> {
        self.detach(Unmount::IfIdle)?;
        self.wait()
    }

    /// Unmounts even if it is in use: those who use it get `ENOTCONN`. A user who may not cut the
    /// connection gets `EBUSY`; the mount is then detached, and served until they let go.
    pub fn force_unmount(&self) -> io::Result<()> {
        // Cutting the connection would lose what mappings have not yet written back.
        if self.detach(Unmount::IfIdle).is_err() {
            self.detach(Unmount::Forcibly)?;
        }
        let mut outcome = self.end.outcome.lock();
        let waited = self.end.reached.wait_while_for(&mut outcome, |outcome| outcome.is_none(), PATIENCE);
        drop(outcome);
        if waited.timed_out() {
            return Err(Errno::BUSY.into());
        }
        self.wait()
    }

    fn detach(&self, how: Unmount) -> io::Result<()> {
        // Someone else may have unmounted it, and mounted something else there.
        let ended = self.end.outcome.lock().is_some();
        if ended || device_at(&self.mountpoint).is_ok_and(|device| device != self.device) {
            return Ok(());
        }
        crate::unmount(&self.mountpoint, how)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.force_unmount() {
            tracing::warn!("unmounting {}: {error}", self.mountpoint.display());
        }
    }
}
