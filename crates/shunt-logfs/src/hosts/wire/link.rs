//! A connection between two keepers that both know the store's secret. It is the Noise protocol, over any pipe.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shunt_log::rights::MAX_MESSAGE;
use snow::{Builder, StatelessTransportState};

use super::buffer::Buffer;
use super::pipe::Pipe;

pub type Secret = [u8; 32];

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// Keepers of different versions fail to meet, and so keep nothing pending.
const VERSION: &[u8] = b"shunt keepers 3";
const LENGTH_LEN: usize = size_of::<u32>();
const TAG_LEN: usize = 16;
const CHUNK_LEN: usize = u16::MAX as usize - TAG_LEN;
const HANDSHAKE_LEN: usize = 64;
/// For each step of the handshake, and for the next frame of a message.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Link {
    pipe: Box<dyn Pipe>,
    keys: StatelessTransportState,
    /// The frames so far.
    sent: Mutex<u64>,
    received: Mutex<u64>,
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

fn expect(pipe: &dyn Pipe) -> io::Result<Vec<u8>> {
    pipe.receive(PATIENCE)?.ok_or_else(|| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))
}

impl Link {
    /// The side that `is_caller` speaks first, so a stranger gets no byte from the other.
    pub fn new(pipe: Box<dyn Pipe>, secret: &Secret, is_caller: bool) -> io::Result<Self> {
        let begin = || {
            let builder = Builder::new(PATTERN.parse()?).prologue(VERSION)?.psk(0, secret)?;
            if is_caller { builder.build_initiator() } else { builder.build_responder() }
        };
        let (mut handshake, mut bytes) = (begin().map_err(invalid)?, [0; HANDSHAKE_LEN]);
        while !handshake.is_handshake_finished() {
            if handshake.is_my_turn() {
                let len = handshake.write_message(&[], &mut bytes).map_err(invalid)?;
                pipe.send(&bytes[..len])?;
            } else {
                handshake.read_message(&expect(&*pipe)?, &mut bytes).map_err(invalid)?;
            }
        }
        let keys = handshake.into_stateless_transport_mode().map_err(invalid)?;
        Ok(Self { pipe, keys, sent: 0.into(), received: 0.into() })
    }

