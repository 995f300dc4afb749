//! Reading blobs. No byte leaves here that has not passed its checksum.

use alloc::vec::Vec;
use core::ops::Range;

use crate::format::frame::first_bad_block;
use crate::format::item::{BLOCK, Blob};
use crate::sys::{Fd, read_full, read_parts};
use crate::{Error, Result};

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
    /// Checked while still in the processor's cache.
    pub const CHUNK: u64 = 256 << 10;
    /// From this length on, [`read_into`](Self::read_into) pays.
    pub const DIRECT: u64 = 16 << 10;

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
    pub fn read_into(&mut self, log: &Fd, blob: &Blob, mut from: u64, mut out: &mut [u8]) -> Result<()> {
        let all_blocks = blocks_of(blob, from..from + out.len() as u64);
        self.read_sums(log, blob, &all_blocks)?;
        while !out.is_empty() {
            let left = out.len() as u64;
            let len = if left < Self::CHUNK + Self::DIRECT { left } else { Self::CHUNK - from % BLOCK };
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
        for start in (0..blob.len()).step_by(Self::CHUNK as usize) {
            take(self.read(log, blob, start..blob.len().min(start + Self::CHUNK))?);
        }
        Ok(())
    }
}
