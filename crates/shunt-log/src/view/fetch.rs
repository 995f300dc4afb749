//! Reading blobs. No byte leaves here that has not passed its checksum.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::index::Batch;
use super::pattern::Copies;
use super::{Plan, Source};
use crate::format::frame::first_bad_block;
use crate::format::item::{BLOCK, Blob};
use crate::format::record::{self, Record};
use crate::sys::{Fd, read_full, read_parts};
use crate::{Error, Result};

/// Checked while still in the processor's cache.
const CHUNK: u64 = 256 << 10;
/// From this length on, a copy is read straight into its place.
const DIRECT: u64 = 16 << 10;
/// Reading across a gap this short is cheaper than another system call.
const GAP: u64 = 2 * BLOCK;

pub trait Logs {
    fn open_log(&self, host: &str, number: u64) -> Result<Arc<Fd>>;
}

/// Buffers that are worth keeping between reads.
#[derive(Default)]
pub struct BlobReader {
    blocks: Vec<u8>,
    sums: Vec<u8>,
}

/// The whole blocks of `blob` that hold `range`.
fn blocks_of(blob: &Blob, range: Range<u64>) -> Range<u64> {
    range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK).min(blob.len())
}

fn cut_short(blob: &Blob) -> Error {
    Error::damaged(format_args!("log {:x} ends before byte {}", blob.log, blob.end()))
}

fn at_least(buffer: &mut Vec<u8>, len: u64) -> &mut [u8] {
    buffer.resize(buffer.len().max(len as usize), 0);
    &mut buffer[..len as usize]
}

/// Checks `bytes`, which are at `at` in the blob, against `sums`, which start with theirs.
fn check(blob: &Blob, at: u64, bytes: &[u8], sums: &[u8]) -> Result<()> {
    match first_bad_block(bytes, blob.salt, sums) {
        None => Ok(()),
        Some(block) => {
            let place = blob.at + at + block as u64 * BLOCK;
            Err(Error::damaged(format_args!("the block at byte {place} of log {:x} fails its checksum", blob.log)))
        }
    }
}

impl BlobReader {
    /// Performs the plan's copies from logs. Those from rings are the view's business.
    pub fn fetch(&mut self, logs: &impl Logs, plan: &Plan, buffer: &mut [u8]) -> Result<()> {
        let mut open: Option<(u64, Arc<Fd>)> = None;
        for group in plan.copies.chunk_by(|left, right| left.0 == right.0) {
            let Source::Blob(host, blob) = &plan.sources[group[0].0] else { continue };
            if open.as_ref().is_none_or(|(number, _)| *number != blob.log) {
                open = Some((blob.log, logs.open_log(host, blob.log)?));
            }
            if let Some((_, log)) = &open {
                self.fetch_from(log, blob, group, buffer)?;
            }
        }
        Ok(())
    }

    fn fetch_from(&mut self, log: &Fd, blob: &Blob, mut left: &[(usize, Copies)], buffer: &mut [u8]) -> Result<()> {
        let is_direct = |copies: &Copies| copies.count == 1 && copies.len >= DIRECT;
        while let Some(&(_, first)) = left.first() {
            if is_direct(&first) {
                let out = &mut buffer[first.to as usize..][..first.len as usize];
                log.read_checked(|log| self.read_into(log, blob, first.from, out))?;
                left = &left[1..];
                continue;
            }
            let mut range = first.source_range();
            let mut is_close = |(_, next): &&(usize, Copies)| {
                let joins = !is_direct(next) && next.from <= range.end + GAP && range.end - range.start < CHUNK;
                if joins {
                    range.end = range.end.max(next.source_range().end);
                }
                joins
            };
            let (now, later) = left.split_at(1 + left[1..].iter().take_while(&mut is_close).count());
            let base = range.start;
            let source = self.read(log, blob, range)?;
            now.iter().for_each(|(_, copies)| copies.perform(buffer, source, base));
            left = later;
        }
        Ok(())
    }