    /// A failure closes the link, which its receiver notices.
    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, &[]);
    }

    /// The `cargo` follows the message. Memory for a second copy of it would take longer to get than it does to send.
    pub fn send_with(&self, message: &impl Serialize, cargo: &[u8]) {
        if self.try_send(message, cargo).is_err() {
            self.close();
        }
    }

    fn try_send(&self, message: &impl Serialize, cargo: &[u8]) -> io::Result<()> {
        let mut head = postcard::to_extend(message, vec![0; LENGTH_LEN]).map_err(invalid)?;
        let len = head.len() - LENGTH_LEN + cargo.len();
        head[..LENGTH_LEN].copy_from_slice(&(len as u32).to_le_bytes());
        // A small message takes one frame.
        let (start, cargo) = cargo.split_at(cargo.len().min(CHUNK_LEN.saturating_sub(head.len())));
        head.extend_from_slice(start);
        let (mut sent, mut frame) = (self.sent.lock(), vec![0; (LENGTH_LEN + len).min(CHUNK_LEN) + TAG_LEN]);
        for chunk in head.chunks(CHUNK_LEN).chain(cargo.chunks(CHUNK_LEN)) {
            let len = self.keys.write_message(*sent, chunk, &mut frame).map_err(invalid)?;
            *sent += 1;
            self.pipe.send(&frame[..len])?;
        }
        Ok(())
    }

    /// `None` if no message begins in time.
    pub fn receive<T: DeserializeOwned>(&self, patience: Duration) -> io::Result<Option<T>> {
        Ok(self.receive_with_cargo(patience)?.map(|(message, _)| message))
    }

    fn receive_with_cargo<T: DeserializeOwned>(&self, patience: Duration) -> io::Result<Option<(T, Bytes)>> {
        let mut received = self.received.lock();
        let mut decrypt = |frame: Vec<u8>, plain: &mut [u8]| {
            self.keys.read_message(*received, &frame, plain).inspect(|_| *received += 1).map_err(invalid)
        };
        let Some(frame) = self.pipe.receive(patience)? else { return Ok(None) };
        let mut first = vec![0; frame.len()];
        let count = decrypt(frame, &mut first)?;
        let (len, start) = first[..count].split_first_chunk().ok_or_else(|| invalid("a message has no length"))?;
        let (len, mut done) = (u32::from_le_bytes(*len) as usize, start.len());
        if len > MAX_MESSAGE || done > len {
            return Err(invalid("a message is too long"));
        }
        // With room for the tag, a frame is decrypted in place.
        let mut bytes = Buffer::new(len + TAG_LEN);
        bytes[..done].copy_from_slice(start);
        while done < len {
            done += decrypt(expect(&*self.pipe)?, &mut bytes[done..])?;
        }
        let bytes = Bytes::from_owner(bytes).slice(..len);
        let (message, cargo) = postcard::take_from_bytes(&bytes).map_err(invalid)?;
        Ok(Some((message, bytes.slice_ref(cargo))))
    }

    /// The next message, which is due at once.
    pub fn expect<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive(PATIENCE)?.ok_or(io::ErrorKind::TimedOut.into())
    }

    /// Hands over each message, and returns the error that ends them.
    pub fn listen<T: DeserializeOwned>(&self, mut take: impl FnMut(T)) -> io::Error {
        self.listen_with_cargo(|message, _| take(message))
    }

    pub fn listen_with_cargo<T: DeserializeOwned>(&self, mut take: impl FnMut(T, Bytes)) -> io::Error {
        loop {
            match self.receive_with_cargo(Duration::from_secs(3600)) {
                Ok(message) => message.into_iter().for_each(|(message, cargo)| take(message, cargo)),
                Err(error) => return error,
            }
        }
    }

    pub fn close(&self) {
        self.pipe.close();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use serde_bytes::ByteBuf;

    use super::super::pipe::Socket;
    use super::*;

    fn meet(secrets: [Secret; 2]) -> [io::Result<Link>; 2] {
        let (left, right) = UnixStream::pair().unwrap();
        let called = std::thread::spawn(move || Link::new(Box::new(Socket(right.into())), &secrets[1], false));
        [Link::new(Box::new(Socket(left.into())), &secrets[0], true), called.join().unwrap()]
    }

    #[test]
    fn a_caller_without_the_secret_gets_no_byte() {
        let [caller, called] = meet([[1; 32], [2; 32]]).map(|link| link.err().expect("it must fail").kind());
        assert_eq!((caller, called), (io::ErrorKind::UnexpectedEof, io::ErrorKind::InvalidData));
    }

    #[test]
    fn cargo_arrives_in_one_piece_after_its_message() {
        let [caller, called] = meet([[1; 32]; 2]).map(Result::unwrap);
        let cargo: Vec<_> = (0..1_500_000).map(|index| (index % 251) as u8).collect();
        std::thread::scope(|scope| {
            // The later ones get the memory of the first, and must show nothing of it.
            let parts = [&cargo[..], &cargo[7..1_200_000], &cargo[1..70_000], &[]];
            scope.spawn(move || parts.map(|part| caller.send_with(&part.len(), part)));
            for part in parts {
                assert_eq!(called.receive_with_cargo(PATIENCE).unwrap(), Some((part.len(), part.to_vec().into())));
            }
        });
    }

    #[test]
    fn a_long_message_arrives_whole_and_one_beyond_the_limit_is_refused_at_its_first_frame() {
        let [caller, called] = meet([[1; 32]; 2]).map(Result::unwrap);
        let long: ByteBuf = (0..300_000).map(|index| index as u8).collect::<Vec<_>>().into();
        std::thread::scope(|scope| {
            scope.spawn(|| [&long, &vec![0; MAX_MESSAGE].into()].map(|message| caller.send(message)));
            assert_eq!(called.expect::<ByteBuf>().unwrap(), long);
            assert_eq!(called.expect::<ByteBuf>().unwrap_err().to_string(), "a message is too long");
            assert_eq!(*called.received.lock(), 6);
            called.close();
        });
    }
}
