//! Seeing the writes that a dead host has not published.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::pending::{Pending, attach};
use crate::format::control::lock;
use crate::layout::HostDir;
use crate::order::{Chain, has_unpublished};
use crate::sys::{ATTEMPTS, Tolerate, gave_up, random, sleep_millis, warn};
use crate::{Error, Result};

/// How many other writers a reader checks for signs of life.
const ROLL_CALL: usize = 4;

#[derive(Default)]
pub struct Neighbours {
    /// There has been a synchronisation point since the last search for dead hosts.
    is_roll_call_due: AtomicBool,
}

impl Neighbours {
    /// A synchronisation point: takes in what the others have published.
    pub fn refresh(&self, pending: &Pending) -> Result<()> {
        self.is_roll_call_due.store(pending.chain().is_some(), Release);
        pending.publisher.take_in_news()
    }

    /// Whether read-ahead may be served without a look at the other hosts.
    #[inline]
    pub fn are_quiet(&self, pending: &Pending) -> bool {
        pending.chain().is_none() || !self.is_roll_call_due.load(Acquire)
    }

    pub fn call_roll_if_due(&self, pending: &Pending) -> Result<()> {
        if self.is_roll_call_due.load(Acquire) {
            call_roll(pending)?;
            self.is_roll_call_due.store(false, Release);
        }
        Ok(())
    }
}

fn call_roll(pending: &Pending) -> Result<()> {
    match recover_the_dead(pending, false) {
        Ok(()) | Err(Error::OVERTAKEN) => {}
        Err(Error::Os(Errno::MFILE)) => return Err(Errno::MFILE.into()),
        // Those writes are sound, and a copy of the file must not pass for whole without them.
        Err(error) if error.is_full() || error.errno() == Errno::ROFS => return Err(error),
        // What a dead host left stays where it is, and what is published can be read without it.
        Err(error) => {
            warn(format_args!("cannot recover what a dead host wrote to logged file {}: {error}", pending.control.id()))
        }
    }
    // Another reader may have done the work since the synchronisation point.
    pending.publisher.take_in_news()
}

/// Publishes what hosts left whose processes are all dead. Unless `is_thorough`,
/// a few living hosts end the search, so that no rank has to look at thousands.
pub fn recover_the_dead(pending: &Pending, is_thorough: bool) -> Result<()> {
    let control = &pending.control;
    let Some(chain) = pending.publisher.chain.as_ref().filter(|_| !control.is_gone()) else { return Ok(()) };
    if !control.area.is_writable {
        return refuse_unpublished(pending, chain);
    }
    let mut marks = chain.writers()?;
    marks.extend(chain.alone().tolerate(Errno::NOENT)?.flatten().map(|host| (host, 0)));
    marks.retain(|(host, _)| **host != *control.host.name);
    if marks.is_empty() || !control.area.root.volume.locks_span_hosts() {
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
        has_found |=
            !chain.is_attended(host, *session)? && control.area.with_reserve(|| recover_host(pending, chain, host))?;
    }
    Ok(())
}

/// For a store that cannot be written.
fn refuse_unpublished(pending: &Pending, chain: &Chain) -> Result<()> {
    let (area, name) = (&pending.control.area, pending.control.id().to_string());
    for (host, session) in chain.writers()? {
        let open = || area.live_of(&host)?.open(&name, OFlags::RDONLY);
        if !chain.is_attended(&host, session)?
            && let Some(theirs) = open().tolerate(Errno::NOENT)?
            && !theirs.is_locked(lock::USERS)?
            && has_unpublished(&theirs)?
        {
            let why =
                format_args!("host {host} left writes to it, which can be read only where the store can be written");
            return Err(Error::explained(Errno::ROFS, why));
        }
    }
    Ok(())
}

/// Returns false if the host is alive.
fn recover_host(pending: &Pending, chain: &Arc<Chain>, host: &str) -> Result<bool> {
    let (area, id) = (&pending.control.area, pending.control.id());
    let is_marked_alone = || Ok::<_, Error>(chain.alone()?.as_deref() == Some(host));
    for _ in ATTEMPTS {
        if pending.members.is_alive(host)? {
            return Ok(false);
        }
        if chain.session_of(host)?.is_none() && !is_marked_alone()? {
            return Ok(true);
        }
        if let Some(dead) =
            attach::shared(area, &Arc::new(HostDir::open(area, host)?), chain, id).tolerate(Errno::AGAIN)?
        {
            let unmarked =
                is_marked_alone().and_then(|is_marked| if is_marked { chain.unmark_alone() } else { Ok(()) });
            let detached = dead.detach(&|| {}).err().map(|error| error.errno());
            let why =
                format_args!("host {host} left writes to it, which need a little free space before they can be read");
            return match detached {
                Some(full @ (Errno::NOSPC | Errno::DQUOT)) if dead.publisher.has_unpublished()? => {
                    Err(Error::explained(full, why))
                }
                _ => unmarked.map(|()| true),
            };
        }
        sleep_millis(10);
    }
    Err(gave_up("recovering a dead host"))
}
