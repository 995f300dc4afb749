//! A reader's side of `--sync`: it asks this host's keeper to have the other hosts publish.
//!
//! A request is one line on a Unix socket: the owner's uid, the file's id, and the hosts, with
//! spaces between. The answer is an empty line once they have published, or a line that says why not.

use alloc::format;
use alloc::string::String;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::OwnedFd;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use super::Root;
use crate::sys::{crc32c, sleep_millis, warn};
use crate::{Error, FileId, Result};

/// The keeper sends a zero byte more often than this while it waits for the other hosts.
const SILENCE: core::time::Duration = core::time::Duration::from_secs(10);
/// How long a keeper may take to step in for one that has just ended.
const TAKEOVER_MILLIS: u64 = 200;

/// The abstract Unix socket that this user's keeper on this host binds. Whoever binds it is
/// the keeper; with `is_synced`, the one that carries readers' requests to other hosts.
pub fn keeper_address(root: &Root, is_synced: bool) -> String {
    let (uid, host) = (rustix::process::geteuid().as_raw(), crc32c(root.host_name.as_bytes()));
    let role = if is_synced { "sync" } else { "keep" };
    format!("shunt/{role}/{uid}/{:x}/{:x}/{host:x}", root.stat.device, root.stat.identity.inode)
}

/// Returns once `hosts` have published. If they cannot be reached, it tells the user once, and returns false.
pub fn ask_to_publish(root: &Root, uid: u32, file: FileId, hosts: &[String]) -> Result<bool> {
    let trouble = match ask_keeper(root, &format!("{uid} {file} {}\n", hosts.join(" "))) {
        Ok(trouble) => trouble,
        Err(Error::Os(Errno::MFILE)) => return Err(Errno::MFILE.into()),
        Err(Error::Os(Errno::CONNREFUSED | Errno::AGAIN | Errno::CONNRESET | Errno::PIPE)) => {
            "this host's keeper does not answer".into()
        }
        Err(error) => format!("cannot reach this host's keeper: {error}"),
    };
    let digest = crc32c(trouble.as_bytes());
    if root.last_trouble.swap(digest, Relaxed) != digest && !trouble.is_empty() {
        warn(format_args!("--sync: {trouble}; falling back to close-to-open"));
    }
    Ok(trouble.is_empty())
}

fn ask_keeper(root: &Root, request: &str) -> Result<String> {
    let ask = || connect_to_keeper(root).and_then(|socket| exchange(&socket, request.as_bytes()));
    // Only a keeper that answered last time is worth waiting for.
    let patience = if root.last_trouble.load(Relaxed) == crc32c(b"") { TAKEOVER_MILLIS } else { 0 };
    for _ in 0..patience / 5 {
        match ask() {
            Err(Error::Os(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE)) => sleep_millis(5),
            outcome => return outcome,
        }
    }
    ask()
}

fn connect_to_keeper(root: &Root) -> Result<OwnedFd> {
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    for direction in [Timeout::Send, Timeout::Recv] {
        set_socket_timeout(&socket, direction, Some(SILENCE))?;
    }
    let address = SocketAddrUnix::new_abstract_name(keeper_address(root, true).as_bytes())?;
    retry_on_intr(|| rustix::net::connect(&socket, &address))?;
    // Anyone can bind an abstract name.
    if socket_peercred(&socket)?.uid != rustix::process::geteuid() {
        return Err(Error::explained(Errno::ACCESS, "another user holds its address"));
    }
    Ok(socket)
}

fn exchange(socket: &OwnedFd, mut request: &[u8]) -> Result<String> {
    while !request.is_empty() {
        request = &request[retry_on_intr(|| rustix::net::send(socket, request, SendFlags::NOSIGNAL))?..];
    }
    let (mut answer, mut buffer) = (String::new(), [0; 256]);
    while !answer.ends_with('\n') {
        match retry_on_intr(|| rustix::io::read(socket, &mut buffer))? {
            0 => return Err(Errno::CONNRESET.into()),
            count => answer += &String::from_utf8_lossy(&buffer[..count]),
        }
    }
    Ok(answer.trim_matches(['\0', '\n']).into())
}
