//! Making writes durable.

use super::classify::{on_logged, on_names};
use crate::library::process::job::job;
use crate::library::runtime::call::{Call, Name, Reply};

pub fn fsync(call: &Call) -> Reply {
    on_logged(call.int(0), |file, base| file.sync(base).map(|()| 0))
}

/// `sync` and `syncfs` cover every process's writes, and those in rings are in no log yet.
pub fn sync(_call: &Call) -> Reply {
    for (store, root) in job().config.stores.iter().zip(&job().roots) {
        let root = Name { dir: rustix::fs::CWD, path: root, follows: true };
        // The kernel's own sync reports no file's errors either.
        let _ = on_names(&[root], |process| process.stores.at(&store.path)?.sync());
    }
    Ok(None)
}
