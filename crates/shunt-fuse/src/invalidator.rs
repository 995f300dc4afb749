//! Tells the kernel's caches what has changed.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use shunt_vfs::{Ino, Invalidator};

use crate::kernel::device::Device;
use crate::kernel::reply::{HEADER_SIZE, Reply};
use crate::serving::desk::outside_request;

const FORGET_INODE: i32 = 2;
const FORGET_NAME: i32 = 3;
const STORE: i32 = 4;
const FORGET_ALL_NAMES: i32 = 8;

pub(crate) struct Kernel {
    /// Only while mounted, so that a file system which keeps this does not keep the device open.
    device: RwLock<Option<Arc<Device>>>,
    contents_epoch: AtomicU64,
}

impl Kernel {
    pub(crate) fn new(device: Arc<Device>) -> Self {
        Self { device: RwLock::new(Some(device)), contents_epoch: AtomicU64::new(0) }
    }

    pub(crate) fn disconnect(&self) {
        *self.device.write() = None;
    }

    /// Changes whenever some contents are invalidated.
    pub(crate) fn contents_epoch(&self) -> u64 {
        self.contents_epoch.load(Ordering::Acquire)
    }

    /// Puts `data` into the page cache.
    pub(crate) fn store(&self, ino: Ino, offset: u64, data: &[u8]) {
        if let Some(device) = self.device() {
            notify(&device, STORE, data.len(), |message| {
                message.u64(ino).u64(offset).u32(data.len() as u32).zeros(4).bytes(data);
            });
        }
    }

    fn device(&self) -> Option<Arc<Device>> {
        self.device.read().clone()
    }
}

/// False if the kernel does not take it, as when it holds no such inode.
fn notify(device: &Device, code: i32, extra_length: usize, fill: impl FnOnce(&mut Reply)) -> bool {
    let mut buffer = vec![0; HEADER_SIZE + 24 + extra_length];
    let mut message = Reply::new(&mut buffer);
    fill(&mut message);
    device.send(message.into_notification(code)).is_ok()
}

/// Forgets the attributes, and the bytes from `offset` on unless it is negative.
fn forget_inode(device: &Device, ino: Ino, offset: i64) {
    notify(device, FORGET_INODE, 0, |message| _ = message.u64(ino).u64(offset as u64).u64(0));
}

impl Invalidator for Kernel {
    fn attributes(&self, ino: Ino) {
        if let Some(device) = self.device() {
            forget_inode(&device, ino, -1);
        }
    }

    fn contents(&self, ino: Ino) {
        self.contents_epoch.fetch_add(1, Ordering::Release);
        if let Some(device) = self.device() {
            outside_request(move || forget_inode(&device, ino, 0));
        }
    }

    fn name(&self, parent: Ino, name: &OsStr) {
        if let Some(device) = self.device() {
            let name = name.as_encoded_bytes().to_owned();
            outside_request(move || {
                notify(&device, FORGET_NAME, name.len(), |message| {
                    message.u64(parent).u32(name.len() as u32).zeros(4).bytes(&name).zeros(1);
                });
            });
        }
    }

    fn all_names(&self) -> bool {
        self.device().is_none_or(|device| notify(&device, FORGET_ALL_NAMES, 0, |_| {}))
    }
}
