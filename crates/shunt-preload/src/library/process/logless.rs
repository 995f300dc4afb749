//! Directories that hold no logged file. On a network, a look at each name before it goes would cost a third as much again.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
use shunt_log::{Store, monotonic_nanos, path_of, split};

use super::job::job;
use super::state::Process;
use super::{locate, section};
use crate::library::runtime::call::Name;

/// So many questions in a row pay for a look at the directory.
const RUN: u64 = 16;
/// Its outcome holds for about a second.
const PERIOD_BITS: u32 = 30;
const IS_LOGLESS: u64 = 0xff;

/// The last directory and period that were asked about, and in the lowest byte how often, or [`IS_LOGLESS`].
static LAST: AtomicU64 = AtomicU64::new(0);

/// True only for a process that keeps asking about names in one directory of a store on a network.
pub fn is_in_logless_directory(name: Name<'_>) -> bool {
    let by_descriptor = || Name::of(name.dir).cached_stat().ok().map(|stat| stat.identity.inode);
    let Some(directory) = name.hash_of_directory(by_descriptor) else { return false };
    let key = locate::hash([directory, monotonic_nanos() >> PERIOD_BITS].into_iter()) & !IS_LOGLESS;
    let state = match LAST.load(Relaxed) ^ key {
        IS_LOGLESS => return true,
        RUN if section::enter(|process| Ok(has_no_logs(process, name))) == Ok(true) => IS_LOGLESS,
        count @ ..IS_LOGLESS => (count + 1).min(RUN + 1),
        _ => 1,
    };
    LAST.store(key | state, Relaxed);
    state == IS_LOGLESS
}

/// A link may lead out of the job's stores, and another store may lie inside one.
fn has_no_logs(process: &Process, name: Name<'_>) -> bool {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let path = || rustix::fs::openat(name.dir, split(name.path.to_bytes()).0, flags, Mode::empty()).and_then(path_of);
    let is_on_network = |root: &[u8]| {
        job().shared.iter().any(|store| store.is_on_network && job().config.stores[store.index].path == root)
    };
    !process.may_meet_logs() && path().is_ok_and(|path| Store::roots_of(&path).next().is_some_and(is_on_network))
}
