//! Telling `--stats` of the files in a store that are written, and counting for each.

use alloc::format;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use shunt_log::{crc32c, monotonic_nanos, path_of};

use super::descriptors::{self, Kind};
use super::job::{self, job};
use super::{locate, minder, section, usage};
use crate::library::runtime::call::{Name, borrow};
use crate::protocol::stats::{Row, Tally};
use crate::protocol::{Message, NO_EVIDENCE, printable};

#[inline]
pub fn is_wanted() -> bool {
    job().config.stats.is_some()
}

fn row(number: u32) -> Option<&'static Row> {
    job::stats()?.rows.get(number as usize)
}

#[inline]
fn row_of(fd: i32) -> Option<&'static Row> {
    row(usage::if_used(fd)?.course.row()?)
}

/// Before a write. Without an `offset`, it is at the position.
pub fn count_write(fd: i32, offset: Option<u64>, len: u64) {
    let Some(course) = usage::of(fd).map(|usage| &usage.course) else { return };
    if !course.has_begun() {
        let (stat, flags) = (Name::of(borrow(fd)).cached_stat(), rustix::fs::fcntl_getfl(borrow(fd)));
        let is_inside =
            stat.is_ok_and(|stat| stat.is_regular() && stat.links > 0 && !locate::is_file_outside(fd, &stat));
        let row = is_inside.then(|| section::enter(|_| Ok(announce(borrow(fd)))).ok().flatten()).flatten();
        let appends = flags.is_ok_and(|flags| flags.contains(OFlags::APPEND));
        course.begin(row, appends, offset.unwrap_or(course.position.load(Relaxed)));
    }
    row_of(fd).inspect(|row| course.count_write(row, offset, len));
}

#[inline(always)]
pub fn count_buffered(fd: i32) {
    if is_wanted() {
        row_of(fd).inspect(|row| _ = row.get(Tally::Buffered).fetch_add(1, Relaxed));
    }
}

/// For sections only: runs `land`, and counts its time for the file of `base`.
pub fn time_landing<T>(base: BorrowedFd<'_>, land: impl FnOnce() -> T) -> T {
    let Some(row) = is_wanted().then(|| row_of(base.as_raw_fd()).or_else(|| row(announce(base)?))).flatten() else {
        return land();
    };
    let (began, outcome) = (monotonic_nanos(), land());
    row.get(Tally::LandingNanos).fetch_add(monotonic_nanos() - began, Relaxed);
    outcome
}

/// For sections only. Returns this process's row for the file.
fn announce(file: BorrowedFd<'_>) -> Option<u32> {
    let path = path_of(file).ok()?;
    let (kind, why) = match job().config.store_holding(&path)? {
        _ if descriptors::kind(file.as_raw_fd()) == Kind::Logged => (Message::LoggedFile, "--keep-logs"),
        store if store.wants(&path) => (Message::PlainFile, NO_EVIDENCE),
        _ => (Message::PlainFile, "it does not match --only"),
    };
    job::start_counting();
    let process = rustix::process::getpid().as_raw_pid() as u64;
    let found = job::stats()?.row_for(u64::from(crc32c(&path)) << 32 ^ process << 1 ^ (path.len() as u64) << 23);
    let new = found.filter(|&(_, is_new)| is_new).map(|(number, _)| format!("{number}"));
    if new.is_some() || found.is_none() {
        minder::tell(kind, format_args!("{}\0{why}\0{}", printable(&path), new.unwrap_or_default()));
    }
    found.map(|(number, _)| number)
}

/// For sections only: says why a file stays plain, if `fd` can write it.
#[cold]
pub fn explain_plain(fd: i32, why: &str) -> Option<()> {
    let (fd, path) = (borrow(fd), path_of(borrow(fd)).ok()?);
    job().config.store_holding(&path).filter(|store| store.wants(&path))?;
    rustix::fs::fcntl_getfl(fd).ok().filter(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))?;
    minder::note_plain(fd, why);
    Some(())
}
