//! `shunt check`.

mod orphans;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use shunt_log::{Damage, Error, PLACEHOLDER_LEN, Progress};
use shunt_logfs::stores;

use super::files::{Finder, Found, Opened};
use super::job::{Job, count, shown};

#[derive(clap::Args)]
pub struct Arguments {
    /// A store; or a file or directory in one, which leaves out the search for orphans
    #[arg(value_name = "STORE")]
    path: PathBuf,
    /// Mend what can be mended without loss, and delete what is proved to be garbage
    #[arg(long)]
    repair: bool,
    /// Also delete logs whose placeholder might only have been moved out of the store
    #[arg(long, requires = "repair")]
    drop_orphans: bool,
}

struct Check<'a> {
    job: &'a Job,
    repair: bool,
    drop_orphans: bool,
}

pub fn run(job: &Job, arguments: &Arguments) -> Result<()> {
    let (path, mut finder) = (&arguments.path, Finder::default());
    let check = Check { job, repair: arguments.repair, drop_orphans: arguments.drop_orphans };
    let real = path.canonicalize().with_context(|| shown(path))?;
    let root = stores::roots_of(&real).next();
    ensure!(root.is_some(), "{} is not in a store: no directory from there up has a .shunt", shown(path));
    let store = root.filter(|&root| root == real).map(|root| finder.store_at(root)).transpose()?;

    // Logs are listed before placeholders, so that a file made meanwhile is not taken for an orphan.
    let survey = store.map(|store| orphans::Survey::begin(&check, store)).transpose()?;
    let search = finder.search(job, std::slice::from_ref(path));
    let (files, is_search_complete) = (&search.files, job.failures() == 0 && search.foreign_directories == 0);

    let weights: Vec<u64> = files.iter().map(Found::weight).collect();
    job.begin("checking", weights.iter().sum());
    let mut damaged = 0;
    for (found, weight) in files.iter().zip(weights) {
        let is_sound = job.attempt(&found.path, || job.track(weight, |progress| check.file(found, progress)));
        damaged += usize::from(is_sound == Some(false));
    }
    let (mut summary, mut named) = (format!("{} checked", count(files.len(), "logged file")), Vec::new());
    if let Some(survey) = survey.filter(|_| !job.is_interrupted()) {
        let tally = survey.finish(&check, path, files, is_search_complete && search.garbled.is_empty())?;
        damaged += tally.damaged;
        named = tally.garbled;
        summary += &format!(", {}", count(tally.orphans, "orphan"));
    }
    for (path, error) in search.garbled.iter().filter(|(path, _)| !named.contains(path)) {
        check.report(path, format_args!("{error:#}"));
        damaged += 1;
    }
    summary.extend(search.left_out().map(|left_out| format!(", {left_out}")));
    if damaged > 0 {
        job.count_failure();
    }
    if !job.is_interrupted() {
        job.say(format_args!("{summary}, {damaged} damaged"));
    }
    Ok(())
}

impl Check<'_> {
    fn report(&self, path: &Path, finding: impl Display) {
        self.job.say(format_args!("{}: {finding}", shown(path)));
    }

    /// Returns whether the file is sound in the end.
    fn file(&self, found: &Found, progress: Progress<'_>) -> Result<bool> {
        let Some((opened, faults)) = self.examine(found, progress)? else { return Ok(true) };
        if self.repair && !faults.is_empty() {
            drop(opened);
            return self.mend(found, &faults, progress);
        }
        if let Some(opened) = opened {
            if self.repair {
                found.store.repair(&opened.placeholder)?;
            }
            self.note_leftovers(found, &opened)?;
        }
        faults.iter().for_each(|fault| self.report_damage(found, fault));
        Ok(faults.is_empty())
    }

    /// The file, if it opens, and its faults. `None` if it is no longer a logged file.
    fn examine(&self, found: &Found, progress: Progress<'_>) -> Result<Option<(Option<Opened>, Vec<Damage>)>> {
        let verified = found.open().and_then(|opened| {
            opened.map(|opened| opened.file.verify(progress).map(|faults| (Some(opened), faults))).transpose()
        });
        match verified {
            Err(Error::Damaged(cause)) => Ok(Some((None, vec![Damage { bytes: Some(0..u64::MAX), cause }]))),
            Err(Error::Flattened) => Ok(None),
            other => Ok(other?),
        }
    }

    fn mend(&self, found: &Found, faults: &[Damage], progress: Progress<'_>) -> Result<bool> {
        let mut mended = found.store.repair(&found.placeholder);
        if faults.iter().all(|fault| fault.bytes.is_none()) {
            mended = mended.and_then(|()| found.open()?.map_or(Ok(()), |opened| opened.file.compact(progress)));
        }
        match mended {
            Ok(()) | Err(Error::Damaged(_) | Error::Os(Errno::NOENT)) => {}
            Err(error) => self.report(&found.path, format_args!("cannot be repaired: {error}")),
        }
        let left = self.examine(found, progress)?.map(|(_, faults)| faults).unwrap_or_default();
        left.iter().for_each(|fault| self.report_damage(found, fault));
        if left.is_empty() {
            let without_advice = faults[0].cause.split("; ").next().unwrap_or_default();
            self.report(&found.path, format_args!("repaired ({without_advice})"));
        }
        Ok(left.is_empty())
    }

    fn report_damage(&self, found: &Found, Damage { bytes, cause }: &Damage) {
        let what = match bytes {
            Some(bytes) if bytes.end == u64::MAX || bytes.is_empty() => "all bytes are damaged".into(),
            Some(bytes) => format!("bytes {} to {} are damaged", bytes.start, bytes.end - 1),
            None => "reads whole, but its logs are damaged".into(),
        };
        self.report(&found.path, format_args!("{what}: {cause}"));
    }

    fn note_leftovers(&self, found: &Found, opened: &Opened) -> Result<()> {
        if opened.placeholder.stat.size != PLACEHOLDER_LEN {
            if self.repair {
                opened.file.discard_partial_flattening(&opened.descriptor)?;
            }
            let action = if self.repair { "its space is freed" } else { "--repair frees its space" };
            self.report(&found.path, format_args!("a flattening was cut short; {action}"));
        }
        for host in opened.file.info()?.writing_hosts {
            self.report(&found.path, format_args!("host {host} has it open for writing"));
        }
        Ok(())
    }
}
