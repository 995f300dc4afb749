//! Reading the claims' indexes, and the claims that stand for all before them.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::io::Errno;

use super::Chain;
use super::publish::epoch_of;
use crate::control::{log_start, notice};
use crate::file::{Admin, Progress};
use crate::format::claim::{Claim, Group, Placement};
use crate::format::item::Item;
use crate::view::{BlobReader, Frames, Index, Logs, Origin, Pattern, View};
use crate::writer::Contents;
use crate::{Error, LoggedFile, Result};

/// Reading a claim's index costs about as much as reading this many bytes of a merged one.
const CLAIM_WORTH: u64 = 4096;
const CLAIMS_WORTH_MERGING: u64 = 8;
/// The same while hosts are writing, which a merge holds up.
const CLAIMS_WORTH_A_PAUSE: u64 = 32;
/// A merge starts over if another host's claim comes first.
const MERGE_ATTEMPTS: usize = 3;

/// Whether it falls to the maker of the `last` of `count` claims to merge them. That is one host at a time, and
/// while merges fail, ever more rarely.
pub(super) fn is_merge_due_from_writer(count: u64, last: &Claim) -> bool {
    let unmerged = count - last.base;
    unmerged.is_power_of_two() && unmerged >= CLAIMS_WORTH_A_PAUSE.max(last.base_len / CLAIM_WORTH)
}

impl Chain {
    /// Hands over the groups of the claims in `range`, each with its final rank.
    fn each_group(
        &self,
        file: &LoggedFile,
        range: core::ops::Range<u64>,
        mut take: impl FnMut(Group, u32, u64) -> Result<()>,
    ) -> Result<()> {
        for number in range {
            let claim = self.existing_claim(number)?;
            for group in self.groups(&file.area, &claim)? {
                let (epoch, shift) = match group.placement {
                    Placement::Writes => (claim.epoch as u32, 0),
                    Placement::Appends => (epoch_of(number) as u32, claim.shift),
                    Placement::Fixed { epoch, shift } => (epoch, shift),
                };
                take(group, epoch, shift)?;
            }
        }
        Ok(())
    }
}

impl LoggedFile {
    pub(crate) fn read_claims(&self, view: &mut View, count: u64) -> Result<()> {
        let Some(chain) = self.chain.as_ref().filter(|_| view.claims != count) else { return Ok(()) };
        let base = count.checked_sub(1).map_or(Ok(0), |last| chain.existing_claim(last).map(|claim| claim.base))?;
        if base >= view.claims || view.claims > count {
            (view.published, view.claims) = (Index::default(), base);
        }
        let outcome = chain.each_group(self, view.claims..count, |group, epoch, shift| {
            let origin = Origin { host: group.host.into(), epoch, shift };
            group.items.iter().try_for_each(|item| view.published.add(&origin, item))
        });
        view.published.sort();
        view.claims = if outcome.is_ok() { count } else { 0 };
        outcome
    }

    pub(super) fn is_merge_due(&self, chain: &Chain) -> Result<bool> {
        let (count, last) = chain.tip(self.words().claims.load(Acquire))?;
        Ok(count - last.base >= CLAIMS_WORTH_MERGING.max(last.base_len / CLAIM_WORTH))
    }

