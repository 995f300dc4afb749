//! Single writes: as a ring holds them, and as the list at the end of a blob.

use alloc::vec::Vec;

use super::MAX_SIZE;
use super::wire::{self, Reader};

/// The most records in one ring, and so in one blob.
pub const MAX_RECORDS: usize = 1 << 16;

/// How much a ring holds. Its records come first, and then their data.
#[derive(Clone, Copy)]
pub struct RingShape {
    pub bytes: usize,
    pub records: usize,
}

impl RingShape {
    pub const fn data_at(self) -> usize {
        (self.records * Record::STAGED_LEN).next_multiple_of(64)
    }

    /// The distance between rings in a file: whole pages of any size, with a byte to spare.
    pub const fn span(self) -> usize {
        (self.data_at() + self.bytes + 1).next_multiple_of(1 << 16)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// The write's place in its host's order.
    pub seq: u64,
    pub offset: u64,
    pub len: u32,
    /// Where its bytes start in the ring or blob.
    pub at: u32,
    pub era: u32,
}

impl Record {
    pub const STAGED_LEN: usize = 32;

    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    #[inline]
    fn fields(&self) -> [u64; 3] {
        [self.seq, self.offset, u64::from(self.len) | u64::from(self.at) << 32]
    }

    #[inline]
    fn check(&self, data_sum: u32) -> u32 {
        let [seq, offset, place] = self.fields();
        wire::digest(&[seq, offset, place, u64::from(self.era)]) ^ data_sum
    }

    /// Writes the ring's form, which vouches for the bytes whose checksum is `data_sum`.
    #[inline(always)]
    pub fn stage(&self, out: &mut [u8], data_sum: u32) {
        let [seq, offset, place] = self.fields();
        wire::put_words(out, &[seq, offset, place, u64::from(self.era) | u64::from(self.check(data_sum)) << 32]);
    }

    /// Reads the ring's form without checking it.
    #[inline]
    pub fn unstage(staged: &[u8]) -> Self {
        let [seq, offset, place, last] = wire::words(staged);
        Self { seq, offset, len: place as u32, at: (place >> 32) as u32, era: last as u32 }
    }

    pub fn is_intact(staged: &[u8], data_sum: u32) -> bool {
        let record = Self::unstage(staged);
        staged[28..32] == record.check(data_sum).to_le_bytes() && record.offset <= MAX_SIZE - u64::from(record.len)
    }
}

/// What the next record is taken to be unless its flags say otherwise.
#[derive(Default)]
struct Guess {
    seq: u64,
    end: u64,
    gap: u64,
    len: u32,
}

const NEW_GAP: u64 = 1;
const NEW_LEN: u64 = 2;

/// Lists `records`, whose bytes lie one after another. A regular stride costs a byte a record.
pub fn encode(records: &[Record], out: &mut Vec<u8>) {
    let mut guess = Guess { seq: records[0].seq, ..Guess::default() };
    for record in records {
        let gap = record.offset.wrapping_sub(guess.end);
        let flags = u64::from(gap != guess.gap) * NEW_GAP + u64::from(record.len != guess.len) * NEW_LEN;
        wire::put(out, (record.seq - guess.seq) << 2 | flags);
        if flags & NEW_GAP != 0 {
            wire::put(out, wire::zigzag(gap));
        }
        if flags & NEW_LEN != 0 {
            wire::put(out, record.len.into());
        }
        guess = Guess { seq: record.seq, end: record.end(), gap, len: record.len };
    }
}

/// Reads a list a record at a time.
pub struct Decoder {
    guess: Guess,
    at: u32,
    era: u32,
}

impl Decoder {
    pub fn new(first_seq: u64, era: u32) -> Self {
        Self { guess: Guess { seq: first_seq, ..Guess::default() }, at: 0, era }
    }

    /// `None` if the list is malformed.
    #[inline]
    pub fn next(&mut self, list: &mut Reader<'_>) -> Option<Record> {
        let (flags, Self { guess, at, era }) = (list.number()?, &*self);
        let gap = if flags & NEW_GAP != 0 { wire::unzigzag(list.number()?) } else { guess.gap };
        let len = if flags & NEW_LEN != 0 { list.small()? } else { guess.len };
        let (seq, offset) = (guess.seq.checked_add(flags >> 2)?, guess.end.wrapping_add(gap));
        if len == 0 || offset > MAX_SIZE - u64::from(len) {
            return None;
        }
        let record = Record { seq, offset, len, at: *at, era: *era };
        (self.at, self.guess) = (at.checked_add(len)?, Guess { seq, end: record.end(), gap, len });
        Some(record)
    }
}

/// The records of a blob that holds `data_len` bytes of them.
pub fn decode(list: &[u8], first_seq: u64, era: u32, data_len: u32) -> Option<Vec<Record>> {
    let (mut reader, mut decoder) = (Reader(list), Decoder::new(first_seq, era));
    let mut records = Vec::with_capacity(list.len().min(MAX_RECORDS));
    while !reader.is_empty() && records.len() < MAX_RECORDS {
        records.push(decoder.next(&mut reader)?);
    }
    (reader.is_empty() && decoder.at == data_len).then_some(records)
}
