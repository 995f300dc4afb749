//! Listening for other keepers, and calling them.
//!
//! A keeper listens on loopback alone until it knows of one on another machine or network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail};

use super::link::{Link, Secret};
use super::mailbox::Mailbox;
use super::message::Card;
use super::pipe::{Pipe, Socket};
use super::server::Server;
use crate::stores::warn;
use crate::thread::spawn;

/// Names the one address to listen on, where a host has several networks.
const LISTEN_VARIABLE: &str = "SHUNT_LISTEN";
const MOST_ADDRESSES: usize = 8;
/// Of callers that have not shown the secret yet.
const MOST_HANDSHAKES: usize = 512;
const CONNECTING: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Shakes hands with each caller, and hands those over that know the secret.
struct Door {
    secret: Secret,
    handshakes: AtomicUsize,
    serve: Box<dyn Fn(Link) + Send + Sync>,
}

impl Door {
    fn admit(self: &Arc<Self>, pipe: impl Pipe + 'static) {
        let door = self.clone();
        let attend = move || {
            let link = Link::new(Box::new(pipe), &door.secret, false);
            door.handshakes.fetch_sub(1, Ordering::AcqRel);
            link.into_iter().for_each(&door.serve);
        };
        if self.handshakes.fetch_add(1, Ordering::AcqRel) >= MOST_HANDSHAKES || spawn("link", attend).is_err() {
            self.handshakes.fetch_sub(1, Ordering::AcqRel);
        }
    }
}

pub struct Network {
    /// Without addresses.
    own: Card,
    door: Arc<Door>,
    server: Option<Arc<Server>>,
    is_wide: AtomicBool,
    /// Where it listens: on loopback, and beyond.
    addresses: [OnceLock<Vec<SocketAddr>>; 2],
    has_warned: AtomicBool,
}

