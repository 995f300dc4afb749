//! The control file: the words that a host's processes share for one logged file.
//!
//! While anything has it mapped, it is exact. After a power loss it is only a hint, and the
//! logs' own frames decide.
//!
//! An idle file can do without its descriptor. The mapping keeps the description, and so the shared
//! locks, alive. Whoever holds any other lock also holds the descriptor, which then stays open.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use crate::format::control::{FIRST_PAGE_ROWS, LogState, MAX_ROWS, PAGE, Row, WORDS_AT, Words, lock, row_at};
use crate::format::head::Head;
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::format::wire::digest;
use crate::layout::{Area, HostDir, Tuning};
use crate::rights::Rights;
use crate::sys::{Fd, Identity, LockMode, Map, Stat, Tolerate};
use crate::{Error, Result};

pub struct Control {
    /// Where it lies.
    pub area: Arc<Area>,
    pub host: Arc<HostDir>,
    pub label: Label,
    /// On a store that cannot be written, changes stay in this process.
    pub is_private: bool,
    map: Map,
    descriptor: Mutex<Descriptor>,
    is_writer: AtomicBool,
}

enum Descriptor {
    Open(Arc<Fd>),
    /// With the file that it was on.
    Closed(Identity),
}

impl Control {
    pub fn map(area: &Arc<Area>, host: &Arc<HostDir>, fd: Fd, label: Label) -> Result<Arc<Self>> {
        let is_private = !area.is_writable && !host.is_shared;
        let map = Map::new(&fd, 0, row_at(MAX_ROWS), is_private)?;
        let (area, host, descriptor) = (area.clone(), host.clone(), Mutex::new(Descriptor::Open(Arc::new(fd.keep()))));
        Ok(Arc::new(Self { area, host, label, is_private, map, descriptor, is_writer: false.into() }))
    }

    /// The descriptor that has this process's locks. It stays open while the result lives.
    pub fn fd(&self) -> Result<Arc<Fd>> {
        let mut descriptor = self.descriptor.lock();
        let fd = match *descriptor {
            Descriptor::Open(ref fd) => return Ok(fd.clone()),
            Descriptor::Closed(file) => Arc::new(self.open_again(file)?.keep()),
        };
        *descriptor = Descriptor::Open(fd.clone());
        Ok(fd)
    }

    /// The new description gets its locks before the old one goes, so nobody takes this process for dead.
    fn open_again(&self, file: Identity) -> Result<Fd> {
        let fd = match self.host.files()?.open(&self.id().to_string(), OFlags::RDWR).tolerate(Errno::NOENT)? {
            Some(fd) if Stat::of(&fd)?.identity.matches(file) => fd,
            _ if self.is_gone() => return Err(Error::OVERTAKEN),
            _ => return Err(Error::explained(Errno::STALE, "its logs were removed while it was open")),
        };
        fd.lock(lock::USERS, LockMode::Shared)?;
        if self.is_writer.load(Acquire) {
            fd.lock(lock::WRITERS, LockMode::Shared)?;
        }
        self.map.move_to(&fd).map(|()| fd)
    }

    pub fn can_close_descriptor(&self) -> bool {
        !self.is_private && !self.host.is_shared && self.area.root.maps_keep_locks()
    }

    /// For a file that is attached. Returns false if the descriptor is in use.
    pub fn close_descriptor(&self) -> bool {
        debug_assert!(self.can_close_descriptor());
        let mut descriptor = self.descriptor.lock();
        if let Descriptor::Open(fd) = &*descriptor
            && Arc::strong_count(fd) == 1
            && let Ok(stat) = Stat::of(&**fd)
        {
            *descriptor = Descriptor::Closed(stat.identity);
        }
        matches!(*descriptor, Descriptor::Closed(_))
    }

    /// Takes the writers' lock of a one-host file, for as long as it is attached.
    pub fn join_writers(&self) -> Result<()> {
        let fd = self.fd()?;
        fd.lock(lock::WRITERS, LockMode::Shared).map(|()| self.is_writer.store(true, Release))
    }

    pub fn id(&self) -> FileId {
        self.label.file
    }

