//! The socket on which a job's processes reach their minder.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Pid, PidfdFlags, Resource, pidfd_open};
use shunt_log::Store;
use shunt_logfs::stores::warn;
use shunt_preload::protocol::Message;

use super::stats::Notes;
use super::supervisor;

#[derive(Clone)]
pub struct Service {
    socket: Arc<OwnedFd>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The job's, with its keeper's rights.
    store: Option<Arc<Store>>,
    /// Each carries one message.
    connections: Vec<Arc<OwnedFd>>,
    /// Processes, each with a descriptor that stays open while it lives.
    held: Vec<(Arc<OwnedFd>, OwnedFd)>,
    notes: Notes,
    last_warning: String,
}

impl Service {
    /// Messages wait until [`start`](Self::start).
    pub fn open(address: &str, store: Option<Arc<Store>>) -> Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(address.as_bytes())?)?;
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Self { socket: Arc::new(socket), state: Arc::new(State { store, ..State::default() }.into()) })
    }

    pub fn start(&self) -> Result<()> {
        let serving = self.clone();
        thread::Builder::new().spawn(move || serving.serve()).map(drop).context("cannot start a thread")
    }

    /// Deals with all that has been sent, and returns what was said of files.
    pub fn catch_up(&self) -> Notes {
        self.receive().notes.clone()
    }

    fn serve(&self) {
        loop {
            let state = self.receive();
            let holders = state.held.iter().map(|(process, _)| process);
            let sockets: Vec<_> = state.connections.iter().chain(holders).chain([&self.socket]).cloned().collect();
            drop(state);
            let mut sources: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
            let _ = rustix::event::poll(&mut sources, None);
        }
    }

    fn receive(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let me = rustix::process::geteuid();
        // Anyone can reach an abstract socket. Root's programs may become other users.
        let is_in_job = |connection: &OwnedFd| {
            shunt_log::peer_of(connection.as_fd())
                .is_ok_and(|peer| peer.uid == me.as_raw() || descends_from_here(peer.pid))
        };
        let mut waiting = std::mem::take(&mut state.connections).into_iter();
        let accept = || rustix::net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok();
        for connection in waiting.by_ref().chain(std::iter::from_fn(accept).filter(is_in_job).map(Arc::new)) {
            if !state.read(&connection) {
                state.connections.push(connection);
            }
        }
        state.let_go_of_the_dead();
        state
    }
}

impl State {
    fn let_go_of_the_dead(&mut self) {
        let now = Some(&Timespec::default());
        self.held.retain(|(process, _)| rustix::event::poll(&mut [PollFd::new(process, PollFlags::IN)], now) == Ok(0));
    }

    fn hold(&mut self, connection: &OwnedFd, descriptor: Option<OwnedFd>) {
        let sender = shunt_log::peer_of(connection.as_fd()).ok().and_then(|sender| Pid::from_raw(sender.pid));
        let sender = sender.and_then(|sender| pidfd_open(sender, PidfdFlags::empty()).ok());
        // The rest have their own copies, and this process needs descriptors for other work.
        let most = rustix::process::getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize / 32);
        self.held.extend(sender.map(Arc::new).zip(descriptor));
        if self.held.len() > most {
            self.let_go_of_the_dead();
            self.held.truncate(most);
        }
    }

    /// Returns false if the message has yet to come.
    fn read(&mut self, connection: &OwnedFd) -> bool {
        let (mut bytes, mut space) =
            (vec![0; Message::MAX_LEN], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            rustix::net::recvmsg(connection, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let len = match received {
            Err(rustix::io::Errno::AGAIN) => return false,
            received => received.map_or(0, |received| received.bytes),
        };
        let descriptors = |message| if let RecvAncillaryMessage::ScmRights(all) = message { Some(all) } else { None };
        let mut attached = control.drain().filter_map(descriptors).flatten();
        let text = String::from_utf8_lossy(bytes.get(1..len).unwrap_or_default());
        match Message::from_byte(bytes[0]) {
            // A program may retry a failing call for ever.
            Some(Message::Warning) if self.last_warning != text => {
                warn(&text);
                self.last_warning = text.into();
            }
            Some(kind @ (Message::PlainFile | Message::BufferedFile | Message::LoggedFile)) => {
                self.notes.take(kind, &text)
            }
            Some(Message::Supervise) => attached.for_each(|listener| supervisor::start(listener, self.store.clone())),
            Some(Message::Hold) => self.hold(connection, attached.next()),
            _ => {}
        }
        true
    }
}

fn descends_from_here(process: i32) -> bool {
    let parent = |process: &i32| {
        let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(process), parent).any(|each| each as u32 == std::process::id())
}
