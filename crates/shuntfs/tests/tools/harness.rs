//! A scratch directory, and bash to work in it with the functions of `prelude.sh`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const PRELUDE: &str = include_str!("prelude.sh");
const WATCHDOG_SECONDS: &str = "300";

/// A scratch directory for a test with other users or mounts, or an early return where it cannot run.
macro_rules! as_root {
    () => {
        match $crate::harness::Scratch::as_root() {
            Some(scratch) => scratch,
            None => return,
        }
    };
}

pub struct Scratch {
    directory: tempfile::TempDir,
    binaries: PathBuf,
    /// Each script has mounts of its own, which go when it does.
    has_own_mounts: bool,
}

impl Scratch {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let binaries = Path::new(env!("CARGO_BIN_EXE_shunt")).parent().unwrap().into();
        Self { directory, binaries, has_own_mounts: false }
    }

    #[expect(clippy::explicit_write, reason = "the test runner would capture `eprintln`")]
    pub fn as_root() -> Option<Self> {
        let may_mount = Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|it| it.status.success());
        if !may_mount || !Path::new("/dev/loop-control").exists() {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs root and loop devices");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            writeln!(std::io::stderr(), "SKIPPED {test}: needs root and loop devices").unwrap();
            return None;
        }
        let scratch = Self::new();
        // Other users may not be able to reach the checkout.
        scratch.sh(r#"mkdir bin; ln "$(command -v shunt)" bin 2>/dev/null || cp "$(command -v shunt)" bin"#);
        Some(Self { binaries: scratch.path("bin"), has_own_mounts: true, ..scratch })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A program that starts in the scratch directory, in a process group of its own, and finds `shunt`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).stdin(Stdio::null()).process_group(0).env("LC_ALL", "C");
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", self.binaries.display()));
        command.env_remove("SHUNT_HOST").env_remove("XDG_CACHE_HOME");
        command
    }

    /// Runs a script that must succeed, and returns what it printed to standard output and error.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = self.command("timeout");
        command.args(["--signal=KILL", WATCHDOG_SECONDS]);
        if self.has_own_mounts {
            command.args(["unshare", "--mount"]);
        }
        // A pipe would keep this waiting for whatever a failed script has left running.
        let output = tempfile::NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(&output).unwrap();
        let trace = r#"set -E; trap 'echo "failed: $BASH_COMMAND" >&2' ERR"#;
        command.args(["bash", "-c", &format!("{PRELUDE}{trace}\n{script}")]);
        let status = command.stdout(sink()).stderr(sink()).status().unwrap();
        let printed = String::from_utf8_lossy(&fs::read(&output).unwrap()).into_owned();
        assert!(status.success(), "{script}\n{status}\n{printed}");
        printed.replace(&format!("{}/", self.directory.path().display()), "")
    }

    /// Runs a script and compares all that it prints, line by line. A `…` stands for any text.
    #[track_caller]
    pub fn expect(&self, script: &str, lines: &[&str]) {
        let printed = self.sh(script);
        let is_as_expected = printed.lines().count() == lines.len()
            && printed.lines().zip(lines).all(|(line, pattern)| matches(line, pattern));
        assert!(is_as_expected, "{script}\n--- printed\n{printed}--- expected\n{}", lines.join("\n"));
    }
}

fn matches(line: &str, pattern: &str) -> bool {
    let Some((before, after)) = pattern.split_once('…') else { return line == pattern };
    line.strip_prefix(before)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(rest, after)))
}
