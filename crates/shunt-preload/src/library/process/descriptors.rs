//! What the process knows of each descriptor number: one word apiece, read without a lock.
//!
//! This is only a cache. The kernel holds the truth, in the file's size and the descriptor's
//! position, so a forked child starts with an empty table and a `vfork` child does without one.
#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence};

use rustix::thread::{MembarrierCommand, membarrier};
use shunt_log::buffer::Buffer;

use super::calm;
use super::description::{Description, sharings};
use crate::library::runtime::{thread, wiped};

/// Further slots reach to Linux's default ceiling. Still higher numbers work too, but are examined at every call.
const LOW_SLOTS: usize = 8192;
/// Calls on higher numbers always go through their hooks.
pub const CALM_SLOTS: usize = 1024;
/// A slot's top bits count those who are using its description outside a section.
const ONE_USER: u64 = 1 << 52;
/// Set in the address of a buffer, to tell it from that of a description.
const BUFFERED: u64 = 1;
/// No address ends in these bits. Above them are a flag, and the count of [`sharings`] at which an unknown descriptor was opened.
const FRESH: u64 = 3;
const MAY_BE_DEVICE: u64 = 4;
const PATIENCE: u32 = 20_000;

#[repr(C)]
struct Table {
    /// What [`generation`] returns, or 0 until it is asked.
    generation: AtomicU64,
    /// No slot from here on has ever been set.
    end: AtomicUsize,
    has_threads: AtomicBool,
    is_leaderless: AtomicBool,
    /// The description that the leading thread is using, which it says without a locked instruction.
    in_leaders_use: AtomicU64,
    slots: [AtomicU64; LOW_SLOTS],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unknown,
    /// Whatever the kernel serves by itself.
    Plain,
    /// One of the library's own, which the program must not see.
    Private,
    Logged,
    /// An ordinary file whose small writes wait in a ring.
    Buffered,
}

impl Kind {
    #[inline]
    fn of(word: u64) -> Self {
        match word {
            0 => Self::Unknown,
            1 => Self::Plain,
            2 => Self::Private,
            _ if word & FRESH == FRESH => Self::Unknown,
            _ if word & BUFFERED != 0 => Self::Buffered,
            _ => Self::Logged,
        }
    }
}

/// What a slot can point to.
pub trait Kept {
    const KIND: Kind;
}

impl Kept for Description {
    const KIND: Kind = Kind::Logged;
}

impl Kept for Buffer {
    const KIND: Kind = Kind::Buffered;
}

/// Empties the tables in a forked child, where the kernel has not.
pub fn forget_parent() {
    thread::set_leader(true);
    if table().generation.load(Relaxed) != 0 || end() != 0 || has_threads() {
        wiped::wipe();
    }
}

#[inline]
fn table() -> &'static Table {
    // SAFETY: it has only atomics.
    unsafe { wiped::low(wiped::Table::Descriptors) }
}

#[inline]
fn slot(fd: i32) -> Option<&'static AtomicU64> {
    // SAFETY: a slot is an atomic.
    let high = || unsafe { wiped::high(wiped::Table::Descriptors, fd) };
    // Many calls come with `AT_FDCWD`.
    table().slots.get(fd as usize).or_else(|| (fd >= 0).then(high)?).filter(|_| !thread::is_vfork_child())
}

/// False in a `vfork` child, and for a number beyond the table.
pub fn can_remember(fd: i32) -> bool {
    slot(fd).is_some()
}

/// A number that none of this process's forebears had.
#[inline]
pub fn generation() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let first = |old| (old == 0).then(|| LAST.fetch_add(1, Relaxed) + 1);
    table().generation.fetch_update(AcqRel, Acquire, first).map_or_else(|known| known, |_| generation())
}

/// One more than the highest number that anything is known of.
pub fn end() -> i32 {
    table().end.load(Acquire) as i32
}

#[inline]
pub fn kind(fd: i32) -> Kind {
    slot(fd).map_or(Kind::Unknown, |slot| Kind::of(slot.load(SeqCst)))
}

