//! `shunt flatten`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use rustix::process::Resource;
use shunt_log::Store;
use shunt_logfs::stores;

use super::files::{Finder, Found, Search};
use super::job::{Job, count, shown};
use super::rescue;
use super::strays::Fate;

/// Flattening waits for the disk three times a file, and waits that overlap share one commit.
const THREADS: usize = 32;
/// The most that one file has open.
const DESCRIPTORS_A_FILE: u64 = 48;
/// From this size on the copying is the work, and files that compete only disturb each other.
const LARGE: u64 = 16 << 20;

pub fn run(job: &Job, paths: &[PathBuf], from: Option<&Path>) -> Result<()> {
    let mut finder = Finder::default();
    finder.former_store =
        from.map(|store| finder.store_at(&store.canonicalize().with_context(|| shown(store))?)).transpose()?;
    let search = finder.search(job, paths);
    flatten_all(job, &search);
    // By now few logs are left, and as a rule none, which spares a second walk.
    let (removed, left): (Vec<_>, Vec<_>) = (search.report(job).into_iter())
        .filter(|(_, stray)| {
            !stray.is_open && stray.leftover.bytes > 0 && !matches!(stray.fate, Fate::Replaced | Fate::Debris)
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

fn flatten_all(job: &Job, search: &Search) {
    let mut files: Vec<_> = search.files.iter().map(|found| (found.weight(), found)).collect();
    job.begin("flattening", files.iter().map(|(weight, _)| weight).sum());

    // A copy of a placeholder reads its original's logs, which go when the original is flattened.
    let copies: Vec<_> = files.extract_if(.., |(_, found)| found.is_copy()).collect();
    for (weight, copy) in &copies {
        if flatten(job, *weight, copy).is_none() && copy.open().is_ok() {
            files.retain(|(_, original)| original.placeholder.id != copy.placeholder.id);
        }
    }
    let (large, small): (Vec<_>, Vec<_>) = files.iter().partition(|(weight, _)| *weight >= LARGE);
    flatten_together(job, &small, THREADS);
    flatten_together(job, &large, 2);
}

/// Makes all files in the store plain, as far as they are this user's.
pub fn flatten_tree(store: &Store) -> Result<()> {
    let job = Job::new();
    let search = Finder::default().search(&job, &[stores::path_of(store).into()]);
    flatten_all(&job, &search);
    search.report(&job);
    ensure!(job.failures() == 0, "{} could not be flattened", count(job.failures(), "file"));
    Ok(())
}

fn flatten_together(job: &Job, files: &[&(u64, &Found)], threads: usize) {
    let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let threads = threads.min((descriptors / DESCRIPTORS_A_FILE) as usize);
    let queue = Mutex::new(files.iter());
    let next = || queue.lock().ok()?.next();
    let work = || std::iter::from_fn(next).for_each(|(weight, found)| _ = flatten(job, *weight, found));
    std::thread::scope(|scope| {
        // Under a limit on processes, fewer threads do the same work.
        (1..threads.min(files.len())).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

fn flatten(job: &Job, weight: u64, found: &Found) -> Option<()> {
    job.attempt(&found.path, || {
        if rescue::give_back(&found.store, &found.path, &found.placeholder)? {
            return Ok(());
        }
        let Some(opened) = found.open()? else { return Ok(()) };
        Ok(job.track(weight, |progress| opened.file.flatten(&opened.descriptor, progress)).map(drop)?)
    })
}
