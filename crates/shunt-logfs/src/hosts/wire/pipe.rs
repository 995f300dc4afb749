//! A way for frames of up to 64 KiB, and the one that a socket gives.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};

/// For the rest of a frame that has begun, in either direction.
const STALL: Duration = Duration::from_secs(3);

pub trait Pipe: Send + Sync {
    fn send(&self, frame: &[u8]) -> io::Result<()>;

    /// `None` if no frame begins in time. An error of the kind `UnexpectedEof` says that the other end has closed it.
    fn receive(&self, patience: Duration) -> io::Result<Option<Vec<u8>>>;

    /// Ends it for both sides, and for a thread that is receiving.
    fn close(&self);
}

pub struct Socket(pub OwnedFd);

impl Socket {
    fn wait(&self, until: PollFlags, deadline: Instant) -> io::Result<bool> {
        let left = || deadline.saturating_duration_since(Instant::now()).try_into().map_err(|_| Errno::INVAL);
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(&self.0, until)], Some(&left()?)))? > 0)
    }

    /// Moves `len` bytes, by calls of `step` with the number moved so far.
    fn repeat(
        &self,
        len: usize,
        until: PollFlags,
        mut step: impl FnMut(usize) -> Result<usize, Errno>,
    ) -> io::Result<()> {
        let (mut done, deadline) = (0, Instant::now() + STALL);
        while done < len {
            match step(done) {
                Ok(0) | Err(Errno::CONNRESET | Errno::PIPE) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count,
                Err(Errno::AGAIN) if self.wait(until, deadline)? => {}
                Err(Errno::AGAIN) => return Err(io::ErrorKind::TimedOut.into()),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn fill(&self, bytes: &mut [u8]) -> io::Result<()> {
        let len = bytes.len();
        self.repeat(len, PollFlags::IN, |done| {
            Ok(rustix::net::recv(&self.0, &mut bytes[done..], RecvFlags::DONTWAIT)?.0)
        })
    }
}

impl Pipe for Socket {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        let (len, flags) = ((frame.len() as u16).to_le_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        self.repeat(len.len() + frame.len(), PollFlags::OUT, |done| {
            let mut parts = &mut [IoSlice::new(&len), IoSlice::new(frame)][..];
            IoSlice::advance_slices(&mut parts, done);
            rustix::net::sendmsg(&self.0, parts, &mut SendAncillaryBuffer::default(), flags)
        })
    }

    fn receive(&self, patience: Duration) -> io::Result<Option<Vec<u8>>> {
        if !self.wait(PollFlags::IN, Instant::now() + patience)? {
            return Ok(None);
        }
        let mut len = [0; 2];
        self.fill(&mut len)?;
        let mut frame = vec![0; u16::from_le_bytes(len).into()];
        self.fill(&mut frame).map(|()| Some(frame))
    }

    fn close(&self) {
        let _ = rustix::net::shutdown(&self.0, Shutdown::Both);
    }
}
