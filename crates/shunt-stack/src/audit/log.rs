//! Where the lines go.
//!
//! A line is written before the caller has its answer, so a killed daemon has hidden nothing. But its
//! result is known only after the operation. So room is reserved ahead, a line that could not be written is
//! kept for the next attempt, and no logged operation starts until it is out.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FallocateFlags, FileType};
use shunt_vfs::{Errno, Result};

const RESERVE: usize = 64 << 10;

/// Where an [`Audit`](super::Audit) writes.
pub enum AuditLog {
    /// A file opened for appending, a pipe or a terminal.
    File(File),
    /// The system log, which does not say whether it took a line.
    System,
}

pub(super) struct Log {
    state: Mutex<State>,
    goes_on_without: bool,
    /// The device and inode of a regular file.
    identity: Option<(u64, u64)>,
}

struct State {
    place: AuditLog,
    is_regular: bool,
    /// Bytes that can be written before the reserve is renewed.
    reserved: usize,
    unwritten: Vec<u8>,
    is_failing: bool,
}

fn identity_of(file: impl AsFd) -> Option<(u64, u64)> {
    let status = rustix::fs::fstat(file).ok().filter(|it| FileType::from_raw_mode(it.st_mode).is_file())?;
    Some((status.st_dev, status.st_ino))
}

impl Log {
    pub(super) fn new(place: AuditLog, goes_on_without: bool) -> Self {
        let identity = if let AuditLog::File(file) = &place { identity_of(file) } else { None };
        let is_regular = identity.is_some();
        Self {
            state: Mutex::new(State { place, is_regular, reserved: 0, unwritten: Vec::new(), is_failing: false }),
            goes_on_without,
            identity,
        }
    }

    pub(super) fn is(&self, file: impl AsFd) -> bool {
        self.identity.is_some() && self.identity == identity_of(file)
    }

    pub(super) fn has_own_stamps(&self) -> bool {
        matches!(self.state.lock().place, AuditLog::System)
    }

    /// Fails if a line could not be written now.
    pub(super) fn check(&self) -> Result<()> {
        if self.goes_on_without {
            return Ok(());
        }
        let mut state = self.state.lock();
        let outcome = state.flush().and_then(|()| state.reserve());
        self.judge(&mut state, outcome)
    }

    pub(super) fn write(&self, lines: &str) -> Result<()> {
        let mut state = self.state.lock();
        // Where operations go on, only the line that was cut is kept, so that it is finished.
        let mut outcome = if self.goes_on_without { state.flush() } else { Ok(()) };
        if outcome.is_ok() {
            state.unwritten.extend(lines.bytes());
            outcome = state.flush();
        }
        self.judge(&mut state, outcome)
    }

    fn judge(&self, state: &mut State, outcome: io::Result<()>) -> Result<()> {
        let was_failing = std::mem::replace(&mut state.is_failing, outcome.is_err());
        match (&outcome, was_failing, self.goes_on_without) {
            (Err(error), false, true) => tracing::error!("the audit log is losing events: {error}"),
            (Err(error), false, false) => {
                tracing::error!("operations fail until the audit log can be written: {error}")
            }
            _ => {}
        }
        if outcome.is_ok() || self.goes_on_without { Ok(()) } else { Err(Errno::IO) }
    }
}

impl State {
    fn flush(&mut self) -> io::Result<()> {
        let AuditLog::File(file) = &mut self.place else {
            std::mem::take(&mut self.unwritten)
                .split(|byte| *byte == b'\n')
                .filter(|line| !line.is_empty())
                .for_each(syslog);
            return Ok(());
        };
        while !self.unwritten.is_empty() {
            let written =
                Some(file.write(&self.unwritten)?).filter(|written| *written > 0).ok_or(io::ErrorKind::WriteZero)?;
            self.unwritten.drain(..written);
            self.reserved = self.reserved.saturating_sub(written);
        }
        Ok(())
    }

    fn reserve(&mut self) -> io::Result<()> {
        match &self.place {
            AuditLog::File(file) if !self.is_regular => {
                let mut pipe = [PollFd::new(file, PollFlags::empty())];
                if poll(&mut pipe, Some(&Timespec::default())) == Ok(1) { Err(Errno::PIPE.into()) } else { Ok(()) }
            }
            AuditLog::File(file) if self.reserved == 0 => {
                match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, file.metadata()?.len(), RESERVE as u64) {
                    Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::ROFS | Errno::IO | Errno::FBIG)) => {
                        return Err(error.into());
                    }
                    // Not every file system can reserve.
                    _ => self.reserved = RESERVE / 2,
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

#[allow(unsafe_code)]
fn syslog(line: &[u8]) {
    if let Ok(line) = CString::new(line) {
        // SAFETY: the format takes one string, and both end in a zero byte.
        unsafe { libc::syslog(libc::LOG_USER | libc::LOG_INFO, c"%s".as_ptr(), line.as_ptr()) };
    }
}
