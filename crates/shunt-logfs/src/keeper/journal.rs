//! CephFS's journal. A call can wait for another host's change to reach it, which by itself takes up to five seconds.
//!
//! Hosts that end together change the same few directories, and would meet that several times in a row.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use shunt_log::admin::Facts;
use shunt_log::{Sharing, Store};

use crate::thread::spawn;

/// Most jobs have ended before the first of these pauses has.
const PAUSES_MILLIS: [u64; 10] = [100, 100, 100, 200, 200, 400, 400, 800, 800, 800];

pub struct Journal(Arc<File>);

impl Journal {
    /// `own` is a directory that only this host uses. `None` on other file systems.
    pub fn of(store: &Store, own: &[u8]) -> Option<Self> {
        let is_cephfs = Facts::of(store).sharing == Sharing::LosesAppends;
        Some(Self(is_cephfs.then(|| File::open(OsStr::from_bytes(own)))?.ok()?.into()))
    }

    /// Has it written out now and then during the next seconds, by syncing a change of no consequence.
    pub fn hurry(&self) {
        let own = self.0.clone();
        let _ = spawn("journal", move || {
            for pause in PAUSES_MILLIS {
                std::thread::sleep(Duration::from_millis(pause));
                let _ = own.set_modified(SystemTime::now()).and_then(|()| own.sync_all());
            }
        });
    }
}
