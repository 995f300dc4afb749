//! Reading a ring, which its owner may be filling.

use alloc::vec::Vec;

use crate::Result;
use crate::format::label::Label;
use crate::format::record::Record;
use crate::sys::{Fd, crc32c, read_full};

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
        let base = (slot * label.ring().span()) as u64;
        let mut staged = alloc::vec![0; last.saturating_sub(first) * Record::STAGED_LEN];
        read_full(rings, &mut staged, base + (first * Record::STAGED_LEN) as u64)?;
        let staged = staged.chunks_exact(Record::STAGED_LEN);

        let Some(start) = staged.clone().next().map(|first| Record::unstage(first).at as usize) else { return Ok(()) };
        let len = staged.clone().map(|each| Record::unstage(each).len as usize).sum::<usize>();
        let mut at = self.data.len();
        self.data.resize(at + len.min(label.ring_bytes as usize), 0);
        read_full(rings, &mut self.data[at..], base + (label.ring().data_at() + start) as u64)?;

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
