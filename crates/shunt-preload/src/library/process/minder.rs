//! Messages to the job's minder. It has the terminal that `shunt run` was started on, whereas
//! the program's own standard error may be anything.

use alloc::format;
use alloc::string::String;
use core::fmt;
use core::mem::MaybeUninit;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use shunt_log::{Stat, may_be_placeholder};

use super::job::job;
use crate::library::runtime::call::borrow;
use crate::protocol::{Message, printable};

pub struct Connection(OwnedFd);

impl Connection {
    pub fn open() -> Result<Self, Errno> {
        let config = &job().config;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(&config.minder)?)?;
        // Anyone can take the name once the minder has gone.
        let peer = shunt_log::peer_of(socket.as_fd())?.uid;
        if peer == config.user || peer == rustix::process::geteuid().as_raw() {
            Ok(Self(socket))
        } else {
            Err(Errno::PERM)
        }
    }

    pub fn send(&self, kind: Message, text: &[u8], attached: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !attached.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(attached));
        }
        let (kind, text) = ([kind as u8], &text[..text.len().min(Message::MAX_LEN - 1)]);
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&kind), IoSlice::new(text)], &mut control, SendFlags::NOSIGNAL)
            .map(drop)
    }
}

pub fn tell(kind: Message, text: fmt::Arguments<'_>) {
    let text = format!("{text}");
    if Connection::open().and_then(|minder| minder.send(kind, text.as_bytes(), &[])).is_err()
        && kind == Message::Warning
    {
        print(text.as_bytes());
    }
}

/// Returns whether the minder has dealt with all that has happened so far. It may have been stopped.
pub fn catch_up() -> bool {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    let has_hung_up = |minder: Connection| poll(&mut [PollFd::new(&minder.0, PollFlags::IN)], Some(&PATIENCE)) == Ok(1);
    Connection::open().and_then(|minder| minder.send(Message::Hold, &[], &[]).map(|()| minder)).is_ok_and(has_hung_up)
}

pub fn warn_about(file: impl AsFd, what: impl fmt::Display) {
    tell(Message::Warning, format_args!("{}: {what}", name_of(file)));
}

/// For `--stats`.
pub fn note_plain(file: impl AsFd, why: &str) {
    note(Message::PlainFile, file, why);
}

pub fn note_buffered(file: impl AsFd, why: &str) {
    note(Message::BufferedFile, file, why);
}

fn note(kind: Message, file: impl AsFd, why: &str) {
    if job().config.stats.is_some() {
        tell(kind, format_args!("{}\0{why}", name_of(file)));
    }
}

pub fn name_of(file: impl AsFd) -> String {
    printable(&shunt_log::path_of(file).unwrap_or_default())
}

pub fn print(text: &[u8]) {
    write_to_stderr(&[b"shunt: ", text, b"\n"]);
}

pub fn write_to_stderr<const N: usize>(parts: &[&[u8]; N]) {
    let stderr = borrow(libc::STDERR_FILENO);
    // A raw write would ruin a placeholder.
    if Stat::of(stderr).is_ok_and(|stat| !may_be_placeholder(stat.mode, stat.size)) {
        let _ = rustix::io::writev(stderr, &parts.map(IoSlice::new));
    }
}
