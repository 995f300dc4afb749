//! `shunt check`.

mod orphans;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;
use shunt_log::admin::{self, Damage, UserArea, Visits};
use shunt_log::{Error, PLACEHOLDER_LEN, Progress, Stat};
use shunt_logfs::stores;

use super::files::{Finder, Found};
use super::job::{Job, count, shown};
use super::rescue;
use super::strays::Fate;

#[derive(clap::Args)]
pub struct Arguments {
    /// A store; or a file or directory in one, which leaves out the search for orphans
    #[arg(value_name = "STORE")]
    path: PathBuf,
    /// Mend what can be mended without loss, and delete what is proved to be garbage
    #[arg(long)]
    repair: bool,
    /// Delete the logs whose placeholder may have been moved out of the store, and do not recover them
    #[arg(long, requires = "repair")]
    drop_orphans: bool,
}

struct Check<'a> {
    job: &'a Job,
    repair: bool,
    drop_orphans: bool,
}

pub fn run(job: &Job, arguments: &Arguments) -> Result<()> {
    let (path, finder) = (&arguments.path, Finder::default());
    let check = Check { job, repair: arguments.repair, drop_orphans: arguments.drop_orphans };
    let real = path.canonicalize().with_context(|| shown(path))?;
    let root = stores::roots_of(&real).next();
    let root =
        root.with_context(|| format!("{} is not in a store: no directory from there up has a .shunt", shown(path)))?;
    let (store, is_whole) = (finder.store_at(root)?, root == real);
    if check.repair {
        shunt_logfs::complete_files(&store).into_iter().for_each(|failure| job.fail(failure));
    }
    for uid in shunt_logfs::users_with_unfinished_files(&store) {
        let advice = if check.repair { "they cannot be completed here" } else { "--repair completes them" };
        job.fail(format_args!("{}: files may lack the last writes of user {uid}'s killed job; {advice}", shown(root)));
    }
    if check.repair && is_whole {
        // What fails here is found again, by name, when the files are checked.
        for uid in UserArea::users(&store)? {
            let area = UserArea::open(&store, uid)?;
            Visits::default().tidy(&area).and_then(|_| area.forget_dead_jobs())?;
        }
    }

    let mut search = finder.search(job, std::slice::from_ref(path));
    let is_search_complete = job.failures() == 0 && search.foreign_directories == 0;
    if check.repair {
        search.files.retain(|found| job.attempt(&found.path, || check.give_back(found)) != Some(true));
    }
    let files = &search.files;
    let weights: Vec<u64> = files.iter().map(Found::weight).collect();
    job.begin("checking", weights.iter().sum());
    let mut damaged = 0;
    for (found, weight) in files.iter().zip(weights) {
        let is_sound = job.attempt(&found.path, || job.track(weight, |progress| check.file(found, progress)));
        damaged += usize::from(is_sound == Some(false));
    }
    if is_whole && !job.is_interrupted() {
        check.copies(files, is_search_complete && search.garbled.is_empty());
    }
    let still_reads = |found: &&Found| found.is_copy() && !matches!(found.open(), Ok(None) | Err(Error::Damaged(_)));
    let read_by_copies: BTreeSet<_> = files.iter().filter(still_reads).map(|found| found.placeholder.id).collect();
    let (mut orphans, mut named) = (0, Vec::new());
    for (store, top) in search.stores.iter().take_while(|_| !job.is_interrupted()) {
        let is_whole = top.canonicalize()? == stores::path_of(store);
        let (strays, is_also_complete) = search.strays(store, top)?;
        // A garbled placeholder that no logs were found for may be any orphan's.
        let is_traced =
            |path| strays.iter().any(|stray| matches!(&stray.fate, Fate::Altered(found, _) if found == path));
        let is_complete =
            is_search_complete && is_also_complete && search.garbled.iter().all(|(path, _)| is_traced(path));
        for stray in &strays {
            if let Fate::Altered(path, change) = &stray.fate {
                let is_sound =
                    job.attempt(path, || check.altered(store, stray, path, *change, is_whole && is_search_complete));
                damaged += usize::from(is_sound != Some(true));
                named.push(path.clone());
            } else if is_whole && read_by_copies.contains(&stray.id) {
                check.report(&stray.name(), "kept: a placeholder that was copied outside Shunt still reads it");
                orphans += 1;
            } else if is_whole {
                orphans += usize::from(
                    job.attempt(&stray.name(), || check.orphan(store, top, stray, is_complete)) == Some(true),
                );
            }
        }
    }
    let mut summary = format!("{} checked", count(files.len(), "logged file"));
    summary.extend(is_whole.then(|| format!(", {}", count(orphans, "orphan"))));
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

    /// Returns whether it was a placeholder that came back after its file had been recovered.
    fn give_back(&self, found: &Found) -> Result<bool> {
        let is_given = rescue::give_back(&found.store, &found.path, &found.placeholder)?;
        if is_given {
            self.report(&found.path, "repaired (the placeholder had left the store)");
        }
        Ok(is_given)
    }

    /// Returns whether the file is sound in the end.
    fn file(&self, found: &Found, progress: Progress<'_>) -> Result<bool> {
        let Some((opened, faults)) = self.examine(found, progress)? else { return Ok(true) };
        if self.repair && !faults.is_empty() {
            drop(opened);
            return self.mend(found, &faults, progress);
        }
        if let Some(opened) = opened {
            if self.repair && Stat::of(&opened.base)?.is_same_file(&found.placeholder.stat) {
                found.area()?.repair(&found.placeholder)?;
            }
            self.note_leftovers(found, &opened)?;
        }
        faults.iter().for_each(|fault| self.report_damage(found, fault));
        Ok(faults.is_empty())
    }

    /// The file, if it opens, and its faults. `None` if it is no longer a logged file.
    fn examine(&self, found: &Found, progress: Progress<'_>) -> Result<Option<(Option<admin::File>, Vec<Damage>)>> {
        let verified = found.open().and_then(|opened| {
            opened.map(|opened| opened.verify(progress).map(|faults| (Some(opened), faults))).transpose()
        });
        match verified {
            Err(Error::Damaged(cause)) => Ok(Some((None, vec![Damage { bytes: Some(0..u64::MAX), cause }]))),
            other => Ok(other?),
        }
    }

    fn mend(&self, found: &Found, faults: &[Damage], progress: Progress<'_>) -> Result<bool> {
        let mut mended = found.area()?.repair(&found.placeholder);
        if faults.iter().all(|fault| fault.bytes.is_none()) {
            mended = mended.and_then(|()| found.open()?.map_or(Ok(()), |opened| opened.compact(progress)));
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

    fn note_leftovers(&self, found: &Found, opened: &admin::File) -> Result<()> {
        if found.placeholder.stat.size != PLACEHOLDER_LEN {
            if self.repair {
                opened.discard_partial_flattening()?;
            }
            let action = if self.repair { "its space is freed" } else { "--repair frees its space" };
            self.report(&found.path, format_args!("a flattening was cut short; {action}"));
        }
        for host in opened.info()?.unwrap_or_default().writing_hosts {
            self.report(&found.path, format_args!("host {host} has it open for writing"));
        }
        Ok(())
    }
}
