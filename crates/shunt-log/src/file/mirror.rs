//! Read-only mappings and inotify watches: readers that Shunt never gets a call from.
//!
//! A mapping is served from a plain twin of the file, the mirror, which writers keep up to date
//! for as long as it is mapped. A lock on the mapped description says how long that is.

use core::sync::atomic::Ordering::AcqRel;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{LoggedFile, mirror_name};
use crate::Result;
use crate::control::{Head, notice};
use crate::error::Tolerate;
use crate::format::item::BLOCK;
use crate::sys::{Fd, Hold, Stat, proc_path, truncate, write_full};
use crate::view::{BlobReader, Pattern};

/// Bytes of the mirror that stand for locks: any mapping, and a shared one.
const MAPPED: u64 = 0;
const MAPPED_SHARED: u64 = 2;
/// Up to this size, a private mapping gets a copy in memory.
const SMALL: u64 = 4 << 20;

/// A read-only descriptor with the file's bytes, to be mapped and then dropped.
pub struct Mapping(Fd);

impl AsFd for Mapping {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl LoggedFile {
    /// What to map in the file's place. A shared mapping sees later writes on this host.
    pub fn mapping(&self, is_shared: bool) -> Result<Mapping> {
        if !self.area.is_writable || !is_shared && self.size()? <= SMALL {
            return self.copy_in_memory();
        }
        let admin = self.admin()?;
        let mirror = match self.live_mirror()? {
            Some(mirror) => mirror,
            None => {
                let mut held = self.hold_published(&admin)?;
                let (live, name) = (self.host.live(), mirror_name(self.id()));
                live.remove(&name)?;
                let (mirror, _) = live.create(&name)?;
                self.copy_to(&mirror, held.size, true).inspect_err(|_| drop(live.remove(&name)))?;
                self.words().notices.fetch_or(notice::MIRRORED, AcqRel);
                held.set(Head::OBSERVED, true);
                mirror
            }
        };
        let mapping = reopen_to_read(&mirror)?;
        mapping.0.lock(MAPPED, Hold::Shared)?;
        if is_shared {
            mapping.0.lock(MAPPED_SHARED, Hold::Shared)?;
        }
        Ok(mapping)
    }

    /// The attributes of the mirror, by which a process can find its own mappings of it.
    pub fn mirror(&self) -> Result<Option<Stat>> {
        Ok(self.live_mirror()?.map(Stat::of).transpose()?)
    }

    /// Like [`mapping`](Self::mapping), for mappings that their process will move to the plain
    /// file itself, and which therefore need not keep it from being flattened.
    pub fn movable_mapping(&self) -> Result<Mapping> {
        let mapping = reopen_to_read(&self.live_mirror()?.ok_or(Errno::NOENT)?)?;
        mapping.0.lock(MAPPED, Hold::Shared).map(|()| mapping)
    }

    fn copy_in_memory(&self) -> Result<Mapping> {
        let copy = Fd::new(rustix::fs::memfd_create(c"shunt", MemfdFlags::CLOEXEC)?);
        self.copy_to(&copy, self.size()?, false)?;
        reopen_to_read(&copy)
    }

    fn copy_to(&self, out: &Fd, size: u64, is_held: bool) -> Result<()> {
        truncate(out, size)?;
        self.copy_out(is_held, BLOCK, |offset, bytes| write_full(out, &[bytes], offset))
    }

    fn live_mirror(&self) -> Result<Option<Fd>> {
        if !self.has_notice(notice::MIRRORED) {
            return Ok(None);
        }
        match self.host.live().open(&mirror_name(self.id()), OFlags::RDWR).tolerate(Errno::NOENT)? {
            Some(mirror) if mirror.is_locked(MAPPED)? => Ok(Some(mirror)),
            _ => Ok(None),
        }
    }

    pub(super) fn is_mapped_shared(&self) -> Result<bool> {
        self.live_mirror()?.map_or(Ok(false), |mirror| mirror.is_locked(MAPPED_SHARED))
    }

    /// From now on, until nobody has the file open, [`is_watched`](Self::is_watched) tells writers
    /// to [`stamp`](Self::stamp) the placeholder after each write, which raises an inotify event.
    pub fn watch(&self) -> Result<()> {
        let admin = self.admin()?;
        self.words().notices.fetch_or(notice::WATCHED, AcqRel);
        admin.hold()?.set(Head::OBSERVED, true);
        Ok(())
    }

    pub fn is_watched(&self) -> bool {
        self.has_notice(notice::WATCHED)
    }

    /// Brings `start..end` of the mirror, and its length, up to date.
    pub(super) fn after_change(&self, start: u64, end: u64) -> Result<()> {
        if !self.has_notice(notice::MIRRORED) {
            return Ok(());
        }
        let admin = self.admin()?;
        let Some(mut held) = self
            .hold_published(&admin)
            .map(Some)
            .or_else(|error| if self.may_be_plain() { Ok(None) } else { Err(error) })?
        else {
            return Ok(());
        };
        let Some(mirror) = self.live_mirror()? else {
            self.drop_mirror()?;
            held.set(Head::OBSERVED, self.is_watched());
            return Ok(());
        };
        // What lies beyond the mirror's end is new too: a claim may have moved an append there.
        let old_len = Stat::of(&mirror)?.size;
        truncate(&mirror, held.size)?;
        let tail = if self.chain.is_some() { old_len..held.size } else { 0..0 };
        let (mut reader, mut buffer) = (BlobReader::default(), alloc::vec::Vec::new());
        for range in [start..end.min(held.size), tail] {
            for at in range.clone().step_by(SMALL as usize) {
                buffer.resize((range.end - at).min(SMALL) as usize, 0);
                self.fill(&mut reader, &Pattern::range(at, buffer.len() as u64), &mut buffer, true)?;
                write_full(&mirror, &[&buffer], at)?;
            }
        }
        Ok(())
    }

    fn drop_mirror(&self) -> Result<()> {
        self.host.live().remove(&mirror_name(self.id()))?;
        self.words().notices.fetch_and(!notice::MIRRORED, AcqRel);
        Ok(())
    }

    /// For the last user. Returns whether the mirror is still mapped.
    pub(super) fn drop_observers(&self) -> Result<bool> {
        if !self.control.head().has(Head::OBSERVED) {
            return Ok(false);
        }
        self.words().seal.store(0, core::sync::atomic::Ordering::Release);
        self.words().notices.fetch_and(!notice::WATCHED, AcqRel);
        if self.live_mirror()?.is_some() {
            return Ok(true);
        }
        self.drop_mirror()?;
        self.control.alter(self.positions()?, |head| (head.size, head.flags() & !Head::OBSERVED));
        Ok(false)
    }
}

/// So that `mprotect` cannot make a shared mapping writable.
fn reopen_to_read(fd: &Fd) -> Result<Mapping> {
    Ok(Mapping(Fd::new(rustix::fs::open(proc_path(fd).as_str(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)))
}
