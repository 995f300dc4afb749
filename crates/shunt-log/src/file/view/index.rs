//! The index: items, filed by the part of the file that they touch.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::spans::{Span, Spans};
use crate::format::MAX_SIZE;
use crate::format::item::{Blob, Change, Item, Run};
use crate::format::record::Record;
use crate::{Error, Result};

pub type HostName = Arc<str>;

/// The order of changes, but for their sequence numbers. A truncation cuts all up to its own rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub epoch: u32,
    /// The checksum of the host's name: any fixed order will do.
    pub host: u32,
    pub era: u32,
}

/// Whose items these are, and where they rank.
#[derive(Clone)]
pub struct Origin {
    pub host: HostName,
    pub epoch: u32,
    /// Added, with wrapping, to every offset.
    pub shift: u64,
}

impl Origin {
    /// What a host has not published yet is the newest that it knows.
    pub fn unpublished(host: &HostName) -> Self {
        Self { host: host.clone(), epoch: u32::MAX, shift: 0 }
    }

    pub fn rank(&self, era: u32) -> Rank {
        Rank { epoch: self.epoch, host: crate::crc32c(self.host.as_bytes()), era }
    }
}

/// What the extents of one item have in common.
pub struct Batch {
    pub rank: Rank,
    pub first_seq: u64,
    pub last_seq: u64,
    /// `None` for a hole.
    pub blob: Option<Blob>,
    pub host: HostName,
    pub shift: u64,
    /// From its lowest offset to its highest end. Empty for a change of size.
    pub span: (u64, u64),
    pub is_scattered: bool,
    is_listed: bool,
}

#[derive(Clone, Copy)]
pub struct Stripe {
    pub run: Run,
    pub at: u32,
    pub batch: u32,
}

/// Adjacent writes from a scattered batch, with no other write ordered between them.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub len: u32,
    pub at: u32,
    pub batch: u32,
    /// From the batch's first sequence number; `u32::MAX` if that is too far to say.
    pub seq_step: u32,
}

#[derive(Clone, Copy)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    pub batch: u32,
}

impl Span for Stripe {
    fn start(&self) -> u64 {
        self.run.offset
    }

    fn end(&self) -> u64 {
        self.run.end()
    }
}

impl Span for Extent {
    fn start(&self) -> u64 {
        self.offset
    }

    fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }
}

impl Span for Range {
    fn start(&self) -> u64 {
        self.start
    }

    fn end(&self) -> u64 {
        self.end
    }
}

#[derive(Default)]
pub struct Index {
    pub batches: Vec<Batch>,
    pub stripes: Spans<Stripe>,
    pub extents: Spans<Extent>,
    pub holes: Spans<Range>,
    /// Scattered batches, whose lists are read when a read first comes near.
    unlisted: Spans<Range>,
    newly_listed: usize,
    /// About how many bytes the items take on disk.
    pub encoded_len: u64,
    /// The truncations that still matter: by rising rank, and so by rising size.
    cuts: Vec<(Rank, u64)>,
}

impl Index {
    /// Adds an item, which searches find after [`sort`](Self::sort).
    pub fn add(&mut self, origin: &Origin, item: &Item) -> Result<()> {
        let (rank, batch) = (origin.rank(item.era), self.batches.len() as u32);
        let shifted = |start: u64, end: u64| {
            let moved = start.wrapping_add(origin.shift);
            (moved <= MAX_SIZE - (end - start))
                .then_some(moved)
                .ok_or_else(|| Error::damaged("an append lies beyond the largest file"))
        };
        let span = match item.change {
            Change::Runs { ref runs, .. } => {
                let (mut at, mut span) = (0, (u64::MAX, 0));
                for run in runs {
                    let run = Run { offset: shifted(run.offset, run.end())?, ..*run };
                    self.stripes.push(Stripe { run, at, batch });
                    (at, span) = (at + run.bytes() as u32, (span.0.min(run.offset), span.1.max(run.end())));
                }
                span
            }
            Change::Scatter { start, end, .. } => {
                let (start, end) = shifted(start, end).map(|moved| (moved, moved + (end - start)))?;
                self.unlisted.push(Range { start, end, batch });
                (start, end)
            }
            Change::Hole { start, end } => {
                self.holes.push(Range { start, end, batch });
                (start, end)
            }
            Change::Truncate { size } => {
                self.cut(rank, size);
                (0, 0)
            }
            Change::Grow { .. } => (0, 0),
        };
        let is_scattered = matches!(item.change, Change::Scatter { .. });
        self.encoded_len += item.encoded_len();
        let Item { first_seq, last_seq, .. } = *item;
        let (blob, host, shift) = (item.blob().copied(), origin.host.clone(), origin.shift);
        self.batches.push(Batch { rank, first_seq, last_seq, blob, host, shift, span, is_scattered, is_listed: false });
        Ok(())
    }

