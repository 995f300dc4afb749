//! Read-only mappings: filling the twin, and keeping it up to date.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::Errno;

use super::reader::Reader;
use super::twin::{self, MAPPED, MAPPED_SHARED};
use super::view::Pattern;
use crate::Result;
use crate::format::control::{Words, notice};
use crate::format::head::Head;
use crate::format::item::BLOCK;
use crate::layout::{BlobReader, twin_name};
use crate::order::Control;
use crate::sys::{Fd, LockMode, SharedRegions, Stat, Tolerate, reopen, truncate, write_full};

/// The most that an update of the twin copies at once.
const STEP: u64 = 4 << 20;
/// How many descriptors an update of the twin may have open at once.
const DESCRIPTORS: usize = 6;

/// A read-only descriptor with the file's bytes, to be mapped and then dropped. The mapping
/// sees later writes on this host, and other hosts' from the next call of this.
pub fn open(reader: &Reader, is_shared: bool) -> Result<Fd> {
    let (control, publisher) = (&reader.pending.control, &reader.pending.publisher);
    if !control.area.is_writable {
        let copy = Fd::new(rustix::fs::memfd_create(c"shunt", MemfdFlags::CLOEXEC)?);
        return copy_to(reader, &copy, reader.size()?, false).and_then(|()| reopen_locked(&copy, &[]));
    }
    let upkeep = publisher.upkeep()?;
    let Words { claims, twinned_claims, .. } = control.words();
    let twin = match twin::open(control)? {
        Some(twin) if twinned_claims.load(Acquire) == claims.load(Acquire) => twin,
        Some(twin) => {
            let pause = publisher.pause(&upkeep)?;
            refill(reader, &twin, pause.size, 0..pause.size)?;
            twinned_claims.store(claims.load(Acquire), Release);
            twin
        }
        None => {
            let (mut pause, live, name) = (publisher.pause(&upkeep)?, control.host.live(), twin_name(control.id()));
            live.remove(&name)?;
            let (twin, _) = live.create(&name)?;
            copy_to(reader, &twin, pause.size, true).inspect_err(|_| drop(live.remove(&name)))?;
            twinned_claims.store(claims.load(Acquire), Release);
            control.set_notice(notice::TWINNED, true);
            pause.set(Head::OBSERVED, true);
            twin
        }
    };
    reopen_locked(&twin, if is_shared { &[MAPPED, MAPPED_SHARED] } else { &[MAPPED] })
}

fn copy_to(reader: &Reader, out: &Fd, size: u64, is_paused: bool) -> Result<()> {
    truncate(out, size)?;
    reader.copy_out(is_paused, BLOCK, |offset, bytes| write_full(out, &[bytes], offset))
}

/// Only to read, so that `mprotect` cannot make a shared mapping writable.
fn reopen_locked(fd: &Fd, locks: &[u64]) -> Result<Fd> {
    let fd = Fd::new(reopen(fd, OFlags::RDONLY)?);
    locks.iter().try_for_each(|&byte| fd.lock(byte, LockMode::Shared)).map(|()| fd)
}

/// Before a change that cannot be made twice: fails now if [`update`] would lack descriptors.
pub fn expect_update(control: &Control) -> Result<()> {
    let count = if control.has_notice(notice::TWINNED) { DESCRIPTORS } else { 0 };
    let spare = (0..count).map(|_| rustix::io::fcntl_dupfd_cloexec(control.host.live(), 0));
    Ok(spare.collect::<core::result::Result<alloc::vec::Vec<_>, _>>().map(drop)?)
}

/// After a change: brings that range of the twin, and its length, up to date.
pub fn update(reader: &Reader, changed: Range<u64>) -> Result<()> {
    let (control, publisher) = (&reader.pending.control, &reader.pending.publisher);
    if !control.has_notice(notice::TWINNED) {
        return Ok(());
    }
    let Some(upkeep) = publisher.upkeep().tolerate(Errno::RESTART)? else { return Ok(()) };
    let Some(mut pause) = publisher.pause(&upkeep).tolerate(Errno::RESTART)? else { return Ok(()) };
    let Some(twin) = twin::open(control)? else {
        return twin::remove(control).map(|()| pause.set(Head::OBSERVED, control.has_notice(notice::WATCHED)));
    };
    refill(reader, &twin, pause.size, changed)
}

/// While writers are paused.
fn refill(reader: &Reader, twin: &Fd, size: u64, changed: Range<u64>) -> Result<()> {
    // What lies beyond the twin's end is new too: a claim may have moved an append there.
    let end = if reader.pending.control.host.is_shared { Stat::of(twin)?.size.min(size) } else { size };
    truncate(twin, size)?;
    let (mut blobs, mut buffer) = (BlobReader::default(), alloc::vec::Vec::new());
    for range in [changed.start..changed.end.min(end), end..size] {
        for at in range.clone().step_by(STEP as usize) {
            buffer.resize((range.end - at).min(STEP) as usize, 0);
            reader.fill(&mut blobs, &Pattern::range(at, buffer.len() as u64), &mut buffer, true)?;
            write_full(twin, &[&buffer], at)?;
        }
    }
    Ok(())
}

/// Runs `flatten`, and moves this process's shared mappings from the twin to `base`. They would
/// otherwise keep the file from being flattened.
pub fn move_during<T>(reader: &Reader, base: BorrowedFd<'_>, flatten: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(twin) = twin::open(&reader.pending.control)? else { return flatten() };
    let regions = SharedRegions::of(&twin_name(reader.pending.control.id()), Stat::of(&twin)?.identity.inode)?;
    if regions.is_empty() {
        return flatten();
    }
    regions.move_to(reopen_locked(&twin, &[MAPPED])?)?;
    let outcome = flatten();
    match outcome {
        // Through an `O_PATH` descriptor, nothing can be mapped.
        Ok(_) => regions.move_to(base).or_else(|_| regions.move_to(reopen(base, OFlags::RDONLY)?.as_fd())),
        Err(_) => regions.move_to(open(reader, true)?),
    }
    .and(outcome)
}
