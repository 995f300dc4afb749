//! A logged file's side of rights. Whoever has the right to some bytes has taken in all that other hosts wrote there.

use core::cell::RefCell;

use super::reader::Reader;
use crate::Result;
use crate::order::Control;
use crate::rights::{Need, Permit, Subject, Want};

/// What stands for the file's inode. An inode's number can go to a new file, whose logs the envoy would not know.
#[inline(always)]
fn key_of(control: &Control) -> u64 {
    control.id().0 as u64 | 1 << 63
}

/// Whether a call needs no word with the envoy. No system call is made.
#[inline(always)]
pub fn is_held(control: &Control, need: Need) -> bool {
    control.rights().is_none_or(|rights| rights.holds(key_of(control), Want::only(need)))
}

/// What one call has been granted.
pub struct Permission<'a> {
    reader: &'a Reader,
    permit: RefCell<Option<Permit<'a>>>,
}

impl<'a> Permission<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, permit: RefCell::new(None) }
    }

    pub fn allows(&self, need: Need) -> bool {
        is_held(&self.reader.pending.control, need)
            || self.permit.borrow().as_ref().is_some_and(|permit| permit.allows(Want::only(need)))
    }

    /// A call that `reads` bytes waits for a silent host, where others go on without it.
    pub fn obtain(&self, need: Need, reads: bool) -> Result<()> {
        let control = &self.reader.pending.control;
        let Some(rights) = control.rights().filter(|_| !self.allows(need)) else { return Ok(()) };
        self.permit.take();
        // Only the lease may have run out.
        if rights.settle().map(|()| self.allows(need))? {
            return Ok(());
        }
        let (inode, file) =
            (key_of(control), Subject { logged: Some((control.area.uid, control.id())), ..Subject::default() });
        let permit = match reads {
            true => rights.acquire_to_read(inode, &file, None)?,
            false => rights.acquire(inode, Want::only(need), file, None, None)?,
        };
        if permit.has_absent() { self.reader.refresh() } else { self.reader.pending.publisher.take_in_news() }?;
        permit.remember();
        self.permit.replace(Some(permit));
        Ok(())
    }

    /// After a change: publishes it, if the host may not keep it to itself.
    pub fn settle(self) -> Result<()> {
        let is_due = self.permit.borrow().as_ref().is_some_and(|permit| !permit.is_lasting());
        let published = if is_due { self.reader.pending.publisher.publish_if_need_be() } else { Ok(()) };
        // The change has happened, and must not be made again.
        published.map_err(|error| error.during("showing it to other hosts"))
    }
}
