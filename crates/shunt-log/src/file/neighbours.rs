//! Seeing the writes that a dead host has not published.

use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::pending::{Pending, attach};
use crate::layout::HostDir;
use crate::order::Chain;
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
    let Some(chain) = pending.publisher.chain.as_ref().filter(|_| control.area.is_writable && !control.is_gone())
    else {
        return Ok(());
    };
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
        has_found |= !chain.is_attended(host, *session)? && recover_host(pending, chain, host)?;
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
            let _ = dead.detach(&|| {});
            return unmarked.map(|()| true);
        }
        sleep_millis(10);
    }
    Err(gave_up("recovering a dead host"))
}
