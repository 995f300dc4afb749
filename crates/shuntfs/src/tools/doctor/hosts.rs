//! `shunt doctor` under a launcher: whether the hosts reach each other, and how their clocks differ.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use shunt_logfs::{Hosts, Survey, SyncUrl, stores};

/// The other hosts' doctors have all come once none has for this long.
const LAST_ARRIVAL: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

/// Joins the keepers of the store at `path`, which it makes if need be. Returns the worst that it hears, or else the fullest.
pub fn survey(path: &Path) -> Result<Survey> {
    let hosts = Hosts::open(&stores::open_for_plain_files(path)?)?.context("the store cannot be written")?;
    hosts.stand(SyncUrl::from_environment().as_ref())?;
    let (mut best, mut since) = (hosts.survey()?, Instant::now());
    while since.elapsed() < LAST_ARRIVAL {
        std::thread::sleep(PAUSE);
        let next = hosts.survey()?;
        if (next.trouble.is_some(), next.hosts) > (best.trouble.is_some(), best.hosts) {
            (best, since) = (next, Instant::now());
        }
    }
    Ok(best)
}
