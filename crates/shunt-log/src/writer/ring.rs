//! Rings: mapped memory that takes small writes without a system call.
//!
//! A ring fills from its start and is drained whole; then its next lap begins. Only its owner
//! writes it. Anyone may copy it, and knows the copy is good if the lap has not changed since.

use alloc::vec::Vec;

use crate::Result;
use crate::control::Label;
use crate::format::record::Record;
use crate::sys::{Fd, Map, crc32c, read_full};

pub struct Ring {
    map: Map,
    data_at: usize,
    capacity: usize,
    max_records: usize,
    lap: u64,
    count: usize,
    used: usize,
    /// The bytes that the lap may take: none after a failed drain, so that later writes fail too.
    room: usize,
}

impl Ring {
    pub fn map(rings: &Fd, label: &Label, slot: usize) -> Result<Self> {
        let (span, capacity) = (label.ring_span(), label.ring_bytes as usize);
        rings.allocate((slot * span) as u64, span as u64)?;
        let map = Map::new(rings, (slot * span) as u64, span, false)?;
        let (data_at, max_records) = (label.ring_data_at(), label.ring_records as usize);
        Ok(Self { map, data_at, capacity, max_records, lap: 0, count: 0, used: 0, room: 0 })
    }

    /// Starts the lap after that of `fill`, and returns the slot's new `fill`.
    pub fn restart(&mut self, fill: u64) -> u64 {
        (self.lap, self.count, self.used, self.room) = ((fill >> 32) + 1, 0, 0, self.capacity);
        self.lap << 32
    }

    pub fn refuse_more(&mut self) {
        self.room = 0;
    }

    #[inline]
    pub fn fits(&self, len: usize) -> bool {
        self.used + len <= self.room && self.count < self.max_records
    }

    pub fn is_in_use(&self) -> bool {
        self.count > 0 || self.room == 0
    }

    /// Copies a write that [`fits`](Self::fits), and returns the checksum of the copy.
    #[inline(always)]
    pub fn copy(&mut self, parts: &[&[u8]]) -> u32 {
        let data = &mut self.map.bytes()[self.data_at + self.used..];
        let mut len = 0;
        for part in parts {
            data[len..len + part.len()].copy_from_slice(part);
            len += part.len();
        }
        crc32c(&data[..len])
    }

    /// Describes the copied write. It counts once the slot's `fill` is [`next_fill`](Self::next_fill).
    #[inline(always)]
    pub fn stage(&mut self, seq: u64, era: u32, offset: u64, len: usize, data_sum: u32) {
        let record = Record { seq, offset, len: len as u32, at: self.used as u32, era };
        record.stage(&mut self.map.bytes()[self.count * Record::STAGED_LEN..][..Record::STAGED_LEN], data_sum);
    }

    #[inline]
    pub fn next_fill(&self) -> u64 {
        self.lap << 32 | (self.count as u64 + 1)
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.count += 1;
        self.used += len;
    }

    /// This lap's records from number `first` on, and all of its data.
    pub fn contents(&mut self, first: usize, records: &mut Vec<Record>) -> &[u8] {
        let (staged, data) = self.map.bytes().split_at(self.data_at);
        records.clear();
        records.extend(staged.chunks_exact(Record::STAGED_LEN).take(self.count).skip(first).map(Record::unstage));
        &data[..self.used]
    }
}

/// A copy of part of one lap of a ring.
#[derive(Default)]
pub struct Staged {
    /// With `at` counted in `data`.
    pub records: Vec<Record>,
    pub data: Vec<u8>,
    /// The slot's `fill` that the copy reaches.
    pub fill: u64,
}

impl Staged {
    /// An empty copy that goes on after the records that are `drained`.
    pub fn after(drained: u64, fill: u64) -> Self {
        Self { fill: drained.clamp(fill >> 32 << 32, fill), ..Self::default() }
    }

    /// Copies on, up to `fill` of the same lap. Stops early at a record that fails its checksum.
    pub fn extend(&mut self, rings: &Fd, label: &Label, slot: usize, fill: u64) -> Result<()> {
        let (first, last) = (self.fill as u32 as usize, (fill as u32).min(label.ring_records) as usize);
        let base = (slot * label.ring_span()) as u64;
        let mut staged = alloc::vec![0; last.saturating_sub(first) * Record::STAGED_LEN];
        read_full(rings, &mut staged, base + (first * Record::STAGED_LEN) as u64)?;
        let staged = staged.chunks_exact(Record::STAGED_LEN);

        let Some(start) = staged.clone().next().map(|first| Record::unstage(first).at as usize) else { return Ok(()) };
        let len = staged.clone().map(|each| Record::unstage(each).len as usize).sum::<usize>();
        let mut at = self.data.len();
        self.data.resize(at + len.min(label.ring_bytes as usize), 0);
        read_full(rings, &mut self.data[at..], base + (label.ring_data_at() + start) as u64)?;

        for each in staged {
            let record = Record { at: at as u32, ..Record::unstage(each) };
            let bytes = self.data.get(at..at + record.len as usize).filter(|bytes| !bytes.is_empty());
            let is_later = self.records.last().is_none_or(|last| last.seq < record.seq);
            if !is_later || !bytes.is_some_and(|bytes| Record::is_intact(each, crc32c(bytes))) {
                break;
            }
            at += record.len as usize;
            self.records.push(record);
            self.fill += 1;
        }
        self.data.truncate(at);
        Ok(())
    }
}
