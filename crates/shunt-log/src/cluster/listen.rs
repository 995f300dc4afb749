//! What a read or a stat does first, to see writes that no living host has published yet.

use core::sync::atomic::Ordering::{Acquire, Release};

use super::Chain;
use crate::sys::{monotonic_millis, warn};
use crate::{Error, LoggedFile, Result};

/// A reader that finds no writers trusts that for this long, and a new writer waits as long.
pub const QUIET_MILLIS: u64 = 20;
/// After `--sync` has failed, reads go on without it for this long; longer if failing took long.
const RETRY_MILLIS: u64 = 500;
const MAX_RETRY_MILLIS: u64 = 5000;

impl LoggedFile {
    /// Whether read-ahead may be served without a look at the other hosts.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        self.chain.is_none() || !self.membership.is_roll_call_due.load(Acquire) && !self.must_ask()
    }

    #[inline]
    fn must_ask(&self) -> bool {
        self.area.site.options.is_synced && monotonic_millis() >= self.membership.quiet_until.load(Acquire)
    }

    /// Takes in what dead hosts left and, with `--sync`, what living ones have written.
    pub(crate) fn hear_other_hosts(&self) -> Result<()> {
        let Some(chain) = &self.chain else { return Ok(()) };
        if self.membership.is_roll_call_due.load(Acquire) {
            self.call_roll()?;
            self.membership.is_roll_call_due.store(false, Release);
        }
        if self.must_ask() { self.ask_writers(chain) } else { Ok(()) }
    }

    fn call_roll(&self) -> Result<()> {
        // What a dead host left stays where it is, and what is published can be read without it.
        if let Err(error) = self.recover_dead_hosts(false)
            && error != Error::Flattened
        {
            warn(format_args!("cannot recover what a dead host wrote to logged file {}: {error}", self.id()));
        }
        // Another reader may have done the work since the synchronisation point.
        self.take_in_news()
    }

    fn ask_writers(&self, chain: &Chain) -> Result<()> {
        let (asked_at, quiet_until) = (monotonic_millis(), &self.membership.quiet_until);
        let hosts = self.other_writers(chain)?;
        let has_failed = !hosts.is_empty() && !self.area.site.ask_to_publish(self.area.uid, self.id(), &hosts);
        if has_failed {
            let now = monotonic_millis();
            quiet_until.store(now + RETRY_MILLIS + (4 * (now - asked_at)).min(MAX_RETRY_MILLIS), Release);
            return self.call_roll();
        }
        self.take_in_news()?;
        if hosts.is_empty() {
            quiet_until.store(asked_at + QUIET_MILLIS, Release);
        }
        Ok(())
    }
}