    /// Present if other hosts may use the file, and this process can ask them.
    #[inline(always)]
    pub fn rights(&self) -> Option<&Rights> {
        self.host.is_shared.then(|| self.area.root.rights.get().map(|rights| &**rights)).flatten()
    }

    pub fn tuning(&self) -> &Tuning {
        &self.area.root.options.tuning
    }

    #[inline]
    pub fn head(&self) -> Head {
        Head::from_bits(self.words().head.load(Acquire))
    }

    /// Whether a flattening has reached its last step, so that the file may be plain.
    pub fn is_gone(&self) -> bool {
        self.head().has(Head::GONE)
    }

    pub fn has_notice(&self, notice: u64) -> bool {
        self.words().notices.load(Acquire) & notice != 0
    }

    /// Returns whether it was set before.
    pub fn set_notice(&self, notice: u64, on: bool) -> bool {
        let notices = &self.words().notices;
        (if on { notices.fetch_or(notice, AcqRel) } else { notices.fetch_and(!notice, AcqRel) }) & notice != 0
    }

    /// The words whose change means that logs or claims have come or gone: `layout`, `published_era` and `claims`.
    pub fn basis(&self) -> [u64; 3] {
        let words = self.words();
        [&words.layout, &words.published_era, &words.claims].map(|word| word.load(Acquire))
    }

    #[inline]
    pub fn words(&self) -> &Words {
        self.map.get(WORDS_AT)
    }

    #[inline]
    pub fn row(&self, index: usize) -> &Row {
        self.map.get(row_at(index))
    }

    pub fn row_count(&self) -> usize {
        (self.words().rows.load(Acquire) as usize).min(MAX_ROWS)
    }

    pub fn rows(&self) -> impl Iterator<Item = (usize, &Row)> {
        (0..self.row_count()).map(|index| (index, self.row(index)))
    }

    /// The logs in use, with their rows' numbers.
    pub fn logs(&self) -> impl Iterator<Item = (usize, LogState)> {
        self.rows().filter_map(|(index, row)| Some((index, row.log.state()?)))
    }

    /// Makes the table at least `count` rows long.
    pub fn grow_rows(&self, count: usize) -> Result<()> {
        if count > MAX_ROWS {
            let why = format_args!("more than {MAX_ROWS} writers of one file on one host");
            return Err(Error::explained(Errno::NFILE, why));
        }
        if count > FIRST_PAGE_ROWS {
            self.fd()?.allocate((row_at(count - 1) / PAGE * PAGE) as u64, PAGE as u64)?;
        }
        self.words().rows.fetch_max(count as u64, Release);
        Ok(())
    }

    /// A checksum of all that a file at rest depends on. It is never 0, which means "in use".
    pub fn digest(&self) -> u64 {
        let words = self.words();
        let start =
            digest(&[&words.era, &words.rows, &words.logs_made, &words.published_era].map(|word| word.load(Acquire)));
        let with_row = |sum: u32, (_, Row { slot, log }): (usize, &Row)| {
            let of_log = [&log.number, &log.length, &log.summary, &log.published];
            let of_slot = [&slot.fill, &slot.drained, &slot.noted, &slot.note_logged];
            let [of_log, of_slot] = [of_log, of_slot].map(|words| digest(&words.map(|word| word.load(Acquire))));
            digest(&[sum, of_log, of_slot].map(u64::from))
        };
        u64::from(self.rows().fold(start, with_row)) | Self::seal_of_head(self.head()) << 32
    }

    /// The high half of the digest, which lets `stat` trust the size without reading the rows.
    pub fn seal_of_head(head: Head) -> u64 {
        u64::from(digest(&[head.size, head.seq(), head.flags()]) | 1)
    }

    /// Makes the words and rows durable, without the inline log's help or hindrance.
    pub fn sync(&self) -> Result<()> {
        self.map.sync(&*self.fd()?, row_at(self.row_count().max(1) - 1) + size_of::<Row>())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // A child between fork and exec may hold the descriptor a little longer.
        if let Descriptor::Open(fd) = self.descriptor.get_mut() {
            fd.unlock_all();
        }
    }
}
