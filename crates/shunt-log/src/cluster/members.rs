//! Which hosts are writing a file: joining, leaving, being left alone, and dying.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::Chain;
use super::listen::QUIET_MILLIS;
use crate::control::{Head, lock, notice};
use crate::error::Tolerate;
use crate::file::Admin;
use crate::store::Host;
use crate::sys::{Fd, Hold, monotonic_millis, random, sleep_millis};
use crate::{Error, LoggedFile, Result};

/// How many other writers a reader checks for signs of life.
const ROLL_CALL: usize = 4;
/// A host whose recovery takes longer than this counts as alive.
const RECOVERY_MILLIS: u64 = 30_000;

/// One process's part in a file that several hosts use.
#[derive(Default)]
pub struct Membership {
    /// This host's mark among the writers, locked while this process is one.
    mark: Mutex<Option<Fd>>,
    /// There has been a synchronisation point since the last search for dead hosts.
    pub(super) is_roll_call_due: AtomicBool,
    /// Until this time on the monotonic clock, reads need not ask the other hosts.
    pub(super) quiet_until: AtomicU64,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // A child between fork and exec may hold the descriptor a little longer.
        self.mark.get_mut().iter().for_each(Fd::unlock_all);
    }
}

/// While this lives, no other host begins to write.
pub struct Alone<'a>(&'a Chain);

impl Drop for Alone<'_> {
    fn drop(&mut self) {
        // A mark that stays is this host's, and whoever finds the host dead removes it.
        let _ = self.0.unmark_alone();
    }
}

impl LoggedFile {
    /// Marks this host as a writer, before its first write.
    pub(crate) fn join_writers(&self) -> Result<()> {
        let Some(chain) = &self.chain else { return Ok(()) };
        let (host, session) = (&*self.host.name, self.control.label.session);
        let mut pause = 1;
        loop {
            let admin = self.admin()?;
            self.control.fd.lock(lock::WRITERS, Hold::Shared)?;
            let marked = chain.mark_writer(host, session).map(|mark| *self.membership.mark.lock() = Some(mark.keep()));
            if self.has_notice(notice::JOINED) {
                // The mark stands, and without its lock others only take longer to see that.
                return Ok(());
            }
            // Each side marks first and looks second, so at least one of them sees the other.
            let alone = marked.and_then(|()| chain.alone());
            if !chain.exists()? {
                return self.publish(&admin, false);
            }
            let Some(other) = alone? else {
                // Should this host die, its writes rank as of its last look. A compaction since then would void them.
                if chain.claim(self.words().claims.load(Acquire))?.is_some() {
                    self.publish(&admin, false)?;
                }
                if self.area.site.options.is_synced {
                    sleep_millis(QUIET_MILLIS + 2);
                }
                self.words().notices.fetch_or(notice::JOINED, AcqRel);
                return Ok(());
            };
            chain.unmark_writer(host, session)?;
            if other == host || self.area.site.locks_span_hosts() && !self.is_alive(&other)? {
                chain.unmark_alone()?;
            }
            drop(admin);
            if pause == 1024 {
                crate::sys::warn(format_args!("waiting for host {other} to finish flattening or compacting a file"));
            }
            sleep_millis(pause.min(500));
            pause = pause.saturating_mul(2);
        }
    }

    /// For a process that detaches. The host's last writer publishes, and takes its mark away.
    pub(crate) fn stop_writing(&self) -> Result<()> {
        if self.chain.is_none() || !self.has_notice(notice::JOINED) || self.may_be_plain() {
            return Ok(());
        }
        if self.is_writer.load(Acquire) && self.has_unpublished()? {
            self.publish_now()?;
        }
        self.control.fd.unlock(lock::WRITERS);
        if self.control.fd.is_locked(lock::WRITERS)? {
            return self.release_lanes();
        }
        self.compact_before_leaving();
        let admin = self.admin()?;
        if self.control.fd.is_locked(lock::WRITERS)? { self.release_lanes() } else { self.leave(&admin, false) }
    }

    fn leave(&self, admin: &Admin<'_>, is_late: bool) -> Result<()> {
        let Some(chain) = &self.chain else { return Ok(()) };
        if is_late || self.has_unpublished()? {
            self.publish(admin, is_late)?;
        }
        self.unmark(chain)?;
        // Of hosts that leave at once, at least one sees that the others are gone. Readers manage
        // without a merge, so its failure is none.
        if chain.writers()?.is_empty() && self.is_merge_due(chain).unwrap_or(false) {
            let Ok(_mark) = chain.mark_writer(&self.host.name, self.control.label.session) else { return Ok(()) };
            self.words().notices.fetch_or(notice::JOINED, AcqRel);
            if chain.alone()?.is_none() && chain.exists()? {
                let _ = self.merge_claims(chain);
            }
            self.unmark(chain)?;
        }
        Ok(())
    }

    /// Lets go of this host's logs, which are all published, and of its mark.
    fn unmark(&self, chain: &Chain) -> Result<()> {
        self.release_lanes()?;
        let logs = self.seal_logs();
        // A log that no frame ever reached is in no claim.
        for (_, log) in self.control.logs().filter(|(_, log)| log.length == 0) {
            self.area.remove_log(&self.host.name, self.id(), log.number)?;
        }
        self.forget_logs(&logs);
        self.words().notices.fetch_and(!notice::JOINED, AcqRel);
        chain.unmark_writer(&self.host.name, self.control.label.session)
    }

