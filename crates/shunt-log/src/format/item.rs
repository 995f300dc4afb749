//! Items: what the index knows. One item stands for a whole ring of writes.

use alloc::vec::Vec;

use super::MAX_SIZE;
use super::record::{MAX_RECORDS, Record};
use super::wire::{self, Reader};

/// Each checksum covers this much of a blob.
pub const BLOCK: u64 = 4096;
/// More runs than this, and the writes count as scattered.
pub const MAX_RUNS: usize = 16;
/// Three numbers of at most ten bytes for each record.
const MAX_LIST_LEN: u64 = 30 * MAX_RECORDS as u64;

/// Checksummed bytes in a log: data, then the list of its records, then a checksum a block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Blob {
    pub log: u64,
    pub at: u64,
    pub data_len: u32,
    /// 0 if the blob is a single write.
    pub list_len: u32,
    /// Mixed into each checksum, so that what an earlier attempt left at this place fails them.
    pub salt: u32,
}

impl Blob {
    pub fn len(&self) -> u64 {
        u64::from(self.data_len) + u64::from(self.list_len)
    }

    pub fn sums_at(&self) -> u64 {
        self.at + self.len()
    }

    pub fn end(&self) -> u64 {
        self.sums_at() + self.len().div_ceil(BLOCK) * 4
    }

    pub fn fields(&self) -> [u64; 5] {
        [self.log, self.at, self.data_len.into(), self.list_len.into(), self.salt.into()]
    }

    pub fn from_fields([log, at, data_len, list_len, salt]: [u64; 5]) -> Option<Self> {
        let (data_len, salt) = (data_len.try_into().ok()?, salt.try_into().ok()?);
        (at <= MAX_SIZE / 2 && list_len <= MAX_LIST_LEN).then_some(Self {
            log,
            at,
            data_len,
            list_len: list_len as u32,
            salt,
        })
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Self::from_fields([reader.number()?, reader.number()?, reader.number()?, reader.number()?, reader.number()?])
    }
}

/// `count` extents of `len` bytes, `stride` apart in the file and back to back in their blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub offset: u64,
    pub stride: u64,
    pub len: u32,
    pub count: u32,
}

impl Run {
    pub fn single(offset: u64, len: u32) -> Self {
        Self { offset, stride: len.into(), len, count: 1 }
    }

