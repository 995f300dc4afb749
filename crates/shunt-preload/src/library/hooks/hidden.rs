//! A store that looks empty can be removed or replaced, although it still has its hidden `.shunt`.

use rustix::io::Errno;
use shunt_log::admin::dissolve;
use shunt_log::path_of;

use crate::library::process::job::job;
use crate::library::process::state::{Process, hold};
use crate::library::process::{minder, section};
use crate::library::runtime::call::{Call, Name, Reply};
use crate::protocol::config::Guard;

pub fn rmdir(call: &Call, directory: Result<Name<'_>, Errno>) -> Reply {
    let Ok(directory) = directory else { return Ok(None) };
    match call.perform() {
        Err(errno) if is_not_empty(errno) => section::enter(|process| empty_and_repeat(process, call, directory)),
        outcome => outcome,
    }
    .map(Some)
}

/// For sections only: makes a call that puts a directory in the place of `target`.
pub fn replace(process: &Process, call: &Call, target: Name<'_>) -> Result<usize, Errno> {
    match call.perform() {
        Err(errno) if is_not_empty(errno) => empty_and_repeat(process, call, target),
        outcome => outcome,
    }
}

fn empty_and_repeat(process: &Process, call: &Call, directory: Name<'_>) -> Result<usize, Errno> {
    make_empty(process, directory);
    call.perform()
}

/// POSIX allows either.
fn is_not_empty(errno: Errno) -> bool {
    matches!(errno, Errno::NOTEMPTY | Errno::EXIST)
}

/// Removes `.shunt`, if that is all that the directory has. What stands in the way is told to the user.
fn make_empty(process: &Process, directory: Name<'_>) {
    let Ok((root, held)) = hold(directory).and_then(|held| Ok((path_of(&held)?, held))) else { return };
    let own = job().config.stores.iter().find(|store| store.path == root);
    let prepare = || match own {
        // NFS keeps the names of the files that keepers have open.
        Some(store) if store.keeps_logs || store.hosts.as_ref().is_some_and(|it| it.guard == Guard::Everything) => {
            Err(shunt_log::Error::Explained(Errno::BUSY, "the job needs it".into()))
        }
        _ => process.land_everything(true),
    };
    if let Err(error) = dissolve(&root, prepare) {
        minder::warn_about(held, format_args!("its hidden .shunt cannot be removed: {error}"));
    }
}
