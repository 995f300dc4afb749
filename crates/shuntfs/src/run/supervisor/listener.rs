//! The receiving end of a seccomp filter's notifications.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Once;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use shunt_logfs::stores::warn;

const RECEIVE: libc::Ioctl = libc::_IOWR::<libc::seccomp_notif>(b'!' as u32, 0);
const SEND: libc::Ioctl = libc::_IOWR::<libc::seccomp_notif_resp>(b'!' as u32, 1);
const SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
/// From Linux 6.6, this has caller and supervisor take turns on one processor.
const SYNC_WAKE_UP: u64 = 1;
const PAGE: u64 = 4096;

pub struct Listener(OwnedFd);

/// A call that waits for its answer.
pub struct Notice<'a> {
    listener: &'a Listener,
    raw: libc::seccomp_notif,
    is_answered: Cell<bool>,
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // SAFETY: the request takes a plain integer.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// `None` once the filter's last process has gone.
    pub fn next(&self) -> Option<Notice<'_>> {
        loop {
            let mut source = [PollFd::new(&self.0, PollFlags::IN)];
            if rustix::event::poll(&mut source, None).is_ok()
                && !source[0].revents().intersects(PollFlags::IN | PollFlags::ERR)
            {
                return None;
            }
            // SAFETY: zeros are a valid notification, and the kernel fills it in.
            let (raw, result) = unsafe {
                let mut raw = std::mem::zeroed();
                let result = libc::ioctl(self.0.as_raw_fd(), RECEIVE, &raw mut raw);
                (raw, result)
            };
            // Otherwise a signal has ended the call meanwhile.
            if result == 0 {
                return Some(Notice { listener: self, raw, is_answered: false.into() });
            }
        }
    }
}

impl Notice<'_> {
    pub fn number(&self) -> i32 {
        self.raw.data.nr
    }

    pub fn thread(&self) -> u32 {
        self.raw.pid
    }

    pub fn argument(&self, index: usize) -> u64 {
        self.raw.data.args[index]
    }

    /// The path that an argument points to.
    pub fn string(&self, index: usize) -> Option<CString> {
        let (address, mut bytes) = (self.argument(index), [0u8; libc::PATH_MAX as usize]);
        // The second page may not be mapped.
        let first = PAGE - address % PAGE;
        let part = |at: u64, len: u64| libc::iovec { iov_base: at as *mut _, iov_len: len as usize };
        let (there, here) = (
            [part(address, first), part(address.wrapping_add(first), PAGE - first)],
            part(bytes.as_mut_ptr() as u64, PAGE),
        );
        // SAFETY: only `bytes` is written, which is a page long.
        let len = unsafe { libc::process_vm_readv(self.thread() as i32, &raw const here, 1, there.as_ptr(), 2, 0) };
        if len < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM) {
            static ONCE: Once = Once::new();
            ONCE.call_once(|| {
                warn(format_args!("process {} cannot be supervised, and would see placeholders", self.thread()))
            });
        }
        CStr::from_bytes_until_nul(bytes.get(..usize::try_from(len).ok()?)?).ok().map(CString::from)
    }

    /// Lets the call go on, or fails it. Only the first answer counts.
    pub fn answer(&self, outcome: Result<(), Errno>) {
        let (error, flags) = outcome
            .map_or_else(|errno| (-errno.raw_os_error(), 0), |()| (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32));
        let answer = libc::seccomp_notif_resp { id: self.raw.id, val: 0, error, flags };
        if !self.is_answered.replace(true) {
            // SAFETY: the kernel only reads the answer.
            unsafe { libc::ioctl(self.listener.0.as_raw_fd(), SEND, &raw const answer) };
        }
    }
}
