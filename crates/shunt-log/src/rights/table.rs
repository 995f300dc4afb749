//! The words that a host's processes share with their envoy. They lie outside the store, and none outlives its jobs.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::format::wire::digest;
use crate::sys::{coarse_millis, shared_struct};

/// Files share their words by a hash of the inode.
pub const BUCKETS: usize = 4096;
/// A host that has found no mark of its absence in the store may use its rights for this long.
pub const LEASE_MILLIS: u64 = 2000;
/// The count of uses stops here, so that busy writers only read its cache line.
const MOST_USES: u64 = 1024;

#[inline]
pub(super) fn bucket_of(inode: u64) -> usize {
    digest(&[inode]) as usize % BUCKETS
}

/// What some host may have been allowed to do to a plain file. The second includes the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    /// To write it through the kernel, which only its readers must heed.
    Writes,
    /// To keep writes pending.
    Pending,
}

impl Watch {
    /// The number by which hosts are told to watch the file's bucket.
    #[inline]
    pub fn bit_of(self, inode: u64) -> u16 {
        (self as usize * BUCKETS + bucket_of(inode)) as u16
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Nothing is known of the other hosts, so each call must ask.
    Out,
    In,
    /// Some hosts cannot reach the others, so no host keeps anything pending.
    Stranded,
}

shared_struct! {
    pub struct Table {
        standing: AtomicU64,
        leased_at: AtomicU64,
        /// For each [`Watch`], and then for each of its buckets.
        is_any_watched: [AtomicU64; 2],
        watched: [AtomicU64; 2 * BUCKETS / 64],
        /// How often each bucket's rights have been taken back.
        recalls: [AtomicU64; BUCKETS],
        /// Roughly, the calls since the envoy last looked.
        uses: [AtomicU64; BUCKETS],
    }
}

impl Table {
    #[inline]
    pub fn standing(&self) -> Standing {
        match self.standing.load(SeqCst) {
            1 => Standing::In,
            2 => Standing::Stranded,
            _ => Standing::Out,
        }
    }

    /// Any change takes all rights back.
    pub fn set_standing(&self, standing: Standing) {
        self.recalls.iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
        self.standing.store(standing as u64, SeqCst);
    }

    /// A time ahead of this process's clock counts as past.
    #[inline]
    pub fn is_leased(&self) -> bool {
        let leased_at = self.leased_at.load(Acquire);
        leased_at != 0 && coarse_millis().wrapping_sub(leased_at) < LEASE_MILLIS
    }

    pub(super) fn lease_from(&self, millis: u64) {
        self.leased_at.store(millis, Release);
    }

    /// Takes what [`Watch::bit_of`] gives.
    pub fn watch(&self, bit: u16) {
        for bit in [BUCKETS, 2 * BUCKETS].map(|count| usize::from(bit) % count) {
            self.is_any_watched[bit / BUCKETS].store(1, SeqCst);
            self.watched[bit / 64].fetch_or(1 << (bit % 64), SeqCst);
        }
    }

    #[inline]
    pub(super) fn is_any_watched(&self, watch: Watch) -> bool {
        self.is_any_watched[watch as usize].load(SeqCst) != 0
    }

    #[inline]
    pub fn is_watched(&self, inode: u64, watch: Watch) -> bool {
        let bit = usize::from(watch.bit_of(inode));
        self.watched[bit / 64].load(SeqCst) & 1 << (bit % 64) != 0
    }

    /// A grant holds while this stays what it was.
    #[inline]
    pub fn recalls(&self, inode: u64) -> u64 {
        self.recalls[bucket_of(inode)].load(SeqCst)
    }

    pub fn recall(&self, inode: u64) {
        self.recalls[bucket_of(inode)].fetch_add(1, SeqCst);
    }

    #[inline]
    pub(crate) fn count_use(&self, inode: u64) {
        let uses = &self.uses[bucket_of(inode)];
        if let count @ ..MOST_USES = uses.load(Relaxed) {
            uses.store(count + 1, Relaxed);
        }
    }

    pub fn take_uses(&self, inode: u64) -> u64 {
        self.uses[bucket_of(inode)].swap(0, Relaxed)
    }
}
