//! The control file: the words that a host's processes share for one logged file.
//!
//! While anything has it mapped, it is exact. After a power loss it is only a hint, and the
//! logs' own frames decide.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::format::control::{FIRST_PAGE_ROWS, LogState, MAX_ROWS, PAGE, Row, WORDS_AT, Words, row_at};
use crate::format::head::Head;
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::format::wire::digest;
use crate::layout::{Area, HostDir, Tuning};
use crate::sys::{Fd, Map};
use crate::{Error, Result};

pub struct Control {
    /// Where it lies.
    pub area: Arc<Area>,
    pub host: Arc<HostDir>,
    pub fd: Arc<Fd>,
    pub label: Label,
    /// On a store that cannot be written, changes stay in this process.
    pub is_private: bool,
    map: Map,
}

impl Control {
    pub fn map(area: &Arc<Area>, host: &Arc<HostDir>, fd: Fd, label: Label) -> Result<Arc<Self>> {
        let is_private = !area.is_writable && !host.is_shared;
        let map = Map::new(&fd, 0, row_at(MAX_ROWS), is_private)?;
        Ok(Arc::new(Self { area: area.clone(), host: host.clone(), fd: Arc::new(fd.keep()), label, is_private, map }))
    }

    pub fn id(&self) -> FileId {
        self.label.file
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
            return Err(Error::explained(rustix::io::Errno::NFILE, why));
        }
        if count > FIRST_PAGE_ROWS {
            self.fd.allocate((row_at(count - 1) / PAGE * PAGE) as u64, PAGE as u64)?;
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
        self.map.sync(&*self.fd, row_at(self.row_count().max(1) - 1) + size_of::<Row>())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // A child between fork and exec may hold the descriptor a little longer.
        self.fd.unlock_all();
    }
}
