//! Deciding which write each byte of a read comes from.
//!
//! Writes rarely overlap, and then their order does not matter. Where they do, it comes from the
//! batches' ranges of sequence numbers; only if those interleave is a blob's list of records read.

use alloc::collections::{BTreeMap, BinaryHeap};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::index::{Batch, HostName, Index, Rank};
use super::pattern::Copies;
use super::{Origin, Pattern, Staged};
use crate::format::item::Blob;
use crate::format::record::{self, Record};
use crate::layout::BlobReader;
use crate::sys::Fd;
use crate::{Error, Result};

const CACHED_LISTS: usize = 64;

pub trait OpenLog {
    fn open_log(&self, host: &str, number: u64) -> Result<Arc<Fd>>;
}

/// Where a file's pending bytes are.
#[derive(Default)]
pub struct View {
    /// What the claims say.
    pub published: Index,
    /// What this host's logs and notes say beyond that.
    pub local: Index,
    /// Copies of what is still in rings, by slot, so that reading never has to write.
    pub rings: BTreeMap<usize, Staged>,
    /// Records of earlier eras are in `published`.
    pub published_era: u64,
    /// Recently read lists of records, by log and place.
    lists: BTreeMap<(u64, u64), Arc<[Record]>>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Blob(HostName, Blob),
    /// The view's copy of this slot's ring.
    Ring(usize),
}

/// Copies that do not overlap. What none of them covers is zeros.
#[derive(Default)]
pub struct Plan {
    pub sources: Vec<Source>,
    /// Each with its index in `sources`; sorted by that, and then by place in the source.
    pub copies: Vec<(usize, Copies)>,
}

impl Plan {
    pub fn covered(&self) -> u64 {
        self.copies.iter().map(|(_, copies)| copies.len * copies.count).sum()
    }

    /// The covered ranges of the buffer, in order, with neighbours joined.
    pub fn ranges(&self) -> Vec<(u64, u64)> {
        let mut ranges = sorted_ranges(self.copies.iter().map(|(_, copies)| copies));
        ranges.dedup_by(|next, kept| {
            let touches = kept.1 == next.0;
            if touches {
                kept.1 = next.1;
            }
            touches
        });
        ranges
    }
}

#[derive(Clone, Copy)]
enum Holder<'a> {
    Batch(&'a Batch),
    Ring(usize),
}

impl Holder<'_> {
    fn key(&self) -> (u64, u64) {
        match self {
            Self::Batch(batch) => batch.blob.map_or((0, 0), |blob| (blob.log, blob.at)),
            Self::Ring(slot) => (u64::MAX, *slot as u64),
        }
    }
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    holder: Holder<'a>,
    copies: Copies,
    rank: Rank,
    /// The sequence numbers that its writes lie between.
    seqs: (u64, u64),
}

impl View {
    /// Where truncations have cut what was written at `rank`.
    pub(super) fn limit(&self, rank: Rank) -> u64 {
        self.published.limit(rank).min(self.local.limit(rank))
    }

    /// No data lies between `start` and the offset returned.
    pub fn first_data_from(&self, start: u64) -> Option<u64> {
        let staged = self.rings.values().flat_map(|ring| &ring.records).filter(|record| record.end() > start);
        let indexed = [&self.published, &self.local].into_iter().filter_map(|index| index.first_data_from(start));
        staged.map(|record| record.offset.max(start)).chain(indexed).min()
    }

    pub fn plan(
        &mut self,
        pattern: &Pattern,
        own: &Origin,
        logs: &impl OpenLog,
        reader: &mut BlobReader,
    ) -> Result<Plan> {
        let bounds = (pattern.offset, pattern.end());
        let mut read_list = |batch: &Batch| records_of(batch, logs, reader);
        self.published.list(bounds, |rank| self.local.limit(rank), &mut read_list)?;
        self.local.list(bounds, |_| u64::MAX, &mut read_list)?;

        let limit = |rank| self.limit(rank);
        let mut candidates = Vec::new();
        gather(&self.published, pattern, &limit, &mut candidates);
        gather(&self.local, pattern, &limit, &mut candidates);
        for (&slot, staged) in &self.rings {
            let is_near = |record: &&Record| record.offset < bounds.1 && record.end() > bounds.0;
            for record in
                staged.records.iter().filter(is_near).filter(|record| u64::from(record.era) >= self.published_era)
            {
                let (holder, rank, seqs) = (Holder::Ring(slot), own.rank(record.era), (record.seq, record.seq));
                let mut emit = |copies| candidates.push(Candidate { holder, copies, rank, seqs });
                pattern.meet_extent(record.offset, record.end().min(limit(rank)), record.at.into(), &mut emit);
            }
        }

        if overlap(&mut candidates) {
            let mut cached_list = |batch: &Batch| {
                let key = Holder::Batch(batch).key();
                if let Some(list) = self.lists.get(&key) {
                    return Ok(list.clone());
                }
                if self.lists.len() == CACHED_LISTS {
                    self.lists.clear();
                }
                Ok(self.lists.entry(key).or_insert(read_list(batch)?.into()).clone())
            };
            candidates = keep_visible(split_by_order(candidates, &mut cached_list)?);
        }
        Ok(group_by_source(candidates))
    }
}

