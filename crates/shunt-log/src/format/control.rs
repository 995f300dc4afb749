//! Where each word of the control file lies.
//!
//! ```text
//! 0      label        4096    the inline log, so that a small file needs no other
//! 512    words        69632   rows 12 and up
//! 1024   rows 0-11
//! ```

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use portable_atomic::AtomicU128;

use crate::format::item::Item;
use crate::format::wire::{self, digest};
use crate::sys::{crc32c, shared_struct};

pub const PAGE: usize = 4096;
pub const WORDS_AT: usize = 512;
pub const ROWS_AT: usize = 1024;
pub const FIRST_PAGE_ROWS: usize = 12;
pub const MAX_ROWS: usize = 4095;

pub const INLINE_LOG: u64 = 1;
pub const INLINE_LOG_END: u64 = 69632;

/// Bytes of the control file that stand for locks.
pub mod lock {
    /// Shared by all who have the file attached.
    pub const USERS: u64 = 0;
    /// Shared by all who have written.
    pub const WRITERS: u64 = 2;
    /// Held to recover, compact, flatten or publish.
    pub const UPKEEP: u64 = 4;
    pub const SLOTS: u64 = 1 << 16;
    pub const LOGS: u64 = 1 << 17;
}

#[inline]
pub const fn row_at(index: usize) -> usize {
    match index.checked_sub(FIRST_PAGE_ROWS) {
        None => ROWS_AT + index * size_of::<Row>(),
        Some(beyond) => INLINE_LOG_END as usize + beyond * size_of::<Row>(),
    }
}

/// How many rows a control file of `len` bytes has room for.
pub fn rows_within(len: u64) -> usize {
    (FIRST_PAGE_ROWS + len.saturating_sub(INLINE_LOG_END) as usize / size_of::<Row>()).min(MAX_ROWS)
}

/// Where a log's first frame starts.
pub fn log_start(number: u64) -> u64 {
    if number == INLINE_LOG { PAGE as u64 } else { 0 }
}

shared_struct! {
    #[repr(align(128))]
    pub struct Words {
        // A write touches this cache line, and no other that it shares.
        pub head: AtomicU128,
        /// The latest commit whose effects are known to be complete.
        pub finished: AtomicU64,
        /// Orders changes around truncations and publications. Odd while appends await a claim.
        pub era: AtomicU64,
        /// A modification time that the placeholder does not show yet, or 0.
        pub modified: AtomicU64,
        /// The `claims` that the twin has all writes of.
        pub twinned_claims: AtomicU64,
        pub spare: [AtomicU64; 2],

        /// A digest of the words and rows while the file is at rest, else 0.
        pub seal: AtomicU64,
        /// The boot and mount whose page cache the other words were last exact in.
        pub boot: AtomicU64,
        pub mount: AtomicU64,
        pub rows: AtomicU64,
        pub logs_made: AtomicU64,
        /// A digest of the set of logs when their names were last made durable.
        pub names_synced: AtomicU64,
        /// The bytes in all logs.
        pub logged: AtomicU64,
        /// Counts the times that logs were taken away.
        pub layout: AtomicU64,
        pub notices: AtomicU64,
        /// `logged` at which the index is next worth a look for scattered writes.
        pub next_sorting: AtomicU64,
        /// `logged` at which the index is next worth a look for garbage that the size does not betray.
        pub next_survey: AtomicU64,
        /// `logged` at which a failed compaction is worth another try.
        pub retry_at: AtomicU64,
        /// The last time that `modified` held.
        pub shown: AtomicU64,

        // The rest concerns files that several hosts use.
        /// How many claims this host has taken into account.
        pub claims: AtomicU64,
        /// Eras below this one are published.
        pub published_era: AtomicU64,
        /// The number, plus one, of a claim that may have been made without its maker noting it.
        pub attempt: AtomicU64,
    }
}

/// Bits of [`Words::notices`].
pub mod notice {
    /// The file has a plain twin that is mapped, and which each write must reach.
    pub const TWINNED: u64 = 1;
    /// Someone waits for inotify events, so each write must touch the placeholder.
    pub const WATCHED: u64 = 2;
    /// The last name is gone; a link under `doomed` keeps the placeholder.
    pub const DOOMED: u64 = 4;
    /// The file is plain and its logs are being removed.
    pub const PLAIN: u64 = 8;
    /// Claims have taken over this one-host file.
    pub const SUPERSEDED: u64 = 16;
    /// This host is marked as a writer among the claims.
    pub const JOINED: u64 = 32;
    /// The file of rings exists, which is also how the keeper finds a busy file.
    pub const RINGS: u64 = 64;
    /// Holes have been punched, so the live bytes are worth counting.
    pub const SURVEY: u64 = 128;
    /// A frame of scattered writes has been logged, so the file may be worth sorting.
    pub const SCATTERED: u64 = 256;
}

shared_struct! {
    /// The two halves are owned and reused independently.
    #[repr(align(256))]
    pub struct Row {
        pub slot: Slot,
        pub log: LogEntry,
    }
}