/// Changes the kind of a descriptor that is neither logged nor buffered. Returns false if it is.
#[inline]
pub fn mark(fd: i32, kind: Kind) -> bool {
    let Some(slot) = slot(fd) else { return true };
    let (old, new) = (slot.load(Acquire), kind as u64);
    if old != new && !matches!(Kind::of(old), Kind::Logged | Kind::Buffered) {
        extend_to(fd);
        return slot.compare_exchange(old, new, AcqRel, Acquire).is_ok() || mark(fd, kind);
    }
    old == new
}

#[inline]
fn extend_to(fd: i32) {
    if table().end.load(Relaxed) <= fd as usize {
        table().end.fetch_max(fd as usize + 1, AcqRel);
    }
}

/// The slot of one of the program's descriptors in a [calm] process. It points to nothing, so plain stores will do.
#[derive(Clone, Copy)]
pub struct CalmSlot(&'static AtomicU64);

impl CalmSlot {
    /// `None` also for a high number, and for one beyond the table's [`end`].
    #[inline(always)]
    pub fn of(fd: i32) -> Option<Self> {
        let slot =
            table().slots[..CALM_SLOTS].get(fd as usize).filter(|_| (fd as usize) < table().end.load(Relaxed))?;
        let word = slot.load(Acquire);
        (word <= Kind::Plain as u64 || word & FRESH == FRESH).then_some(Self(slot))
    }

    /// For a new descriptor that [`of`](Self::of) has none for. Whatever was known of its number is forgotten.
    #[cold]
    pub fn make(fd: i32) -> Option<Self> {
        slot(fd)?;
        extend_to(fd);
        mark(fd, Kind::Unknown);
        Self::of(fd)
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0.load(SeqCst) == Kind::Plain as u64
    }

    #[inline(always)]
    pub fn is_fresh(self) -> bool {
        self.0.load(Acquire) & !MAY_BE_DEVICE == fresh()
    }

    #[inline(always)]
    pub fn is_fresh_and_no_device(self) -> bool {
        self.0.load(Acquire) == fresh()
    }

    #[inline(always)]
    pub fn set_plain(self) {
        self.0.store(Kind::Plain as u64, Release);
    }

    #[inline(always)]
    pub fn set_fresh(self, may_be_device: bool) {
        self.0.store(fresh() | if may_be_device { MAY_BE_DEVICE } else { 0 }, Release);
    }

    #[inline(always)]
    pub fn forget(self) {
        self.0.store(Kind::Unknown as u64, Release);
    }
}

#[inline(always)]
fn fresh() -> u64 {
    (sharings() << 3 | FRESH) % ONE_USER
}

/// Whether it is unknown, but has had no use since this process opened it. Then its position is no token.
#[inline]
pub fn is_fresh(fd: i32) -> bool {
    slot(fd).is_some_and(|slot| CalmSlot(slot).is_fresh())
}

/// Its position may now be used through another number.
#[inline]
pub fn note_duplicate(fd: i32) {
    if is_fresh(fd) {
        mark(fd, Kind::Unknown);
    }
}

/// Keeps a descriptor's description or buffer alive for a moment, without a lock.
pub struct InUse<T> {
    /// `None` if it is not counted there, being the leader's.
    slot: Option<&'static AtomicU64>,
    address: u64,
    kept: PhantomData<Arc<T>>,
}

#[inline]
pub fn use_logged(fd: i32) -> Option<InUse<Description>> {
    use_kept(fd)
}

#[inline]
pub fn use_buffered(fd: i32) -> Option<InUse<Buffer>> {
    use_kept(fd)
}

#[inline]
fn use_kept<T: Kept>(fd: i32) -> Option<InUse<T>> {
    let (slot, notice) = (slot(fd)?, &table().in_leaders_use);
    if thread::is_leader() && notice.load(Relaxed) == 0 {
        let word = slot.load(Acquire);
        notice.store(word % ONE_USER, Relaxed);
        // `take` supplies the processor's half of this fence.
        compiler_fence(SeqCst);
        let in_use = InUse { slot: None, address: word % ONE_USER, kept: PhantomData };
        if Kind::of(word) == T::KIND && slot.load(Acquire) == word {
            return Some(in_use);
        }
    }
    let take = |word: u64| word.checked_add(ONE_USER).filter(|_| Kind::of(word) == T::KIND);
    Some(InUse {
        slot: Some(slot),
        address: slot.fetch_update(Acquire, Acquire, take).ok()? % ONE_USER,
        kept: PhantomData,
    })
}

impl<T> InUse<T> {
    pub fn share(&self) -> Arc<T> {
        let kept = (self.address & !BUFFERED) as *const T;
        // SAFETY: the slot's own count keeps the `Arc` alive, and this adds one for the new one.
        unsafe {
            Arc::increment_strong_count(kept);
            Arc::from_raw(kept)
        }
    }
}

impl<T> Deref for InUse<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `take` never frees a description that has users.
        unsafe { &*((self.address & !BUFFERED) as *const T) }
    }
}

