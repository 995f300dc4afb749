//! Appending frames to a log.
//!
//! A frame exists once the log's length in the control file covers it. That step is a
//! compare-and-swap, which fails if a compaction has sealed the log meanwhile.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::Result;
use crate::format::control::{INLINE_LOG, INLINE_LOG_END, SEALED, notice};
use crate::format::frame::{self, HEADER_LEN, Header, Place, Summary};
use crate::format::item::{BLOCK, Blob, Change, Item};
use crate::format::record::{self, Record};
use crate::order::Control;
use crate::sys::{Fd, random, reserve, truncate, write_full};

/// A summary is written when it has grown to this, and on leaving if it spares this many frames.
const SUMMARY_LEN: usize = 64 << 10;
const SUMMARY_FRAMES: usize = 4;
/// Large writes pass through a buffer of this size, which stays in the processor's cache.
const CHUNK: usize = 256 << 10;
/// A log of this length reserves half as much again, up to the limit.
const RESERVE_FROM: u64 = 512 << 10;
const MOST_RESERVED: u64 = 32 << 20;

/// What goes into a frame's blob.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    Nothing,
    /// Writes of one era, whose bytes are `data`, one after another. The frame describes them.
    Records {
        records: &'a [Record],
        data: &'a [u8],
    },
    /// A program's own memory, which it may be changing. A later item describes it.
    Bytes(&'a [&'a [u8]]),
}

impl Contents<'_> {
    fn data_len(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Records { data, .. } => data.len(),
            Self::Bytes(parts) => parts.iter().map(|part| part.len()).sum(),
        }
    }

    /// Whether the frame is sure to fit an inline log of `length`.
    pub fn fits_inline(&self, length: u64) -> bool {
        let list_len = if let Self::Records { records, .. } = self { records.len() * 30 } else { 0 };
        length + (self.data_len() + list_len) as u64 + 1024 <= INLINE_LOG_END
    }
}

pub struct LogWriter {
    pub row: usize,
    pub number: u64,
    pub fd: Arc<Fd>,
    pub length: u64,
    salt: u32,
    /// The items of the frames since `summary_from`.
    summary: Vec<u8>,
    summary_from: u64,
    summary_frames: usize,
    buffer: Vec<u8>,
    /// How far blocks are set aside. `None` where that is of no use, or has failed.
    reserved: Option<u64>,
}

impl LogWriter {
    pub fn new(row: usize, number: u64, fd: Arc<Fd>, length: u64) -> Self {
        let (summary, buffer, salt) = (Vec::new(), Vec::new(), random() as u32);
        Self { row, number, fd, length, salt, summary, summary_from: length, summary_frames: 0, buffer, reserved: None }
    }

    /// Has blocks set aside ahead of the writes, which spares ext4 its accounting for each one.
    pub fn reserve_ahead(&mut self) {
        self.reserved = Some(0);
    }

    fn reserve_to(&mut self, end: u64) {
        if end >= RESERVE_FROM && self.reserved.is_some_and(|reserved| reserved < end) {
            let ahead = end + (end / 2).min(MOST_RESERVED);
            self.reserved = Some(ahead);
            if reserve(&*self.fd, self.length..ahead).is_err() {
                self.give_back_reserve();
            }
        }
    }

    pub fn give_back_reserve(&mut self) {
        if self.reserved.take().is_some_and(|reserved| reserved > self.length) {
            // Failing that, the log's next writer or its deletion does.
            let _ = truncate(&*self.fd, self.length);
        }
    }

    pub fn is_sealed(&self, control: &Control) -> bool {
        control.row(self.row).log.length.load(Acquire) & SEALED != 0
    }

    /// Appends a frame with `contents` and `notes`. `None` means that the log is sealed.
    pub fn append(&mut self, control: &Control, contents: Contents<'_>, notes: &[Item]) -> Result<Option<Blob>> {
        if self.number == INLINE_LOG && !contents.fits_inline(self.length) {
            control.row(self.row).log.length.fetch_or(SEALED, AcqRel);
        }
        if self.is_sealed(control) || self.summary.len() >= SUMMARY_LEN && !self.summarize(control)? {
            return Ok(None);
        }
        self.salt = self.salt.wrapping_add(0x9e37_79b9);
        let at = self.length + HEADER_LEN as u64;
        let mut blob =
            Blob { log: self.number, at, data_len: contents.data_len() as u32, list_len: 0, salt: self.salt };
        let (mut items, mut list) = (Vec::new(), Vec::new());
        notes.iter().for_each(|note| note.encode(&mut items));
        if let Contents::Records { records, .. } = contents {
            if records.len() > 1 {
                list.reserve(records.len() + 32);
                record::encode(records, &mut list);
                blob.list_len = list.len() as u32;
            }
            let item = Item::describe(records, blob);
            if matches!(item.change, Change::Scatter { .. }) && !control.has_notice(notice::SCATTERED) {
                control.set_notice(notice::SCATTERED, true);
            }
            item.encode(&mut items);
        }

        let header = self.header(control, false, &blob, &items);
        self.reserve_to(blob.end() + items.len() as u64);
        match contents {
            Contents::Nothing => write_full(&*self.fd, &[&header, &items], self.length)?,
            Contents::Records { data, .. } => self.write_stable(&header, data, &list, &items)?,
            Contents::Bytes(parts) => self.write_copied(&header, parts, &items)?,
        }
        if !self.extend_to(control, blob.end() + items.len() as u64) {
            return Ok(None);
        }
        self.summary.extend_from_slice(&items);
        self.summary_frames += 1;
        Ok(Some(blob))
    }

