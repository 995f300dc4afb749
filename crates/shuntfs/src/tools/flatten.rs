//! `shunt flatten`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use rustix::process::Resource;
use shunt_log::admin::{self, UserArea};
use shunt_log::{Progress, Store};
use shunt_logfs::{SyncUrl, stores};

use super::files::{Finder, Found};
use super::hosts::Company;
use super::job::{Job, count, shown};
use super::rescue;
use super::strays::{self, Fate};

/// Flattening waits for the disk three times a file, and waits that overlap share one commit.
const THREADS: usize = 32;
/// The most that one file has open.
const DESCRIPTORS_A_FILE: u64 = 48;
/// From this size on the copying is the work, and files that compete only disturb each other.
const LARGE: u64 = 16 << 20;

pub fn run(job: &Job, paths: &[PathBuf], from: Option<&Path>) -> Result<()> {
    let from = from.map(|store| store.canonicalize().with_context(|| shown(store))).transpose()?;
    let finder = from.as_deref().map_or_else(|| Ok(Finder::default()), Finder::with_former_store)?;
    let search = finder.search(job, paths);
    let files = paths.iter().filter(|path| !path.is_dir()).flat_map(|path| path.canonicalize());
    let roots: BTreeSet<_> =
        files.flat_map(|file| stores::roots_of(&file).map(Path::to_owned).collect::<Vec<_>>()).collect();
    let of_files = roots.iter().flat_map(|root| finder.store_at(root));
    for store in search.stores.iter().map(|(store, _)| store.clone()).chain(of_files) {
        shunt_logfs::complete_files(&store).into_iter().for_each(|failure| job.fail(failure));
    }
    let mut hosts = Company::default();
    search.files.iter().for_each(|found| hosts.join(&found.store, None));
    flatten_all(job, &search.files, admin::File::flatten);
    // By now few logs are left, and as a rule none, which spares a second walk.
    let (removed, left): (Vec<_>, Vec<_>) = (search.report(job).into_iter())
        .filter(|(_, stray)| {
            !stray.is_open && stray.stored.bytes > 0 && !matches!(stray.fate, Fate::Superseded | Fate::Debris)
        })
        .partition(|(_, stray)| matches!(stray.fate, Fate::Removed));
    for (top, stray) in left {
        let (name, why) = (shown(&stray.name()), stray.why_orphaned());
        job.fail(format_args!("{}: {name}: {why}; `shunt check --repair` brings the bytes back", shown(top)));
    }
    if !removed.is_empty() {
        let advice =
            "what `mv` took to another file system needs `shunt flatten --from STORE` before .shunt is deleted";
        stores::warn(format_args!("logs remain of {} removed outside Shunt; {advice}", count(removed.len(), "file")));
    }
    Ok(())
}

type Flatten = fn(&admin::File, Progress<'_>) -> shunt_log::Result<()>;

fn flatten_all(job: &Job, files: &[Found], how: Flatten) {
    let mut files: Vec<_> = files.iter().map(|found| (found.weight(), found)).collect();
    job.begin("flattening", files.iter().map(|(weight, _)| weight).sum());

    // A copy of a placeholder reads its original's logs, which go when the original is flattened.
    let copies: Vec<_> = files.extract_if(.., |(_, found)| found.is_copy()).collect();
    for (weight, copy) in &copies {
        if flatten(job, *weight, copy, how).is_none() && copy.open().is_ok() {
            files.retain(|(_, original)| original.placeholder.id != copy.placeholder.id);
        }
    }
    let (large, small): (Vec<_>, Vec<_>) = files.iter().partition(|(weight, _)| *weight >= LARGE);
    flatten_together(job, &small, THREADS, how);
    flatten_together(job, &large, 2, how);
}

/// Makes the files plain that the run called `name` has written. One that is busy is left to its last writer.
pub fn flatten_written(store: &Store, name: &str, sync: Option<&SyncUrl>, is_last_time: bool) -> Result<()> {
    let areas: Vec<_> = UserArea::users(store)?.into_iter().flat_map(|uid| UserArea::open(store, uid)).collect();
    let (job, searching, mut ids) = (Job::new(), Job::new(), BTreeSet::new());
    for area in &areas {
        ids.extend(area.written_by(name)?.into_iter().filter(|&id| area.is_busy(id) != Ok(true)));
    }
    // Only the last rank out has to search for their names.
    if !ids.is_empty() {
        let mut search = Finder::default().search(&searching, &[stores::path_of(store).into()]);
        search.files.retain(|found| ids.contains(&found.placeholder.id));
        let mut hosts = Company::default();
        search.files.iter().for_each(|found| hosts.join(&found.store, sync));
        flatten_all(&job, &search.files, admin::File::flatten_unless_busy);
        // A placeholder that was altered outside Shunt is not found, and its file is not plain either.
        search.files.iter().for_each(|found| _ = ids.remove(&found.placeholder.id));
        ids.retain(|&id| areas.iter().any(|area| area.owner_of(id).is_ok()));
        if !ids.is_empty() {
            for stray in strays::find(store, stores::path_of(store), &|id| ids.contains(&id))?.0 {
                if let Fate::Altered(path, change) = stray.fate {
                    job.fail(format_args!("{}: {}", shown(&path), change.error()));
                }
            }
        }
    }
    // Where the search could not look matters only if a file is still missing.
    let failures = job.failures() + if ids.is_empty() { 0 } else { searching.failures() };
    ensure!(failures == 0, "{} could not be flattened", count(failures, "file"));
    Ok(areas.iter().filter(|_| is_last_time).try_for_each(|area| area.forget_job(name))?)
}

fn flatten_together(job: &Job, files: &[&(u64, &Found)], threads: usize, how: Flatten) {
    let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let threads = threads.min((descriptors / DESCRIPTORS_A_FILE) as usize);
    let queue = Mutex::new(files.iter());
    let next = || queue.lock().ok()?.next();
    let work = || std::iter::from_fn(next).for_each(|(weight, found)| _ = flatten(job, *weight, found, how));
    std::thread::scope(|scope| {
        // Under a limit on processes, fewer threads do the same work.
        (1..threads.min(files.len())).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

fn flatten(job: &Job, weight: u64, found: &Found, how: Flatten) -> Option<()> {
    job.attempt(&found.path, || {
        if rescue::give_back(&found.store, &found.path, &found.placeholder)? {
            return Ok(());
        }
        let Some(opened) = found.open()? else { return Ok(()) };
        Ok(job.track(weight, |progress| how(&opened, progress))?)
    })
}
