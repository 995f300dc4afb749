//! The upkeep lock, and pausing writers under it.
//!
//! It is held to recover, compact, flatten or publish. A holder's death frees the lock, and the next
//! to take it clears up.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;
use rustix_futex_sync::{Mutex, MutexGuard};

use super::Control;
use crate::format::control::lock;
use crate::format::head::Head;
use crate::layout::Positions;
use crate::sys::{Fd, LockMode};
use crate::{Error, Result};

pub struct UpkeepLock {
    control: Arc<Control>,
    /// The kernel's lock cannot keep this process's threads apart.
    threads: Mutex<()>,
}

/// Proof that the upkeep lock is held.
pub struct Upkeep<'a> {
    control: &'a Control,
    /// `None` while attaching, when the kernel's lock is held already and no thread competes.
    in_this_process: Option<(Arc<Fd>, MutexGuard<'a, ()>)>,
}

/// No write can commit while this lives.
pub struct Pause<'a> {
    control: &'a Control,
    positions: &'a Positions,
    /// The size and flags that the head gets at the end.
    pub size: u64,
    pub flags: u64,
    /// Free for the holder's own records.
    pub seq: u64,
}

impl UpkeepLock {
    pub fn new(control: &Arc<Control>) -> Self {
        Self { control: control.clone(), threads: Mutex::default() }
    }

    pub fn take(&self) -> Result<Upkeep<'_>> {
        if self.control.is_private {
            return Err(Errno::ROFS.into());
        }
        let (turn, fd) = (self.threads.lock(), self.control.fd()?);
        fd.lock(lock::UPKEEP, LockMode::Exclusive)?;
        Ok(Upkeep { control: &self.control, in_this_process: Some((fd, turn)) })
    }
}

impl<'a> Upkeep<'a> {
    pub fn while_attaching(control: &'a Control) -> Self {
        Self { control, in_this_process: None }
    }

    pub fn pause(&self) -> Result<Pause<'_>> {
        let control = self.control;
        if control.is_gone() {
            return Err(Error::OVERTAKEN);
        }
        let positions = control.host.positions()?;
        control.words().seal.store(0, Release);
        let head = control.alter(positions, |head| (head.size, head.flags() | Head::PAUSED));
        Ok(Pause { control, positions, size: head.size, flags: head.flags() & !Head::PAUSED, seq: head.seq() })
    }
}

impl Drop for Upkeep<'_> {
    fn drop(&mut self) {
        if let Some((fd, _)) = &self.in_this_process {
            fd.unlock(lock::UPKEEP);
        }
    }
}

impl Pause<'_> {
    /// Ends the current era and starts one of the kind given. Returns the new one.
    pub fn next_era(&mut self, is_appending: bool) -> Result<u32> {
        let era = (self.control.words().era.load(Acquire) | 1) + 1 + u64::from(is_appending);
        let era = u32::try_from(era)
            .map_err(|_| Error::explained(Errno::OVERFLOW, "the file has been truncated too often; copy it"))?;
        self.control.words().era.store(era.into(), Release);
        self.flags = self.flags & !Head::APPENDING | if is_appending { Head::APPENDING } else { 0 };
        Ok(era)
    }

    /// Sets or clears a flag at once.
    pub fn set(&mut self, flag: u64, on: bool) {
        self.flags = if on { self.flags | flag } else { self.flags & !flag };
        self.apply();
    }

    /// Puts the size and flags in the head now, and goes on pausing.
    pub fn apply(&self) {
        debug_assert!(self.control.head().has(Head::PAUSED), "only its holder ends a pause");
        self.control.alter(self.positions, |_| (self.size, self.flags | Head::PAUSED));
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.control.alter(self.positions, |_| (self.size, self.flags));
    }
}
