//! `shunt doctor`. It tries things wherever it can, since versions and names say little.

mod hosts;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use shunt_log::admin::{Abilities, Facts, UserArea, locks_span_hosts};
use shunt_log::{Sharing, Store};
use shunt_logfs::{Survey, stores};

use super::files::Finder;
use super::job::Job;

/// A writer's ring and its first frame.
const LEAST_ROOM: u64 = 1 << 20;

struct Report<'a>(&'a Job);

impl Report<'_> {
    fn heading(&self, title: impl std::fmt::Display) {
        self.0.say(title);
    }

    /// `otherwise` says what is lost without it, and how to get it.
    fn row(&self, is_there: bool, what: &str, otherwise: &str) {
        match is_there {
            true => self.0.say(format_args!("  yes  {what}")),
            false => self.0.say(format_args!("  no   {what}: {otherwise}")),
        }
    }

    /// Something that `shunt run` cannot do without.
    fn need(&self, outcome: Result<()>, what: &str) {
        self.row(outcome.is_ok(), what, &outcome.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default());
        if outcome.is_err() {
            self.0.count_failure();
        }
    }
}

pub fn run(job: &Job, path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    // A store that is yet to be made will be on the file system of its nearest parent.
    let directory = path.ancestors().find(|ancestor| ancestor.is_dir()).context("no such directory")?.canonicalize()?;
    let report = Report(job);
    machine(&report);
    // First, while the launcher's other doctors are at the same point.
    other_hosts(&report, &path);
    file_system(&report, &directory)?;
    mounts(&report)
}

/// The system's words for an error, without its number or the name of a temporary file.
fn cause(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().into()
}

fn setting(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn machine(report: &Report<'_>) {
    let (system, uid) = (rustix::system::uname(), rustix::process::geteuid().as_raw());
    let (release, processor) = (system.release().to_string_lossy(), system.machine().to_string_lossy());
    report.heading(format_args!("This machine: Linux {release} on {processor}, user {uid}"));
    #[cfg(target_arch = "x86_64")]
    let has_checksums = std::arch::is_x86_feature_detected!("sse4.2");
    #[cfg(target_arch = "aarch64")]
    let has_checksums = std::arch::is_aarch64_feature_detected!("crc");
    report.row(has_checksums, "checksums in hardware", "they cost several times more on this processor");
    report.row(
        setting("/proc/sys/kernel/seccomp/actions_avail").contains("user_notif"),
        "seccomp notifiers, for Go and static programs",
        "those programs are refused under `shunt run`; use Linux 5.5 or newer, or `shunt mount log`",
    );
}

fn other_hosts(report: &Report<'_>, path: &Path) {
    let launch = crate::run::launch();
    if launch.is_none() && std::env::var_os("SHUNT_HOST").is_none() {
        return;
    }
    report.heading(format_args!("The hosts that share {}", path.display()));
    let survey = hosts::survey(path).and_then(|survey| match &survey.trouble {
        Some(trouble) => bail!("{trouble}; files stay plain. Use --sync, or SHUNT_SYNC here"),
        None if survey.hosts == 1 && launch.is_some() => {
            bail!("no other has come; is the store on a shared file system?")
        }
        None => Ok(survey),
    });
    let Survey { arbiter, way, hosts, round_trip, microseconds_ahead, .. } = match survey {
        Ok(survey) => survey,
        Err(error) => return report.need(Err(error), "the hosts reach each other"),
    };
    let (ahead, error) = (microseconds_ahead as f64 / 1e3, round_trip.as_secs_f64() * 500.0);
    report.row(true, &format!("the hosts reach each other: {hosts}, with {arbiter} as their arbiter, at {way}"), "");
    report.row(
        true,
        &format!("this clock is {ahead:+.3} ±{error:.3} ms from the arbiter's; no order depends on that"),
        "",
    );
}

fn file_system(report: &Report<'_>, directory: &Path) -> Result<()> {
    let volume = rustix::fs::statvfs(directory).with_context(|| directory.display().to_string())?;
    let free = HumanBytes(volume.f_bavail * volume.f_frsize);
    report.heading(format_args!("`shunt run` in {}: {}, {free} free", directory.display(), kind_of(directory)));
    if let Some(root) = stores::roots_of(directory).next() {
        report.need(Finder::default().store_at(root).map(drop), &format!("the store at {} opens", root.display()));
    }
    let scratch = match tempfile::Builder::new().prefix(".shunt-doctor-").tempdir_in(directory) {
        Ok(scratch) => scratch,
        Err(error) => {
            let advice = format!("{}; logged files there can be read, but not made", cause(&error));
            report.row(false, "the directory can be written", &advice);
            return Ok(());
        }
    };
    if volume.f_blocks > 0 && free.0 < LEAST_ROOM {
        report.row(false, "free space", "writes will fail; remove or truncate files, which works on a full disk");
    }
    match stores::open_for_work(scratch.path()) {
        Ok(store) => {
            report.need(run_a_program(scratch.path()), "a program's files are logged, and read back");
            abilities(report, &store)?;
        }
        Err(error) => report.need(Err(error), "a store can be made"),
    }
    Ok(())
}

fn abilities(report: &Report<'_>, store: &Store) -> Result<()> {
    let abilities = Abilities::probe(&UserArea::open(store, rustix::process::geteuid().as_raw())?)?;
    report.row(
        abilities.shared_mappings,
        "shared mappings, so small writes cost no system call",
        "each write goes through to a log; mount the file system without direct I/O",
    );
    report.row(
        abilities.unnamed_files,
        "O_TMPFILE, so creating a file takes the fewest steps",
        "a creation costs two more calls; ext4, XFS, Btrfs and tmpfs have it",
    );
    report.row(
        abilities.leases,
        "leases, so an unlinked file's space comes back at once",
        "it comes back when no host uses the file; on a local disk, set fs.leases-enable=1",
    );
    report.row(
        abilities.birth_times,
        "birth times, so a stale copy of a placeholder is refused",
        "such a copy reads as its original does now; copy logged files under `shunt run`",
    );
    let facts = Facts::of(store);
    if facts.mappings_need_space {
        report.row(false, "a file system on which files can be buffered", "here a full disk would kill their writers");
    }
    if facts.is_on_network {
        report.row(
            matches!(facts.sharing, Sharing::Coherent | Sharing::LosesAppends),
            "a file system on which hosts can buffer files",
            if facts.sharing == Sharing::Cached {
                "NFS's own cache does that"
            } else {
                "Shunt does not know this type"
            },
        );
        report.row(
            locks_span_hosts(store),
            "locks that span hosts, so a dead host's writes are recovered at the next open",
            "they wait for that host, and no file is buffered; mount with `flock` on Lustre, or without `nolock` on NFS",
        );
    }
    Ok(())
}

fn kind_of(directory: &Path) -> String {
    let device = shunt_log::Stat::at(rustix::fs::CWD, directory, rustix::fs::AtFlags::empty()).map(|stat| stat.device);
    let device = device.map(|device| format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))).ok();
    let table = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap_or_default()).into_owned();
    let line = table.lines().find(|line| line.split(' ').nth(2) == device.as_deref());
    line.and_then(|line| line.split_once(" - ")?.1.split(' ').next()).unwrap_or("unknown file system").into()
}

