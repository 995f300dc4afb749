//! Memory for two tables by descriptor number, which a forked child finds zeroed.
//!
//! The entries for high numbers are mapped when one is first needed. Address space counts against `ulimit -v`,
//! and for `mlockall` against `ulimit -l`.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::heap::Pages;

const LOW_LEN: usize = (128 << 10) + 4096;
const HIGH_LEN: usize = 8 << 20;

/// Both tables' low parts. One mapping is quicker to make than two.
static LOW: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static HIGH: [AtomicPtr<u8>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

#[derive(Clone, Copy)]
pub enum Table {
    Descriptors,
    Usage,
}

/// Before any hook runs.
pub fn start() -> Result<(), Errno> {
    LOW.store(Pages::new(2 * LOW_LEN)?.leak(), Release);
    advise(LOW.load(Relaxed), 2 * LOW_LEN);
    Ok(())
}

fn advise(start: *mut u8, len: usize) {
    // SAFETY: zeros are empty tables.
    let give = |advice| _ = unsafe { rustix::mm::madvise(start.cast(), len, advice) };
    // This covers a fork that no hook saw.
    give(Advice::LinuxWipeOnFork);
    if len == HIGH_LEN {
        // A touched word would cost 2 MiB.
        give(Advice::LinuxNoHugepage);
    }
}

/// For a forked child whose kernel has not done it.
pub fn wipe() {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
    for (start, len) in [(&LOW, 2 * LOW_LEN), (&HIGH[0], HIGH_LEN), (&HIGH[1], HIGH_LEN)] {
        let Some(start) = Some(start.load(Relaxed)).filter(|start| !start.is_null()) else { continue };
        // SAFETY: the child has one thread, and zeros are empty tables.
        let _ = unsafe { rustix::mm::mmap_anonymous(start.cast(), len, access, flags) };
        advise(start, len);
    }
}

/// # Safety
/// `T` is made of atomics, and is the same at each use of `table`.
#[inline]
pub unsafe fn low<T>(table: Table) -> &'static T {
    const { assert!(size_of::<T>() <= LOW_LEN) };
    // SAFETY: `start` has run, and the mapping stays.
    unsafe { &*LOW.load(Relaxed).add(table as usize * LOW_LEN).cast() }
}

/// `None` if `number` is too high even for those, or there is no room for them.
///
/// # Safety
/// As for [`low`].
#[cold]
pub unsafe fn high<T>(table: Table, number: i32) -> Option<&'static T> {
    let index = usize::try_from(number).ok().filter(|&index| index < HIGH_LEN / size_of::<T>())?;
    let start = &HIGH[table as usize];
    if start.load(Acquire).is_null() {
        let mut pages = Pages::new(HIGH_LEN).ok()?;
        let new = pages.bytes().as_mut_ptr();
        advise(new, HIGH_LEN);
        if start.compare_exchange(null_mut(), new, AcqRel, Acquire).is_ok() {
            pages.leak();
        }
    }
    // SAFETY: the entry lies in the mapping, which stays.
    Some(unsafe { &*start.load(Acquire).cast::<T>().add(index) })
}
