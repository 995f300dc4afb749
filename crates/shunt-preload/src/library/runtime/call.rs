//! A program's system call, and the memory that its arguments point to.
//!
//! Each page is tried before it is used, so a bad pointer gives EFAULT.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use shunt_log::SignalAction;
use syscalls::Sysno;

use super::faults::{PAGE, is_readable, is_writable};
use crate::protocol::FSTATAT;

/// What a hook returns. `Ok(None)` leaves the call to the kernel, at its own site.
pub type Reply = Result<Option<usize>, Errno>;
pub type Hook = fn(&Call) -> Reply;

/// Linux moves no more than this in one call.
pub const MAX_TRANSFER: usize = 0x7fff_f000;

/// The address of the function in which glibc, from 2.41, makes all calls that can be cancelled.
pub static CANCELLABLE: AtomicUsize = AtomicUsize::new(0);
/// It takes the thread's word of flags, a call's number, and its arguments.
type Cancellable = unsafe extern "C" fn(*const AtomicU32, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// Only the dispatcher makes one from nothing, so its pointers are those that a program gave
/// the kernel, or those of a hook's own live variables.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    arguments: [usize; 6],
    /// On the way out, the result.
    pub number: usize,
    /// The thread's flags, if the call was on its way to [`CANCELLABLE`]. Null otherwise.
    cancellation: *const AtomicU32,
}

/// A type for which any bytes are a value.
///
/// # Safety
/// It is made of integers alone.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: an integer, or a C struct of integers and raw pointers.
        unsafe impl Plain for $type {}
    )*};
}
plain!(u8, u16, i16, u32, i32, u64, i64, usize, SignalAction);
plain!(
    libc::stat,
    libc::statx,
    libc::flock,
    libc::iovec,
    libc::msghdr,
    libc::cmsghdr,
    libc::sock_fprog,
    libc::sock_filter
);
// SAFETY: its elements are `Plain`.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

impl Call {
    #[inline]
    pub fn cancellable(number: usize, arguments: [usize; 6], flags: &AtomicU32) -> Self {
        Self { arguments, number, cancellation: flags }
    }

    #[inline]
    pub fn is(&self, number: Sysno) -> bool {
        self.number == number as usize
    }

    #[inline]
    pub fn word(&self, index: usize) -> usize {
        self.arguments[index]
    }

    #[inline]
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    #[inline]
    pub fn long(&self, index: usize) -> i64 {
        self.arguments[index] as i64
    }

    /// The same call with one argument changed.
    #[inline]
    pub fn with(mut self, index: usize, value: usize) -> Self {
        self.arguments[index] = value;
        self
    }

    /// Another call, made on the program's behalf.
    #[inline]
    pub fn instead<const N: usize>(&self, number: Sysno, arguments: [usize; N]) -> Self {
        Self {
            arguments: core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0)),
            number: number as usize,
            ..*self
        }
    }

    /// Hands the call to the kernel from here.
    #[inline]
    pub fn perform(&self) -> Result<usize, Errno> {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the program was about to make this call itself.
        outcome(unsafe { syscalls::raw::syscall6(self.number, a, b, c, d, e, f) })
    }

    /// The same for a call of the `stat` family, or `None` for any other. It gives the file's mode and size, and the path.
    #[inline(always)]
    pub fn perform_stat(&self) -> Option<Result<(u32, u64, Taken<'_>), Errno>> {
        let (answer, path) = match () {
            _ if self.is(Sysno::fstat) => (self.word(1), 0),
            _ if self.is(FSTATAT) => (self.word(2), self.word(1)),
            _ if self.is(Sysno::statx) => (self.word(4), self.word(1)),
            _ => return None,
        };
        if let Err(errno) = self.perform() {
            return Some(Err(errno));
        }
        Some(Ok(if self.is(Sysno::statx) {
            // SAFETY: the kernel has just put one there.
            let stat = unsafe { (answer as *const libc::statx).read_unaligned() };
            (stat.stx_mode.into(), stat.stx_size, Taken(path, PhantomData))
        } else {
            // SAFETY: as above.
            let stat = unsafe { (answer as *const libc::stat).read_unaligned() };
            (stat.st_mode, stat.st_size as u64, Taken(path, PhantomData))
        }))
    }

    /// The same for `openat`. It gives the descriptor and the path.
    #[inline(always)]
    pub fn wait_for_open(&self) -> Result<(i32, Taken<'_>), Errno> {
        let call = Self { number: Sysno::openat as usize, ..*self };
        call.wait().map(|fd| (fd as i32, Taken(self.word(1), PhantomData)))
    }

    /// The same for `getdents64`. It gives the entries.
    #[inline(always)]
    pub fn perform_listing(&self) -> Result<&[u8], Errno> {
        let len = self.instead(Sysno::getdents64, [self.word(0), self.word(1), self.word(2)]).perform()?;
        // SAFETY: the kernel has just put them there.
        Ok(if len == 0 { &[] } else { unsafe { core::slice::from_raw_parts(self.word(1) as *const u8, len) } })
    }

    /// The same as [`perform`](Self::perform) for a call that may wait, where the thread can be cancelled. Not for sections.
    #[inline(always)]
    pub fn wait(&self) -> Result<usize, Errno> {
        if self.cancellation.is_null() {
            return self.perform();
        }
        let ([a, b, c, d, e, f], function) = (self.arguments, CANCELLABLE.load(Relaxed));
        // SAFETY: as above; the flags are this thread's, and the address was stored before any caller was diverted.
        outcome(unsafe {
            core::mem::transmute::<usize, Cancellable>(function)(self.cancellation, self.number, a, b, c, d, e, f)
        })
    }

    #[inline]
    pub fn bytes(&self, address: usize, len: usize) -> Result<&[u8], Errno> {
        // SAFETY: the program lends this memory for the length of the call.
        Ok(unsafe { core::slice::from_raw_parts(usable(address, len, is_readable)?, len) })
    }

    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the memory is the program's, not the call's")]
    pub fn bytes_mut(&self, address: usize, len: usize) -> Result<&mut [u8], Errno> {
        // SAFETY: the program lends this memory, to be written, for the length of the call.
        Ok(unsafe { core::slice::from_raw_parts_mut(usable(address, len, is_writable)?, len) })
    }

    pub fn string(&self, address: usize) -> Result<&CStr, Errno> {
        let (start, mut len) = (usable(address, 1, is_readable)?, 0);
        // Not `strnlen`, which a sanitizer replaces with one that works only after its own start.
        // SAFETY: the program lends this string for the length of the call, and each page is tried first.
        unsafe {
            while start.add(len).read() != 0 {
                len += 1;
                if (address + len).is_multiple_of(PAGE) {
                    usable(address + len, 1, is_readable)?;
                }
            }
            Ok(CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(start, len + 1)))
        }
    }

    /// Element `index` of the array at `address`.
    #[inline]
    pub fn load<T: Plain>(&self, address: usize, index: usize) -> Result<T, Errno> {
        let at = usable(address.wrapping_add(index.wrapping_mul(size_of::<T>())), size_of::<T>(), is_readable)?;
        // SAFETY: the program lends this memory, and any bytes are a `T`.
        Ok(unsafe { at.cast::<T>().read_unaligned() })
    }

    pub fn store<T: Plain>(&self, address: usize, value: T) -> Result<(), Errno> {
        // SAFETY: the program lends this memory, to be written.
        unsafe { usable(address, size_of::<T>(), is_writable)?.cast::<T>().write_unaligned(value) };
        Ok(())
    }
}

