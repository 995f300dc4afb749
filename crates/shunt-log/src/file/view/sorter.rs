//! Turning changes in the order of time into bytes in the order of the file, in little memory.
//!
//! A range that fits in a window is built there. A longer one is dealt out to buckets in a scratch file,
//! which keep the order of time, and each of those is then sorted in the same way.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::format::wire::words;
use crate::sys::{Fd, crc32c, read_full, write_full};
use crate::{Error, Result};

const MOST_BUCKETS: u64 = 512;
const SMALLEST_CHUNK: usize = 4 << 10;
const LARGEST_CHUNK: usize = 256 << 10;
/// A chunk starts with its checksum and its length, and the place of its bucket's next chunk.
const CHUNK_HEAD: usize = 16;
/// An entry starts with an offset and a length. A hole has this length, and then its end.
const ENTRY_HEAD: usize = 12;
const HOLE: u32 = u32::MAX;
const LONGEST_PIECE: usize = 1 << 20;

pub trait Sink {
    fn put(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;
    fn punch(&mut self, range: Range<u64>) -> Result<()>;
}

pub struct Sorter<'a> {
    pub scratch: &'a Fd,
    /// The memory for a window, or for all buckets.
    pub memory: u64,
    /// Holes shorter than this come along as zeros.
    pub bridge: u64,
    pub take: &'a mut dyn FnMut(u64, &[u8]) -> Result<()>,
}

impl Sorter<'_> {
    /// All changes from `source` lie in `range`.
    pub fn sort(&mut self, range: Range<u64>, source: impl FnOnce(&mut dyn Sink) -> Result<()>) -> Result<()> {
        let mut source = Some(source);
        self.sort_from(0, range, &mut |sink| source.take().map_or(Ok(()), |source| source(sink)))
    }

    /// The scratch file is free from `free` on.
    fn sort_from(
        &mut self,
        free: u64,
        range: Range<u64>,
        source: &mut dyn FnMut(&mut dyn Sink) -> Result<()>,
    ) -> Result<()> {
        let len = range.end - range.start;
        if len <= self.memory {
            let mut window =
                Window { start: range.start, bytes: vec![0; len as usize], bits: vec![0; len.div_ceil(64) as usize] };
            return source(&mut window).and_then(|()| window.hand_over(self.bridge as usize, self.take));
        }
        let width = len.div_ceil(MOST_BUCKETS).next_power_of_two().max(1 << self.memory.ilog2());
        let (scratch, count) = (self.scratch, len.div_ceil(width));
        let chunk_len = 1 << ((self.memory / count) as usize).clamp(SMALLEST_CHUNK, LARGEST_CHUNK).ilog2();
        let all =
            (0..count).map(|index| Bucket { place: free + index * chunk_len as u64, chunk: Vec::new() }).collect();
        let mut buckets =
            Buckets { scratch, start: range.start, width, chunk_len, all, free: free + count * chunk_len as u64 };
        source(&mut buckets)?;
        let (used, beyond) = buckets.finish()?;
        for index in used {
            let (start, first) = (range.start + index * width, free + index * chunk_len as u64);
            let mut source = |sink: &mut dyn Sink| read_bucket(scratch, first, chunk_len, sink);
            self.sort_from(beyond, start..range.end.min(start + width), &mut source)?;
        }
        Ok(())
    }
}

struct Window {
    start: u64,
    bytes: Vec<u8>,
    /// One for each byte that holds data.
    bits: Vec<u64>,
}

impl Window {
    #[inline]
    fn mark(&mut self, Range { start, end }: Range<usize>, has_data: bool) {
        for word in start / 64..end.div_ceil(64) {
            let (low, high) = (start.saturating_sub(word * 64), (end - word * 64).min(64));
            let mask = u64::MAX << low & u64::MAX >> (64 - high);
            self.bits[word] = if has_data { self.bits[word] | mask } else { self.bits[word] & !mask };
        }
    }

    /// The first byte from `from` on that holds data, or that does not.
    fn find(&self, from: usize, has_data: bool) -> usize {
        let found = (from / 64..self.bits.len()).find_map(|word| {
            let bits = if has_data { self.bits[word] } else { !self.bits[word] };
            let bits = bits & u64::MAX << from.saturating_sub(word * 64);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        });
        found.unwrap_or(usize::MAX).min(self.bytes.len())
    }

    fn hand_over(&self, bridge: usize, take: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut start = self.find(0, true);
        let mut next = start;
        while next < self.bytes.len() {
            let end = self.find(next, false);
            next = self.find(end, true);
            if next - end >= bridge || next == self.bytes.len() {
                for at in (start..end).step_by(LONGEST_PIECE) {
                    take(self.start + at as u64, &self.bytes[at..end.min(at + LONGEST_PIECE)])?;
                }
                start = next;
            }
        }
        Ok(())
    }
}

impl Sink for Window {
    fn put(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let at = (offset - self.start) as usize;
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
        self.mark(at..at + bytes.len(), true);
        Ok(())
    }

