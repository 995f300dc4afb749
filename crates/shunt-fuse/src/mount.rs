//! The life of a mount.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;
use rustix::process::Resource;
use shunt_vfs::{FileSystem, Invalidator};

use crate::door::{Door, Shared};
use crate::kernel::attach::attach;
use crate::negotiate::{is_withheld, negotiate};
use crate::serving::workers::Workers;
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
    let policy = file_system.policy();
    let (connection, auto_unmount) = attach(&mountpoint, options, policy.check_permissions)?;
    let connection = Arc::new(connection);
    let undo = |_: &io::Error| _ = crate::unmount(&mountpoint, Unmount::Forcibly);
    let granted = negotiate(&connection, &policy, options).inspect_err(undo)?;
    let device = device_at(&mountpoint).inspect_err(undo)?;
    grow_descriptor_table(&connection);

    let door = Arc::new(Door::new(file_system.clone(), policy, options, granted, &connection));
    let shared = door.shared.clone();
    // Those who wait for a lock start a thread.
    let wants_escorts = options.escorts && !policy.locks && !is_withheld("escorts");
    let workers = Workers::new(connection, door.clone(), options.workers, wants_escorts);
    shared.has_escorts.get_or_init(|| workers.has_escorts());
    file_system.mounted(shared.kernel.clone());

    let end = Arc::new(End::default());
    let serve = {
        let end = end.clone();
        move || {
            let serve = std::panic::AssertUnwindSafe(move || {
                let outcome = workers.serve();
                door.close();
                file_system.unmounted();
                drop(auto_unmount);
                outcome.map_err(|error| error.to_string())
            });
            let outcome = std::panic::catch_unwind(serve);
            *end.outcome.lock() = Some(outcome.unwrap_or(Err("the file system panicked".into())));
            end.reached.notify_all();
        }
    };
    thread::Builder::new().name("shunt-mount".into()).spawn(serve).inspect_err(undo)?;
    Ok(Mount { mountpoint, device, shared, end })
}

/// Once there are threads, each doubling of the table stalls all opens for an RCU grace period.
fn grow_descriptor_table(any: impl AsFd) {
    const ROOM: u64 = 8192;
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(ROOM);
    let _ = rustix::io::fcntl_dupfd_cloexec(any, limit.min(ROOM) as i32 - 1);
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
        self.shared.counts.snapshot()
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
