//! Deciding which write each byte of a read comes from.
//!
//! Writes rarely overlap, and then their order does not matter. Where they do, it comes from the
//! batches' ranges of sequence numbers; only if those interleave is a blob's list of records read.

use alloc::collections::{BTreeMap, BinaryHeap};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::index::{Batch, Index, Stamp};
use super::pattern::Copies;
use super::{BlobReader, HostName, Logs, Origin, Pattern, View};
use crate::Result;
use crate::format::item::Blob;
use crate::format::record::Record;

const CACHED_LISTS: usize = 64;

/// Recently read lists of records, by log and place.
pub type Lists = BTreeMap<(u64, u64), Arc<[Record]>>;

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Blob(HostName, Blob),
    /// The overlay's copy of this slot's ring.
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
    stamp: Stamp,
    /// The sequence numbers that its writes lie between.
    seqs: (u64, u64),
}

impl View {
    pub fn plan(&mut self, pattern: &Pattern, own: &Origin, logs: &impl Logs, reader: &mut BlobReader) -> Result<Plan> {
        let bounds = (pattern.offset, pattern.end());
        let mut read_list = |batch: &Batch| reader.records(logs, batch);
        self.published.list(bounds, |stamp| self.local.limit(stamp), &mut read_list)?;
        self.local.list(bounds, |_| u64::MAX, &mut read_list)?;

        let limit = |stamp| self.published.limit(stamp).min(self.local.limit(stamp));
        let mut candidates = Vec::new();
        gather(&self.published, pattern, &limit, &mut candidates);
        gather(&self.local, pattern, &limit, &mut candidates);
        for (&slot, staged) in &self.overlay.rings {
            let is_near = |record: &&Record| record.offset < bounds.1 && record.end() > bounds.0;
            for record in staged.records.iter().filter(is_near).filter(|record| u64::from(record.era) >= self.basis.1) {
                let (holder, stamp, seqs) = (Holder::Ring(slot), own.stamp(record.era), (record.seq, record.seq));
                let mut emit = |copies| candidates.push(Candidate { holder, copies, stamp, seqs });
                pattern.meet_extent(record.offset, record.end().min(limit(stamp)), record.at.into(), &mut emit);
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

fn gather<'a>(index: &'a Index, pattern: &Pattern, limit: &impl Fn(Stamp) -> u64, out: &mut Vec<Candidate<'a>>) {
    let (start, end) = (pattern.offset, pattern.end());
    let candidate =
        |batch: &'a Batch, seqs, copies| Candidate { holder: Holder::Batch(batch), copies, stamp: batch.stamp, seqs };
    for stripe in index.stripes.touching(start, end) {
        let batch = &index.batches[stripe.batch as usize];
        let mut emit = |copies| out.push(candidate(batch, (batch.first_seq, batch.last_seq), copies));
        pattern.meet_run(&stripe.run, stripe.at.into(), limit(batch.stamp), &mut emit);
    }
    for extent in index.extents.touching(start, end) {
        let batch = &index.batches[extent.batch as usize];
        let seq = batch.first_seq + u64::from(extent.seq_step);
        let seqs = (seq, if extent.seq_step == u32::MAX { batch.last_seq } else { seq });
        let extent_end = (extent.offset + u64::from(extent.len)).min(limit(batch.stamp));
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
    candidates.sort_unstable_by_key(|candidate| (candidate.stamp, candidate.seqs, candidate.holder.key()));
    let same_holder = |left: &Candidate<'_>, right: &Candidate<'_>| {
        (left.stamp, left.seqs, left.holder.key()) == (right.stamp, right.seqs, right.holder.key())
    };
    let mut groups = candidates.chunk_by(same_holder).peekable();
    let mut singles = Vec::new();
    let mut reached = None;
    while let Some(group) = groups.next() {
        let Candidate { holder, stamp, seqs: (first, last), .. } = group[0];
        let interleaves = reached >= Some((stamp, first))
            || groups.peek().is_some_and(|next| (next[0].stamp, next[0].seqs.0) <= (stamp, last));
        reached = reached.max(Some((stamp, last)));
        let records = match holder {
            Holder::Batch(batch) if interleaves && first != last => Some(list(batch)?),
            _ => None,
        };
        for (len, (to, from)) in group.iter().flat_map(|each| each.copies.each().map(|place| (each.copies.len, place)))
        {
            let mut push = |seq, start: u64, end: u64| {
                singles.push(Candidate {
                    holder,
                    stamp,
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
            covering.push((single.stamp, single.seqs.0, single.copies.from, next));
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
