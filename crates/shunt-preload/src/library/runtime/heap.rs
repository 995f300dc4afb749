//! Memory of the library's own. The program's `malloc` may be what made the system call.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use dlmalloc::Dlmalloc;
use rustix::fd::AsFd;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};
use rustix_futex_sync::Mutex;

const SMALLEST_PAGE: usize = 4096;
/// A landing between hosts fills so much at once. With small pages, their faults take longer than the copy.
const SMALLEST_HUGE: usize = 4 << 20;

/// dlmalloc's flag for memory that it must never give back.
const FOR_GOOD: u32 = 1;

/// Untouched memory, which the heap takes when the kernel gives no more.
static RESERVE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static RESERVED: AtomicUsize = AtomicUsize::new(0);
static IS_RESERVE_TAKEN: AtomicBool = AtomicBool::new(false);

/// Zeroed memory straight from the kernel, which any context may take and give back.
pub struct Pages {
    start: NonNull<u8>,
    len: usize,
}

impl Pages {
    pub fn new(len: usize) -> Result<Self, Errno> {
        Self::anonymous(len, MapFlags::PRIVATE | MapFlags::NORESERVE)
    }

    fn anonymous(len: usize, flags: MapFlags) -> Result<Self, Errno> {
        // SAFETY: without `MAP_FIXED`, a new mapping disturbs nothing.
        let start = unsafe { rustix::mm::mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, flags) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, len })
    }

    /// A copy of a file's start: at `address` if that is free, and anywhere otherwise.
    pub fn copy_near(address: usize, file: impl AsFd, len: usize) -> Result<Self, Errno> {
        // A lone page would take two faults: when it is read, and when it is written.
        let populate = if len <= SMALLEST_PAGE { MapFlags::POPULATE } else { MapFlags::empty() };
        Self::map(address, len, MapFlags::PRIVATE | populate, file, 0)
    }

    /// Memory that is shared with a file, and so not zeroed.
    pub fn of(file: impl AsFd, offset: u64, len: usize) -> Result<Self, Errno> {
        Self::map(0, len, MapFlags::SHARED, file, offset)
    }

    fn map(hint: usize, len: usize, flags: MapFlags, file: impl AsFd, offset: u64) -> Result<Self, Errno> {
        // SAFETY: without `MAP_FIXED`, a new mapping disturbs nothing.
        let start =
            unsafe { rustix::mm::mmap(hint as *mut _, len, ProtFlags::READ | ProtFlags::WRITE, flags, file, offset) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, len })
    }

    pub fn address(&self) -> usize {
        self.start.as_ptr() as usize
    }

    pub fn range(&self) -> Range<usize> {
        self.address()..self.address() + self.len
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `self` owns the mapping.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    pub fn leak(self) -> *mut u8 {
        core::mem::ManuallyDrop::new(self).start.as_ptr()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Puts zeros for good where nothing is mapped.
pub fn fill_gap(addresses: Range<usize>) {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
    // SAFETY: with this flag, a new mapping disturbs nothing.
    let _ = unsafe { rustix::mm::mmap_anonymous(addresses.start as *mut _, addresses.len(), access, flags) };
}

/// Makes sure that the heap can have `len` bytes even if the program uses up its address space. `len` is always the same.
pub fn reserve(len: usize) -> Result<(), Errno> {
    if RESERVE.load(Acquire).is_null() {
        let pages = Pages::new(len)?;
        RESERVED.store(len, Release);
        if RESERVE.compare_exchange(null_mut(), pages.start.as_ptr(), AcqRel, Acquire).is_ok() {
            pages.leak();
        }
    }
    Ok(())
}

fn take_reserve(size: usize) -> (*mut u8, usize, u32) {
    let (start, len) = (RESERVE.load(Acquire), RESERVED.load(Acquire));
    let is_there = !start.is_null() && size <= len && !IS_RESERVE_TAKEN.swap(true, AcqRel);
    if is_there { (start, len, FOR_GOOD) } else { (null_mut(), 0, 0) }
}

struct Kernel;

// SAFETY: each method is the system call that dlmalloc expects of it.
unsafe impl dlmalloc::Allocator for Kernel {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        // With the loader's flags, the first pages join its last ones. Each further mapping slows every fork.
        let Ok(start) = Pages::anonymous(size, MapFlags::PRIVATE).map(Pages::leak) else { return take_reserve(size) };
        if size >= SMALLEST_HUGE {
            // SAFETY: the advice changes no byte.
            let _ = unsafe { rustix::mm::madvise(start.cast(), size, Advice::LinuxHugepage) };
        }
        (start, size, 0)
    }

    fn remap(&self, start: *mut u8, old_size: usize, new_size: usize, can_move: bool) -> *mut u8 {
        let flags = if can_move { MremapFlags::MAYMOVE } else { MremapFlags::empty() };
        // SAFETY: dlmalloc owns the mapping.
        unsafe { rustix::mm::mremap(start.cast(), old_size, new_size, flags) }.map_or(null_mut(), |moved| moved.cast())
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(start.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc owns the range and is done with it.
        unsafe { rustix::mm::munmap(start.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, _flags: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        // The largest that a kernel uses.
        64 << 10
    }
}

struct Heap(Mutex<Dlmalloc<Kernel>>);

#[global_allocator]
static HEAP: Heap = Heap(Mutex::new(Dlmalloc::new_with_allocator(Kernel)));

// SAFETY: dlmalloc keeps the contract, and the lock gives it one caller at a time.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        unsafe { self.0.lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { self.0.lock().free(start, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.0.lock().realloc(start, layout.size(), layout.align(), new_size) }
    }
}

/// Runs `work`, which must not allocate, while the heap is whole: so a forked child can use it.
pub fn while_still<T>(work: impl FnOnce() -> T) -> T {
    let _still = HEAP.0.lock();
    work()
}
