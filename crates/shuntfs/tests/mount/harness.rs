//! A scratch directory with a source `s` and a mountpoint `m`, and bash to work in it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use shunt_fuse::Unmount;

const WATCHDOG: Duration = Duration::from_secs(150);

/// `ada` and `bob` run a command as those users; `team` runs it as bob in the group 3000 too.
/// `error` prints only the reason why a command fails. `soon` retries one for a while.
const PRELUDE: &str = r#"
set -euo pipefail
umask 022
ada() { setpriv --reuid 2001 --regid 2001 --clear-groups "$@"; }
bob() { setpriv --reuid 2002 --regid 2002 --clear-groups "$@"; }
team() { setpriv --reuid 2002 --regid 2002 --groups 3000 "$@"; }
error() { if said=$("$@" 2>&1); then echo succeeded; else tail -n 1 <<<"${said##*: }"; fi; }
soon() { for _ in {1..1500}; do "$@" && return; sleep 0.02; done; return 1; }
daemon() { shunt stats "${1:-m}" | sed -n 's/^daemon: //p'; }
"#;

/// The scratch directory, or an early return where the test cannot run.
macro_rules! scratch {
    () => {
        match $crate::harness::Scratch::new() {
            Some(scratch) => scratch,
            None => return,
        }
    };
}

pub struct Scratch {
    directory: tempfile::TempDir,
    _watchdog: mpsc::Sender<()>,
}

/// Says loudly that a test cannot run, or fails it in CI.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {reason}");
    say_skipped(reason);
}

#[expect(clippy::explicit_write, reason = "the test runner would capture `eprintln`")]
fn say_skipped(reason: &str) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    writeln!(std::io::stderr(), "SKIPPED {test}: needs {reason}").unwrap();
}

impl Scratch {
    pub fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root() || !Path::new("/dev/fuse").exists() {
            skip("root and /dev/fuse");
            return None;
        }
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["s", "m"] {
            fs::create_dir(directory.path().join(name)).unwrap();
            fs::set_permissions(directory.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        // A call stuck in FUSE ignores signals; only cutting the connection frees it.
        let (alive, watched) = mpsc::channel();
        let path = directory.path().to_owned();
        thread::spawn(move || {
            if watched.recv_timeout(WATCHDOG) == Err(mpsc::RecvTimeoutError::Timeout) {
                unmount_below(&path);
            }
        });
        Some(Self { directory, _watchdog: alive })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A program that starts in the scratch directory and finds `shunt`.
    pub fn command(&self, program: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_shunt")).parent().unwrap();
        let mut command = Command::new(program);
        command.current_dir(&self.directory).stdin(Stdio::null()).env("LC_ALL", "C");
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", binaries.display()));
        command
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("bash").arg("-c").arg(format!("{PRELUDE}{script}")).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{}\n{printed}\n{errors}", output.status);
        printed
    }

    /// Runs a script and compares what it prints, line by line.
    #[track_caller]
    pub fn expect(&self, script: &str, lines: &[&str]) {
        assert_eq!(self.sh(script).lines().collect::<Vec<_>>(), lines, "{script}");
    }

    /// Runs a Python program, whose own assertions are the test.
    #[track_caller]
    pub fn python(&self, program: &str) {
        self.sh(&format!("python3 - <<'PYTHON'\n{program}\nPYTHON"));
    }

    /// Whether the kernel has granted the mount at `m` a feature; the test is skipped if not.
    pub fn has_feature(&self, feature: &str) -> bool {
        let granted = self.status()["features"].as_array().unwrap().contains(&feature.into());
        if !granted {
            // A kernel may lack it even in CI, where the tests without it still run.
            say_skipped(&format!("a kernel with {feature}"));
        }
        granted
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.sh("shunt stats --json m")).unwrap()
    }
}

/// Runs a Python program on each kind of mount that caches, after `prepare` has filled its source.
pub fn python_on_each_kind(prepare: &str, options: &str, program: &str) {
    for kind in ["mirror", "mirror -o nopassthrough", "bind -o chmod-filter=o-w", "union"] {
        let t = scratch!();
        t.sh(&format!("{prepare}\nshunt mount {kind} s m -o {options}"));
        t.python(program);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        unmount_below(self.directory.path());
    }
}

fn unmount_below(directory: &Path) {
    let table = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap()).into_owned();
    for mountpoint in table.lines().rev().filter_map(|line| line.split(' ').nth(1)) {
        let mountpoint = PathBuf::from(mountpoint.replace(r"\040", " "));
        if mountpoint.starts_with(directory) {
            let _ = shunt_fuse::unmount(&mountpoint, Unmount::Forcibly);
        }
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WATCHDOG / 5, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
