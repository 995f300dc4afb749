//! The parts that hold a file's pending writes, and what they do together.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::file::hosts::{Members, Publisher};
use crate::file::twin;
use crate::file::write::{Lanes, Logs};
use crate::format::control::{lock, notice};
use crate::format::head::Head;
use crate::layout::rings_name;
use crate::order::{Chain, Control};
use crate::sys::LockMode;
use crate::{Error, Result};

pub struct Pending {
    pub control: Arc<Control>,
    pub logs: Arc<Logs>,
    pub lanes: Arc<Lanes>,
    pub publisher: Arc<Publisher>,
    pub members: Members,
}

impl Pending {
    pub(super) fn new(control: Arc<Control>, chain: Option<Arc<Chain>>) -> Self {
        let logs = Arc::new(Logs::new(&control, chain.clone()));
        let lanes = Arc::new(Lanes::new(&control, &logs));
        let publisher = Arc::new(Publisher::new(&control, chain, &logs, &lanes));
        Self { members: Members::new(&publisher), control, logs, lanes, publisher }
    }

    /// Present if several hosts use the file.
    #[inline]
    pub fn chain(&self) -> Option<&Chain> {
        self.publisher.chain.as_deref()
    }

    /// Puts this process's writes in the logs, and shows them to other hosts.
    pub fn flush(&self) -> Result<()> {
        if !self.members.is_writer() || self.control.is_gone() {
            return Ok(());
        }
        let is_any_busy = self.lanes.drain_idle()?;
        if is_any_busy && self.chain().is_none() { self.lanes.drain_all() } else { self.publisher.publish_if_need_be() }
    }

    /// Makes all that any process on this host has written durable.
    pub fn sync(&self) -> Result<()> {
        match self.chain() {
            _ if !self.control.area.is_writable => Ok(()),
            _ if self.control.is_gone() => Err(Error::OVERTAKEN),
            Some(chain) => {
                self.lanes.drain_idle()?;
                self.publisher.publish_now()?;
                self.logs.sync_names().and_then(|()| chain.sync())
            }
            None => self.lanes.drain_all().and_then(|()| self.logs.sync_with_control()),
        }
    }

    /// Closes the descriptors, which are opened again when they are needed. Returns false if one is in use.
    pub fn close_descriptors(&self) -> bool {
        // What could not be drained stays in its slot, for the next write or `fsync`.
        let _ = self.lanes.release_all();
        self.logs.close_all();
        self.control.close_descriptor()
    }

    /// The last writer to leave calls `compact`. The last user drains the rings, removes them, and seals the control file.
    pub fn detach(&self, compact: &dyn Fn()) -> Result<()> {
        let (control, is_local) = (&self.control, self.chain().is_none());
        if control.is_private {
            return Ok(());
        }
        let flushed = self.lanes.release_all().and_then(|()| self.members.leave(compact));
        if is_local && control.words().seal.load(Acquire) != 0 && !control.head().has(Head::OBSERVED) {
            return flushed;
        }
        let fd = control.fd()?;
        // Two who leave at once must not each wait for the other.
        if !fd.try_lock(lock::USERS, LockMode::Exclusive)? {
            fd.unlock(lock::USERS);
            if !fd.try_lock(lock::USERS, LockMode::Exclusive)? {
                return flushed;
            }
        }
        if is_local && control.is_gone() { Ok(()) } else { flushed.and_then(|()| self.rest(compact)) }
    }

    fn rest(&self, compact: &dyn Fn()) -> Result<()> {
        let (control, is_gone) = (&self.control, self.control.is_gone());
        if !is_gone {
            self.lanes.drain_all()?;
            if self.chain().is_none() && (self.members.is_writer() || control.has_notice(notice::SCATTERED)) {
                compact();
            }
            self.lanes.release_all()?;
            self.logs.delete_dead()?;
        }
        let is_mapped = twin::drop_observers(control)?;
        if control.has_notice(notice::RINGS) {
            control.host.live().remove(&rings_name(control.id()))?;
            control.set_notice(notice::RINGS, false);
        }
        for (_, row) in control.rows() {
            row.slot.busy.store(0, Release);
            row.log.busy.store(0, Release);
        }
        match self.chain() {
            None => control.words().seal.store(control.digest(), Release),
            Some(_) if is_mapped || control.has_notice(notice::JOINED) && !is_gone => {}
            Some(_) => control.host.live().remove(&control.id().to_string())?,
        }
        Ok(())
    }
}