    /// For the first to attach on a host: publishes what is left over, and takes in the claims.
    pub(crate) fn take_over(&self) -> Result<()> {
        let admin = self.admin_while_attaching();
        // A process may have died between making the mark and noting that, so any used words count.
        let is_new = self.control.head().seq() == 0 && !self.has_notice(notice::JOINED);
        let outcome = if is_new { self.publish(&admin, true) } else { self.leave_for_the_dead(&admin) };
        match outcome {
            // The first call says so, to a caller that has the placeholder.
            Err(Error::Flattened) => Ok(()),
            // What cannot be published now is still readable here.
            Err(error) if matches!(error.errno(), Errno::NOSPC | Errno::DQUOT) => {
                let why = "its last appends are safe, but need a little free space before it can be opened";
                if self.control.head().has(Head::APPENDING) { Err(error.during(why)) } else { Ok(()) }
            }
            other => other,
        }
    }

    fn leave_for_the_dead(&self, admin: &Admin<'_>) -> Result<()> {
        if let Some(chain) = &self.chain
            && chain.exists()?
            && chain.alone()?.as_deref() == Some(&*self.host.name)
        {
            chain.unmark_alone()?;
        }
        self.leave(admin, true)
    }

    /// Fails if another host is writing, and keeps the others from starting.
    pub(crate) fn exclude_other_hosts(&self, _: &Admin<'_>) -> Result<Option<Alone<'_>>> {
        let Some(chain) = &self.chain else { return Ok(None) };
        let busy = |host: &str| {
            let advice = match self.area.site.locks_span_hosts() && !self.host.is_unmappable {
                true => String::new(),
                false => format!("; if it is dead, run `SHUNT_HOST={host} shunt check --repair`"),
            };
            Error::explained(Errno::BUSY, format_args!("host {host} is writing the file{advice}"))
        };
        if !chain.exists()? {
            return Ok(None);
        }
        self.recover_dead_hosts(true)?;
        if !chain.mark_alone(&self.host.name)? {
            return Err(busy(&chain.alone()?.unwrap_or_default()));
        }
        let alone = Alone(chain);
        self.other_writers(chain)?.first().map_or(Ok(Some(alone)), |host| Err(busy(host)))
    }

    pub(super) fn other_writers(&self, chain: &Chain) -> Result<Vec<String>> {
        Ok(chain.writers()?.into_iter().map(|(host, _)| host).filter(|host| **host != *self.host.name).collect())
    }

    /// Whether any process on `host` has the file attached. It waits for one that is recovering it.
    fn is_alive(&self, host: &str) -> Result<bool> {
        let control = self.area.live_of(host).and_then(|live| live.open(&self.id().to_string(), OFlags::RDONLY));
        // A host that cannot map the store keeps its control file, and so its lock, to itself.
        let Some(control) = control.tolerate(Errno::NOENT)? else { return Ok(self.host.is_unmappable) };
        let deadline = monotonic_millis() + RECOVERY_MILLIS;
        while control.would_wait(lock::USERS, Hold::Shared)? && monotonic_millis() < deadline {
            sleep_millis(10);
        }
        control.is_locked(lock::USERS)
    }

    /// Publishes what hosts left whose processes are all dead. Unless `is_thorough`,
    /// a few living hosts end the search, so that no rank has to look at thousands.
    pub(crate) fn recover_dead_hosts(&self, is_thorough: bool) -> Result<()> {
        let Some(chain) = self.chain.as_ref().filter(|_| self.area.is_writable && !self.may_be_plain()) else {
            return Ok(());
        };
        let mut marks = chain.writers()?;
        marks.extend(chain.alone()?.map(|host| (host, 0)));
        marks.retain(|(host, _)| **host != *self.host.name);
        if marks.is_empty() || !self.area.site.locks_span_hosts() {
            return Ok(());
        }
        // Ranks that all find a dead job share the work.
        let first = random() as usize % marks.len();
        marks.rotate_left(first);
        let mut has_found = false;
        for (index, (host, session)) in marks.iter().enumerate() {
            if index >= ROLL_CALL && !is_thorough && !has_found {
                break;
            }
            // Opening a control file that another host has mapped would cost that host its cache.
            has_found |= !chain.is_attended(host, *session)? && self.recover_host(chain, host)?;
        }
        Ok(())
    }

    /// Returns false if the host is alive.
    fn recover_host(&self, chain: &Chain, host: &str) -> Result<bool> {
        loop {
            if self.is_alive(host)? {
                return Ok(false);
            }
            let is_marked_alone = || Ok::<_, Error>(chain.alone()?.as_deref() == Some(host));
            if chain.session_of(host)?.is_none() && !is_marked_alone()? {
                return Ok(true);
            }
            let own_chain = Chain::open(&self.area, self.id())?.ok_or(Error::Flattened)?;
            let dead = Arc::new(Host::open(&self.area, host)?);
            let attached = Self::attach_shared(self.area.clone(), dead, own_chain, self.id(), None);
            if let Some(_recovered) = attached.tolerate(Errno::AGAIN)? {
                return if is_marked_alone()? { chain.unmark_alone().map(|()| true) } else { Ok(true) };
            }
            sleep_millis(10);
        }
    }

    /// After a crash: finds this session's last claim. Returns the first era that is unpublished.
    pub(crate) fn recover_publications(&self) -> Result<u64> {
        let Some(chain) = &self.chain else { return Ok(0) };
        let (count, _) = chain.tip(0)?;
        let (mut claims, mut era) = (self.words().claims.load(Acquire).min(count), 0);
        for number in (0..count).rev() {
            let claim = chain.existing_claim(number)?;
            if claim.session == self.control.label.session {
                (claims, era) = (claims.max(number + 1), claim.through_era);
                break;
            }
        }
        self.words().claims.store(claims, Release);
        self.words().published_era.store(era, Release);
        Ok(era)
    }
}
