//! /dev/fuse.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::ioctl::opcode;
use shunt_vfs::{Errno, Result};

use super::reply::{HEADER_SIZE, Reply};

const IOCTL_GROUP: u8 = 229;

/// An end of a connection. A reply must go to the end that its request came from.
pub(crate) struct Device(pub(super) OwnedFd);

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Device {
    pub(super) fn open(flags: OFlags) -> Result<Self> {
        rustix::fs::open("/dev/fuse", flags | OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    /// Another end of this connection, whose `receive` gives `EAGAIN` rather than wait.
    pub(crate) fn impatient_twin(&self) -> Result<Self> {
        let twin = Self::open(OFlags::NONBLOCK)?;
        twin.control(opcode::read::<u32>(IOCTL_GROUP, 0), &[self.0.as_raw_fd() as u32, 0, 0, 0])?;
        Ok(twin)
    }

    fn control(&self, command: rustix::ioctl::Opcode, argument: &[u32; 4]) -> Result<u32> {
        // SAFETY: each command used here reads at most 16 bytes, and writes none.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), command as _, argument.as_ptr()) };
        u32::try_from(result).map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
    }

    /// Takes the next request. `ENODEV` means that the connection has ended.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            match rustix::io::read(&self.0, &mut *buffer) {
                // A signal, or a request that was withdrawn while it was being read.
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(Errno::CONNABORTED) => return Err(Errno::NODEV),
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn send(&self, message: &[u8]) -> Result<()> {
        rustix::io::write(&self.0, message).map(drop)
    }

    /// Sends a reply, which nobody may be waiting for any more.
    pub(crate) fn reply(&self, message: &[u8]) {
        match self.send(message) {
            Ok(()) | Err(Errno::NOENT | Errno::NODEV | Errno::PERM) => {}
            Err(error) => tracing::error!("the kernel refuses a reply: {error}"),
        }
    }

    /// Whether `receive` would return at once.
    pub(crate) fn has_request(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    pub(crate) fn wait_for_request(&self) {
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
    }
}

/// A file that the kernel may read and write by itself, for as long as this lives.
pub(crate) struct Backing {
    device: Arc<Device>,
    pub(crate) id: u32,
}

impl Backing {
    pub(crate) fn register(device: &Arc<Device>, file: BorrowedFd) -> Result<Self> {
        let id = device.control(opcode::write::<[u32; 4]>(IOCTL_GROUP, 1), &[file.as_raw_fd() as u32, 0, 0, 0])?;
        Ok(Self { device: device.clone(), id })
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        let _ = self.device.control(opcode::write::<u32>(IOCTL_GROUP, 2), &[self.id, 0, 0, 0]);
    }
}

/// A reply without fields that is sent when this is dropped: `EIO`, unless it was given an outcome.
pub(crate) struct LateReply {
    device: Arc<Device>,
    pub(crate) id: u64,
    outcome: Result<()>,
}

impl LateReply {
    pub(crate) fn new(device: &Arc<Device>, id: u64) -> Self {
        Self { device: device.clone(), id, outcome: Err(Errno::IO) }
    }

    pub(crate) fn send(mut self, outcome: Result<()>) {
        self.outcome = outcome;
    }
}

impl Drop for LateReply {
    fn drop(&mut self) {
        self.device.reply(Reply::new(&mut [0; HEADER_SIZE]).finish(self.id, self.outcome));
    }
}
