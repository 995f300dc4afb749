//! `--sync`: a pipe through Valkey or Redis. Each direction is a list, which the server forgets after ten seconds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use redis::cmd;

use super::pipe::Pipe;
use super::server::Server;

/// The longest that one command blocks, and the shortest: 0 would mean for ever.
const LONGEST_POP: Duration = Duration::from_millis(500);
const SHORTEST_POP: Duration = Duration::from_millis(10);
/// A list is made and given its time to live in one step, so that no death leaves one for ever.
const PUSH: &str = "redis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('EXPIRE', KEYS[1], 10)";

pub struct Mailbox {
    server: Arc<Server>,
    incoming: String,
    outgoing: String,
    is_closed: AtomicBool,
}

fn door(keeper: u64) -> String {
    format!("shunt:{keeper:x}")
}

fn push(server: &Server, list: &str, bytes: &[u8]) -> io::Result<()> {
    server.query(cmd("EVAL").arg(PUSH).arg(1).arg(list).arg(bytes)).map_err(io::Error::other)
}

fn pop(server: &Server, list: &str, patience: Duration) -> io::Result<Option<Vec<u8>>> {
    let seconds = patience.clamp(SHORTEST_POP, LONGEST_POP).as_secs_f64();
    let popped: Option<(Vec<u8>, Vec<u8>)> =
        server.query(cmd("BLPOP").arg(list).arg(seconds)).map_err(io::Error::other)?;
    Ok(popped.map(|(_, bytes)| bytes))
}

impl Mailbox {
    fn new(server: &Arc<Server>, id: u128, [incoming, outgoing]: [&str; 2]) -> Self {
        let [incoming, outgoing] = [incoming, outgoing].map(|way| format!("shunt:{id:x}:{way}"));
        Self { server: server.clone(), incoming, outgoing, is_closed: false.into() }
    }

    pub fn connect(server: &Arc<Server>, keeper: u64) -> io::Result<Self> {
        let id = fastrand::u128(..);
        push(server, &door(keeper), &id.to_le_bytes()).map(|()| Self::new(server, id, ["back", "forth"]))
    }

    /// `None` if nobody has come for a while.
    pub fn accept(server: &Arc<Server>, keeper: u64) -> io::Result<Option<Self>> {
        let id = pop(server, &door(keeper), LONGEST_POP)?.and_then(|bytes| bytes.try_into().ok());
        Ok(id.map(|id| Self::new(server, u128::from_le_bytes(id), ["forth", "back"])))
    }
}

impl Pipe for Mailbox {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        push(&self.server, &self.outgoing, frame)
    }

    fn receive(&self, patience: Duration) -> io::Result<Option<Vec<u8>>> {
        let deadline = Instant::now() + patience;
        while !self.is_closed.load(Ordering::Acquire) {
            match pop(&self.server, &self.incoming, deadline.saturating_duration_since(Instant::now()))? {
                Some(frame) if frame.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
                None if Instant::now() < deadline => {}
                frame => return Ok(frame),
            }
        }
        Err(io::ErrorKind::NotConnected.into())
    }

    fn close(&self) {
        if !self.is_closed.swap(true, Ordering::AcqRel) {
            let _ = push(&self.server, &self.outgoing, b"").and_then(|()| push(&self.server, &self.incoming, b""));
        }
    }
}
