//! Walking a log's frames, by its summaries where it has them.

use alloc::vec::Vec;

use crate::format::frame::{HEADER_LEN, Header, Place, Summary};
use crate::format::item::{Blob, Item};
use crate::format::placeholder::FileId;
use crate::sys::{Fd, crc32c, read_full};
use crate::{Error, Result};

const SHORT_READ: usize = 512;
const LONG_READ: usize = 64 << 10;

pub struct Frame {
    pub end: u64,
    pub is_summary: bool,
    /// The whole blob, as if it were data alone.
    pub blob: Blob,
    /// Empty in a summary.
    pub items: Vec<Item>,
}

impl Frame {
    pub fn start(&self) -> u64 {
        self.blob.at - HEADER_LEN as u64
    }
}

pub struct Frames<'a> {
    log: &'a Fd,
    file: FileId,
    number: u64,
    /// Nothing beyond this is read ahead: the bytes there may yet change.
    limit: u64,
    buffer: Vec<u8>,
    buffer_at: u64,
}

impl<'a> Frames<'a> {
    pub fn new(log: &'a Fd, file: FileId, number: u64, limit: u64) -> Self {
        Self { log, file, number, limit, buffer: Vec::new(), buffer_at: 0 }
    }

    fn bytes(&mut self, at: u64, len: usize) -> Result<Option<&[u8]>> {
        let buffer_end = self.buffer_at + self.buffer.len() as u64;
        if at.saturating_add(len as u64) > self.limit {
            return Ok(None);
        }
        if at < self.buffer_at || at + len as u64 > buffer_end {
            let frames_are_small = !self.buffer.is_empty() && at.abs_diff(buffer_end) < 8192;
            let ahead = if frames_are_small { (4 * self.buffer.len()).min(LONG_READ) } else { SHORT_READ };
            self.buffer.resize(len.max(ahead).min((self.limit - at) as usize), 0);
            self.buffer_at = at;
            let read = read_full(self.log, &mut self.buffer, at);
            self.buffer.truncate(*read.as_ref().unwrap_or(&0));
            read?;
        }
        Ok(self.buffer[(at - self.buffer_at) as usize..].get(..len))
    }

    fn header_and_items(&mut self, at: u64) -> Result<(Header, &[u8])> {
        let (place, damaged) = (Place { file: self.file, log: self.number, at }, self.damaged(at));
        let header = self.bytes(at, HEADER_LEN)?.and_then(|bytes| Header::decode(bytes, place)).ok_or_else(&damaged)?;
        let items = self.bytes(at + header.items_at(), header.items_len as usize)?;
        Ok((header, items.filter(|items| crc32c(items) == header.items_sum).ok_or_else(damaged)?))
    }

    fn damaged(&self, at: u64) -> impl Fn() -> Error + use<> {
        let number = self.number;
        move || Error::damaged(format_args!("the frame at byte {at} of log {number:x} is unreadable"))
    }

    /// Where the frame at `at` ends, if its header is sound.
    pub fn end_of(&mut self, at: u64) -> Option<u64> {
        let place = Place { file: self.file, log: self.number, at };
        Header::decode(self.bytes(at, HEADER_LEN).ok()??, place).map(|header| at + header.frame_len())
    }

    /// The frame that starts at `at`. Its blob is not checked.
    pub fn frame(&mut self, at: u64) -> Result<Frame> {
        self.log.read_checked(|log| match core::ptr::eq(log, self.log) {
            true => self.decode(at),
            false => Frames::new(log, self.file, self.number, self.limit).decode(at),
        })
    }

    fn decode(&mut self, at: u64) -> Result<Frame> {
        let (header, items) = self.header_and_items(at)?;
        let items = if header.is_summary { Some(Vec::new()) } else { Item::decode_all(items) };
        let blob = Blob {
            log: self.number,
            at: at + HEADER_LEN as u64,
            data_len: header.blob_len as u32,
            list_len: 0,
            salt: header.salt,
        };
        Ok(Frame {
            end: at + header.frame_len(),
            is_summary: header.is_summary,
            blob,
            items: items.ok_or_else(self.damaged(at))?,
        })
    }

    /// Hands over the items of all frames from `from` on, in no particular order.
    /// `summary` is where the latest summary starts, plus one.
    pub fn items(&mut self, from: u64, mut summary: u64, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let mut unread = alloc::vec![from..self.limit];
        while let (Some(at), Some(range)) = (summary.checked_sub(1).filter(|&at| at >= from), unread.last().cloned()) {
            // A damaged summary costs only time: the frames say the same.
            let Some((frame_len, previous, start, items)) =
                self.summary(at).filter(|found| from <= found.2 && found.2 <= at && at < range.end)
            else {
                break;
            };
            items.into_iter().try_for_each(&mut take)?;
            unread.pop();
            unread.extend([at + frame_len..range.end, from..start]);
            summary = previous;
        }
        for mut range in unread {
            while range.start < range.end {
                let frame = self.frame(range.start)?;
                frame.items.into_iter().try_for_each(&mut take)?;
                range.start = frame.end;
            }
        }
        Ok(())
    }

    fn summary(&mut self, at: u64) -> Option<(u64, u64, u64, Vec<Item>)> {
        let (header, bytes) = self.header_and_items(at).ok().filter(|(header, _)| header.is_summary)?;
        let summary = Summary::decode(bytes)?;
        Some((header.frame_len(), summary.previous, summary.from, Item::decode_all(summary.items)?))
    }
}
