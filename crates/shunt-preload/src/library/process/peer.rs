//! Whether the process at the other end of a socket could use a logged file's descriptor.

use alloc::format;
use alloc::vec::Vec;

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use syscalls::{Sysno, syscall};

use crate::protocol::LIBRARY_NAME;

/// Where the peer is unknown, as on a datagram socket that is not connected, the answer is no.
pub fn is_under_shunt(socket: BorrowedFd<'_>) -> bool {
    let Ok(peer) = credentials(socket) else { return false };
    let has_library =
        |maps: Vec<u8>| maps.split(|&byte| byte == b'\n').any(|line| line.ends_with(LIBRARY_NAME.as_bytes()));
    match read_whole(&format!("/proc/{}/maps", peer.pid)) {
        _ if peer.uid != rustix::process::geteuid().as_raw() => false,
        Ok(maps) => has_library(maps),
        Err(_) => false,
    }
}

/// rustix's own cannot hold the process id 0, which stands for one that cannot be seen from here.
pub fn credentials(socket: BorrowedFd<'_>) -> Result<libc::ucred, Errno> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    #[allow(unsafe_code)]
    // SAFETY: the kernel fills in no more than `len` bytes.
    let asked = unsafe {
        syscall!(
            Sysno::getsockopt,
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            &raw mut peer,
            &raw mut len
        )
    };
    asked.map(|_| peer).map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
}

pub fn read_whole(path: &str) -> Result<Vec<u8>, Errno> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut text = Vec::new();
    loop {
        text.reserve(4096);
        if rustix::io::read(&file, rustix::buffer::spare_capacity(&mut text))? == 0 {
            return Ok(text);
        }
    }
}
