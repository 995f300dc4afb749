//! Who is at the other end of a socket.

use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::Errno;
use syscalls::{Sysno, syscall};

/// rustix's own cannot hold the process id 0, which stands for one that cannot be seen from here.
pub fn peer_of(socket: BorrowedFd<'_>) -> Result<libc::ucred, Errno> {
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
