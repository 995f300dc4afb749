//! Frames: a header, a blob with its checksums, then items.

use alloc::vec::Vec;

use super::item::BLOCK;
use super::placeholder::FileId;
use super::wire;
use crate::sys::crc32c;

pub const HEADER_LEN: usize = 40;
pub const MAX_ITEMS_LEN: u32 = 1 << 20;
const MAGIC: u32 = u32::from_le_bytes(*b"ShFr");

/// Which place in which log a frame is for. It is part of the header's checksum.
#[derive(Clone, Copy)]
pub struct Place {
    pub file: FileId,
    pub log: u64,
    pub at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// A summary repeats the items of earlier frames, so that opening a file skips them.
    pub is_summary: bool,
    pub blob_len: u64,
    pub salt: u32,
    pub items_len: u32,
    pub items_sum: u32,
}

impl Header {
    /// From the frame's start to its items.
    pub fn items_at(&self) -> u64 {
        HEADER_LEN as u64 + self.blob_len + self.blob_len.div_ceil(BLOCK) * 4
    }

    pub fn frame_len(&self) -> u64 {
        self.items_at() + u64::from(self.items_len)
    }

    pub fn encode(&self, place: Place) -> [u8; HEADER_LEN] {
        let [low, high] = place.file.halves();
        let mut bytes = [0; 64];
        let fields = [
            u64::from(MAGIC) | u64::from(self.is_summary) << 32,
            self.blob_len,
            u64::from(self.salt) | u64::from(self.items_len) << 32,
            self.items_sum.into(),
            low,
            high,
            place.log,
            place.at,
        ];
        wire::put_words(&mut bytes, &fields);
        let sum = u64::from(crc32c(&bytes));
        wire::put_words(&mut bytes[32..], &[sum]);
        core::array::from_fn(|index| bytes[index])
    }

    pub fn decode(bytes: &[u8], place: Place) -> Option<Self> {
        let bytes = bytes.get(..HEADER_LEN)?;
        let [kind, blob_len, lens, items_sum] = wire::words(bytes);
        let header = Self {
            is_summary: kind >> 32 != 0,
            blob_len,
            salt: lens as u32,
            items_len: (lens >> 32) as u32,
            items_sum: items_sum as u32,
        };
        (blob_len <= u32::MAX.into() && header.items_len <= MAX_ITEMS_LEN && header.encode(place) == bytes)
            .then_some(header)
    }
}

/// Appends the checksums of `bytes`, which start at a block's boundary.
pub fn put_sums(bytes: &[u8], salt: u32, out: &mut Vec<u8>) {
    for block in bytes.chunks(BLOCK as usize) {
        out.extend_from_slice(&(crc32c(block) ^ salt).to_le_bytes());
    }
}

/// The number of the first block of `bytes` that fails its checksum.
pub fn first_bad_block(bytes: &[u8], salt: u32, sums: &[u8]) -> Option<usize> {
    let mut sums = sums.as_chunks::<4>().0.iter();
    bytes.chunks(BLOCK as usize).position(|block| sums.next() != Some(&(crc32c(block) ^ salt).to_le_bytes()))
}

/// The items of a summary frame: what it covers, and the summary before it.
pub struct Summary<'a> {
    /// Where the previous summary frame starts, plus one; 0 if there is none.
    pub previous: u64,
    /// The frames from here up to the summary itself.
    pub from: u64,
    pub items: &'a [u8],
}

impl<'a> Summary<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.items.len() + 20);
        wire::put_all(&mut out, &[self.previous, self.from]);
        out.extend_from_slice(self.items);
        out
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = wire::Reader(bytes);
        Some(Self { previous: reader.number()?, from: reader.number()?, items: reader.0 })
    }
}
