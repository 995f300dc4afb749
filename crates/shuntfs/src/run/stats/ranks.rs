//! Bringing the reports of a launch's ranks together, through a directory in the store.
//!
//! Whoever gathers makes the directory at its start, and renames it before it reads. So a report is
//! either read, or its rank finds that it could not be left, and shows it itself.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use shunt_log::admin::UserArea;
use shunt_log::{Store, crc32c};

use super::report::Report;

/// For the next report, or for the directory.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(10);
const DRAFT: &str = "new";
/// The variables of Open MPI, MPICH and Slurm for the number of ranks, and for this one's.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["PMI_SIZE", "PMI_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"],
];
/// Those that tell one launch from another.
const LAUNCH_NAMES: [&str; 4] = ["PMIX_NAMESPACE", "PMI_KVSNAME", "SLURM_JOB_ID", "SLURM_STEP_ID"];

pub struct Rank {
    pub launch: String,
    pub total: usize,
    pub gathers: bool,
}

impl Rank {
    /// One whose launcher was started by the run called `outer`.
    pub fn below(outer: &str) -> Self {
        Self { launch: outer.into(), total: 0, gathers: false }
    }

    pub fn of_environment() -> Option<Self> {
        let number = |name: &str| env::var(name).ok()?.parse::<usize>().ok();
        let (total, rank) = LAUNCHERS.iter().find_map(|[total, rank]| number(total).zip(number(rank)))?;
        let names = LAUNCH_NAMES.map(|name| env::var_os(name).unwrap_or_default().into_vec()).join(&0);
        (total > 1).then(|| Self { launch: format!("{total}-{:x}", crc32c(&names)), total, gathers: rank == 0 })
    }
}

pub struct Tray(PathBuf);

impl Tray {
    pub fn at(store: &Store, launch: &str) -> Option<Self> {
        let area = UserArea::open(store, rustix::process::geteuid().as_raw()).ok().filter(UserArea::is_writable)?;
        Some(Self(OsString::from_vec(area.launch_path(&format!("{launch}-stats"))).into()))
    }

    /// If this fails, each rank shows its own report.
    pub fn open(&self) {
        let _ = fs::remove_dir_all(&self.0);
        let _ = fs::DirBuilder::new().mode(0o700).create(&self.0);
    }

    pub fn put(&self, report: &Report) -> io::Result<()> {
        let (began, path) = (Instant::now(), self.0.join(format!("{:x}", fastrand::u64(..))));
        // Opening a directory makes NFS forget which names it lacks.
        while self.0.parent().map(fs::File::open).is_some() && !self.0.exists() && began.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE);
        }
        fs::write(path.with_extension(DRAFT), serde_json::to_vec(report)?)?;
        fs::rename(path.with_extension(DRAFT), path)
    }

    /// Waits for so many reports, as long as they keep coming.
    pub fn close(&self, expected: usize) -> impl Iterator<Item = Report> {
        let list = |directory: &PathBuf| {
            let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
            paths.filter(|path| path.extension().is_none()).collect::<Vec<_>>()
        };
        let (mut seen, mut since) = (0, Instant::now());
        while seen < expected && since.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE);
            let count = list(&self.0).len();
            if count > seen {
                (seen, since) = (count, Instant::now());
            }
        }
        let closed = self.0.with_extension(format!("{:x}-closed", fastrand::u64(..)));
        let _ = fs::rename(&self.0, &closed);
        let reports: Vec<_> =
            list(&closed).iter().filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect();
        let _ = fs::remove_dir_all(closed);
        reports.into_iter()
    }
}