    fn read_sums(&mut self, log: &Fd, blob: &Blob, blocks: &Range<u64>) -> Result<()> {
        let sums = at_least(&mut self.sums, (blocks.end - blocks.start).div_ceil(BLOCK) * 4);
        (read_full(log, sums, blob.sums_at() + blocks.start / BLOCK * 4)? == sums.len())
            .then_some(())
            .ok_or_else(|| cut_short(blob))
    }

    /// A short `range` of the blob.
    pub fn read(&mut self, log: &Fd, blob: &Blob, range: Range<u64>) -> Result<&[u8]> {
        let blocks = blocks_of(blob, range.clone());
        log.read_checked(|log| self.read_blocks(log, blob, &blocks))?;
        Ok(&self.blocks[(range.start - blocks.start) as usize..(range.end - blocks.start) as usize])
    }

    fn read_blocks(&mut self, log: &Fd, blob: &Blob, blocks: &Range<u64>) -> Result<()> {
        let bytes = at_least(&mut self.blocks, blocks.end - blocks.start);
        if read_full(log, bytes, blob.at + blocks.start)? < bytes.len() {
            return Err(cut_short(blob));
        }
        self.read_sums(log, blob, blocks)?;
        check(blob, blocks.start, &self.blocks[..(blocks.end - blocks.start) as usize], &self.sums)
    }

    /// Fills `out`, of two blocks or more, from `from`. Only its partial blocks are copied twice.
    fn read_into(&mut self, log: &Fd, blob: &Blob, mut from: u64, mut out: &mut [u8]) -> Result<()> {
        let all_blocks = blocks_of(blob, from..from + out.len() as u64);
        self.read_sums(log, blob, &all_blocks)?;
        while !out.is_empty() {
            let left = out.len() as u64;
            let len = if left < CHUNK + DIRECT { left } else { CHUNK - from % BLOCK };
            let (now, later) = out.split_at_mut(len as usize);
            let (blocks, whole) =
                (blocks_of(blob, from..from + len), from.next_multiple_of(BLOCK)..(from + len) / BLOCK * BLOCK);
            let (head, tail) = at_least(&mut self.blocks, 2 * BLOCK).split_at_mut(BLOCK as usize);
            let (head, tail) =
                (&mut head[..(whole.start - blocks.start) as usize], &mut tail[..(blocks.end - whole.end) as usize]);
            let (before, rest) = now.split_at_mut((whole.start - from) as usize);
            let (middle, after) = rest.split_at_mut((whole.end - whole.start) as usize);
            if !read_parts(log, [&mut *head, &mut *middle, &mut *tail], blob.at + blocks.start)? {
                return Err(cut_short(blob));
            }
            for (at, bytes) in [(blocks.start, &*head), (whole.start, &*middle), (whole.end, &*tail)] {
                check(blob, at, bytes, &self.sums[((at - all_blocks.start) / BLOCK * 4) as usize..])?;
            }
            before.copy_from_slice(&head[head.len() - before.len()..]);
            after.copy_from_slice(&tail[..after.len()]);
            (from, out) = (from + len, later);
        }
        Ok(())
    }

    /// Checks the blob chunk by chunk, handing each to `take`.
    pub fn stream(&mut self, log: &Fd, blob: &Blob, mut take: impl FnMut(&[u8])) -> Result<()> {
        for start in (0..blob.len()).step_by(CHUNK as usize) {
            take(self.read(log, blob, start..blob.len().min(start + CHUNK))?);
        }
        Ok(())
    }

    pub fn records(&mut self, logs: &impl Logs, batch: &Batch) -> Result<Vec<Record>> {
        let Some(blob) = &batch.blob else { return Ok(Vec::new()) };
        let list = self.read(&*logs.open_log(&batch.host, blob.log)?, blob, blob.data_len.into()..blob.len())?;
        record::decode(list, batch.first_seq, batch.stamp.era, blob.data_len).ok_or_else(|| {
            Error::damaged(format_args!("the list of writes at byte {} of log {:x} is malformed", blob.at, blob.log))
        })
    }
}
