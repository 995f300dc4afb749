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

use super::{Site, Store};
use crate::sys::{crc32c, sleep_millis, warn};
use crate::{Error, FileId, Result};

/// The keeper sends a zero byte more often than this while it waits for the other hosts.
const SILENCE: core::time::Duration = core::time::Duration::from_secs(10);
/// How long a keeper may take to step in for one that has just ended.
const TAKEOVER_MILLIS: u64 = 200;

impl Store {
    /// The abstract Unix socket that this user's keeper on this host binds. Whoever binds it is
    /// the keeper; with `is_synced`, the one that carries readers' requests to other hosts.
    pub fn keeper_address(&self, is_synced: bool) -> String {
        self.site.keeper_address(is_synced)
    }
}

impl Site {
    fn keeper_address(&self, is_synced: bool) -> String {
        let (uid, host) = (rustix::process::geteuid().as_raw(), crc32c(self.host_name.as_bytes()));
        let role = if is_synced { "sync" } else { "keep" };
        format!("shunt/{role}/{uid}/{:x}/{:x}/{host:x}", self.stat.device, self.stat.identity.inode)
    }

    /// Returns once `hosts` have published. If they cannot be reached, it tells the user once, and returns false.
    pub fn ask_to_publish(&self, uid: u32, file: FileId, hosts: &[String]) -> bool {
        let request = format!("{uid} {file} {}\n", hosts.join(" "));
        let trouble = match self.ask_keeper(&request) {
            Ok(trouble) => trouble,
            Err(Error::Os(Errno::CONNREFUSED | Errno::AGAIN | Errno::CONNRESET | Errno::PIPE)) => {
                "this host's keeper does not answer".into()
            }
            Err(error) => format!("cannot reach this host's keeper: {error}"),
        };
        let digest = crc32c(trouble.as_bytes());
        if self.last_trouble.swap(digest, Relaxed) != digest && !trouble.is_empty() {
            warn(format_args!("--sync: {trouble}; falling back to close-to-open"));
        }
        trouble.is_empty()
    }

    fn ask_keeper(&self, request: &str) -> Result<String> {
        // Only a keeper that answered last time is worth waiting for.
        let mut patience = if self.last_trouble.load(Relaxed) == crc32c(b"") { TAKEOVER_MILLIS } else { 0 };
        loop {
            match self.connect_to_keeper().and_then(|socket| exchange(&socket, request.as_bytes())) {
                Err(Error::Os(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE)) if patience > 0 => {
                    sleep_millis(5);
                    patience -= 5;
                }
                outcome => return outcome,
            }
        }
    }

    fn connect_to_keeper(&self) -> Result<OwnedFd> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        for direction in [Timeout::Send, Timeout::Recv] {
            set_socket_timeout(&socket, direction, Some(SILENCE))?;
        }
        let address = SocketAddrUnix::new_abstract_name(self.keeper_address(true).as_bytes())?;
        retry_on_intr(|| rustix::net::connect(&socket, &address))?;
        // Anyone can bind an abstract name.
        if socket_peercred(&socket)?.uid != rustix::process::geteuid() {
            return Err(Error::explained(Errno::ACCESS, "another user holds its address"));
        }
        Ok(socket)
    }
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
