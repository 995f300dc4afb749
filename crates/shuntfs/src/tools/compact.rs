//! `shunt compact`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use shunt_log::{Progress, admin};

use super::files::Finder;
use super::job::{Job, count};

pub fn run(job: &Job, paths: &[PathBuf]) -> Result<()> {
    let search = Finder::default().search(job, paths);
    search.report(job);
    let files = search.files;
    let weights: Vec<u64> = files.iter().map(|found| found.weight()).collect();
    job.begin("compacting", weights.iter().sum());
    let (mut compacted, mut freed) = (0, 0);
    for (found, weight) in files.iter().zip(weights) {
        let gain = job.attempt(&found.path, || {
            let Some(opened) = found.open()? else { return Ok(None) };
            Ok(job.track(weight, |progress| compact(&opened, progress))?)
        });
        compacted += usize::from(gain.flatten().is_some());
        freed += gain.flatten().unwrap_or(0);
    }
    job.say(format_args!("compacted {compacted} of {}, and freed {}", count(files.len(), "file"), HumanBytes(freed)));
    Ok(())
}

/// Returns the bytes freed, or `None` if a copy would be neither smaller nor quicker to read than the logs are.
fn compact(file: &admin::File, progress: Progress<'_>) -> shunt_log::Result<Option<u64>> {
    const CONTROL_AND_ROUNDING: u64 = 8192;
    let stored = || file.info().map(|info| info.map(|info| info.stored_bytes));
    let Some(before) = stored()? else { return Ok(None) };
    let is_smaller = |live: u64| live + live / 256 + CONTROL_AND_ROUNDING < before;
    if !file.is_worth_sorting()? && !file.live_bytes()?.is_some_and(is_smaller) {
        return Ok(None);
    }
    file.compact(progress)?;
    Ok(stored()?.map(|after| before.saturating_sub(after)))
}
