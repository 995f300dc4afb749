//! Publishing this host's writes, and taking in the others'. For a one-host file there is nothing to do.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::claims::{self, CLAIM_COST, epoch_of};
use crate::file::view::{Origin, Pattern, View};
use crate::file::write::{Lanes, Logs, slots};
use crate::format::claim::{Claim, Group, Placement};
use crate::format::control::{log_start, notice};
use crate::format::head::Head;
use crate::format::item::{Change, Item};
use crate::layout::BlobReader;
use crate::order::{Chain, Control, Pause, Upkeep, UpkeepLock};
use crate::sys::{ATTEMPTS, Tolerate, gave_up, random, sleep_millis, sync, warn};
use crate::{Error, Result};

/// With more than this to sync, most of it is synced before writers are paused.
const EARLY_SYNC: u64 = 1 << 20;

pub struct Publisher {
    pub(super) control: Arc<Control>,
    /// Present if several hosts use the file.
    pub chain: Option<Arc<Chain>>,
    pub(super) logs: Arc<Logs>,
    pub(super) lanes: Arc<Lanes>,
    pub lock: UpkeepLock,
}

impl Publisher {
    pub fn new(control: &Arc<Control>, chain: Option<Arc<Chain>>, logs: &Arc<Logs>, lanes: &Arc<Lanes>) -> Self {
        assert!(chain.is_some() == control.host.is_shared, "named hosts, and only they, meet in claims");
        Self {
            control: control.clone(),
            chain,
            logs: logs.clone(),
            lanes: lanes.clone(),
            lock: UpkeepLock::new(control),
        }
    }

