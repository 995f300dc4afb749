//! Where each word of the board lies, and what follows the ring in a lane's file.

use core::sync::atomic::{AtomicU32, AtomicU64};

use portable_atomic::AtomicU128;

use super::record::{Record, RingShape};
use crate::sys::shared_struct;

pub const MAGIC: u64 = u64::from_le_bytes(*b"ShuntBd1");
/// How many lanes a user's processes on one host can have, and so how many files they can buffer.
pub const LANES: usize = 256;

/// Enough for half of the writes to 2 MiB of a file, if they have 128 bytes or more.
pub const RING: RingShape = RingShape { bytes: 1088 << 10, records: 8448 };
/// On a network each landing costs several round trips, so a ring has room for more.
pub const LARGE_RING: RingShape = RingShape { bytes: 4 * RING.bytes, ..RING };
/// After the room for either comes the path of the file, from the store's root, and a zero.
pub const PATH_AT: u64 = LARGE_RING.span() as u64;
pub const PATH_LEN: usize = 4096;
/// Then comes the ballast: allocated space, which is given up if the ring's writes find the disk full.
pub const BALLAST_AT: u64 = PATH_AT + PATH_LEN as u64;
pub const BLOCK: u64 = 4096;
/// All file systems that are buffered take files of this size.
pub const LARGEST_FILE: u64 = 1 << 40;
/// The most blocks of a file that one ring's writes may touch. The ballast has a few more, for the file's extents.
pub const BLOCKS_A_RING: u64 = 544;
pub const BALLAST_LEN: u64 = (BLOCKS_A_RING + 16) * BLOCK;

/// Bytes of the board that stand for locks.
pub mod lock {
    /// Shared by all who run a job.
    pub const RUNS: u64 = 0;

    /// Shared to land one ring, and exclusive to land all of a file's.
    pub fn turn(inode: u64) -> u64 {
        4 + (inode << 4 >> 2)
    }

    /// Held to add or remove a file's lanes.
    pub fn members(inode: u64) -> u64 {
        turn(inode) + 2
    }
}

/// A slot's low word: the ring's lap (32 bits), these flags, and the number of records in the lap.
pub mod fill {
    /// No write is accepted any more.
    pub const CLOSED: u64 = 1 << 31;
    /// Other lanes may write the same bytes, so each write needs its time.
    pub const TIMED: u64 = 1 << 30;
    /// The lane may write only on its track.
    pub const TRACKED: u64 = 1 << 29;
    pub const FLAGS: u64 = CLOSED | TIMED | TRACKED;
}

/// A slot's high word while the kernel has the position.
pub const NO_POSITION: u64 = u64::MAX;

/// How far the landing of all of a file's lanes has come.
pub mod step {
    pub const NONE: u64 = 0;
    /// The writes up to each slot's `next_landed` are being appended, from `append_from` on.
    pub const APPENDING: u64 = 1;
    /// They are in the file, and `landed` is being set.
    pub const MARKING: u64 = 2;
}

pub mod state {
    /// Some file is buffered.
    pub const BUSY: u64 = 1;
    /// The store may have logged files, or one of its jobs has met one elsewhere.
    pub const LOGS: u64 = 1 << 63;
}

shared_struct! {
    pub struct Words {
        pub magic: AtomicU64,
        pub boot: AtomicU64,
        /// Has the bits in [`state`]. Those between them count the lanes that have come and gone.
        pub state: AtomicU64,
        /// No lane from this one on has been used.
        pub end: AtomicU64,
        /// The inode that each lane writes, or 0.
        pub files: [AtomicU64; LANES],
        /// A bit for each file that must stay plain, by its hash.
        pub shunned: [AtomicU64; 512],
        /// The inode of the board's directory. It differs in a copy of the store, until that has had a job.
        pub home: AtomicU64,
        pub entries: [Entry; LANES],
        pub slots: [Slot; LANES],
    }
}

shared_struct! {
    /// What the lanes of one file share.
    #[repr(align(128))]
    pub struct Entry {
        pub inode: AtomicU64,
        pub birth: AtomicU64,
        /// Names the clock that orders its writes.
        pub clock: AtomicU64,
        /// The most lanes that it has had at once.
        pub writers: AtomicU64,
        /// While its lanes keep to tracks: how far apart a track's writes are, and their length.
        pub track_stride: AtomicU64,
        pub track_len: AtomicU64,
        pub step: AtomicU64,
        pub append_from: AtomicU64,
        /// Until this time on the monotonic clock, someone is waiting to land all lanes.
        pub wanted_until: AtomicU64,
        /// How many landings in a row were forced after only a few writes.
        pub poor_landings: AtomicU64,
        /// The file's size and modification time after the last landing.
        pub seen_size: AtomicU64,
        pub seen_modified: AtomicU64,
        /// When a landing that those two may not show was last at work, or 0.
        pub busy_at: AtomicU64,
        /// When a plain call that changes the file last began or ended.
        pub changed_at: AtomicU64,
        /// When the first lane came.
        pub began_at: AtomicU64,
        /// Counts the times that one writer has landed for many. Those wait for it to change.
        pub rounds: AtomicU32,
    }
}

shared_struct! {
    #[repr(align(128))]
    pub struct Slot {
        /// The position and the fill. Swapping it accepts a write.
        pub word: AtomicU128,
        /// The fill up to which the writes are in the file.
        pub landed: AtomicU64,
        pub next_landed: AtomicU64,
        /// All of the lap's writes lie in this range. If `stride` is not 0, they start there, so far apart, and have this length.
        pub start: AtomicU64,
        pub end: AtomicU64,
        pub stride: AtomicU64,
        pub len: AtomicU64,
        /// One more than the first offset of the lane's track, or 0.
        pub track: AtomicU64,
        /// Where the last append that has landed ends.
        pub append_end: AtomicU64,
        /// The owner's process id and descriptor, or 0. Only a hint: the lock on the ring's file tells who lives.
        pub owner: AtomicU64,
        /// While the owner lands its ring, when it was last at work. Otherwise 0.
        pub busy_at: AtomicU64,
    }
}

/// A record's `era` holds its lap, and whether it is an append.
#[inline]
pub fn era(fill: u64, is_append: bool) -> u32 {
    ((fill >> 32) as u32) << 1 | u32::from(is_append)
}

pub fn is_append(record: &Record) -> bool {
    record.era & 1 != 0
}
