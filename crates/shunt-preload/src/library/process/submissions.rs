//! The library's own view of each io_uring's submission queue, found without a lock.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};

use rustix::io::Errno;

use crate::library::runtime::call::borrow;
use crate::library::runtime::heap::Pages;

const MAX_QUEUES: usize = 256;
const ENTRIES_OFFSET: u64 = 0x1000_0000;
const ENTRY_LEN: usize = 64;
const SETUP_LONG_ENTRIES: u32 = 1 << 10;
const SETUP_WITHOUT_ARRAY: u32 = 1 << 16;

/// `io_uring_params`, as the kernel has filled it in.
pub type Parameters = [u32; 30];

/// Each uring's descriptor plus one, or 0.
static NUMBERS: [AtomicI32; MAX_QUEUES] = [const { AtomicI32::new(0) }; MAX_QUEUES];
static QUEUES: [AtomicPtr<Queue>; MAX_QUEUES] = [const { AtomicPtr::new(null_mut()) }; MAX_QUEUES];

pub struct Queue {
    words: Pages,
    entries: Pages,
    count: u32,
    entry_len: usize,
    head_at: u32,
    tail_at: u32,
    array_at: Option<u32>,
}

fn place_of(uring: i32) -> Option<usize> {
    NUMBERS.iter().position(|number| number.load(Acquire) == uring.wrapping_add(1)).filter(|_| uring >= 0)
}

/// For sections only.
pub fn watch(uring: i32, parameters: &Parameters) -> Result<(), Errno> {
    let [count, _, flags, ..] = *parameters;
    let [head_at, tail_at, array_at] = [10, 11, 16].map(|index| parameters[index]);
    let entry_len = if flags & SETUP_LONG_ENTRIES == 0 { ENTRY_LEN } else { 2 * ENTRY_LEN };
    let array_at = (flags & SETUP_WITHOUT_ARRAY == 0).then_some(array_at);
    let words_len = array_at.map_or(head_at.max(tail_at) + 4, |at| at + 4 * count);
    let words = Pages::of(borrow(uring), 0, words_len as usize)?;
    let entries = Pages::of(borrow(uring), ENTRIES_OFFSET, count as usize * entry_len)?;
    // An earlier uring of this number may have been closed by `dup2`.
    forget(uring);
    let take = |number: &AtomicI32| number.compare_exchange(0, uring + 1, AcqRel, Relaxed).is_ok();
    let place = NUMBERS.iter().position(take).ok_or(Errno::MFILE)?;
    let queue = Queue { words, entries, count, entry_len, head_at, tail_at, array_at };
    QUEUES[place].store(Box::into_raw(Box::new(queue)), Release);
    Ok(())
}

/// For sections only. The mappings would keep the uring alive.
pub fn forget(uring: i32) {
    let Some(place) = place_of(uring) else { return };
    let queue = QUEUES[place].swap(null_mut(), AcqRel);
    NUMBERS[place].store(0, Release);
    if !queue.is_null() {
        // SAFETY: `watch` made it, and a program does not submit to a uring while closing it.
        drop(unsafe { Box::from_raw(queue) });
    }
}

pub fn queue_of(uring: i32) -> Option<&'static Queue> {
    // SAFETY: null, or a queue that stays until the program closes its uring.
    unsafe { QUEUES[place_of(uring)?].load(Acquire).as_ref() }
}

impl Queue {
    fn word(&self, at: u32) -> u32 {
        // SAFETY: the kernel named this aligned word, and the mapping reaches it.
        unsafe { AtomicU32::from_ptr((self.words.address() + at as usize) as *mut u32) }.load(Acquire)
    }

    /// The addresses of the entries that the kernel will take next, up to `limit`.
    pub fn waiting(&self, limit: u32) -> impl Iterator<Item = usize> {
        let head = self.word(self.head_at);
        let len = self.word(self.tail_at).wrapping_sub(head).min(limit).min(self.count);
        let places = (0..len).map(move |step| head.wrapping_add(step) % self.count);
        let indexes = places.map(|place| self.array_at.map_or(place, |at| self.word(at + 4 * place)));
        indexes
            .filter(|&index| index < self.count)
            .map(|index| self.entries.address() + index as usize * self.entry_len)
    }
}