    /// Takes the upkeep lock, and ends the pause of a holder that died.
    pub fn upkeep(&self) -> Result<Upkeep<'_>> {
        let upkeep = self.lock.take()?;
        if self.control.head().flags() & (Head::PAUSED | Head::GONE) == Head::PAUSED {
            self.publish(&upkeep, false)?;
        }
        Ok(upkeep)
    }

    /// The head, once it is not paused and its `APPENDING` flag is as `wanted`.
    pub fn writable_head(&self, wanted: u64) -> Result<Head> {
        for _ in ATTEMPTS {
            match self.control.head() {
                head if head.has(Head::GONE) => return Err(Error::OVERTAKEN),
                head if head.has(Head::PAUSED) => drop(self.upkeep()?),
                head if head.flags() & Head::APPENDING == wanted => return Ok(head),
                _ if wanted == 0 => self.publish_now()?,
                _ => drop(self.upkeep()?.pause()?.next_era(true)?),
            }
        }
        Err(gave_up("waiting for its turn"))
    }

    /// Between hosts, a paused head is being published, and unclaimed appends have no offsets yet.
    #[inline]
    pub fn is_readable(&self, head: Head) -> bool {
        !head.has(if self.chain.is_some() { Head::GONE | Head::PAUSED | Head::APPENDING } else { Head::GONE })
    }

    pub fn readable_head(&self) -> Result<Head> {
        Some(self.control.head()).filter(|&head| self.is_readable(head)).map_or_else(|| self.writable_head(0), Ok)
    }

    pub fn has_unpublished(&self) -> Result<bool> {
        Ok(!slots::undrained(&self.control)?.is_empty()
            || self.control.logs().any(|(_, log)| log.published < log.length))
    }

    /// Publishes what any process on this host has written. A flattening takes all writes along.
    pub fn publish_if_need_be(&self) -> Result<()> {
        let is_due = self.chain.is_some() && !self.control.is_gone() && self.has_unpublished()?;
        if is_due { self.publish_now().tolerate(Errno::RESTART).map(drop) } else { Ok(()) }
    }

    /// Takes in what the others have published.
    pub fn take_in_news(&self) -> Result<()> {
        match &self.chain {
            Some(chain) if !self.control.is_gone() && chain.has_news(self.control.words().claims.load(Acquire))? => {
                self.publish_now().tolerate(Errno::RESTART).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn publish_now(&self) -> Result<()> {
        if self.chain.is_none() {
            return Ok(());
        }
        if self.control.logs().map(|(_, log)| log.length.saturating_sub(log.synced)).sum::<u64>() > EARLY_SYNC {
            self.logs.sync()?;
        }
        self.publish(&self.upkeep()?, false)
    }

    /// `is_late` is for what a host's dead processes left, which a crash may have torn.
    pub(super) fn publish(&self, upkeep: &Upkeep<'_>, is_late: bool) -> Result<()> {
        self.publish_in(&mut upkeep.pause()?, is_late)
    }

    /// Pauses writers, with nothing unpublished and every offset final.
    pub fn pause<'a>(&self, upkeep: &'a Upkeep<'_>) -> Result<Pause<'a>> {
        let mut pause = upkeep.pause()?;
        self.publish_in(&mut pause, false)?;
        pause.apply();
        Ok(pause)
    }

    fn publish_in(&self, pause: &mut Pause<'_>, is_late: bool) -> Result<()> {
        let (Some(chain), words) = (&self.chain, self.control.words()) else { return Ok(()) };
        if !chain.exists()? {
            pause.set(Head::GONE, true);
            return Err(Error::OVERTAKEN);
        }
        if let Some(number) = words.attempt.load(Acquire).checked_sub(1)
            && let Some(claim) = chain.claim(number)?.filter(|claim| claim.session == self.control.label.session)
        {
            words.published_era.fetch_max(claim.through_era, Release);
        }
        let known = words.claims.load(Acquire);
        let (count, last) = match self.has_unpublished()? {
            true => self.claim_news(chain, pause, known, is_late)?,
            false => chain.tip(known)?,
        };
        words.attempt.store(0, Release);
        self.take_in(pause, count, &last)
    }

    /// Makes the `last` of `count` claims this host's state.
    pub fn take_in(&self, pause: &mut Pause<'_>, count: u64, last: &Claim) -> Result<()> {
        let words = self.control.words();
        words.logged.store(last.logged, Release);
        words.claims.store(count, Release);
        pause.size = last.size;
        if pause.flags & Head::APPENDING != 0 || words.era.load(Acquire) % 2 == 1 {
            pause.next_era(false)?;
        }
        Ok(())
    }

    fn claim_news(&self, chain: &Chain, pause: &mut Pause<'_>, known: u64, is_late: bool) -> Result<(u64, Claim)> {
        let (control, words) = (&self.control, self.control.words());
        let from_era = words.published_era.load(Acquire);
        let through_era = u64::from(pause.next_era(pause.flags & Head::APPENDING != 0)?);
        self.lanes.drain_all()?;

        let logs: Vec<_> = control.logs().filter(|(_, log)| log.published < log.length).collect();
        let (mut writes, mut appends) = (Vec::new(), Vec::new());
        for (_, log) in &logs {
            self.logs.items(log, log.published, |item| {
                // A truncation is published before its call returns, so a late one was never promised.
                let is_void =
                    u64::from(item.era) < from_era || is_late && matches!(item.change, Change::Truncate { .. });
                if !is_void {
                    if item.era % 2 == 1 { &mut appends } else { &mut writes }.push(item);
                }
                Ok(())
            })?;
        }
        if is_late && !self.are_contiguous(&appends)? {
            warn(format_args!(
                "appends to logged file {} that were never synced did not survive a crash",
                control.id()
            ));
            appends.clear();
        }

        let has_news = !writes.is_empty() || !appends.is_empty();
        let tip = if has_news {
            let (host, session) = (control.host.name.to_string(), control.label.session);
            let group = |placement, items| Group { host: host.clone(), placement, items };
            let groups = [group(Placement::Writes, writes), group(Placement::Appends, appends)];
            let index = claims::store_index(&self.lanes, &self.logs, &groups)?;
            // Many small claims are to bring on a compaction.
            let added = logs.iter().map(|(_, log)| log.length - log.published).sum::<u64>() + CLAIM_COST;
            let own = Claim { host, session, from_era, through_era, index, ..Claim::default() };
            self.add_claim(chain, |number, last| claims::after(last, &own, (known, number), &groups, added))?
        } else {
            chain.tip(words.claims.load(Acquire))?
        };

        words.published_era.store(through_era, Release);
        logs.iter().for_each(|(row, log)| _ = control.row(*row).log.published.fetch_max(log.length, Release));
        if has_news {
            claims::skip_index(control, &tip.1.index);
            // Readers manage without a merge, so its failure is none.
            if claims::is_merge_due_from_writer(&tip) {
                let _ = claims::merge(control, chain, &self.lanes, &self.logs);
                return Ok(chain.tip(tip.0).unwrap_or(tip));
            }
        }
        Ok(tip)
    }

    /// Adds what `claim_after` makes of the next number and the last claim. Returns the new tip.
    fn add_claim(&self, chain: &Chain, claim_after: impl Fn(u64, &Claim) -> Claim) -> Result<(u64, Claim)> {
        let mut known = self.control.words().claims.load(Acquire);
        for attempt in ATTEMPTS {
            let (number, last) = chain.tip(known)?;
            let claim = claim_after(number, &last);
            known = number + 1;
            self.control.words().attempt.store(known, Release);
            if chain.add(number, &claim)? {
                return Ok((known, claim));
            }
            // With many hosts at it, each success would otherwise cost all others a failure.
            sleep_millis(random() as u64 % (1 << attempt.saturating_sub(2).min(10)));
        }
        Err(gave_up("publishing"))
    }

    /// Whether `appends` leave no gap, as they do unless a crash has lost some.
    fn are_contiguous(&self, appends: &[Item]) -> Result<bool> {
        const STRETCH: u64 = 8 << 20;
        let (origin, mut view) = (Origin::unpublished(&self.control.host.name), View::default());
        appends.iter().try_for_each(|item| view.local.add(&origin, item))?;
        view.local.sort();
        let (start, end) = (appends.iter().filter_map(Item::start).min(), appends.iter().map(Item::reach).max());
        let ((start, end), mut reader) = (start.zip(end).unwrap_or_default(), BlobReader::default());
        for at in (start..end).step_by(STRETCH as usize) {
            let pattern = Pattern::range(at, STRETCH.min(end - at));
            if view.plan(&pattern, &origin, &*self.logs, &mut reader)?.covered() < pattern.len {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How far the claim that published an append moved it. `era` has the session in its high half.
    pub fn shift_of(&self, era: u64) -> Result<u64> {
        let Some(chain) = &self.chain else { return Ok(0) };
        self.readable_head()?;
        for number in (0..self.control.words().claims.load(Acquire)).rev() {
            let claim = chain.existing_claim(number)?;
            let has_era = (claim.from_era..claim.through_era).contains(&(era & u64::from(u32::MAX)));
            if has_era && claim.session as u32 == (era >> 32) as u32 {
                return Ok(claim.shift);
            }
        }
        Err(Error::damaged("no claim holds this descriptor's last append"))
    }

    /// Hands a one-host file, whose store has moved to a network file system, over to claims.
    pub fn hand_over(&self) -> Result<Chain> {
        let (control, upkeep) = (&self.control, self.upkeep()?);
        let pause = upkeep.pause()?;
        Chain::create(&control.area, control.id(), control.label.placeholder)?;
        let chain = Chain::open(&control.area, control.id())?.ok_or(Errno::NOENT)?;
        if chain.claim(0)?.is_none() {
            self.lanes.drain_all()?;
            let mut group =
                Group { host: control.host.name.to_string(), placement: Placement::Writes, items: Vec::new() };
            for (_, log) in control.logs() {
                self.logs.items(&log, log_start(log.number), |item| {
                    group.items.push(item);
                    Ok(())
                })?;
            }
            let index = claims::store_index(&self.lanes, &self.logs, core::slice::from_ref(&group))?;
            sync(&*control.fd()?)?;
            let (host, size, logged) = (group.host, pause.size, control.words().logged.load(Acquire));
            let claim =
                Claim { host, index, epoch: epoch_of(0), size, base_len: index.len(), logged, ..Claim::default() };
            chain.add(0, &claim)?;
        }
        control.set_notice(notice::SUPERSEDED, true);
        Ok(chain)
    }
}