    fn write_stable(&mut self, header: &[u8], data: &[u8], list: &[u8], items: &[u8]) -> Result<()> {
        let (whole_blocks, rest) = data.split_at(data.len() / BLOCK as usize * BLOCK as usize);
        self.buffer.clear();
        self.buffer.extend_from_slice(rest);
        self.buffer.extend_from_slice(list);
        let mut tail = Vec::with_capacity(data.len() / 1024 + items.len() + 64);
        frame::put_sums(whole_blocks, self.salt, &mut tail);
        frame::put_sums(&self.buffer, self.salt, &mut tail);
        tail.extend_from_slice(items);
        write_full(&*self.fd, &[header, whole_blocks, &self.buffer, &tail], self.length)
    }

    /// Checksums a copy, so that the sums hold even if the program changes its memory meanwhile.
    fn write_copied(&mut self, mut header: &[u8], parts: &[&[u8]], items: &[u8]) -> Result<()> {
        let (mut at, mut sums) = (self.length, Vec::new());
        // How much of the buffer's start is in the log already.
        let mut written = 0;
        self.buffer.clear();
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                // Writes that end at multiples of a chunk get the page cache's largest folios.
                let start = at as usize + header.len();
                let end = written + (start + 1).next_multiple_of(CHUNK) - start;
                let whole_blocks = end.next_multiple_of(BLOCK as usize);
                let (now, later) = part.split_at(part.len().min(whole_blocks.saturating_sub(self.buffer.len())));
                self.buffer.extend_from_slice(now);
                part = later;
                if !part.is_empty() {
                    write_full(&*self.fd, &[header, &self.buffer[written..end]], at)?;
                    let summed = end / BLOCK as usize * BLOCK as usize;
                    frame::put_sums(&self.buffer[..summed], self.salt, &mut sums);
                    self.buffer.drain(..summed);
                    (at, header, written) = ((start + end - written) as u64, &[], end - summed);
                }
            }
        }
        frame::put_sums(&self.buffer, self.salt, &mut sums);
        write_full(&*self.fd, &[header, &self.buffer[written..], &sums, items], at)
    }

    fn header(&self, control: &Control, is_summary: bool, blob: &Blob, items: &[u8]) -> [u8; HEADER_LEN] {
        let (items_len, items_sum) = (items.len() as u32, crate::crc32c(items));
        let header = Header { is_summary, blob_len: blob.len(), salt: blob.salt, items_len, items_sum };
        header.encode(Place { file: control.label.file, log: self.number, at: self.length })
    }

    fn extend_to(&mut self, control: &Control, length: u64) -> bool {
        if control.row(self.row).log.length.compare_exchange(self.length, length, AcqRel, Relaxed).is_err() {
            return false;
        }
        control.words().logged.fetch_add(length - self.length, Relaxed);
        self.length = length;
        true
    }

    /// Writes a summary if it would spare a reader some work. Returns false if the log is sealed.
    pub fn summarize(&mut self, control: &Control) -> Result<bool> {
        if self.summary_frames < SUMMARY_FRAMES || self.number == INLINE_LOG || self.is_sealed(control) {
            return Ok(!self.is_sealed(control));
        }
        let (entry, at) = (&control.row(self.row).log, self.length);
        let items =
            Summary { previous: entry.summary.load(Acquire), from: self.summary_from, items: &self.summary }.encode();
        write_full(&*self.fd, &[&self.header(control, true, &Blob::default(), &items), &items], at)?;
        if !self.extend_to(control, at + (HEADER_LEN + items.len()) as u64) {
            return Ok(false);
        }
        entry.summary.store(at + 1, Release);
        self.summary.clear();
        (self.summary_from, self.summary_frames) = (self.length, 0);
        Ok(true)
    }
}