fn records_of(batch: &Batch, logs: &impl OpenLog, reader: &mut BlobReader) -> Result<Vec<Record>> {
    let Some(blob) = &batch.blob else { return Ok(Vec::new()) };
    let list = reader.read(&*logs.open_log(&batch.host, blob.log)?, blob, blob.data_len.into()..blob.len())?;
    record::decode(list, batch.first_seq, batch.rank.era, blob.data_len).ok_or_else(|| malformed(blob))
}

pub(super) fn malformed(blob: &Blob) -> Error {
    Error::damaged(format_args!("the list of writes at byte {} of log {:x} is malformed", blob.at, blob.log))
}

fn gather<'a>(index: &'a Index, pattern: &Pattern, limit: &impl Fn(Rank) -> u64, out: &mut Vec<Candidate<'a>>) {
    let (start, end) = (pattern.offset, pattern.end());
    let candidate =
        |batch: &'a Batch, seqs, copies| Candidate { holder: Holder::Batch(batch), copies, rank: batch.rank, seqs };
    for stripe in index.stripes.touching(start, end) {
        let batch = &index.batches[stripe.batch as usize];
        let mut emit = |copies| out.push(candidate(batch, (batch.first_seq, batch.last_seq), copies));
        pattern.meet_run(&stripe.run, stripe.at.into(), limit(batch.rank), &mut emit);
    }
    for extent in index.extents.touching(start, end) {
        let batch = &index.batches[extent.batch as usize];
        let seq = batch.first_seq + u64::from(extent.seq_step);
        let seqs = (seq, if extent.seq_step == u32::MAX { batch.last_seq } else { seq });
        let extent_end = (extent.offset + u64::from(extent.len)).min(limit(batch.rank));
        pattern.meet_extent(extent.offset, extent_end, extent.at.into(), &mut |copies| {
            out.push(candidate(batch, seqs, copies))
        });
    }
    for hole in index.holes.touching(start, end) {
        let batch = &index.batches[hole.batch as usize];
        pattern.meet_extent(hole.start, hole.end, 0, &mut |copies| {
            out.push(candidate(batch, (batch.first_seq, batch.last_seq), copies))
        });
    }
}

fn sorted_ranges<'a>(all: impl Iterator<Item = &'a Copies>) -> Vec<(u64, u64)> {
    let mut ranges: Vec<_> = all.flat_map(|copies| copies.each().map(|(to, _)| (to, to + copies.len))).collect();
    // This sort merges runs that are in order already.
    ranges.sort_by_key(|&(start, _)| start);
    ranges
}