    fn punch(&mut self, range: Range<u64>) -> Result<()> {
        if !range.is_empty() {
            let range = (range.start - self.start) as usize..(range.end - self.start) as usize;
            self.bytes[range.clone()].fill(0);
            self.mark(range, false);
        }
        Ok(())
    }
}

struct Bucket {
    /// Where the chunk that is being filled will go. It is empty only until the first entry.
    place: u64,
    chunk: Vec<u8>,
}

struct Buckets<'a> {
    scratch: &'a Fd,
    start: u64,
    /// A power of two.
    width: u64,
    chunk_len: usize,
    all: Vec<Bucket>,
    free: u64,
}

impl Bucket {
    /// `next` is 0 for the last chunk.
    fn write(&mut self, scratch: &Fd, next: u64) -> Result<()> {
        let len = self.chunk.len() as u32;
        self.chunk[4..8].copy_from_slice(&len.to_le_bytes());
        self.chunk[8..CHUNK_HEAD].copy_from_slice(&next.to_le_bytes());
        let sum = crc32c(&self.chunk[4..]);
        self.chunk[..4].copy_from_slice(&sum.to_le_bytes());
        write_full(scratch, &[&self.chunk], core::mem::replace(&mut self.place, next))
    }
}

impl Buckets<'_> {
    /// The chunk for an entry at `offset`, which has room for a hole at least, and how far its bucket goes on.
    #[inline]
    fn chunk_for(&mut self, offset: u64) -> Result<(&mut Vec<u8>, u64)> {
        let into = offset - self.start;
        let bucket = &mut self.all[(into >> self.width.trailing_zeros()) as usize];
        if bucket.chunk.is_empty() {
            bucket.chunk.reserve_exact(self.chunk_len);
            bucket.chunk.resize(CHUNK_HEAD, 0);
        } else if bucket.chunk.len() + ENTRY_HEAD + 8 > self.chunk_len {
            bucket.write(self.scratch, self.free)?;
            bucket.chunk.truncate(CHUNK_HEAD);
            self.free += self.chunk_len as u64;
        }
        Ok((&mut bucket.chunk, self.width - (into & (self.width - 1))))
    }

    /// Returns the numbers of the buckets that have entries, and where the scratch file is free.
    fn finish(self) -> Result<(Vec<u64>, u64)> {
        let used = (0..).zip(self.all).filter(|(_, bucket)| !bucket.chunk.is_empty());
        let used = used.map(|(index, mut bucket)| bucket.write(self.scratch, 0).map(|()| index));
        Ok((used.collect::<Result<_>>()?, self.free))
    }
}

impl Sink for Buckets<'_> {
    fn put(&mut self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        let chunk_len = self.chunk_len;
        while !bytes.is_empty() {
            let (chunk, left) = self.chunk_for(offset)?;
            let len = left.min(bytes.len().min(chunk_len - chunk.len() - ENTRY_HEAD) as u64);
            chunk.extend_from_slice(&offset.to_le_bytes());
            chunk.extend_from_slice(&(len as u32).to_le_bytes());
            chunk.extend_from_slice(&bytes[..len as usize]);
            (offset, bytes) = (offset + len, &bytes[len as usize..]);
        }
        Ok(())
    }

    fn punch(&mut self, Range { mut start, end }: Range<u64>) -> Result<()> {
        while start < end {
            let (index, into) = ((start - self.start) / self.width, (start - self.start) % self.width);
            let left = self.width - into;
            // Otherwise a hole in a vast file would fill bucket after bucket.
            if !self.all[index as usize].chunk.is_empty() {
                let entry = [&start.to_le_bytes()[..], &HOLE.to_le_bytes(), &end.min(start + left).to_le_bytes()];
                self.chunk_for(start)?.0.extend(entry.concat());
            }
            start += left;
        }
        Ok(())
    }
}

fn read_bucket(scratch: &Fd, first: u64, chunk_len: usize, sink: &mut dyn Sink) -> Result<()> {
    let (mut chunk, mut next) = (vec![0; chunk_len], Some(first));
    while let Some(place) = next {
        read_full(scratch, &mut chunk, place)?;
        let [head, following] = words(&chunk);
        let whole =
            chunk.get(..(head >> 32) as usize).filter(|it| it.len() >= CHUNK_HEAD && crc32c(&it[4..]) == head as u32);
        let mut entries = &whole.ok_or_else(|| Error::damaged("a scratch file fails its checksum"))?[CHUNK_HEAD..];
        while let Some((head, rest)) = entries.split_first_chunk::<ENTRY_HEAD>() {
            let ([offset], len) = (words(head), u32::from_le_bytes([head[8], head[9], head[10], head[11]]));
            let (body, rest) = rest.split_at(if len == HOLE { 8 } else { len as usize });
            if len == HOLE { sink.punch(offset..words::<1>(body)[0]) } else { sink.put(offset, body) }?;
            entries = rest;
        }
        next = (following != 0).then_some(following);
    }
    Ok(())
}