impl Network {
    /// `serve` gets a thread for each link that is accepted.
    pub fn new(
        name: &str,
        secret: Secret,
        server: Option<Server>,
        serve: impl Fn(Link) + Send + Sync + 'static,
    ) -> Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let place = format!("{}/{}", boot.trim(), fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino()));
        let (id, has_mailbox) = (fastrand::u64(..), server.is_some());
        let own = Card { name: name.into(), id, place, addresses: Vec::new(), is_wide: false, has_mailbox };
        let (door, server) =
            (Arc::new(Door { secret, handshakes: 0.into(), serve: Box::new(serve) }), server.map(Arc::new));
        if let Some(server) = server.clone() {
            let door = door.clone();
            spawn("mailbox", move || {
                loop {
                    match Mailbox::accept(&server, id) {
                        Ok(mailbox) => mailbox.into_iter().for_each(|mailbox| door.admit(mailbox)),
                        // Those who need the server are the ones to say that it is down.
                        Err(_) => std::thread::sleep(AFTER_FAILURE),
                    }
                }
            })?;
        }
        let is_wide = env::var_os(LISTEN_VARIABLE).is_some().into();
        Ok(Self { own, door, server, is_wide, addresses: Default::default(), has_warned: false.into() })
    }

    pub fn id(&self) -> u64 {
        self.own.id
    }

    /// Whether calling `other` is hopeless because it listens only on its own loopback.
    pub fn is_shut_out_by(&self, other: &Card) -> bool {
        !other.is_wide && other.place != self.own.place
    }

    /// Takes note of a keeper that lives.
    pub fn meet(&self, other: &Card) {
        self.is_wide.fetch_or(other.is_wide || self.is_shut_out_by(other), Ordering::AcqRel);
    }

    /// It begins to listen, if it does not yet.
    pub fn card(&self) -> Card {
        let is_wide = self.is_wide.load(Ordering::Acquire);
        let listen = || {
            self.listen(is_wide).inspect_err(|error| {
                if is_wide {
                    warn(format_args!("{error:#}"))
                }
            })
        };
        let addresses = self.addresses[usize::from(is_wide)].get_or_init(|| listen().unwrap_or_default()).clone();
        Card { addresses, is_wide, ..self.own.clone() }
    }

    fn listen(&self, is_wide: bool) -> Result<Vec<SocketAddr>> {
        let chosen = env::var(LISTEN_VARIABLE).ok();
        let listener = match &chosen {
            Some(host) => TcpListener::bind((host.as_str(), 0)).with_context(|| format!("{LISTEN_VARIABLE}={host}")),
            None if is_wide => {
                Ok(TcpListener::bind(&[(Ipv6Addr::UNSPECIFIED, 0).into(), SocketAddr::from(([0; 4], 0))][..])?)
            }
            None => Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?),
        };
        let (listener, door) = (listener.context("cannot listen for other hosts")?, self.door.clone());
        let bound = listener.local_addr()?;
        // All hosts of a job call at once.
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        spawn("listener", move || {
            for stream in listener.incoming() {
                stream.and_then(socket).map_or_else(|_| std::thread::sleep(AFTER_FAILURE), |socket| door.admit(socket));
            }
        })?;
        if !bound.ip().is_unspecified() {
            return Ok(vec![bound]);
        }
        let own = if_addrs::get_if_addrs()?.into_iter().filter(|each| !each.is_loopback() && !each.is_link_local());
        let all = [IpAddr::from(Ipv4Addr::LOCALHOST)].into_iter().chain(own.map(|each| each.ip()));
        Ok(all.take(MOST_ADDRESSES).map(|address| (address, bound.port()).into()).collect())
    }

    /// Returns the link, and the way that it takes.
    pub fn connect(&self, other: &Card) -> Result<(Link, String)> {
        if other.id == self.own.id {
            let (near, far) = UnixStream::pair()?;
            self.door.admit(Socket(far.into()));
            return Ok((Link::new(Box::new(Socket(near.into())), &self.door.secret, true)?, "this host".into()));
        }
        if let Some(server) = self.server.as_ref().filter(|_| other.has_mailbox) {
            match Mailbox::connect(server, other.id) {
                Ok(mailbox) => match Link::new(Box::new(mailbox), &self.door.secret, true) {
                    Ok(link) => return Ok((link, format!("the server at {server}"))),
                    Err(error) => {
                        return self.connect_directly(other).map_err(|_| anyhow!("through {server}: {error}"));
                    }
                },
                Err(error) => self.warn_of_server(error),
            }
        }
        self.connect_directly(other)
    }

    /// Says once that the server of `--sync` fails, if it does.
    pub fn check_server(&self) {
        let failures = self.server.iter().filter_map(|server| server.query::<()>(&redis::cmd("PING")).err());
        failures.for_each(|error| self.warn_of_server(error));
    }

    fn warn_of_server(&self, error: impl std::fmt::Display) {
        if !self.has_warned.swap(true, Ordering::AcqRel) {
            warn(format_args!("--sync: {error}; the hosts try to reach each other directly"));
        }
    }

    /// Calls all of its addresses at once, since some may lead nowhere from here.
    fn connect_directly(&self, other: &Card) -> Result<(Link, String)> {
        let is_near = other.place == self.own.place && other.addresses.iter().any(|each| each.ip().is_loopback());
        let (outcomes, first) = mpsc::channel();
        for &address in other.addresses.iter().filter(|address| address.ip().is_loopback() == is_near) {
            let (outcomes, secret) = (outcomes.clone(), self.door.secret);
            spawn("call", move || {
                let socket = TcpStream::connect_timeout(&address, CONNECTING).and_then(socket);
                let _ = outcomes.send((address, socket.and_then(|socket| Link::new(Box::new(socket), &secret, true))));
            })?;
        }
        drop(outcomes);
        let mut failure = "it has no address that leads there".to_owned();
        for (address, outcome) in first {
            match outcome {
                Ok(link) => return Ok((link, address.to_string())),
                Err(error) => failure = format!("{address}: {error}"),
            }
        }
        bail!(failure)
    }
}

fn socket(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true).map(|()| Socket(stream.into()))
}
