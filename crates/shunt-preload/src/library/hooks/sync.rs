//! Making writes durable.

use super::classify::on_logged;
use crate::library::process::job::job;
use crate::library::process::section;
use crate::library::runtime::call::{Call, Reply, borrow};

pub fn fsync(call: &Call) -> Reply {
    on_logged(call.int(0), |_, description| description.sync(borrow(call.int(0))).map(|()| Some(0)))
}

/// `sync` and `syncfs` cover every process's writes, and those in rings are in no log yet.
pub fn sync(_call: &Call) -> Reply {
    section::enter(|process| {
        for store in job().config.stores.iter().filter_map(|store| process.stores.at(&store.path).ok()) {
            // The kernel's own sync reports no file's errors either.
            let _ = store.sync_busy_files(rustix::process::geteuid().as_raw());
        }
        Ok(None)
    })
}
