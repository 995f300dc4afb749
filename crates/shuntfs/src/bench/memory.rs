//! Puts memory in the same state before each measurement.
//!
//! A virtual machine may hand free memory back to its host, and then pays several times a write's
//! own cost to touch it again. Whichever side ran after a pause would pay that alone.
#![allow(unsafe_code)]

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

const MOST: u64 = 1280 << 20;

/// Leaves enough freshly used memory free for the page cache of a file of `bytes`, if it can be had.
pub fn warm(bytes: u64) {
    let len = (bytes + bytes / 4).min(MOST) as usize;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, and nothing else refers to it.
    unsafe {
        let Ok(start) = mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) else { return };
        // Huge pages come from the same free blocks as the page cache's large folios.
        let _ = madvise(start, len, Advice::LinuxHugepage);
        let _ = madvise(start, len, Advice::LinuxPopulateWrite);
        let _ = munmap(start, len);
    }
}