/// Runs this same binary, and returns what it printed.
fn shunt(arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    let output = arguments(&mut Command::new(std::env::current_exe()?)).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("{}", said.lines().next().map_or(output.status.to_string(), |line| line.replacen("shunt: ", "", 1)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn run_a_program(store: &Path) -> Result<()> {
    let script = r#"echo written >"$0/probe" && read -r line <"$0/probe" && echo "$line""#;
    let printed = shunt(|run| run.arg("run").arg(store).args(["--keep-logs", "--", "sh", "-c", script]).arg(store))?;
    ensure!(printed == "written\n", "the file read back wrongly");
    ensure!(stores::open_placeholder(&store.join("probe"))?.is_some(), "the file stayed plain");
    Ok(())
}

fn mounts(report: &Report<'_>) -> Result<()> {
    report.heading("`shunt mount`, which `shunt run` does not need");
    let is_root = rustix::process::geteuid().is_root();
    if let Err(error) = File::options().read(true).write(true).open("/dev/fuse") {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "have root run `chmod 666 /dev/fuse`",
            _ => "load the fuse module, or give a container --device /dev/fuse",
        };
        report.row(false, "/dev/fuse", &format!("{}; {remedy}", cause(&error)));
        return Ok(());
    }
    let features = match granted_features() {
        Ok(features) => features,
        Err(error) => {
            let remedy = if is_root { "a container needs --cap-add SYS_ADMIN" } else { "install the fuse3 package" };
            report.row(false, "this user can mount", &format!("{error:#}; {remedy}"));
            return Ok(());
        }
    };
    report.row(true, "this user can mount", "");
    for (feature, what, otherwise) in [
        ("passthrough", "passthrough, so reads and writes stay in the kernel", "it needs Linux 6.9 and root"),
        ("handle_killpriv_v2", "writes without a request for privileges each", "it needs Linux 5.11"),
        ("direct_io_allow_mmap", "shared mappings on a `log` mount", "it needs Linux 6.6, or -o cache=exclusive"),
    ] {
        report.row(features.iter().any(|granted| granted == feature), what, otherwise);
    }
    report.row(
        is_root || setting("/etc/fuse.conf").lines().any(|line| line.trim() == "user_allow_other"),
        "-o allow_other, so other users can use a mount",
        "add the line user_allow_other to /etc/fuse.conf",
    );
    Ok(())
}

/// Mounts an empty directory for a moment, to see what the kernel grants.
fn granted_features() -> Result<Vec<serde_json::Value>> {
    let (source, mountpoint) = (tempfile::tempdir()?, tempfile::tempdir()?);
    shunt(|mount| mount.args(["mount", "mirror"]).arg(source.path()).arg(mountpoint.path()))?;
    let status = shunt(|stats| stats.args(["stats", "--json"]).arg(mountpoint.path()));
    shunt(|unmount| unmount.args(["unmount", "--force"]).arg(mountpoint.path()))?;
    let status: serde_json::Value = serde_json::from_str(&status?)?;
    status["features"].as_array().cloned().context("the mount lists no features")
}