    /// Merges the indexes of all claims into one. This host must have nothing unpublished, and stay so.
    pub(super) fn merge_claims(&self, chain: &Chain) -> Result<()> {
        let (mut count, mut last) = chain.tip(self.words().claims.load(Acquire))?;
        let (base, mut merged, mut groups) = (last.base, last.base, Vec::new());
        for _ in 0..MERGE_ATTEMPTS {
            chain.each_group(self, merged..count, |group, epoch, shift| {
                groups.push(Group { placement: Placement::Fixed { epoch, shift }, ..group });
                Ok(())
            })?;
            let index = self.store_index(&groups)?;
            self.skip_index(&index);
            let (host, logged) = (self.host.name.to_string(), last.logged + index.len());
            let claim = Claim { host, session: 0, index, base: count, base_len: index.len(), logged, ..last };
            if chain.add(count, &claim)? {
                break;
            }
            (merged, (count, last)) = (count, chain.tip(count + 1)?);
            if last.base != base {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn compact_shared(&self, admin: &Admin<'_>, progress: Progress<'_>) -> Result<()> {
        let Some(chain) = &self.chain else { return Ok(()) };
        let _alone = self.exclude_other_hosts(admin)?;
        let mut held = self.hold_published(admin)?;
        let (own_logs, mut old_logs) = (self.seal_logs(), chain.logs(&self.area)?);
        old_logs.extend(own_logs.iter().map(|&(_, number)| (self.host.name.to_string(), number)));

        // Were the copy to outlive the claims that it is made from, their appends would count twice.
        chain.sync()?;
        let (mut log, items) = self.write_copy(&mut held, progress)?;
        self.words().published_era.store(self.words().era.load(Acquire), Release);
        let number = self.words().claims.load(Acquire);
        let (host, epoch) = (self.host.name.to_string(), epoch_of(number));
        let mut bytes = Vec::new();
        Group { host: host.clone(), placement: Placement::Writes, items }.encode(&mut bytes);
        let index = log.append(&self.control, Contents::Bytes(&[&bytes]), &[]);
        let entry = &self.control.row(log.row).log;
        entry.published.store(log.length, Release);
        if !self.has_notice(notice::JOINED) {
            self.forget_logs(&self.seal_logs().into_iter().filter(|&(row, _)| row == log.row).collect::<Vec<_>>());
        }
        self.leave_log(log.row);
        let index = index?.ok_or(Errno::BUSY)?;
        crate::sys::sync(&*log.fd)?;

        let (size, logged) = (held.size, log.length);
        let claim = Claim {
            host,
            index,
            epoch,
            size,
            cut: epoch,
            base: number,
            base_len: index.len(),
            compacted: number,
            logged,
            ..Claim::default()
        };
        if !chain.add(number, &claim)? {
            return Err(Error::explained(Errno::BUSY, "another host has written the file meanwhile"));
        }
        self.take_in(&mut held, number + 1, &claim)?;
        chain.sync()?;
        self.forget_logs(&own_logs);
        old_logs.iter().try_for_each(|(host, number)| self.area.remove_log(host, self.id(), *number))
    }

    /// Takes sealed logs out of the control file. From now on only the claims know them.
    pub(super) fn forget_logs(&self, logs: &[(usize, u64)]) {
        logs.iter().for_each(|&(row, _)| self.control.row(row).log.number.store(0, Release));
    }

    /// Hands a one-host file, whose store has moved to a network file system, over to claims.
    pub(crate) fn share(&self) -> Result<Chain> {
        let admin = self.admin()?;
        let held = admin.hold()?;
        Chain::create(&self.area, self.id(), self.control.label.placeholder)?;
        let chain = Chain::open(&self.area, self.id())?.ok_or(Errno::NOENT)?;
        if chain.claim(0)?.is_none() {
            self.drain_all()?;
            let (host, mut items) = (self.host.name.to_string(), Vec::new());
            for (_, log) in self.control.logs() {
                let fd = self.open_log(&host, log.number)?;
                Frames::new(&fd, self.id(), log.number, log.length).items(
                    log_start(log.number),
                    log.summary,
                    |item| {
                        items.push(item);
                        Ok(())
                    },
                )?;
            }
            let index = self.store_index(&[Group { host: host.clone(), placement: Placement::Writes, items }])?;
            crate::sys::sync(&*self.control.fd)?;
            let (size, logged) = (held.size, self.words().logged.load(Acquire));
            chain.add(
                0,
                &Claim { host, index, epoch: epoch_of(0), size, base_len: index.len(), logged, ..Claim::default() },
            )?;
        }
        self.words().notices.fetch_or(notice::SUPERSEDED, AcqRel);
        Ok(chain)
    }

    /// Whether `appends` leave no gap, as they do unless a crash has lost some.
    pub(super) fn are_contiguous(&self, appends: &[Item]) -> Result<bool> {
        const STRETCH: u64 = 8 << 20;
        let (origin, mut view, mut reader) =
            (Origin::unpublished(&self.host.name), View::default(), BlobReader::default());
        appends.iter().try_for_each(|item| view.local.add(&origin, item))?;
        view.local.sort();
        let (start, end) = (appends.iter().filter_map(Item::start).min(), appends.iter().map(Item::reach).max());
        let (start, end) = start.zip(end).unwrap_or_default();
        for at in (start..end).step_by(STRETCH as usize) {
            let pattern = Pattern::range(at, STRETCH.min(end - at));
            if view.plan(&pattern, &origin, self, &mut reader)?.covered() < pattern.len {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