shared_struct! {
    /// The state of one writer's ring, and of its one change that bypasses the ring.
    pub struct Slot {
        /// The ring's lap in the high half, and its committed records in the low half.
        pub fill: AtomicU64,
        pub follow_up: FollowUp,
        /// The highest `fill` whose records are all in logs.
        pub drained: AtomicU64,
        /// The sequence number of the latest committed note, and of the latest that is in a log.
        pub noted: AtomicU64,
        pub note_logged: AtomicU64,
        /// Saves asking the kernel about a lock that is probably held.
        pub busy: AtomicU64,
        note_check: AtomicU64,
        note: [AtomicU64; 9],
    }
}

shared_struct! {
    /// What remains to be done once the head names this slot, so that anyone can do it.
    pub struct FollowUp {
        pub seq: AtomicU64,
        /// The slot's next `fill`, or 0 for a note.
        pub fill: AtomicU64,
        /// The next era after a truncation, else 0.
        pub era: AtomicU64,
        /// A position's index plus one, or 0; then its value before and its offset after.
        pub position: AtomicU64,
        pub position_before: [AtomicU64; 2],
        pub position_after: AtomicU64,
    }
}

impl Slot {
    pub fn has_staged_records(&self) -> bool {
        let fill = self.fill.load(Acquire);
        fill as u32 != 0 && self.drained.load(Acquire) < fill
    }

    pub fn has_unlogged_note(&self) -> bool {
        self.noted.load(Acquire) > self.note_logged.load(Acquire)
    }

    /// Whether it has anything that is in no log yet.
    pub fn is_undrained(&self) -> bool {
        self.has_staged_records() || self.has_unlogged_note()
    }

    pub fn put_note(&self, item: &Item) {
        let mut bytes = Vec::with_capacity(72);
        item.encode(&mut bytes);
        self.note_check.store(u64::from(crc32c(&bytes)) << 32 | bytes.len() as u64, Release);
        assert!(bytes.len() <= 72, "a note is a single change");
        bytes.resize(72, 0);
        self.note.iter().zip(wire::words::<9>(&bytes)).for_each(|(word, value)| word.store(value, Release));
    }

    /// The note with this sequence number, unless it has been overwritten.
    pub fn note(&self, seq: u64) -> Option<Item> {
        let mut bytes = [0; 72];
        wire::put_words(&mut bytes, &self.note.each_ref().map(|word| word.load(Acquire)));
        let check = self.note_check.load(Acquire);
        let bytes = bytes.get(..check as u32 as usize).filter(|bytes| u64::from(crc32c(bytes)) == check >> 32)?;
        Item::decode_all(bytes)?.pop().filter(|item| item.first_seq == seq)
    }
}

shared_struct! {
    pub struct LogEntry {
        /// 0 while the entry is free.
        pub number: AtomicU64,
        /// The end of the last whole frame, with [`SEALED`] and [`DEAD`].
        pub length: AtomicU64,
        /// Where the latest summary frame starts, plus one.
        pub summary: AtomicU64,
        /// No frame before this holds anything unpublished.
        pub published: AtomicU64,
        pub busy: AtomicU64,
        synced: AtomicU64,
        synced_check: AtomicU64,
    }
}

/// The log takes no more frames.
pub const SEALED: u64 = 1 << 63;
/// The log holds nothing of value and may be gone.
pub const DEAD: u64 = 1 << 62;

#[derive(Debug, Clone, Copy)]
pub struct LogState {
    pub number: u64,
    pub length: u64,
    pub summary: u64,
    pub published: u64,
    pub synced: u64,
    pub is_sealed: bool,
}

impl LogEntry {
    pub fn state(&self) -> Option<LogState> {
        let number = self.number.load(Acquire);
        let (summary, published) = (self.summary.load(Acquire), self.published.load(Acquire));
        let (synced, length) = (self.synced_len(number), self.length.load(Acquire));
        let log =
            LogState { number, length: length & !SEALED, summary, published, synced, is_sealed: length & SEALED != 0 };
        // An entry that changed hands meanwhile was free for a moment, and its new log began later.
        (number != 0 && length & DEAD == 0 && self.number.load(Acquire) == number).then_some(log)
    }

    /// Puts the entry to use. Its holder has the entry's lock, or the whole file to itself.
    pub fn start(&self, number: u64, length: u64, summary: u64) {
        self.summary.store(summary, Release);
        self.published.store(log_start(number), Release);
        self.length.store(length, Release);
        self.number.store(number, Release);
    }

    /// How much of the log is known to be durable. It has a checksum, being read after a power loss.
    fn synced_len(&self, number: u64) -> u64 {
        let synced = self.synced.load(Acquire);
        if self.synced_check.load(Acquire) == digest(&[number, synced]).into() { synced } else { log_start(number) }
    }

    pub fn set_synced(&self, number: u64, length: u64) {
        self.synced.store(length, Release);
        self.synced_check.store(digest(&[number, length]).into(), Release);
    }
}

const _: () = assert!(size_of::<Row>() == 256 && size_of::<Words>() <= ROWS_AT - WORDS_AT);
