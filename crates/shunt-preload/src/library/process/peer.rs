//! Whether the process at the other end of a socket could use a logged file's descriptor.

use alloc::format;

use rustix::fd::BorrowedFd;
use rustix::fs::MemfdFlags;
use rustix::io::Errno;

use crate::library::runtime::heap::Pages;
use crate::protocol::LIBRARY_NAME;

/// The name of a mapping by which a process says that some of its code bypasses the hooks.
const REFUSAL: &str = "shunt-plain-files-only";

/// Where the peer is unknown, as on a datagram socket that is not connected, the answer is no.
pub fn is_under_shunt(socket: BorrowedFd<'_>) -> bool {
    let Ok(peer) = shunt_log::peer_of(socket) else { return false };
    match shunt_log::read_proc(&format!("/proc/{}/maps", peer.pid)) {
        _ if peer.uid != rustix::process::geteuid().as_raw() => false,
        Ok(maps) => maps.contains(&format!("{LIBRARY_NAME}\n")) && !maps.contains(REFUSAL),
        Err(_) => false,
    }
}

/// Has other processes flatten the files whose descriptors they send here.
pub fn refuse_logged_files() -> Result<(), Errno> {
    Pages::of(rustix::fs::memfd_create(REFUSAL, MemfdFlags::CLOEXEC)?, 0, 1)?.leak();
    Ok(())
}
