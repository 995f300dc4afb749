//! Writing to a file through a mapping, which takes no inode lock.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};
use syscalls::{Sysno, syscall};

use super::guard::guarded;
use super::{Call, environment, reopen};
use crate::Result;

/// The largest folio of the page cache, on common machines.
pub(crate) const HUGE_PAGE: u64 = 2 << 20;
const LARGEST_SMALL_PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
/// The processor does not see a stride of short parts coming.
const SHORT: usize = 512;
const PARTS_AHEAD: usize = 12;
const STRETCH: usize = 32 << 10;
const PARTS_A_CALL: usize = 1024;

/// A part of a program's file, mapped for a moment.
pub(crate) struct Window {
    address: usize,
    range: Range<u64>,
}

impl Window {
    /// With `wants_huge_pages`, faults bring in and dirty 2 MiB at a time.
    pub fn open(file: BorrowedFd<'_>, range: Range<u64>, wants_huge_pages: bool) -> Result<Self> {
        environment().before(Call::Map, file)?;
        let window = Self::map(file, range.clone(), ProtFlags::READ | ProtFlags::WRITE, wants_huge_pages)?;
        // Linux reads only small pages for a description that has missed the cache 100 times. So a new one takes the miss.
        if wants_huge_pages
            && !window.is_cached(range.end - 1)
            && let Ok(reader) = reopen(file, OFlags::RDONLY)
        {
            let _ = Self::map(reader.as_fd(), range.clone(), ProtFlags::READ, true).map(|it| it.bring_in(range));
            environment().close(reader);
        }
        Ok(window)
    }

    /// Whether a store near the end of `range` would wait for the disk to give the old bytes.
    pub fn would_read(file: BorrowedFd<'_>, range: Range<u64>) -> bool {
        let last = (range.end - 1) / HUGE_PAGE * HUGE_PAGE..range.end;
        lies_on_disk(file, last.clone())
            && Self::map(file, last, ProtFlags::READ, false).is_ok_and(|window| !window.is_cached(range.end - 1))
    }

    /// Whether plain writes have put small pages in the cache around `offset`, so that no huge one can come there.
    /// Before Linux 6.5 that is not known.
    pub fn is_in_pieces(file: BorrowedFd<'_>, offset: u64) -> bool {
        let (range, mut pages) = ([offset / HUGE_PAGE * HUGE_PAGE, HUGE_PAGE], [0u64; 5]);
        // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`, whose first word counts the cached pages.
        let _ = unsafe { syscall!(Sysno::cachestat, file.as_raw_fd(), range.as_ptr(), pages.as_mut_ptr(), 0) };
        (1..HUGE_PAGE / LARGEST_SMALL_PAGE as u64).contains(&pages[0])
    }

    fn map(file: BorrowedFd<'_>, range: Range<u64>, access: ProtFlags, wants_huge_pages: bool) -> Result<Self> {
        let range = range.start / HUGE_PAGE * HUGE_PAGE..range.end.next_multiple_of(HUGE_PAGE);
        let len = (range.end - range.start) as usize;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing, and neither does the advice.
        unsafe {
            let start = rustix::mm::mmap(core::ptr::null_mut(), len, access, MapFlags::SHARED, file, range.start)?;
            // Reading ahead would put small pages in the way of the next huge one.
            let _ = rustix::mm::madvise(start, len, Advice::Random);
            let _ = wants_huge_pages.then(|| rustix::mm::madvise(start, len, Advice::LinuxHugepage));
            Ok(Self { address: start as usize, range })
        }
    }

    /// The address of a page at or shortly before `offset`.
    fn page_near(&self, offset: u64) -> usize {
        self.address + (offset - self.range.start) as usize / LARGEST_SMALL_PAGE * LARGEST_SMALL_PAGE
    }

    fn is_cached(&self, offset: u64) -> bool {
        let mut flags = 0u8;
        // SAFETY: the kernel writes one byte for one page.
        unsafe { syscall!(Sysno::mincore, self.page_near(offset), 1, &raw mut flags) }.is_ok() && flags & 1 != 0
    }

    /// Reads the huge pages of `range` into the cache.
    fn bring_in(&self, range: Range<u64>) {
        for offset in self.range.clone().step_by(HUGE_PAGE as usize).map(|start| start.max(range.start)) {
            // SAFETY: the page lies in the mapping. A fault gives an error here, and no signal.
            let _ = unsafe { rustix::mm::madvise(self.page_near(offset) as *mut _, 1, Advice::LinuxPopulateRead) };
        }
    }

