//! What the process knows of each descriptor number: one word apiece, read without a lock.
//!
//! This is only a cache. The kernel holds the truth, in the file's size and the descriptor's
//! position, so a forked child starts with an empty table and a guest does without one.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Deref;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::description::Description;
use super::heap::Pages;
use super::process::Process;
use super::thread;

/// Linux's default ceiling. Higher numbers work too, but are examined at every call.
const SLOTS: usize = 1 << 20;
/// A slot's top bits count those who are using its description outside a section.
const ONE_USER: u64 = 1 << 52;
const PATIENCE: u32 = 20_000;

#[repr(C)]
struct Table {
    process: OnceBox<Process>,
    /// No slot from here on has ever been set.
    end: AtomicUsize,
    has_room: AtomicBool,
    slots: [AtomicU64; SLOTS],
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(null_mut());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unknown,
    /// Whatever the kernel serves by itself.
    Plain,
    /// The same, but its first write is to ask whether it is a file in a store.
    Unwritten,
    /// One of the library's own, which the program must not see.
    Private,
    Logged,
}

impl Kind {
    #[inline]
    fn of(word: u64) -> Self {
        match word {
            0 => Self::Unknown,
            1 => Self::Plain,
            2 => Self::Unwritten,
            3 => Self::Private,
            _ => Self::Logged,
        }
    }
}

pub fn start() -> Result<(), Errno> {
    let table = Pages::new(size_of::<Table>())?.leak();
    TABLE.store(table.cast(), Release);
    advise();
    Ok(())
}

fn advise() {
    // The first covers a fork that no hook saw; the second keeps a touched slot from costing 2 MiB.
    for advice in [Advice::LinuxWipeOnFork, Advice::LinuxNoHugepage] {
        // SAFETY: zeros are an empty table.
        let _ = unsafe { rustix::mm::madvise(TABLE.load(Relaxed).cast(), size_of::<Table>(), advice) };
    }
}

/// Empties the table in a forked child, where the kernel has not.
pub fn forget_parent() {
    if table().process.get().is_some() || end() != 0 {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
        // SAFETY: the child has one thread, and zeros are an empty table.
        let _ = unsafe { rustix::mm::mmap_anonymous(TABLE.load(Relaxed).cast(), size_of::<Table>(), access, flags) };
        advise();
    }
}

#[inline]
fn table() -> &'static Table {
    // SAFETY: `start` runs before any hook, the mapping stays, and zeros are valid for each field.
    unsafe { &*TABLE.load(Relaxed) }
}

#[inline]
fn slot(fd: i32) -> Option<&'static AtomicU64> {
    table().slots.get(fd as usize).filter(|_| !thread::is_guest())
}

/// For sections only.
pub fn process() -> &'static Process {
    table().process.get_or_init(Box::default)
}

/// The process's state, if the library may have descriptors of its own here.
#[inline]
pub fn process_with_stores() -> Option<&'static Process> {
    table().process.get().filter(|process| process.stores.is_any_open() && !thread::is_guest())
}

/// Whether the kernel's table reaches the library's numbers. A fork shrinks it again.
pub fn has_room() -> &'static AtomicBool {
    &table().has_room
}

/// One more than the highest number that anything is known of.
pub fn end() -> i32 {
    table().end.load(Acquire) as i32
}

#[inline]
pub fn kind(fd: i32) -> Kind {
    slot(fd).map_or(Kind::Unknown, |slot| Kind::of(slot.load(Acquire)))
}

/// Changes the kind of a descriptor that is not logged. Returns false if it is.
#[inline]
pub fn mark(fd: i32, kind: Kind) -> bool {
    let Some(slot) = slot(fd) else { return true };
    let (old, new) = (slot.load(Acquire), kind as u64);
    if old != new && Kind::of(old) != Kind::Logged {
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

/// Keeps a descriptor's description alive for a moment, without a lock.
pub struct InUse {
    slot: &'static AtomicU64,
    address: u64,
}

#[inline]
pub fn use_logged(fd: i32) -> Option<InUse> {
    let slot = slot(fd)?;
    let take = |word: u64| word.checked_add(ONE_USER).filter(|_| Kind::of(word) == Kind::Logged);
    Some(InUse { slot, address: slot.fetch_update(Acquire, Acquire, take).ok()? % ONE_USER })
}

impl InUse {
    pub fn share(&self) -> Arc<Description> {
        let description = self.address as *const Description;
        // SAFETY: the slot's own count keeps the `Arc` alive, and this adds one for the new one.
        unsafe {
            Arc::increment_strong_count(description);
            Arc::from_raw(description)
        }
    }
}

impl Deref for InUse {
    type Target = Description;

    #[inline]
    fn deref(&self) -> &Description {
        // SAFETY: `take` never frees a description that has users.
        unsafe { &*(self.address as *const Description) }
    }
}

impl Drop for InUse {
    #[inline]
    fn drop(&mut self) {
        let leave =
            |word: u64| (word % ONE_USER == self.address).then(|| word.saturating_sub(ONE_USER).max(self.address));
        let _ = self.slot.fetch_update(Release, Relaxed, leave);
    }
}

/// For sections only. Whatever the slot held is dropped.
pub fn set_logged(fd: i32, description: Arc<Description>) {
    let Some(slot) = slot(fd) else { return };
    extend_to(fd);
    let address = Arc::into_raw(description) as u64;
    while slot.compare_exchange(0, address, AcqRel, Relaxed).is_err() {
        take(fd);
    }
}

/// For sections only. Makes the descriptor unknown, and returns its description if it had one.
pub fn take(fd: i32) -> Option<Arc<Description>> {
    let slot = slot(fd)?;
    for _ in 0..PATIENCE {
        if slot.load(Acquire) < ONE_USER {
            break;
        }
        rustix::thread::sched_yield();
    }
    let word = slot.swap(0, AcqRel);
    (Kind::of(word) == Kind::Logged).then(|| {
        // SAFETY: the slot owned one count, from `set_logged`.
        let description = unsafe { Arc::from_raw((word % ONE_USER) as *const Description) };
        // Its user is under the signal handler that got here, or was left by a `longjmp`.
        if word >= ONE_USER {
            core::mem::forget(description.clone());
        }
        description
    })
}
