//! `shunt compact`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use shunt_log::{Error, LoggedFile, Progress};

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
            match job.track(weight, |progress| compact(&opened.file, progress)) {
                Err(Error::Flattened) => Ok(None),
                other => Ok(other?),
            }
        });
        compacted += usize::from(gain.flatten().is_some());
        freed += gain.flatten().unwrap_or(0);
    }
    job.say(format_args!("compacted {compacted} of {}, and freed {}", count(files.len(), "file"), HumanBytes(freed)));
    Ok(())
}

/// Returns the bytes freed, or `None` if a copy would be no smaller than the logs are.
fn compact(file: &LoggedFile, progress: Progress<'_>) -> shunt_log::Result<Option<u64>> {
    const CONTROL_AND_ROUNDING: u64 = 8192;
    let (before, live) = (file.info()?.stored_bytes, file.live_bytes()?);
    if before <= live + live / 256 + CONTROL_AND_ROUNDING {
        return Ok(None);
    }
    file.compact(progress)?;
    Ok(Some(before.saturating_sub(file.info()?.stored_bytes)))
}
