//! Files mapped into memory that other processes change at any time.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fd::AsFd;
use rustix::mm::{Advice, MapFlags, MsyncFlags, ProtFlags};

use super::{Call, environment, read_proc};
use crate::Result;

/// A type that may lie in shared memory.
///
/// # Safety
/// It is made of atomics alone, so any bytes are a valid value and `&` access may race.
pub(crate) unsafe trait Shared: Sync {}

// SAFETY: an atomic.
unsafe impl Shared for AtomicU64 {}
// SAFETY: as above.
unsafe impl Shared for AtomicU32 {}

/// Declares a `repr(C)` struct of [`Shared`] fields, which is then [`Shared`] itself.
macro_rules! shared_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type,)* }

        #[allow(unsafe_code)]
        // SAFETY: the bounds make every field `Shared`.
        unsafe impl $crate::sys::Shared for $name where $($type: $crate::sys::Shared,)* {}
    };
}
pub(crate) use shared_struct;

// SAFETY: an atomic; `Store::open` refuses processors on which it would take a lock.
unsafe impl Shared for portable_atomic::AtomicU128 {}
// SAFETY: its elements are `Shared`.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {}

pub(crate) struct Map {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory belongs to no thread; `&self` hands out only `Shared` values.
unsafe impl Send for Map {}
// SAFETY: as above.
unsafe impl Sync for Map {}

impl Map {
    /// Maps `len` bytes from `at`. Only the part that the file covers may be touched.
    /// Changes to a private map stay in this process.
    pub fn new(fd: impl AsFd, at: u64, len: usize, private: bool) -> Result<Self> {
        let map = Self::inherited(fd, at, len, private)?;
        // A forked child must not keep the file's locks alive through the mapping.
        // SAFETY: the advice leaves this process's memory as it is.
        let _ = unsafe { rustix::mm::madvise(map.start.as_ptr().cast(), len, Advice::LinuxDontFork) };
        Ok(map)
    }

    /// The same, but a forked child has it too.
    pub fn inherited(fd: impl AsFd, at: u64, len: usize, private: bool) -> Result<Self> {
        environment().before(Call::Map, fd.as_fd())?;
        let flags = if private { MapFlags::PRIVATE | MapFlags::NORESERVE } else { MapFlags::SHARED };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { rustix::mm::mmap(core::ptr::null_mut(), len, access, flags, fd, at) }?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap never gives null"), len })
    }

    /// Has a shared map of a file's start hold on to `fd`, another description of that file, in place of its first.
    pub fn move_to(&self, fd: impl AsFd) -> Result<()> {
        environment().before(Call::Map, fd.as_fd())?;
        let (start, access) = (self.start.as_ptr().cast(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the same pages take the place of this map's own, in one step.
        unsafe {
            rustix::mm::mmap(start, self.len, access, MapFlags::SHARED | MapFlags::FIXED, fd, 0)?;
            let _ = rustix::mm::madvise(start, self.len, Advice::LinuxDontFork);
        }
        Ok(())
    }

    /// Takes the faults of the first writes to `range` in one call. Linux before 5.14 leaves them for later.
    pub fn populate(&self, range: core::ops::Range<usize>) {
        const LARGEST_PAGE: usize = 64 << 10;
        let start = range.start - range.start % LARGEST_PAGE;
        assert!(start <= range.end && range.end <= self.len);
        // SAFETY: the range lies within the mapping, and the advice leaves its bytes as they are.
        let _ = unsafe {
            rustix::mm::madvise(self.start.as_ptr().add(start).cast(), range.end - start, Advice::LinuxPopulateWrite)
        };
    }

    pub fn addresses(&self) -> core::ops::Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.len
    }

    #[inline]
    pub fn get<T: Shared>(&self, at: usize) -> &T {
        assert!(at + size_of::<T>() <= self.len && at.is_multiple_of(align_of::<T>()));
        // SAFETY: in bounds and aligned, as checked; `Shared` allows any bytes and any races.
        unsafe { self.start.add(at).cast().as_ref() }
    }

    /// The bytes of a mapping that, by the store's locks, only its holder writes.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `&mut self` excludes this process's other users; other processes only read.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// The same, to read.
    #[inline]
    pub fn own_bytes(&self) -> &[u8] {
        // SAFETY: writing them takes `&mut self`; other processes only read.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// Makes the first `len` bytes of `file`, which this maps, durable.
    pub fn sync(&self, file: impl AsFd, len: usize) -> Result<()> {
        environment().before(Call::Sync, file.as_fd())?;
        // SAFETY: the range lies within the mapping.
        Ok(unsafe { rustix::mm::msync(self.start.as_ptr().cast(), len.min(self.len), MsyncFlags::SYNC) }?)
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// This process's shared, read-only mappings of one file: the start, length, offset and access of each.
pub(crate) struct SharedRegions(Vec<(usize, usize, u64, ProtFlags)>);

impl SharedRegions {
    /// The file is known by its name and inode. Its device differs from `stat`'s on Btrfs and overlayfs.
    pub fn of(name: &str, inode: u64) -> Result<Self> {
        let parse = |line: &str| {
            let mut fields = line.split_ascii_whitespace();
            let [range, access, offset, _device, number] = core::array::from_fn(|_| fields.next().unwrap_or_default());
            let (start, end) = range.split_once('-')?;
            let (start, end) = (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
            let allowed = |letter, flag| if access.contains(letter) { flag } else { ProtFlags::empty() };
            let flags = allowed('r', ProtFlags::READ) | allowed('x', ProtFlags::EXEC);
            let region = (start, end - start, u64::from_str_radix(offset, 16).ok()?, flags);
            (access.ends_with('s') && number.parse() == Ok(inode)).then_some(region)
        };
        Ok(Self(read_proc("/proc/self/maps")?.lines().filter(|line| line.ends_with(name)).filter_map(parse).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Maps `to`, which has the same bytes, in the file's place.
    pub fn move_to(&self, to: impl AsFd) -> Result<()> {
        for &(start, len, offset, access) in &self.0 {
            // SAFETY: the region is a read-only mapping, and is replaced by one of the same bytes.
            unsafe { rustix::mm::mmap(start as *mut _, len, access, MapFlags::SHARED | MapFlags::FIXED, &to, offset) }?;
        }
        Ok(())
    }
}