    pub fn end(&self) -> u64 {
        self.offset + self.stride * u64::from(self.count - 1) + u64::from(self.len)
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.len) * u64::from(self.count)
    }

    fn absorb(&mut self, next: Self) -> bool {
        if self.count == 1 && next.len == self.len && next.offset > self.end() {
            self.stride = next.offset - self.offset;
        } else if self.count == 1
            || next.len != self.len
            || Some(next.offset) != self.offset.checked_add(self.stride * u64::from(self.count))
        {
            return false;
        }
        self.count += 1;
        true
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let run =
            Self { offset: reader.number()?, stride: reader.number()?, len: reader.small()?, count: reader.small()? };
        let last = run.stride.checked_mul(run.count.checked_sub(1)?.into())?.checked_add(run.offset)?;
        let is_sound =
            run.len > 0 && run.count as usize <= MAX_RECORDS && (run.len.into()..=MAX_SIZE).contains(&run.stride);
        (is_sound && last <= MAX_SIZE - u64::from(run.len)).then_some(run)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Writes in a regular pattern.
    Runs { blob: Blob, runs: Vec<Run> },
    /// Writes somewhere in `start..end`; the blob's list says where.
    Scatter { blob: Blob, start: u64, end: u64 },
    /// The range reads as zeros. The size stays.
    Hole { start: u64, end: u64 },
    /// The last change of its era: cuts off what all earlier ones wrote beyond `size`.
    Truncate { size: u64 },
    /// The file is at least this long.
    Grow { size: u64 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub era: u32,
    pub first_seq: u64,
    pub last_seq: u64,
    pub change: Change,
}

impl Item {
    pub fn single(era: u32, seq: u64, change: Change) -> Self {
        Self { era, first_seq: seq, last_seq: seq, change }
    }

    /// Describes `records`, all of one era, whose bytes fill `blob`.
    pub fn describe(records: &[Record], blob: Blob) -> Self {
        let change = match find_runs(records) {
            Some(runs) => Change::Runs { blob, runs },
            None => {
                let (start, end) = records
                    .iter()
                    .fold((u64::MAX, 0), |(start, end), record| (start.min(record.offset), end.max(record.end())));
                Change::Scatter { blob, start, end }
            }
        };
        Self { era: records[0].era, first_seq: records[0].seq, last_seq: records[records.len() - 1].seq, change }
    }

    pub fn blob(&self) -> Option<&Blob> {
        match &self.change {
            Change::Runs { blob, .. } | Change::Scatter { blob, .. } => Some(blob),
            _ => None,
        }
    }

    /// The lowest offset written.
    pub fn start(&self) -> Option<u64> {
        match &self.change {
            Change::Runs { runs, .. } => runs.iter().map(|run| run.offset).min(),
            Change::Scatter { start, .. } => Some(*start),
            _ => None,
        }
    }

    /// The least size that the file has after this change.
    pub fn reach(&self) -> u64 {
        match &self.change {
            Change::Runs { runs, .. } => runs.iter().map(Run::end).max().unwrap_or(0),
            Change::Scatter { end, .. } => *end,
            Change::Truncate { size } | Change::Grow { size } => *size,
            Change::Hole { .. } => 0,
        }
    }

    pub fn encoded_len(&self) -> u64 {
        let mut bytes = Vec::with_capacity(64);
        self.encode(&mut bytes);
        bytes.len() as u64
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut head =
            |tag| wire::put_all(out, &[tag, self.era.into(), self.first_seq, self.last_seq - self.first_seq]);
        match &self.change {
            Change::Runs { blob, runs } => {
                head(1);
                wire::put_all(out, &blob.fields());
                wire::put(out, runs.len() as u64);
                for run in runs {
                    wire::put_all(out, &[run.offset, run.stride, run.len.into(), run.count.into()]);
                }
            }
            Change::Scatter { blob, start, end } => {
                head(2);
                wire::put_all(out, &blob.fields());
                wire::put_all(out, &[*start, *end]);
            }
            Change::Hole { start, end } => {
                head(3);
                wire::put_all(out, &[*start, *end]);
            }
            Change::Truncate { size } => {
                head(4);
                wire::put(out, *size);
            }
            Change::Grow { size } => {
                head(5);
                wire::put(out, *size);
            }
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let range = |reader: &mut Reader<'_>| {
            Some((reader.number()?, reader.at_most(MAX_SIZE)?)).filter(|(start, end)| start < end)
        };
        let (tag, era, first_seq) = (reader.number()?, reader.small()?, reader.at_most(MAX_SIZE)?);
        let last_seq = first_seq + reader.at_most(MAX_SIZE)?;
        let change = match tag {
            1 => {
                let blob = Blob::decode(reader)?;
                let runs =
                    (0..reader.at_most(MAX_RUNS as u64)?).map(|_| Run::decode(reader)).collect::<Option<Vec<_>>>()?;
                (runs.iter().map(Run::bytes).sum::<u64>() == blob.data_len.into())
                    .then_some(Change::Runs { blob, runs })?
            }
            2 => {
                let (blob, (start, end)) = (Blob::decode(reader)?, range(reader)?);
                Change::Scatter { blob, start, end }
            }
            3 => range(reader).map(|(start, end)| Change::Hole { start, end })?,
            4 => Change::Truncate { size: reader.at_most(MAX_SIZE)? },
            5 => Change::Grow { size: reader.at_most(MAX_SIZE)? },
            _ => return None,
        };
        Some(Self { era, first_seq, last_seq, change })
    }

    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let (mut reader, mut items) = (Reader(bytes), Vec::new());
        while !reader.is_empty() {
            items.push(Self::decode(&mut reader)?);
        }
        Some(items)
    }
}

/// The size of a file of `size` after one host's `items`, given in any order.
pub fn size_after<'a>(size: u64, items: impl Iterator<Item = &'a Item> + Clone) -> u64 {
    let truncations = items.clone().filter(|item| matches!(item.change, Change::Truncate { .. }));
    let last = truncations.max_by_key(|item| item.era);
    let later = items.filter(|item| last.is_none_or(|last| item.era > last.era));
    later.map(Item::reach).fold(last.map_or(size, Item::reach), u64::max)
}

/// Joins adjacent records into extents, and evenly spaced extents into runs.
fn find_runs(records: &[Record]) -> Option<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    for adjacent in records.chunk_by(|left, right| left.end() == right.offset) {
        let extent = Run::single(adjacent[0].offset, adjacent.iter().map(|record| record.len).sum());
        if !runs.last_mut().is_some_and(|run| run.absorb(extent)) {
            if runs.len() == MAX_RUNS {
                return None;
            }
            runs.push(extent);
        }
    }
    Some(runs)
}