    fn cut(&mut self, rank: Rank, size: u64) {
        if self.limit(rank) > size {
            let place = self.cuts.partition_point(|&(each, _)| each <= rank);
            let superseded = self.cuts[..place].partition_point(|&(_, each)| each < size);
            self.cuts.splice(superseded..place, [(rank, size)]);
        }
    }

    /// Where truncations have cut what was written at `rank`.
    #[inline]
    pub fn limit(&self, rank: Rank) -> u64 {
        self.cuts.get(self.cuts.partition_point(|&(each, _)| each < rank)).map_or(u64::MAX, |&(_, size)| size)
    }

    pub fn sort(&mut self) {
        let batches = &self.batches;
        let is_later = |new: u32, old: u32| {
            let (new, old) = (&batches[new as usize], &batches[old as usize]);
            (new.rank, new.first_seq) >= (old.rank, old.last_seq)
        };
        self.stripes.sort(|new, old| {
            new.run == old.run && if new.batch == old.batch { new.at > old.at } else { is_later(new.batch, old.batch) }
        });
        self.extents.sort(|new, old| {
            let order = |extent: &Extent| {
                let batch = &batches[extent.batch as usize];
                (batch.rank, batch.first_seq + u64::from(extent.seq_step))
            };
            new.seq_step != u32::MAX && old.seq_step != u32::MAX && order(new) > order(old)
        });
        self.holes.sort(|new, old| is_later(new.batch, old.batch));
        self.unlisted.sort(|_, _| false);
    }

    /// Files the records of the scattered batches that touch `start..end` and are not cut away.
    pub fn list(
        &mut self,
        (start, end): (u64, u64),
        later_limit: impl Fn(Rank) -> u64,
        mut read_list: impl FnMut(&Batch) -> Result<Vec<Record>>,
    ) -> Result<()> {
        let is_wanted = |range: &&Range| {
            let batch = &self.batches[range.batch as usize];
            !batch.is_listed && self.limit(batch.rank).min(later_limit(batch.rank)) > range.start.max(start)
        };
        let wanted: Vec<Range> = self.unlisted.touching(start, end).filter(is_wanted).copied().collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let outcome = wanted.iter().try_for_each(|range| {
            let records = read_list(&self.batches[range.batch as usize])?;
            self.add_records(range, &records)
        });
        self.sort();
        if 2 * self.newly_listed > self.unlisted.len() {
            self.unlisted.retain(|range| !self.batches[range.batch as usize].is_listed);
            self.newly_listed = 0;
        }
        outcome
    }

    fn add_records(&mut self, range: &Range, records: &[Record]) -> Result<()> {
        let batch = &mut self.batches[range.batch as usize];
        let is_within = |record: &Record| {
            let offset = record.offset.wrapping_add(batch.shift);
            (range.start..range.end).contains(&offset) && range.end - offset >= record.len.into()
        };
        if !records.iter().all(is_within) {
            return Err(Error::damaged("a frame's list of writes contradicts its index"));
        }
        for joined in records.chunk_by(|left, right| left.end() == right.offset && right.seq <= left.seq + 1) {
            self.extents.push(Extent {
                offset: joined[0].offset.wrapping_add(batch.shift),
                len: joined.iter().map(|record| record.len).sum(),
                at: joined[0].at,
                batch: range.batch,
                seq_step: (joined[0].seq - batch.first_seq).try_into().unwrap_or(u32::MAX),
            });
        }
        batch.is_listed = true;
        self.newly_listed += 1;
        Ok(())
    }

    /// No data lies between `start` and the offset returned.
    pub fn first_data_from(&self, start: u64) -> Option<u64> {
        [self.stripes.first_from(start), self.extents.first_from(start), self.unlisted.first_from(start)]
            .into_iter()
            .flatten()
            .min()
    }
}
