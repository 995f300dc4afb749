//! Who is writing a file: joining, leaving, and being left alone with it.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::{Publisher, claims};
use crate::format::control::{lock, notice};
use crate::format::head::Head;
use crate::order::{Chain, Control, Upkeep};
use crate::sys::{ATTEMPTS, Fd, LockMode, Tolerate, gave_up, monotonic_millis, sleep_millis, warn};
use crate::{Error, Result};

/// A host whose recovery takes longer than this counts as alive.
const RECOVERY_MILLIS: u64 = 30_000;

/// One process's part among a file's writers.
pub struct Members {
    control: Arc<Control>,
    publisher: Arc<Publisher>,
    is_writer: AtomicBool,
    /// This host's mark among the writers, locked while this process is one.
    mark: Mutex<Option<Fd>>,
}

/// While this lives, no other host begins to write.
pub struct Alone<'a>(&'a Chain);

impl Drop for Alone<'_> {
    fn drop(&mut self) {
        // A mark that stays is this host's, and whoever finds the host dead removes it.
        let _ = self.0.unmark_alone();
    }
}

impl Members {
    pub fn new(publisher: &Arc<Publisher>) -> Self {
        let (control, publisher) = (publisher.control.clone(), publisher.clone());
        Self { control, publisher, is_writer: false.into(), mark: Mutex::default() }
    }

    /// Whether this process has joined.
    pub fn is_writer(&self) -> bool {
        self.is_writer.load(Acquire)
    }

    /// Makes this process a writer, before each write.
    pub fn join(&self) -> Result<()> {
        if self.is_writer() {
            return Ok(());
        }
        if !self.control.area.is_writable {
            return Err(Errno::ROFS.into());
        }
        self.control.area.note_written(self.control.id())?;
        self.control.words().seal.store(0, Release);
        match &self.publisher.chain {
            Some(chain) => self.join_hosts(chain)?,
            None => self.control.join_writers()?,
        }
        self.is_writer.store(true, Release);
        Ok(())
    }

    fn join_hosts(&self, chain: &Chain) -> Result<()> {
        let (control, root) = (&self.control, &self.control.area.root);
        let (host, session) = (&*control.host.name, control.label.session);
        for attempt in ATTEMPTS {
            let upkeep = self.publisher.upkeep()?;
            control.fd()?.lock(lock::WRITERS, LockMode::Shared)?;
            let marked = chain.mark_writer(host, session).map(|mark| *self.mark.lock() = Some(mark.keep()));
            if control.has_notice(notice::JOINED) {
                // The mark stands, and without its lock others only take longer to see that.
                return Ok(());
            }
            // Each side marks first and looks second, so at least one of them sees the other.
            let alone = marked.and_then(|()| chain.alone());
            if !chain.exists()? {
                return self.publisher.publish(&upkeep, false);
            }
            let Some(other) = alone? else {
                // Should this host die, its writes rank as of its last look. A compaction since then would void them.
                if chain.claim(control.words().claims.load(Acquire))?.is_some() {
                    self.publisher.publish(&upkeep, false)?;
                }
                control.set_notice(notice::JOINED, true);
                return Ok(());
            };
            chain.unmark_writer(host, session)?;
            if other == host || root.volume.locks_span_hosts() && !self.is_alive(&other)? {
                chain.unmark_alone()?;
            }
            drop(upkeep);
            if attempt == 10 {
                warn(format_args!("waiting for host {other} to finish flattening or compacting a file"));
            }
            sleep_millis(1 << attempt.min(9));
        }
        Err(gave_up("waiting for another host"))
    }

    /// For a process that detaches. The host's last writer calls `compact`, publishes, and takes its mark away.
    pub fn leave(&self, compact: &dyn Fn()) -> Result<()> {
        let (control, lanes) = (&self.control, &self.publisher.lanes);
        let is_joined = control.has_notice(notice::JOINED) && !control.is_gone();
        let Some(chain) = self.publisher.chain.as_ref().filter(|_| is_joined) else { return Ok(()) };
        if self.is_writer() && self.publisher.has_unpublished()? {
            self.publisher.publish_now()?;
        }
        control.fd()?.unlock(lock::WRITERS);
        if control.fd()?.is_locked(lock::WRITERS)? {
            return lanes.release_all();
        }
        compact();
        let upkeep = self.publisher.upkeep()?;
        if control.fd()?.is_locked(lock::WRITERS)? {
            lanes.release_all()
        } else {
            self.leave_hosts(chain, &upkeep, false)
        }
    }

