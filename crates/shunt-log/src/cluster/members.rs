//! Which hosts are writing a file: joining, leaving, being left alone, and dying.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Chain;
use crate::control::{Head, lock, notice};
use crate::error::Tolerate;
use crate::file::Admin;
use crate::store::Host;
use crate::sys::{Hold, monotonic_millis, sleep_millis};
use crate::{Error, LoggedFile, Result};

/// A reader that finds no writers trusts that for this long, and a new writer waits as long.
const QUIET_MILLIS: u64 = 20;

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
            if self.has_notice(notice::JOINED) {
                return Ok(());
            }
            // Each side marks first and looks second, so at least one of them sees the other.
            let alone = chain.mark_writer(host, session).and_then(|()| chain.alone());
            if !chain.exists()? {
                return self.publish(&admin, false);
            }
            let Some(other) = alone? else {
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
        if self.is_writer.load(Acquire) {
            self.publish_now()?;
        }
        self.control.fd.unlock(lock::WRITERS);
        if self.control.fd.is_locked(lock::WRITERS)? {
            return self.release_lanes();
        }
        self.compact_after_shrinking();
        let admin = self.admin()?;
        if self.control.fd.is_locked(lock::WRITERS)? { self.release_lanes() } else { self.leave(&admin, false) }
    }

    fn leave(&self, admin: &Admin<'_>, is_late: bool) -> Result<()> {
        let Some(chain) = &self.chain else { return Ok(()) };
        self.publish(admin, is_late)?;
        if chain.writers()?.len() <= 1 && self.has_notice(notice::JOINED) {
            // Readers manage without.
            let _ = self.merge_claims(chain);
        }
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
        let outcome = match self.has_notice(notice::JOINED) {
            true => self.leave(&admin, true),
            false => self.publish(&admin, true),
        };
        match outcome {
            // The first call says so, to a caller that has the placeholder.
            Err(Error::Flattened) => Ok(()),
            // What cannot be published now is still readable here.
            Err(error)
                if matches!(error.errno(), Errno::NOSPC | Errno::DQUOT)
                    && !self.control.head().has(Head::APPENDING) =>
            {
                Ok(())
            }
            other => other,
        }
    }

    /// Fails if another host is writing, and keeps the others from starting.
    pub(crate) fn exclude_other_hosts(&self, _: &Admin<'_>) -> Result<Option<Alone<'_>>> {
        let Some(chain) = &self.chain else { return Ok(None) };
        let busy = |host: &str| {
            Error::explained(
                Errno::BUSY,
                format_args!("host {host} is writing the file; if it is dead, run `shunt check --repair`"),
            )
        };
        if !chain.exists()? {
            return Ok(None);
        }
        if !chain.mark_alone(&self.host.name)? {
            return Err(busy(&chain.alone()?.unwrap_or_default()));
        }
        let alone = Alone(chain);
        self.other_writers(chain)?.first().map_or(Ok(Some(alone)), |host| Err(busy(host)))
    }

    fn other_writers(&self, chain: &Chain) -> Result<Vec<String>> {
        Ok(chain.writers()?.into_iter().map(|(host, _)| host).filter(|host| **host != *self.host.name).collect())
    }

    fn is_alive(&self, host: &str) -> Result<bool> {
        let control =
            self.area.live_of(host).and_then(|live| live.open(&alloc::format!("{}", self.id()), OFlags::RDONLY));
        // A host that cannot map the store keeps its control file, and so its lock, to itself.
        control.tolerate(Errno::NOENT)?.map_or(Ok(self.host.is_unmappable), |control| control.is_locked(lock::USERS))
    }

    /// Publishes what hosts left whose processes are all dead. Unless `is_thorough`, the first
    /// living host ends the search, so that opening a file does not cost a look at every host.
    pub(crate) fn recover_dead_hosts(&self, is_thorough: bool) -> Result<()> {
        let Some(chain) = self.chain.as_ref().filter(|_| self.area.is_writable && !self.may_be_plain()) else {
            return Ok(());
        };
        let hosts: Vec<_> = self
            .other_writers(chain)?
            .into_iter()
            .chain(chain.alone()?.filter(|host| **host != *self.host.name))
            .collect();
        if hosts.is_empty() || !self.area.site.locks_span_hosts() {
            return Ok(());
        }
        for host in hosts {
            if self.is_alive(&host)? {
                if is_thorough { continue } else { break }
            }
            let (host, own_chain) = (
                Arc::new(Host::open(&self.area, &host)?),
                Chain::open(&self.area, self.id())?.ok_or(Error::Flattened)?,
            );
            let dead = Self::attach_shared(self.area.clone(), host, own_chain, self.id(), None)?;
            let _admin = dead.admin()?;
            if chain.alone()?.is_some_and(|host| *host == *dead.host.name) {
                chain.unmark_alone()?;
            }
        }
        self.refresh()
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

    /// Whether read-ahead may be served without asking the other hosts.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        self.chain.is_none() || !self.area.site.options.is_synced || monotonic_millis() < self.quiet_until.load(Acquire)
    }

    /// With `--sync`, has the other writers publish, and takes that in.
    pub(crate) fn hear_other_hosts(&self) -> Result<()> {
        let Some(chain) = self.chain.as_ref().filter(|_| !self.is_quiet()) else {
            return Ok(());
        };
        let asked_at = monotonic_millis();
        let hosts = self.other_writers(chain)?;
        if !hosts.is_empty() {
            self.area.site.ask_to_publish(self.area.uid, self.id(), &hosts);
        }
        self.refresh()?;
        if hosts.is_empty() {
            self.quiet_until.store(asked_at + QUIET_MILLIS, Release);
        }
        Ok(())
    }
}
