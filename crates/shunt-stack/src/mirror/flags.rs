//! The `ioctl`s of `chattr` and `lsattr`.
//!
//! No other is passed on: its argument may hold a pointer or a descriptor, which would be taken for the daemon's.

use std::os::fd::AsRawFd;

use rustix::fs::{IFlags, OFlags};
use rustix::ioctl::opcode::{read, write};
use shunt_vfs::{Caller, Errno, FileKind, Ino, Result};

use super::Mirror;
use super::status::Status;

/// `struct fsxattr`, the largest argument.
type Argument = [u8; 28];

const READING: [u32; 3] = [read::<libc::c_long>(b'f', 1), read::<libc::c_long>(b'v', 1), read::<Argument>(b'X', 31)];
const CHANGING: [u32; 2] = [write::<libc::c_long>(b'f', 2), write::<Argument>(b'X', 32)];

pub(crate) fn changes_flags(command: u32) -> bool {
    CHANGING.contains(&command)
}

impl Mirror {
    pub(crate) fn flags(&self, ino: Ino) -> Result<IFlags> {
        rustix::fs::ioctl_getflags(self.reopen(self.descriptor(ino)?, OFlags::RDONLY | OFlags::NONBLOCK)?)
    }

    pub(crate) fn add_flags(&self, ino: Ino, flags: IFlags) -> Result<()> {
        let file = self.reopen(self.descriptor(ino)?, OFlags::RDONLY | OFlags::NONBLOCK)?;
        rustix::fs::ioctl_setflags(&file, rustix::fs::ioctl_getflags(&file)? | flags)
    }

    #[allow(unsafe_code)]
    pub(crate) fn control_flags(&self, caller: &Caller, ino: Ino, command: u32, data: &mut [u8]) -> Result<()> {
        let (inode, mut argument) = (self.descriptor(ino)?, [0u64; 4].map(u64::to_ne_bytes));
        let is_known = (READING.contains(&command) || changes_flags(command)) && data.len() <= size_of::<Argument>();
        if !is_known || !matches!(Status::of(&inode)?.kind(), FileKind::File | FileKind::Directory) {
            return Err(Errno::NOTTY);
        }
        let (file, argument) = (self.reopen(&inode, OFlags::RDONLY | OFlags::NONBLOCK)?, argument.as_flattened_mut());
        argument[..data.len()].copy_from_slice(data);
        let _acting = self.identity.act_as(caller, &[&inode])?;
        // SAFETY: each of these commands reads or writes plain numbers, in fewer bytes than `argument` has.
        if unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument.as_mut_ptr()) } == -1 {
            return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
        }
        data.copy_from_slice(&argument[..data.len()]);
        Ok(())
    }
}