    /// The address and the length of a part of the file, as an `iovec` has them.
    #[inline]
    fn place(&self, (offset, len): (u64, usize)) -> [usize; 2] {
        assert!(self.range.start <= offset && offset + len as u64 <= self.range.end);
        [self.address + (offset - self.range.start) as usize, len]
    }

    /// Spreads the bytes of `source`, from `at` on, over `parts` of the file. A fault gives an error, and no signal.
    pub fn fill_from(&self, source: impl AsFd, mut at: u64, parts: &[(u64, usize)]) -> Result<()> {
        parts.chunks(PARTS_A_CALL).try_for_each(|parts| {
            environment().before(Call::Read, source.as_fd())?;
            let to: Vec<_> = parts.iter().map(|&part| self.place(part)).collect();
            // SAFETY: the pairs are `iovec`s that lie in the mapping, to which nothing refers.
            let read = unsafe { syscall!(Sysno::preadv, source.as_fd().as_raw_fd(), to.as_ptr(), to.len(), at, 0) };
            let len = parts.iter().map(|(_, len)| len).sum();
            at += len as u64;
            if read == Ok(len) { Ok(()) } else { Err(Errno::FAULT.into()) }
        })
    }

    /// Spreads `data` over `parts` of the file. Returns false if the file would not take all of it,
    /// as on a full disk or after a truncation from outside. `progress` is called soon after each fault.
    pub fn fill(self, parts: impl Iterator<Item = (u64, usize)> + Clone, mut data: &[u8], progress: impl Fn()) -> bool {
        let place = |part| self.place(part);
        let store = || {
            let (mut data, mut ahead) = (data, parts.clone().skip(PARTS_AHEAD).map(place));
            let mut reported = 0;
            for [address, len] in parts.clone().map(place) {
                if let Some([next, len @ ..=SHORT]) = ahead.next() {
                    (0..len).step_by(64).for_each(|at| prefetch((next + at) as *const u8));
                }
                let bytes = data.split_off(..len).expect("each part has its data");
                // SAFETY: the place lies in the mapping, to which nothing refers.
                unsafe { core::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, len) };
                if core::mem::replace(&mut reported, address / STRETCH) != reported {
                    progress();
                }
            }
        };
        let mapping = self.address..self.address + (self.range.end - self.range.start) as usize;
        // SAFETY: `self` owns the mapping, and ends here.
        if let Some(is_taken) = unsafe { guarded(mapping, store) } {
            return is_taken;
        }
        // The kernel takes longer for each part, but meets a fault with an error.
        let (places, this) = (parts.map(place).collect::<Vec<_>>(), rustix::process::getpid());
        places.chunks(PARTS_A_CALL).all(|to| {
            let bytes = data.split_off(..to.iter().map(|[_, len]| len).sum()).expect("each part has its data");
            let from = [bytes.as_ptr() as usize, bytes.len()];
            // SAFETY: the pairs are `iovec`s; those that are written lie in the mapping, to which nothing refers.
            let copied = unsafe {
                syscall!(Sysno::process_vm_readv, this.as_raw_pid(), to.as_ptr(), to.len(), from.as_ptr(), 1, 0)
            };
            progress();
            copied == Ok(bytes.len())
        })
    }
}

/// Asks the processor for the cache line at `place`, which is about to be written.
#[inline(always)]
pub(crate) fn prefetch(place: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping.
        let _ = unsafe { rustix::mm::munmap(self.address as *mut _, (self.range.end - self.range.start) as usize) };
    }
}

/// Whether any of the first extents in `range` has been written out. Where the file system does not say, none has.
fn lies_on_disk(file: BorrowedFd<'_>, range: Range<u64>) -> bool {
    const FS_IOC_FIEMAP: usize = 0xc020_660b;
    const DELAYED_OR_UNWRITTEN: u32 = 0x4 | 0x800;
    const EXTENTS: usize = 4;

    #[repr(C)]
    #[derive(Default)]
    struct Extent {
        _places: [u64; 5],
        flags: u32,
        _reserved: [u32; 3],
    }
    #[repr(C)]
    #[derive(Default)]
    struct Request {
        start: u64,
        len: u64,
        _flags: u32,
        found: u32,
        room: u32,
        _reserved: u32,
        extents: [Extent; EXTENTS],
    }

    let mut request =
        Request { start: range.start, len: range.end - range.start, room: EXTENTS as u32, ..Request::default() };
    // SAFETY: the request has the kernel's layout, and room for as many extents as it says.
    let _ = unsafe { syscall!(Sysno::ioctl, file.as_raw_fd(), FS_IOC_FIEMAP, &raw mut request) };
    request.extents.iter().take(request.found as usize).any(|extent| extent.flags & DELAYED_OR_UNWRITTEN == 0)
}