#[inline]
fn outcome(result: usize) -> Result<usize, Errno> {
    if seldom(result > -4096isize as usize) { Err(Errno::from_raw_os_error(-(result as i32))) } else { Ok(result) }
}

/// Keeps what depends on `condition` out of the common way, since after a system call each jump is slow.
#[inline(always)]
pub fn seldom(condition: bool) -> bool {
    #[cold]
    fn cold() {}
    if condition {
        cold();
    }
    condition
}

/// The address of a path that the kernel has just read, so that it need not be tried, or 0 for none.
pub struct Taken<'a>(usize, PhantomData<&'a Call>);

impl Taken<'_> {
    #[inline(always)]
    fn bytes(&self) -> impl Iterator<Item = u8> {
        // SAFETY: the program lends the string, and nothing past its end is read.
        let byte = |index| if self.0 == 0 { 0 } else { unsafe { (self.0 as *const u8).add(index).read() } };
        (0..).map(byte).take_while(|&byte| byte != 0)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes().next().is_none()
    }

    #[inline(always)]
    pub fn starts_with(&self, start: &[u8]) -> bool {
        let mut bytes = self.bytes();
        start.iter().all(|&byte| bytes.next() == Some(byte))
    }
}

#[inline(always)]
fn usable(address: usize, len: usize, probe: impl FnOnce(usize, usize) -> bool) -> Result<*mut u8, Errno> {
    // These need no fault, which a thread that blocks its signal would not survive.
    let is_plausible = address >= PAGE && address.checked_add(len).is_some_and(|end| end as isize > 0);
    match len {
        0 => Ok(core::ptr::dangling_mut()),
        _ if is_plausible && probe(address, len) => Ok(address as *mut u8),
        _ => Err(Errno::FAULT),
    }
}

/// One of the program's descriptors, or `AT_FDCWD`. A bad number gives EBADF when it is used.
#[inline]
pub fn borrow(fd: i32) -> BorrowedFd<'static> {
    match fd {
        libc::AT_FDCWD => rustix::fs::CWD,
        ..0 => rustix::fs::ABS,
        // SAFETY: the program keeps it open for its call, or gets what it would from the kernel.
        _ => unsafe { BorrowedFd::borrow_raw(fd) },
    }
}

/// The path arguments of a call.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub dir: BorrowedFd<'a>,
    /// Empty for `dir` itself.
    pub path: &'a CStr,
    pub follows: bool,
}

impl<'a> Name<'a> {
    pub fn of(fd: BorrowedFd<'a>) -> Self {
        Self { dir: fd, path: c"", follows: true }
    }

    /// The path in argument `index`, from the working directory.
    pub fn here(call: &'a Call, index: usize, follows: bool) -> Result<Self, Errno> {
        Self::new(call, libc::AT_FDCWD, call.word(index), if follows { 0 } else { libc::AT_SYMLINK_NOFOLLOW })
    }

    /// The directory in argument `index` and the path after it, under the `AT_` flags given.
    pub fn at(call: &'a Call, index: usize, flags: i32) -> Result<Self, Errno> {
        Self::new(call, call.int(index), call.word(index + 1), flags)
    }

    fn new(call: &'a Call, dir: i32, path: usize, flags: i32) -> Result<Self, Errno> {
        let may_be_empty = flags & libc::AT_EMPTY_PATH != 0;
        let path = if path == 0 && may_be_empty { c"" } else { call.string(path)? };
        if path.is_empty() && !may_be_empty {
            return Err(Errno::NOENT);
        }
        Ok(Self { dir: borrow(dir), path, follows: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    }
}
