//! Mapping a patched copy of libc's code over the original.
//!
//! Writing the jumps makes the kernel copy some thirty pages for each process, which is a third of what Shunt adds to
//! its start. The copy's pages are shared. It is a whole ELF file, so profilers find its symbols.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ops::Range;

use rustix::fd::OwnedFd;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use syscalls::{Sysno, syscall};

use super::cache::Key;

pub struct PatchedCopy(OwnedFd);

impl PatchedCopy {
    /// For the library at `path`, which a tool may have edited without changing its build id.
    pub fn of(path: &CStr, key: Key) -> Option<Self> {
        let copy = key.patched_copy().filter(|_| !may_have_breakpoints())?;
        let [own, original] = [rustix::fs::fstat(&copy).ok()?, rustix::fs::stat(path).ok()?];
        ((own.st_size, own.st_mtime) == (original.st_size, original.st_mtime)).then_some(Self(copy))
    }

    /// Returns whether it did. The plan must be at its usual place.
    pub fn replace(&self, code: &Range<usize>, offset: u64, access: MprotectFlags) -> bool {
        let (access, flags) = (ProtFlags::from_bits_retain(access.bits()), MapFlags::PRIVATE | MapFlags::FIXED);
        let (start, len) = (code.start as *mut _, code.len());
        // SAFETY: the bytes are the same but for the sites, where no thread is.
        unsafe { rustix::mm::mmap(start, len, access, flags, &self.0, offset) }.is_ok()
    }
}

/// The copy would lose them. To set one, a debugger stops the process at its exec and again once libc is mapped,
/// while most processes have not yet waited for anything. Asking /proc would cost much of what the copy saves.
fn may_have_breakpoints() -> bool {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the kernel fills the structure in, if it succeeds.
    unsafe {
        syscall!(Sysno::getrusage, libc::RUSAGE_SELF, usage.as_mut_ptr()).is_err() || usage.assume_init().ru_nvcsw > 1
    }
}