    fn leave_hosts(&self, chain: &Chain, upkeep: &Upkeep<'_>, is_late: bool) -> Result<()> {
        let (control, publisher) = (&self.control, &self.publisher);
        if is_late || publisher.has_unpublished()? {
            publisher.publish(upkeep, is_late)?;
        }
        self.unmark(chain)?;
        // Of hosts that leave at once, at least one sees that the others are gone. Readers manage
        // without a merge, so its failure is none.
        let is_merge_due =
            || chain.tip(control.words().claims.load(Acquire)).is_ok_and(|tip| claims::is_merge_due(&tip));
        if chain.writers()?.is_empty() && is_merge_due() {
            let Ok(_mark) = chain.mark_writer(&control.host.name, control.label.session) else { return Ok(()) };
            control.set_notice(notice::JOINED, true);
            if chain.alone()?.is_none() && chain.exists()? {
                let _ = claims::merge(control, chain, &publisher.lanes, &publisher.logs);
            }
            self.unmark(chain)?;
        }
        Ok(())
    }

    /// Lets go of this host's logs, which are all published, and of its mark.
    fn unmark(&self, chain: &Chain) -> Result<()> {
        let control = &self.control;
        self.publisher.lanes.release_all()?;
        let logs = self.publisher.logs.seal();
        // A log that no frame ever reached is in no claim.
        for (_, log) in control.logs().filter(|(_, log)| log.length == 0) {
            control.area.remove_log(&control.host.name, control.id(), log.number)?;
        }
        self.publisher.logs.forget(&logs);
        control.set_notice(notice::JOINED, false);
        chain.unmark_writer(&control.host.name, control.label.session)
    }

    /// For the first to attach on a host: publishes what is left over, and takes in the claims.
    pub fn take_over(&self, chain: &Chain) -> Result<()> {
        let (control, upkeep) = (&self.control, Upkeep::while_attaching(&self.control));
        let leave_for_the_dead = || {
            if chain.exists()? && chain.alone()?.as_deref() == Some(&*control.host.name) {
                chain.unmark_alone()?;
            }
            self.leave_hosts(chain, &upkeep, true)
        };
        // A process may have died between making the mark and noting that, so any used words count.
        let is_new = control.head().seq() == 0 && !control.has_notice(notice::JOINED);
        match if is_new { self.publisher.publish(&upkeep, true) } else { leave_for_the_dead() } {
            // The head says so, to the handle.
            Err(Error::OVERTAKEN) => Ok(()),
            // What cannot be published now is still readable here.
            Err(error) if error.is_full() => {
                let why = "its last appends are safe, but need a little free space before it can be opened";
                if control.head().has(Head::APPENDING) { Err(error.during(why)) } else { Ok(()) }
            }
            other => other,
        }
    }

    /// Fails if another host is writing, and keeps the others from starting.
    pub fn exclude_other_hosts(&self, _: &Upkeep<'_>) -> Result<Option<Alone<'_>>> {
        let (Some(chain), own) = (&self.publisher.chain, &self.control.host) else { return Ok(None) };
        let busy = |host: &str| {
            let advice = match self.control.area.root.volume.locks_span_hosts() && !own.is_unmappable {
                true => String::new(),
                false => format!("; if it is dead, run `SHUNT_HOST={host} shunt check --repair`"),
            };
            Error::explained(Errno::BUSY, format_args!("host {host} is writing the file{advice}"))
        };
        if !chain.exists()? {
            return Ok(None);
        }
        if !chain.mark_alone(&own.name)? {
            return Err(busy(&chain.alone()?.unwrap_or_default()));
        }
        let alone = Alone(chain);
        chain.writers_but(&own.name)?.first().map_or(Ok(Some(alone)), |host| Err(busy(host)))
    }

    /// Whether another process, here or on another host, has written the file and still has it attached.
    pub fn has_other_writers(&self) -> Result<bool> {
        let elsewhere = |chain: &Arc<Chain>| chain.writers_but(&self.control.host.name).map(|hosts| !hosts.is_empty());
        Ok(self.control.fd()?.is_locked(lock::WRITERS)?
            || self.publisher.chain.as_ref().map_or(Ok(false), elsewhere)?)
    }

    /// Whether any process on `host` has the file attached. It waits for one that is recovering it.
    pub fn is_alive(&self, host: &str) -> Result<bool> {
        let theirs = self
            .control
            .area
            .live_of(host)
            .and_then(|live| live.open(&format!("{}", self.control.id()), OFlags::RDONLY));
        // A host that cannot map the store keeps its control file, and so its lock, to itself.
        let Some(theirs) = theirs.tolerate(Errno::NOENT)? else { return Ok(self.control.host.is_unmappable) };
        let deadline = monotonic_millis() + RECOVERY_MILLIS;
        while theirs.would_wait(lock::USERS, LockMode::Shared)? && monotonic_millis() < deadline {
            sleep_millis(10);
        }
        theirs.is_locked_on_any_host(lock::USERS, lock::UPKEEP)
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        // A child between fork and exec may hold the descriptor a little longer.
        self.mark.get_mut().iter().for_each(Fd::unlock_all);
    }
}
