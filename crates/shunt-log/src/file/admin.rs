//! The admin lock, and holding writers off under it.
//!
//! These are the only places where one process waits for another. A holder's death frees the
//! lock, and the next to take it clears up.

use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;
use rustix_futex_sync::MutexGuard;

use super::LoggedFile;
use crate::control::{Head, Positions, lock};
use crate::sys::Hold;
use crate::{Error, Result};

pub struct Admin<'a> {
    file: &'a LoggedFile,
    /// `None` while attaching, when the kernel's lock is held already and no thread competes.
    in_this_process: Option<MutexGuard<'a, ()>>,
}

/// No write can commit while this lives.
pub struct Held<'a> {
    file: &'a LoggedFile,
    positions: &'a Positions,
    /// The size and flags that the head gets on release.
    pub size: u64,
    pub flags: u64,
    /// Free for the holder's own records.
    pub seq: u64,
}

impl LoggedFile {
    pub(crate) fn admin(&self) -> Result<Admin<'_>> {
        if self.control.is_private {
            return Err(Errno::ROFS.into());
        }
        let in_this_process = Some(self.admin.lock());
        self.control.fd.lock(lock::ADMIN, Hold::Exclusive)?;
        let admin = Admin { file: self, in_this_process };
        let head = self.control.head();
        if head.has(Head::HELD) && !head.has(Head::GONE) {
            // Its holder died. Releasing is enough, unless it was publishing.
            match self.chain {
                Some(_) => self.publish(&admin, false)?,
                None => drop(admin.hold()?),
            }
        }
        Ok(admin)
    }

    pub(crate) fn admin_while_attaching(&self) -> Admin<'_> {
        Admin { file: self, in_this_process: None }
    }

    /// The head, once it is neither held nor gone.
    pub(crate) fn free_head(&self) -> Result<Head> {
        loop {
            match self.control.head() {
                head if head.has(Head::GONE) => return Err(Error::Flattened),
                head if head.has(Head::HELD) => drop(self.admin()?),
                head => return Ok(head),
            }
        }
    }
}

impl Admin<'_> {
    pub fn hold(&self) -> Result<Held<'_>> {
        let file = self.file;
        if file.may_be_plain() {
            return Err(Error::Flattened);
        }
        let positions = file.positions()?;
        file.words().seal.store(0, Release);
        let head = file.control.alter(positions, |head| (head.size, head.flags() | Head::HELD));
        Ok(Held { file, positions, size: head.size, flags: head.flags() & !Head::HELD, seq: head.seq() })
    }
}

impl Drop for Admin<'_> {
    fn drop(&mut self) {
        if self.in_this_process.is_some() {
            self.file.control.fd.unlock(lock::ADMIN);
        }
    }
}

impl Held<'_> {
    /// Ends the current era and starts one of the kind given. Returns the new one.
    pub fn next_era(&mut self, is_appending: bool) -> Result<u32> {
        let era = (self.file.words().era.load(Acquire) | 1) + 1 + u64::from(is_appending);
        let era = u32::try_from(era)
            .map_err(|_| Error::explained(Errno::OVERFLOW, "the file has been truncated too often; copy it"))?;
        self.file.words().era.store(era.into(), Release);
        self.flags = self.flags & !Head::APPENDING | if is_appending { Head::APPENDING } else { 0 };
        Ok(era)
    }

    /// Sets or clears a flag at once.
    pub fn set(&mut self, flag: u64, on: bool) {
        self.flags = if on { self.flags | flag } else { self.flags & !flag };
        self.apply();
    }

    /// Puts the size and flags in the head now, and goes on holding.
    pub fn apply(&self) {
        self.file.control.alter(self.positions, |_| (self.size, self.flags | Head::HELD));
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.file.control.alter(self.positions, |_| (self.size, self.flags));
    }
}
