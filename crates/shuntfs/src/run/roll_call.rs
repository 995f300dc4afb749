//! For `shunt run STORE -- srun …`: finding out whether every node's ranks are under Shunt.
//!
//! A rank outside Shunt neither waits for other hosts' pending writes nor knows a placeholder. So the files
//! stay plain unless all nodes answer. The first rank to know says so in the store, and all others follow.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

use shunt_logfs::stores::warn;
use shunt_preload::protocol::launch::Launch;

const VERDICT: &str = "verdict";
const ALL: &str = "all";
/// For the next node to answer. Ranks but the first wait longer, in case the first is outside Shunt.
const PATIENCE: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// `directory` is the outer `shunt run`'s.
pub fn are_all_under_shunt(directory: &Path, launch: &Launch, host: &str) -> io::Result<bool> {
    let directory = directory.join(&launch.name);
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let put = |name: &str, text: &str| match symlink(text, directory.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|()| true),
    };
    let present = || {
        let count = |entry: fs::DirEntry| entry.file_name().to_str()?.rsplit_once('@')?.1.parse::<u64>().ok();
        Ok::<_, io::Error>(fs::read_dir(&directory)?.flatten().filter_map(count).sum::<u64>())
    };
    put(&format!("{host}@{}", launch.here), "-")?;
    let (mut pause, mut seen, mut since) = (FIRST_PAUSE, 0, Instant::now());
    loop {
        // Opening the directory makes NFS forget which names it lacks.
        if let Ok(verdict) = File::open(&directory).and_then(|_| fs::read_link(directory.join(VERDICT))) {
            return Ok(verdict == Path::new(ALL));
        }
        let is_overdue = since.elapsed() > PATIENCE;
        match (launch.rank == 0 || is_overdue).then(present).transpose()? {
            Some(count) if count >= launch.total => drop(put(VERDICT, ALL)?),
            Some(count) if count > seen => (seen, since) = (count, Instant::now()),
            Some(_) if is_overdue && put(VERDICT, "some")? => {
                warn("some ranks are not under Shunt, so files stay plain; put `shunt run` after the launcher")
            }
            _ => std::thread::sleep(pause),
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
