//! The attributes that a placeholder cannot show itself.

use alloc::string::ToString;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;

use super::LoggedFile;
use super::attach::Peek;
use crate::cluster::Chain;
use crate::control::{Control, Head, Words, notice};
use crate::error::Tolerate;
use crate::format::item::BLOCK;
use crate::format::placeholder::FileId;
use crate::store::{Area, LOCAL_HOST};
use crate::sys::{Stat, Time, proc_path};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attributes {
    pub size: u64,
    /// In units of 512 bytes: what the file would take if it were plain, roughly.
    pub blocks: u64,
    /// Takes the place of the placeholder's mtime, and of its ctime if that is earlier.
    pub modified: Option<Time>,
    /// The placeholder has one link that programs must not count.
    pub is_unlinked: bool,
}

impl Attributes {
    fn new(size: u64, stored: u64, modified: u64, notices: u64) -> Self {
        let (blocks, modified) =
            (size.min(stored).div_ceil(BLOCK) * (BLOCK / 512), (modified != 0).then_some(Time(modified)));
        Self { size, blocks, modified, is_unlinked: notices & notice::DOOMED != 0 }
    }
}

impl LoggedFile {
    pub fn size(&self) -> Result<u64> {
        self.hear_other_hosts()?;
        Ok(self.readable_head()?.size)
    }

    pub fn attributes(&self) -> Result<Attributes> {
        self.size().map(|size| self.attributes_at(size))
    }

    /// The same for a `stat` that found the placeholder. A flattening since then has kept the size.
    pub(crate) fn attributes_of_placeholder(&self) -> Result<Attributes> {
        match self.attributes() {
            Err(Error::Flattened) if self.words().padded_len.load(Acquire) != 0 => {
                Ok(self.attributes_at(self.control.head().size))
            }
            other => other,
        }
    }

    fn attributes_at(&self, size: u64) -> Attributes {
        let words = self.words();
        let staged = self.control.rows().filter(|(_, row)| row.slot.has_staged_records()).count() as u64;
        let stored = words.logged.load(Acquire) + staged * u64::from(self.control.label.ring_bytes);
        Attributes::new(size, stored, words.modified.load(Acquire), words.notices.load(Acquire))
    }

    /// The attributes of a file at rest, without attaching it. `None` if that is not enough.
    pub(crate) fn glance(area: &Area, id: FileId) -> Result<Option<Attributes>> {
        let name = id.to_string();
        if !area.site.is_network && area.has_host(LOCAL_HOST) {
            let host = area.host(false)?;
            if let Some(control) = host.files()?.open(&name, OFlags::RDONLY).tolerate(Errno::NOENT)? {
                let peek = Peek::read(&control)?;
                let [low, high] = [0, 8].map(|half| u128::from(peek.word(offset_of!(Words, head) + half)));
                let (head, notices) = (Head::from_bits(high << 64 | low), peek.word(offset_of!(Words, notices)));
                let is_whole =
                    peek.label(id).is_ok() && peek.word(offset_of!(Words, seal)) >> 32 == Control::seal_of_head(head);
                let is_current = notices & notice::SUPERSEDED == 0 && peek.loss(area, &Stat::of(&control)?).is_none();
                let (stored, modified) = (peek.word(offset_of!(Words, logged)), peek.word(offset_of!(Words, modified)));
                return Ok((is_whole && is_current).then(|| Attributes::new(head.size, stored, modified, notices)));
            }
        }
        let Some(chain) = Chain::open(area, id)? else { return Ok(None) };
        let name_in_use = area.has_host(&area.site.host_name) && area.host(true)?.live().stat(&name)?.is_some();
        if name_in_use || !chain.is_complete(area)? || !chain.writers()?.is_empty() {
            return Ok(None);
        }
        let (_, last) = chain.tip(0)?;
        Ok(Some(Attributes::new(last.size, last.logged, 0, 0)))
    }

    /// Gives `placeholder` the time of the last write, so that it is right outside Shunt too.
    /// `placeholder` may be an `O_PATH` descriptor.
    pub fn stamp(&self, placeholder: impl AsFd) -> Result<()> {
        self.stamp_with(placeholder, |time| Timespec { tv_sec: time.seconds(), tv_nsec: time.nanos().into() })
    }

    /// The same right after a change. The kernel's own time equals the ctime, and keeps its order
    /// among other files' times, which may be finer than any clock that is cheap to read.
    pub fn stamp_now(&self, placeholder: impl AsFd) -> Result<()> {
        self.stamp_with(placeholder, |_| Timespec { tv_sec: 0, tv_nsec: UTIME_NOW })
    }

    fn stamp_with(&self, placeholder: impl AsFd, time: fn(Time) -> Timespec) -> Result<()> {
        let words = self.words();
        let modified = Time(words.modified.load(Acquire));
        let is_new = self.is_new.swap(false, Relaxed);
        if modified.0 == 0 || self.control.is_private || self.is_duplicate() {
            return Ok(());
        }
        let shows_it = is_new && self.placeholder.is_some_and(|stat| stat.changed == modified);
        if !shows_it {
            let last_modification = time(modified);
            let times = Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
            rustix::fs::futimens(&placeholder, &times).or_else(|errno| match errno {
                Errno::BADF => rustix::fs::utimensat(CWD, proc_path(&placeholder).as_str(), &times, AtFlags::empty()),
                _ => Err(errno),
            })?;
        }
        words.stamped.store(modified.0, Release);
        let _ = words.modified.compare_exchange(modified.0, 0, AcqRel, Relaxed);
        Ok(())
    }
}
