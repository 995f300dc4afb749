//! Performing a plan's copies from logs.

use alloc::sync::Arc;

use super::pattern::Copies;
use super::{OpenLog, Plan, Source};
use crate::Result;
use crate::format::item::{BLOCK, Blob};
use crate::layout::BlobReader;
use crate::sys::Fd;

/// Reading across a gap this short is cheaper than another system call.
const GAP: u64 = 2 * BLOCK;

impl Plan {
    /// Those from rings are the caller's business.
    pub fn fetch(&self, reader: &mut BlobReader, logs: &impl OpenLog, buffer: &mut [u8]) -> Result<()> {
        let mut open: Option<(u64, Arc<Fd>)> = None;
        for group in self.copies.chunk_by(|left, right| left.0 == right.0) {
            let Source::Blob(host, blob) = &self.sources[group[0].0] else { continue };
            if open.as_ref().is_none_or(|(number, _)| *number != blob.log) {
                open = Some((blob.log, logs.open_log(host, blob.log)?));
            }
            if let Some((_, log)) = &open {
                fetch_from(reader, log, blob, group, buffer)?;
            }
        }
        Ok(())
    }
}

fn fetch_from(
    reader: &mut BlobReader,
    log: &Fd,
    blob: &Blob,
    mut left: &[(usize, Copies)],
    buffer: &mut [u8],
) -> Result<()> {
    let is_direct = |copies: &Copies| copies.count == 1 && copies.len >= BlobReader::DIRECT;
    while let Some(&(_, first)) = left.first() {
        if is_direct(&first) {
            let out = &mut buffer[first.to as usize..][..first.len as usize];
            log.read_checked(|log| reader.read_into(log, blob, first.from, out))?;
            left = &left[1..];
            continue;
        }
        let mut range = first.source_range();
        let mut is_close = |(_, next): &&(usize, Copies)| {
            let joins = !is_direct(next) && next.from <= range.end + GAP && range.end - range.start < BlobReader::CHUNK;
            if joins {
                range.end = range.end.max(next.source_range().end);
            }
            joins
        };
        let (now, later) = left.split_at(1 + left[1..].iter().take_while(&mut is_close).count());
        let base = range.start;
        let source = reader.read(log, blob, range)?;
        now.iter().for_each(|(_, copies)| copies.perform(buffer, source, base));
        left = later;
    }
    Ok(())
}
