//! The arguments of `open` and its kin.

use core::ffi::CStr;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use shunt_log::Stat;
use syscalls::Sysno;

use crate::library::process::private;
use crate::library::runtime::call::{Call, Name, borrow};

pub struct Request<'a> {
    pub call: &'a Call,
    pub name: Name<'a>,
    pub flags: OFlags,
    pub mode: Mode,
    /// `openat2`'s limits on the path.
    pub resolve: u64,
}

impl Request<'_> {
    /// The program's call with other flags, or for another path.
    pub fn perform(&self, path: &CStr, flags: OFlags) -> Result<usize, Errno> {
        let mode = if flags.contains(OFlags::CREATE) { self.mode.bits() } else { 0 };
        let how = [flags.bits().into(), mode.into(), self.resolve];
        let call = self.call.with(1, path.as_ptr() as usize);
        match call.is(Sysno::openat2) {
            true => call.with(2, how.as_ptr() as usize).with(3, size_of_val(&how)).perform(),
            false => call.with(2, flags.bits() as usize).perform(),
        }
    }

    /// What the path leads to.
    pub fn stat(&self) -> Result<Stat, Errno> {
        let is_exact = self.flags.contains(OFlags::NOFOLLOW) || self.flags.contains(OFlags::CREATE | OFlags::EXCL);
        if self.resolve == 0 {
            return Name { follows: !is_exact, ..self.name }.stat();
        }
        let last = if is_exact { OFlags::NOFOLLOW } else { OFlags::empty() };
        let handle = self.perform(self.name.path, OFlags::PATH | OFlags::CLOEXEC | last)? as i32;
        let stat = Stat::of(borrow(handle));
        private::close(handle);
        stat
    }
}
