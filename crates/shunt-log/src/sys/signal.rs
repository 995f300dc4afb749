//! A signal's action, as the kernel has it.
#![allow(unsafe_code)]

use core::ffi::c_int;

use rustix::io::Errno;
use syscalls::{Sysno, syscall};

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SignalAction {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: u64,
}

impl SignalAction {
    pub const HAS_RESTORER: usize = 0x0400_0000;

    #[inline]
    pub fn of(signal: c_int) -> Result<Self, Errno> {
        Self::swap(signal, core::ptr::null())
    }

    /// Returns the action that it replaces.
    #[inline]
    pub fn install(self, signal: c_int) -> Result<Self, Errno> {
        Self::swap(signal, &raw const self)
    }

    /// The same action, with a way for its handler to return.
    pub fn with_restorer(self) -> Self {
        match self.flags & Self::HAS_RESTORER {
            0 => Self { flags: self.flags | Self::HAS_RESTORER, restorer: restore as *const () as usize, ..self },
            _ => self,
        }
    }

    #[inline]
    fn swap(signal: c_int, new: *const Self) -> Result<Self, Errno> {
        let mut old = Self::default();
        // SAFETY: both are the kernel's structure, and a handler is the program's or has its type.
        let swapped = unsafe { syscall!(Sysno::rt_sigaction, signal, new, &raw mut old, size_of::<u64>()) };
        swapped.map(|_| old).map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
    }
}

#[unsafe(naked)]
unsafe extern "C" fn restore() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!("mov eax, {}", "syscall", const Sysno::rt_sigreturn as u32);
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!("mov x8, {}", "svc 0", const Sysno::rt_sigreturn as u32);
}
