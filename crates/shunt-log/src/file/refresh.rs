//! Bringing a process's view up to the head.
//!
//! Writes move from slots to logs, and from logs into claims, so they are looked for in that order.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Acquire;

use super::hosts::claims;
use super::pending::Pending;
use super::view::{Index, Origin, Staged, View};
use super::write::slots;
use crate::Result;
use crate::format::control::log_start;
use crate::format::head::Head;
use crate::format::item::Item;
use crate::order::Control;

/// A view, and how far it has followed the file.
#[derive(Default)]
pub struct Follower {
    pub view: View,
    /// The head that the view is complete for.
    head: Option<Head>,
    /// The control file's `layout` word when the local index was begun.
    layout: u64,
    /// How many claims are in the view, how much of each log, and each slot's latest note.
    claims: u64,
    scanned: BTreeMap<u64, u64>,
    noted: BTreeMap<usize, u64>,
}

impl Follower {
    /// Makes the view complete for the present head. `None` means that the file moved too much: try again.
    pub fn update(&mut self, pending: &Pending) -> Result<Option<Head>> {
        let control = &*pending.control;
        let state = || (control.basis(), control.words().era.load(Acquire));
        let (before @ ([layout, published_era, claims], _), head) = (state(), control.head());
        let is_same_basis = (self.layout, self.view.published_era) == (layout, published_era);
        if self.head == Some(head) && is_same_basis && self.claims == claims {
            return Ok(Some(head));
        }
        self.head = None;
        if !is_same_basis {
            (self.view.local, self.view.rings, self.scanned, self.noted) = Default::default();
            (self.layout, self.view.published_era) = (layout, published_era);
            pending.logs.close_all();
        }
        let outcome = self
            .read_slots(control, head)
            .and_then(|()| self.read_logs(pending))
            .and_then(|()| self.read_claims(pending, claims));
        self.view.local.sort();
        let now = control.head();
        // A truncation's era begins only after its commit.
        let is_truncating = now != head && control.unfinished(now).is_some_and(|last| last.era != 0);
        if is_truncating || state() != before || now.has(Head::GONE) != head.has(Head::GONE) {
            return Ok(None);
        }
        outcome?;
        self.head = Some(head);
        Ok(self.head)
    }

    /// The length of the local index, unless a compaction has made that obsolete.
    pub fn indexed_items(&self, control: &Control) -> u64 {
        if self.layout == control.words().layout.load(Acquire) { self.view.local.batches.len() as u64 } else { 0 }
    }

    fn add_local(&mut self, control: &Control, item: &Item) -> Result<()> {
        let is_published = u64::from(item.era) < self.view.published_era;
        if is_published { Ok(()) } else { self.view.local.add(&Origin::unpublished(&control.host.name), item) }
    }

    fn read_slots(&mut self, control: &Control, head: Head) -> Result<()> {
        let (unfinished, mut rings) = (control.unfinished(head), None);
        for (index, row) in control.rows() {
            let (mut fill, mut noted) = (row.slot.fill.load(Acquire), row.slot.noted.load(Acquire));
            match unfinished.as_ref().filter(|last| last.slot == index).map(|last| last.fill) {
                Some(0) => noted = noted.max(head.seq()),
                Some(committed) => fill = fill.max(committed),
                None => {}
            }

            let drained = row.slot.drained.load(Acquire);
            let copy =
                self.view.rings.remove(&index).filter(|copy| copy.fill >> 32 == fill >> 32 && drained < copy.fill);
            if fill as u32 != 0 && drained < fill {
                let mut copy = copy.unwrap_or_else(|| Staged::after(drained, fill));
                if copy.fill >= fill || slots::copy_ring(control, index, fill, &mut rings, &mut copy)? {
                    self.view.rings.insert(index, copy);
                }
            }

            if noted > row.slot.note_logged.load(Acquire) && self.noted.get(&index) < Some(&noted) {
                slots::unlogged_note(control, index, noted)?.map_or(Ok(()), |note| self.add_local(control, &note))?;
                self.noted.insert(index, noted);
            }
        }
        Ok(())
    }

    fn read_logs(&mut self, pending: &Pending) -> Result<()> {
        for (_, log) in pending.control.logs() {
            let from = self.scanned.get(&log.number).copied().unwrap_or(log_start(log.number)).max(log.published);
            if from < log.length {
                pending.logs.items(&log, from, |item| self.add_local(&pending.control, &item))?;
                self.scanned.insert(log.number, log.length);
            }
        }
        Ok(())
    }

    fn read_claims(&mut self, pending: &Pending, count: u64) -> Result<()> {
        let Some(chain) = pending.chain().filter(|_| self.claims != count) else { return Ok(()) };
        let base = count.checked_sub(1).map_or(Ok(0), |last| chain.existing_claim(last).map(|claim| claim.base))?;
        if base >= self.claims || self.claims > count {
            (self.view.published, self.claims) = (Index::default(), base);
        }
        let outcome = claims::each_group(&pending.control, chain, self.claims..count, |group, epoch, shift| {
            let origin = Origin { host: group.host.into(), epoch, shift };
            group.items.iter().try_for_each(|item| self.view.published.add(&origin, item))
        });
        self.view.published.sort();
        self.claims = if outcome.is_ok() { count } else { 0 };
        outcome
    }
}
