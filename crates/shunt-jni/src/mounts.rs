//! The live mounts, which Java names by number so that it never holds a pointer.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use shunt_fuse::{Mount, MountOptions};

use crate::file_system::JavaFileSystem;
use crate::policy::{Nature, policy};
use crate::upcall::Bridge;

static MOUNTS: Mutex<BTreeMap<i64, Arc<Mount>>> = Mutex::new(BTreeMap::new());
static LAST_ID: AtomicI64 = AtomicI64::new(0);

fn mounts() -> MutexGuard<'static, BTreeMap<i64, Arc<Mount>>> {
    MOUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn mount(bridge: Bridge, mountpoint: &Path, options: &OsStr, nature: Nature) -> io::Result<i64> {
    // Fails from the second mount on, when there is a subscriber already.
    let _ = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).try_init();
    let (mut options, others) = MountOptions::parse(options).map_err(io::Error::other)?;
    let policy = policy(&mut options, &others, nature).map_err(io::Error::other)?;
    let file_system = Arc::new(JavaFileSystem::new(bridge, options.cache, policy));
    let mount = shunt_fuse::mount(file_system, mountpoint, &options)?;
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
    mounts().insert(id, Arc::new(mount));
    Ok(id)
}

pub(crate) fn get(id: i64) -> Option<Arc<Mount>> {
    mounts().get(&id).cloned()
}

/// After a failure the mount is still known, so that this can be tried again.
pub(crate) fn unmount(id: i64) -> io::Result<()> {
    if let Some(mount) = get(id) {
        mount.force_unmount()?;
        mounts().remove(&id);
    }
    Ok(())
}
