//! `--stats` and `--stats-json`.

mod counters;
mod ranks;
mod report;
mod text;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use shunt_log::Store;
use shunt_logfs::stores::{self, warn};

pub use self::counters::{Counters, Notes};
use self::ranks::{Rank, Tray};
use self::report::Report;

pub struct Stats {
    pub counters: Counters,
    root: PathBuf,
    shows_text: bool,
    json: Option<PathBuf>,
    /// Where that leads, if it could not be opened again at the end.
    stream: Option<File>,
    /// Where the ranks of launchers under this command leave their reports.
    own: Option<Tray>,
    /// Where those of this command's own launch do.
    common: Option<(Tray, Rank)>,
}

/// What tells a run from all others, and the same for the run above its launcher.
pub struct Names<'a> {
    pub own: &'a str,
    pub outer: Option<&'a str>,
}

/// A pipe, a device, or one of the descriptors that `shunt run` was given.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own))
        || path.metadata().is_ok_and(|found| !found.is_file())
}

impl Stats {
    pub fn begin(store: &Store, names: &Names<'_>, shows_text: bool, json: Option<&Path>) -> Result<Self> {
        let rank = names.outer.map(Rank::below).or_else(Rank::of_environment);
        let common = rank.and_then(|rank| Some((Tray::at(store, &rank.launch)?, rank)));
        let own = Tray::at(store, names.own).filter(|_| names.outer.is_none());
        let gathers = common.as_ref().is_none_or(|(_, rank)| rank.gathers);
        let begin_json = |path: &Path| match is_stream(path) {
            true => File::options().append(true).open(path).map(Some),
            false => gathers.then(|| File::create(path)).transpose().map(|_| None),
        };
        let stream = json.map(|path| begin_json(path).with_context(|| format!("cannot write {}", path.display())));
        let stream = stream.transpose()?.flatten();
        own.iter().chain(common.iter().filter(|_| gathers).map(|(tray, _)| tray)).for_each(Tray::open);
        let (root, json) = (stores::path_of(store).into(), json.map(Path::to_owned));
        Ok(Self { counters: Counters::new()?, root, shows_text, json, stream, own, common })
    }

    /// Shows the report, or hands it to the rank that does.
    pub fn finish(&self, notes: &Notes) -> Result<()> {
        let mut report = self.counters.report(notes, &self.root);
        self.own.iter().flat_map(|tray| tray.close(0)).for_each(|other| report.add(other));
        match &self.common {
            Some((tray, rank)) if rank.gathers => tray.close(rank.total - 1).for_each(|other| report.add(other)),
            Some((tray, _)) if tray.put(&report).is_ok() => return Ok(()),
            _ => {}
        }
        self.show(&report)
    }

    fn show(&self, report: &Report) -> Result<()> {
        if self.shows_text {
            warn(text::of(report));
        }
        let Some(path) = &self.json else { return Ok(()) };
        // A rank that ends long after the first adds a line of its own.
        let line = serde_json::to_string(report)? + "\n";
        let file =
            self.stream.as_ref().map_or_else(|| File::options().append(true).create(true).open(path), File::try_clone);
        let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
