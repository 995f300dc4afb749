//! Telling `--stats` of the plain files in a store that are written.

use rustix::fs::OFlags;
use shunt_log::{Stat, path_of};

use super::descriptors::{self, Kind};
use super::job::job;
use super::{locate, minder, section};
use crate::library::runtime::call::borrow;
use crate::protocol::NO_EVIDENCE;

/// Before the first write through a descriptor that is [`Kind::Unwritten`].
#[inline]
pub fn note_write(fd: i32) {
    descriptors::mark(fd, Kind::Plain);
    if job().config.stats.is_some()
        && Stat::of(borrow(fd)).is_ok_and(|stat| stat.links > 0 && !locate::is_file_outside(fd, &stat))
    {
        let _ = section::enter(|_| Ok(report(fd, NO_EVIDENCE)));
    }
}

/// For sections only.
#[cold]
pub fn report(fd: i32, why: &str) -> Option<()> {
    let (fd, path) = (borrow(fd), path_of(borrow(fd)).ok()?);
    let store = job().config.store_holding(&path)?;
    rustix::fs::fcntl_getfl(fd).ok().filter(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))?;
    minder::note_plain(fd, if store.wants(&path) { why } else { "it does not match --only" });
    Some(())
}
