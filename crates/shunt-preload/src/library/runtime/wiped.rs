//! Memory for two large tables, which a forked child finds zeroed. One mapping is quicker to make than two.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::heap::Pages;

const TABLE_LEN: usize = (8 << 20) + 4096;
const LEN: usize = 2 * TABLE_LEN;

static START: AtomicPtr<u8> = AtomicPtr::new(null_mut());

#[derive(Clone, Copy)]
pub enum Table {
    Descriptors,
    Usage,
}

/// Before any hook runs.
pub fn start() -> Result<(), Errno> {
    START.store(Pages::new(LEN)?.leak(), Release);
    advise();
    Ok(())
}

fn advise() {
    // The first covers a fork that no hook saw; the second keeps a touched word from costing 2 MiB.
    for advice in [Advice::LinuxWipeOnFork, Advice::LinuxNoHugepage] {
        // SAFETY: zeros are empty tables.
        let _ = unsafe { rustix::mm::madvise(START.load(Relaxed).cast(), LEN, advice) };
    }
}

/// For a forked child whose kernel has not done it.
pub fn wipe() {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
    // SAFETY: the child has one thread, and zeros are empty tables.
    let _ = unsafe { rustix::mm::mmap_anonymous(START.load(Relaxed).cast(), LEN, access, flags) };
    advise();
}

/// # Safety
/// `T` is made of atomics, and is the same at each use of `table`.
#[inline]
pub unsafe fn get<T>(table: Table) -> &'static T {
    const { assert!(size_of::<T>() <= TABLE_LEN) };
    // SAFETY: `start` has run, and the mapping stays.
    unsafe { &*START.load(Relaxed).add(table as usize * TABLE_LEN).cast() }
}
