//! Choosing one keeper among many, without asking the store's file system.
//!
//! Whoever binds an abstract Unix socket is in office. The others connect and wait for the
//! connection to break, so thousands of ranks cost a metadata server nothing.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

fn try_for_office(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Returns once this process has `name`, which it keeps for as long as the listener.
pub fn wait_for_office(name: &str) -> io::Result<UnixListener> {
    let address = SocketAddr::from_abstract_name(name)?;
    loop {
        match try_for_office(name) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            outcome => return outcome,
        }
        match UnixStream::connect_addr(&address) {
            Ok(stream) if !is_own_user(&stream) => return Err(io::ErrorKind::AddrInUse.into()),
            Ok(mut stream) => drop(stream.read(&mut [0])),
            // The holder has just ended, or is about to listen.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Anyone can bind, and connect to, an abstract name.
fn is_own_user(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}