fn overlap(candidates: &mut [Candidate<'_>]) -> bool {
    candidates.sort_unstable_by_key(|candidate| candidate.copies.to);
    let interleave = candidates.windows(2).any(|pair| pair[0].copies.buffer_end() > pair[1].copies.to);
    interleave
        && sorted_ranges(candidates.iter().map(|candidate| &candidate.copies))
            .windows(2)
            .any(|pair| pair[0].1 > pair[1].0)
}

/// Splits the candidates into single copies, each with one sequence number that ranks it rightly.
fn split_by_order<'a>(
    mut candidates: Vec<Candidate<'a>>,
    list: &mut impl FnMut(&Batch) -> Result<Arc<[Record]>>,
) -> Result<Vec<Candidate<'a>>> {
    candidates.sort_unstable_by_key(|candidate| (candidate.rank, candidate.seqs, candidate.holder.key()));
    let same_holder = |left: &Candidate<'_>, right: &Candidate<'_>| {
        (left.rank, left.seqs, left.holder.key()) == (right.rank, right.seqs, right.holder.key())
    };
    let mut groups = candidates.chunk_by(same_holder).peekable();
    let mut singles = Vec::new();
    let mut reached = None;
    while let Some(group) = groups.next() {
        let Candidate { holder, rank, seqs: (first, last), .. } = group[0];
        let interleaves = reached >= Some((rank, first))
            || groups.peek().is_some_and(|next| (next[0].rank, next[0].seqs.0) <= (rank, last));
        reached = reached.max(Some((rank, last)));
        let records = match holder {
            Holder::Batch(batch) if interleaves && first != last => Some(list(batch)?),
            _ => None,
        };
        for (len, (to, from)) in group.iter().flat_map(|each| each.copies.each().map(|place| (each.copies.len, place)))
        {
            let mut push = |seq, start: u64, end: u64| {
                singles.push(Candidate {
                    holder,
                    rank,
                    seqs: (seq, seq),
                    copies: Copies::single(to + (start - from), start, end - start),
                });
            };
            let Some(records) = &records else {
                push(first, from, from + len);
                continue;
            };
            let end_of = |record: &Record| u64::from(record.at) + u64::from(record.len);
            let within = &records[records.partition_point(|record| end_of(record) <= from)..];
            for record in within.iter().take_while(|record| u64::from(record.at) < from + len) {
                push(record.seq, from.max(record.at.into()), (from + len).min(end_of(record)));
            }
        }
    }
    Ok(singles)
}

/// Sweeps over the buffer, keeping at each byte the latest write that covers it.
fn keep_visible(mut singles: Vec<Candidate<'_>>) -> Vec<Candidate<'_>> {
    singles.sort_unstable_by_key(|single| single.copies.to);
    let (mut covering, mut visible) = (BinaryHeap::new(), Vec::<Candidate<'_>>::new());
    let (mut next, mut here) = (0, 0);
    loop {
        while let Some(single) = singles.get(next).filter(|single| single.copies.to <= here) {
            // Within one blob, later bytes are later writes.
            covering.push((single.rank, single.seqs.0, single.copies.from, next));
            next += 1;
        }
        while covering.peek().is_some_and(|&(.., index)| singles[index].copies.buffer_end() <= here) {
            covering.pop();
        }
        let next_start = singles.get(next).map(|single| single.copies.to);
        let Some(top) = covering.peek().map(|&(.., index)| singles[index]) else {
            let Some(start) = next_start else { return visible };
            here = start;
            continue;
        };
        let until = top.copies.buffer_end().min(next_start.unwrap_or(u64::MAX));
        let copies = Copies::single(here, top.copies.from + (here - top.copies.to), until - here);
        match visible.last_mut() {
            Some(last)
                if last.holder.key() == top.holder.key()
                    && last.copies.buffer_end() == here
                    && last.copies.source_range().end == copies.from =>
            {
                last.copies = Copies::single(last.copies.to, last.copies.from, last.copies.len + copies.len);
            }
            _ => visible.push(Candidate { copies, ..top }),
        }
        here = until;
    }
}

fn group_by_source(mut candidates: Vec<Candidate<'_>>) -> Plan {
    candidates.sort_unstable_by_key(|candidate| (candidate.holder.key(), candidate.copies.from));
    let mut plan = Plan { copies: Vec::with_capacity(candidates.len()), ..Plan::default() };
    for group in candidates.chunk_by(|left, right| left.holder.key() == right.holder.key()) {
        let number = plan.sources.len();
        match group[0].holder {
            Holder::Ring(slot) => plan.sources.push(Source::Ring(slot)),
            Holder::Batch(Batch { blob: Some(blob), host, .. }) => plan.sources.push(Source::Blob(host.clone(), *blob)),
            Holder::Batch(_) => continue,
        }
        for &Candidate { copies, .. } in group {
            match plan.copies.last_mut() {
                Some((source, last))
                    if *source == number
                        && last.count + copies.count == 2
                        && last.buffer_end() == copies.to
                        && last.source_range().end == copies.from =>
                {
                    *last = Copies::single(last.to, last.from, last.len + copies.len);
                }
                _ => plan.copies.push((number, copies)),
            }
        }
    }
    plan
}
