//! Rings: mapped memory that takes small writes without a system call.
//!
//! A ring fills from its start and is drained whole; then its next lap begins. Only its owner
//! writes it. Anyone may copy it, and knows the copy is good if the lap has not changed since.

use alloc::sync::Arc;

use crate::Result;
use crate::format::record::{Record, RingShape};
use crate::sys::{Fd, Map, copy_with_crc32c, crc32c, prefetch, truncate};

pub struct Ring {
    map: Map,
    /// On NFS, only closing a descriptor sends a killed writer's pages to the server before its locks go.
    file: Option<Arc<Fd>>,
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
    pub fn map(rings: Fd, shape: RingShape, slot: usize, is_on_network: bool) -> Result<Self> {
        let (span, capacity) = (shape.span(), shape.bytes);
        rings.allocate((slot * span) as u64, span as u64)?;
        let map = Map::new(&rings, (slot * span) as u64, span, false)?;
        let (data_at, max_records) = (shape.data_at(), shape.records);
        let file = is_on_network.then(|| Arc::new(rings.keep()));
        Ok(Self { map, file, data_at, capacity, max_records, lap: 0, count: 0, used: 0, room: 0 })
    }

    pub fn addresses(&self) -> core::ops::Range<usize> {
        self.map.addresses()
    }

    /// For a ring whose file has no other, and none of whose writes is pending. On a network, unmapping it would else
    /// send all its pages to the server.
    pub fn discard(self) {
        self.file.as_deref().inspect(|file| drop(truncate(file, 0)));
    }

    /// Present on a network.
    pub fn file(&self) -> Option<&Arc<Fd>> {
        self.file.as_ref()
    }

    /// Gets the pages for the first `len` bytes of data ahead of their use.
    pub fn prepare(&self, len: usize) {
        self.map.populate(self.data_at..self.data_at + len.min(self.capacity));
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

    #[inline]
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn is_in_use(&self) -> bool {
        self.count > 0 || self.room == 0
    }

    /// Copies a write that [`fits`](Self::fits), and returns the checksum of the copy.
    #[inline(always)]
    pub fn copy(&mut self, parts: &[&[u8]]) -> u32 {
        let data = &mut self.map.bytes()[self.data_at + self.used..];
        // The swap that accepts a write waits for its stores, so these must not wait for memory.
        [512, 576].into_iter().for_each(|ahead| prefetch(data.as_ptr().wrapping_add(ahead)));
        if let [part] = parts {
            return copy_with_crc32c(&mut data[..part.len()], part);
        }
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
        let place = &mut self.map.bytes()[self.count * Record::STAGED_LEN..][..Record::STAGED_LEN];
        prefetch(place.as_ptr().wrapping_add(256));
        record.stage(place, data_sum);
    }

    #[inline]
    pub fn next_fill(&self) -> u64 {
        self.lap << 32 | (self.count as u64 + 1)
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        debug_assert!(self.fits(len));
        self.count += 1;
        self.used += len;
    }

    /// This lap's records from number `first` on, in the ring's form, and all of its data.
    pub fn contents(&self, first: usize) -> (&[[u8; Record::STAGED_LEN]], &[u8]) {
        let (staged, data) = self.map.own_bytes().split_at(self.data_at);
        (&staged.as_chunks().0[first.min(self.count)..self.count], &data[..self.used])
    }
}