impl<T> Drop for InUse<T> {
    #[inline]
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return table().in_leaders_use.store(0, Release) };
        let leave =
            |word: u64| (word % ONE_USER == self.address).then(|| word.saturating_sub(ONE_USER).max(self.address));
        let _ = slot.fetch_update(Release, Relaxed, leave);
    }
}

/// For sections only. Whatever the slot held is dropped.
pub fn set<T: Kept>(fd: i32, kept: Arc<T>) {
    let Some(slot) = slot(fd) else { return };
    calm::add_duty();
    extend_to(fd);
    let address = Arc::into_raw(kept) as u64 | if T::KIND == Kind::Buffered { BUFFERED } else { 0 };
    while slot.compare_exchange(0, address, SeqCst, Relaxed).is_err() {
        take(fd);
    }
}

/// For sections only. Makes the descriptor unknown, and returns its description if it had one.
pub fn take(fd: i32) -> Option<Arc<Description>> {
    let slot = slot(fd)?;
    wait_until(|| slot.load(Acquire) < ONE_USER);
    let word = slot.swap(0, AcqRel);
    drop(own::<Buffer>(word));
    own(word)
}

/// What a slot held, if `word` has just been taken from it and points to a `T`.
fn own<T: Kept>(word: u64) -> Option<Arc<T>> {
    (Kind::of(word) == T::KIND).then(|| {
        calm::remove_duty();
        // SAFETY: the slot owned one count, from `set`.
        let kept = unsafe { Arc::from_raw(((word % ONE_USER) & !BUFFERED) as *const T) };
        // Its user is under the signal handler that got here, or was left by a `longjmp`.
        if word >= ONE_USER || !has_leader_left(word) {
            core::mem::forget(kept.clone());
        }
        kept
    })
}

/// For a description that has just been taken from a slot.
fn has_leader_left(address: u64) -> bool {
    let has_left = || table().in_leaders_use.load(Acquire) != address;
    match thread::is_leader() {
        true => has_left(),
        false if table().is_leaderless.load(Acquire) => true,
        false => membarrier(MembarrierCommand::PrivateExpedited).is_ok() && wait_until(has_left),
    }
}

fn wait_until(is_so: impl Fn() -> bool) -> bool {
    (0..PATIENCE).any(|_| {
        is_so() || {
            rustix::thread::sched_yield();
            false
        }
    })
}

#[inline]
pub fn has_threads() -> bool {
    table().has_threads.load(Acquire)
}

/// To be called before a thread starts. Returns whether it is the first.
pub fn expect_thread() -> bool {
    let is_first = !table().has_threads.swap(true, AcqRel);
    // The leader's shortcut needs a barrier that the others can raise.
    if is_first && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err() {
        thread::set_leader(false);
        table().is_leaderless.store(true, Release);
    }
    is_first
}
