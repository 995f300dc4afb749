//! Publishing this host's writes, and taking in the others'.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::Chain;
use super::snapshot::is_merge_due_from_writer;
use crate::control::Head;
use crate::file::{Admin, Held};
use crate::format::claim::{Claim, Group, Placement};
use crate::format::item::{Blob, Change, Item, size_after};
use crate::sys::{random, sleep_millis};
use crate::view::{Frames, Logs};
use crate::writer::{Contents, Kind};
use crate::{Error, LoggedFile, Result};

/// With more than this to sync, most of it is synced before writers are held off.
const EARLY_SYNC: u64 = 1 << 20;
/// What a claim is taken to cost, so that many small ones bring on a compaction.
const CLAIM_COST: u64 = 4096;

/// The epoch of claim `number`. Even epochs lie between claims, for what dead hosts left.
pub fn epoch_of(number: u64) -> u64 {
    2 * number + 1
}

impl LoggedFile {
    /// A synchronisation point between hosts: takes in what the others have published.
    pub fn refresh(&self) -> Result<()> {
        self.membership.is_roll_call_due.store(self.chain.is_some(), Release);
        self.take_in_news()
    }

    pub(super) fn take_in_news(&self) -> Result<()> {
        match &self.chain {
            Some(chain) if !self.may_be_plain() && chain.has_news(self.words().claims.load(Acquire))? => {
                self.publish_now().or_else(|error| if error == Error::Flattened { Ok(()) } else { Err(error) })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn publish_now(&self) -> Result<()> {
        if self.chain.is_none() {
            return Ok(());
        }
        let unsynced: u64 = self.control.logs().map(|(_, log)| log.length.saturating_sub(log.synced)).sum();
        if unsynced > EARLY_SYNC {
            self.sync_logs()?;
        }
        self.publish(&self.admin()?, false)
    }

    pub(crate) fn publish(&self, admin: &Admin<'_>, is_late: bool) -> Result<()> {
        let mut held = admin.hold()?;
        self.chain.as_ref().map_or(Ok(()), |chain| self.publish_held(chain, &mut held, is_late))
    }

    /// Holds writers off, with nothing unpublished and every offset final.
    pub(crate) fn hold_published<'a>(&self, admin: &'a Admin<'_>) -> Result<Held<'a>> {
        let mut held = admin.hold()?;
        self.chain.as_ref().map_or(Ok(()), |chain| self.publish_held(chain, &mut held, false))?;
        held.apply();
        Ok(held)
    }

    pub(crate) fn has_unpublished(&self) -> Result<bool> {
        Ok(!self.undrained_slots()?.is_empty() || self.control.logs().any(|(_, log)| log.published < log.length))
    }

    /// Whether a process that is gone has left unpublished frames.
    pub(crate) fn has_abandoned_log(&self) -> Result<bool> {
        for (row, _) in self.control.logs().filter(|(_, log)| log.published < log.length) {
            if !self.control.fd.is_locked(Kind::Log.byte(row))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `is_late` is for what a host's dead processes left: it ranks as of when they last looked.
    fn publish_held(&self, chain: &Chain, held: &mut Held<'_>, is_late: bool) -> Result<()> {
        let words = self.words();
        if !chain.exists()? {
            held.set(Head::GONE, true);
            return Err(Error::Flattened);
        }
        if let Some(number) = words.attempt.load(Acquire).checked_sub(1)
            && let Some(claim) = chain.claim(number)?.filter(|claim| claim.session == self.control.label.session)
        {
            words.published_era.fetch_max(claim.through_era, Release);
        }
        let known = words.claims.load(Acquire);
        let (count, last) = match self.has_unpublished()? {
            true => self.claim_news(chain, held, is_late.then_some(2 * known))?,
            false => chain.tip(known)?,
        };
        words.attempt.store(0, Release);
        self.take_in(held, count, &last)
    }

    pub(super) fn take_in(&self, held: &mut Held<'_>, count: u64, last: &Claim) -> Result<()> {
        self.words().logged.store(last.logged, Release);
        self.words().claims.store(count, Release);
        held.size = last.size;
        if held.flags & Head::APPENDING != 0 || self.words().era.load(Acquire) % 2 == 1 {
            held.next_era(false)?;
        }
        Ok(())
    }

    fn claim_news(&self, chain: &Chain, held: &mut Held<'_>, late_epoch: Option<u64>) -> Result<(u64, Claim)> {
        let words = self.words();
        let from_era = words.published_era.load(Acquire);
        let through_era = u64::from(held.next_era(held.flags & Head::APPENDING != 0)?);
        self.drain_all()?;

        let logs: Vec<_> = self.control.logs().filter(|(_, log)| log.published < log.length).collect();
        let (mut writes, mut appends) = (Vec::new(), Vec::new());
        for (_, log) in &logs {
            let fd = self.open_log(&self.host.name, log.number)?;
            Frames::new(&fd, self.id(), log.number, log.length).items(log.published, log.summary, |item| {
                // A truncation is published before its call returns, so a late one was never promised.
                let is_void = u64::from(item.era) < from_era
                    || late_epoch.is_some() && matches!(item.change, Change::Truncate { .. });
                if !is_void {
                    if item.era % 2 == 1 { &mut appends } else { &mut writes }.push(item);
                }
                Ok(())
            })?;
        }
        if late_epoch.is_some() && !self.are_contiguous(&appends)? {
            crate::sys::warn(format_args!(
                "appends to logged file {} that were never synced did not survive a crash",
                self.id()
            ));
            appends.clear();
        }

        let mut tip = chain.tip(words.claims.load(Acquire))?;
        let mut index = None;
        if !writes.is_empty() || !appends.is_empty() {
            let host = self.host.name.to_string();
            let groups = [(Placement::Writes, writes), (Placement::Appends, appends)].map(|(placement, items)| Group {
                host: host.clone(),
                placement,
                items,
            });
            let blob = *index.insert(self.store_index(&groups)?);
            let added = logs.iter().map(|(_, log)| log.length - log.published).sum::<u64>() + CLAIM_COST;
            let own = Claim {
                host,
                session: self.control.label.session,
                from_era,
                through_era,
                index: blob,
                ..Claim::default()
            };
            for attempt in 0u32.. {
                let (number, last) = tip;
                let claim = claim_after(&last, &own, late_epoch.unwrap_or(epoch_of(number)), &groups, added);
                words.attempt.store(number + 1, Release);
                if chain.add(number, &claim)? {
                    tip = (number + 1, claim);
                    break;
                }
                // With many hosts at it, each success would otherwise cost all others a failure.
                sleep_millis(random() as u64 % (1 << attempt.saturating_sub(2).min(10)));
                tip = chain.tip(number + 1)?;
            }
        }

        words.published_era.store(through_era, Release);
        for (row, log) in logs {
            self.control.row(row).log.published.fetch_max(log.length, Release);
        }
        if let Some(index) = index {
            self.skip_index(&index);
            // Readers manage without a merge, so its failure is none.
            if is_merge_due_from_writer(tip.0, &tip.1) {
                let _ = self.merge_claims(chain);
            }
        }
        Ok(tip)
    }

    /// Writes `groups` to a log, and makes all logs durable: data precedes its claim.
    pub(super) fn store_index(&self, groups: &[Group]) -> Result<Blob> {
        let mut bytes = Vec::new();
        groups.iter().filter(|group| !group.items.is_empty()).for_each(|group| group.encode(&mut bytes));
        let blob = self.with_lane(|lane| self.append(lane, Contents::Bytes(&[&bytes])))?;
        self.sync_logs().map(|()| blob)
    }

    /// An index is no news, so its frame need not be looked at again.
    pub(super) fn skip_index(&self, index: &Blob) {
        for (row, _) in self.control.logs().filter(|(_, log)| log.number == index.log) {
            self.control.row(row).log.published.fetch_max(index.end(), Release);
        }
    }

    /// How far the claim that published an append moved it. `era` has the session in its high half.
    pub(crate) fn shift_of(&self, era: u64) -> Result<u64> {
        let Some(chain) = &self.chain else { return Ok(0) };
        self.readable_head()?;
        for number in (0..self.words().claims.load(Acquire)).rev() {
            let claim = chain.existing_claim(number)?;
            if claim.session as u32 == (era >> 32) as u32
                && (claim.from_era..claim.through_era).contains(&(era & u64::from(u32::MAX)))
            {
                return Ok(claim.shift);
            }
        }
        Err(Error::damaged("no claim holds this descriptor's last append"))
    }
}

/// `own`, completed with what follows from coming after `last`.
fn claim_after(last: &Claim, own: &Claim, epoch: u64, [writes, appends]: &[Group; 2], added: u64) -> Claim {
    let truncates = writes.items.iter().any(|item| matches!(item.change, Change::Truncate { .. }));
    let end = if epoch >= last.cut { size_after(last.size, writes.items.iter()) } else { last.size };
    let start = appends.items.iter().filter_map(Item::start).min().unwrap_or(0);
    Claim {
        epoch,
        shift: end.wrapping_sub(start),
        size: (end + (size_after(start, appends.items.iter()) - start)).min(crate::MAX_SIZE),
        cut: if truncates { epoch } else { last.cut },
        base: last.base,
        base_len: last.base_len,
        compacted: last.compacted,
        logged: last.logged + added,
        ..own.clone()
    }
}
