//! Sends a file system's invalidations to the kernel.

use std::ffi::OsStr;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::{INodeNo, Notifier};
use parking_lot::RwLock;
use shunt_vfs::{Ino, Invalidator};

use crate::workers::outside_request;

#[derive(Default)]
pub(crate) struct Kernel {
    /// Only while mounted, so that a file system which keeps this does not keep the device open.
    notifier: RwLock<Option<Notifier>>,
    contents_epoch: AtomicU64,
}

impl Kernel {
    pub(crate) fn connect(&self, notifier: Option<Notifier>) {
        *self.notifier.write() = notifier;
    }

    /// Changes whenever some contents are invalidated.
    pub(crate) fn contents_epoch(&self) -> u64 {
        self.contents_epoch.load(Ordering::Acquire)
    }

    fn notifier(&self) -> Option<Notifier> {
        self.notifier.read().clone()
    }
}

fn report(outcome: io::Result<()>) {
    if let Err(error) = outcome {
        tracing::debug!("an invalidation was not taken: {error}");
    }
}

impl Invalidator for Kernel {
    fn attributes(&self, ino: Ino) {
        if let Some(notifier) = self.notifier() {
            report(notifier.inval_inode(INodeNo(ino), -1, 0));
        }
    }

    fn contents(&self, ino: Ino) {
        self.contents_epoch.fetch_add(1, Ordering::Release);
        if let Some(notifier) = self.notifier() {
            outside_request(move || report(notifier.inval_inode(INodeNo(ino), 0, 0)));
        }
    }

    fn name(&self, parent: Ino, name: &OsStr) {
        if let Some(notifier) = self.notifier() {
            let name = name.to_owned();
            outside_request(move || report(notifier.inval_entry(INodeNo(parent), &name)));
        }
    }

    fn all_names(&self) -> bool {
        self.notifier().is_none_or(|notifier| notifier.inc_epoch().is_ok())
    }
}
