//! Bringing a process's view up to the head.
//!
//! Writes move from slots to logs, and from logs into claims, so they are looked for in that order.

use core::sync::atomic::Ordering::Acquire;

use super::LoggedFile;
use crate::control::{Head, log_start};
use crate::format::item::Item;
use crate::view::{Frames, Logs, Origin, View};
use crate::writer::Staged;
use crate::{Error, Result};

impl LoggedFile {
    /// The words whose change means that a view was made of parts that do not belong together.
    pub(super) fn basis(&self) -> [u64; 4] {
        let words = self.words();
        [&words.layout, &words.published_era, &words.claims, &words.era].map(|word| word.load(Acquire))
    }

    /// Makes `view` complete for the present head. `None` means that it moved too much: try again.
    pub(crate) fn update(&self, view: &mut View) -> Result<Option<Head>> {
        let (basis, head) = (self.basis(), self.control.head());
        if view.head == Some(head) && view.basis == (basis[0], basis[1]) && view.claims == basis[2] {
            return Ok(Some(head));
        }
        view.head = None;
        if view.basis != (basis[0], basis[1]) {
            view.forget_local((basis[0], basis[1]));
            self.close_logs();
        }
        let outcome = self
            .read_slots(view, head)
            .and_then(|()| self.read_logs(view))
            .and_then(|()| self.read_claims(view, basis[2]));
        view.local.sort();
        let now = self.control.head();
        // A truncation's era begins only after its commit.
        let is_truncating = now != head && self.control.unsettled(now).is_some_and(|unsettled| unsettled.era != 0);
        if is_truncating || self.basis() != basis || now.has(Head::GONE) != head.has(Head::GONE) {
            return Ok(None);
        }
        outcome?;
        view.head = Some(head);
        Ok(Some(head))
    }

    fn add_local(&self, view: &mut View, item: &Item) -> Result<()> {
        if u64::from(item.era) < view.basis.1 {
            return Ok(());
        }
        view.local.add(&Origin::unpublished(&self.host.name), item)
    }

    fn read_slots(&self, view: &mut View, head: Head) -> Result<()> {
        let unsettled = self.control.unsettled(head);
        let mut rings = None;
        for (index, row) in self.control.rows() {
            let (mut fill, mut noted) = (row.slot.fill.load(Acquire), row.slot.noted.load(Acquire));
            match unsettled.as_ref().filter(|unsettled| unsettled.slot == index).map(|unsettled| unsettled.fill) {
                Some(0) => noted = noted.max(head.seq()),
                Some(committed) => fill = fill.max(committed),
                None => {}
            }

            let drained = row.slot.drained.load(Acquire);
            let copy =
                view.overlay.rings.remove(&index).filter(|copy| copy.fill >> 32 == fill >> 32 && drained < copy.fill);
            if fill as u32 != 0 && drained < fill {
                let mut copy = copy.unwrap_or_else(|| Staged::after(drained, fill));
                if copy.fill >= fill || self.copy_ring(index, fill, &mut rings, &mut copy)? {
                    view.overlay.rings.insert(index, copy);
                }
            }

            if noted > row.slot.note_logged.load(Acquire) && view.overlay.noted.get(&index) < Some(&noted) {
                self.unlogged_note(index, noted)?.map_or(Ok(()), |note| self.add_local(view, &note))?;
                view.overlay.noted.insert(index, noted);
            }
        }
        Ok(())
    }

    fn read_logs(&self, view: &mut View) -> Result<()> {
        for (_, log) in self.control.logs() {
            let from = view.scanned.get(&log.number).copied().unwrap_or(log_start(log.number)).max(log.published);
            if from < log.length {
                let fd = self.open_log(&self.host.name, log.number)?;
                Frames::new(&fd, self.id(), log.number, log.length)
                    .items(from, log.summary, |item| self.add_local(view, &item))?;
                view.scanned.insert(log.number, log.length);
            }
        }
        Ok(())
    }

    /// Runs `work` on a view that is complete, again if a compaction pulls logs from under it.
    pub(crate) fn with_view<T>(
        &self,
        is_held: bool,
        mut work: impl FnMut(rustix_futex_sync::MutexGuard<'_, View>, Head) -> Result<T>,
    ) -> Result<T> {
        loop {
            if !is_held {
                self.readable_head()?;
            }
            let basis = self.basis();
            let mut view = self.view.lock();
            let outcome = match self.update(&mut view) {
                Ok(Some(head)) if is_held || self.is_readable(head) => work(view, head),
                Ok(_) => continue,
                Err(error) => {
                    drop(view);
                    Err(error)
                }
            };
            if matches!(outcome, Err(Error::Damaged(_) | Error::Os(rustix::io::Errno::STALE))) && !is_held {
                self.close_logs();
                self.refresh()?;
                if self.may_be_plain() || self.basis()[..3] != basis[..3] {
                    continue;
                }
            }
            return outcome;
        }
    }

    /// Between hosts, a held head is being published, and unclaimed appends have no offsets yet.
    #[inline]
    pub(super) fn is_readable(&self, head: Head) -> bool {
        !head.has(if self.chain.is_some() { Head::GONE | Head::HELD | Head::APPENDING } else { Head::GONE })
    }

    pub(crate) fn readable_head(&self) -> Result<Head> {
        loop {
            let head = self.control.head();
            if self.is_readable(head) {
                return Ok(head);
            }
            if self.free_head()?.has(Head::APPENDING) {
                self.publish_now()?;
            }
        }
    }
}
