//! Running the processes of one measurement, in a directory of its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit};
use serde_json::Value;
use shunt_logfs::stores;
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

use super::worker::Role;
use super::workload::{Workload, name_of};

const FILE: &str = "checkpoint";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Door {
    /// The directory as it is
    Bare,
    /// Under `shunt run`
    Shunt,
    /// Under `shunt run --keep-logs`
    Logs,
}

/// All processes writing, or all reading. Times are in seconds.
pub struct Phase {
    /// From the first open to the last close.
    pub seconds: f64,
    /// From starting the commands until all have ended. For readers, who check the file afterwards, the same as `seconds`.
    pub command_seconds: f64,
    /// The median process's time to open, from there to its first record, and to close.
    pub open: f64,
    pub first: f64,
    pub close: f64,
    /// The median process's processor time, from before its open to its first record.
    pub first_work: f64,
    /// The most that a process had resident, in bytes.
    pub memory: f64,
    records: f64,
    wrong: f64,
}

pub struct Run {
    pub door: Door,
    pub write: Phase,
    pub read: Phase,
    /// Files, links and directories that the backing file system holds for the one file.
    pub backing_files: usize,
    /// The space that they take.
    pub backing_bytes: u64,
}

impl Run {
    pub fn wrong_records(&self) -> u64 {
        self.read.wrong as u64
    }
}

pub struct Bench {
    /// One directory, as each host sees it.
    hosts: Vec<PathBuf>,
    is_interrupted: Arc<AtomicBool>,
}

/// A new directory, and its path on each host.
struct Workspace(TempDir, Vec<PathBuf>);

impl Bench {
    pub fn new(directories: &[PathBuf]) -> Result<Self> {
        let resolve = |path: &PathBuf| path.canonicalize().with_context(|| path.display().to_string());
        let bench =
            Self { hosts: directories.iter().map(resolve).collect::<Result<_>>()?, is_interrupted: Arc::default() };
        // The workspace must be removed first; a second signal does not wait for that.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, bench.is_interrupted.clone())?;
            signal_hook::flag::register(signal, bench.is_interrupted.clone())?;
        }
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Ok(bench)
    }

    fn workspace(&self) -> Result<Workspace> {
        let first = self.hosts[0].display();
        let made = TempDir::with_prefix_in("shunt-bench-", &self.hosts[0])
            .with_context(|| format!("cannot write in {first}"))?;
        let name = made.path().file_name().unwrap_or_default();
        let paths: Vec<_> = self.hosts.iter().map(|host| host.join(name)).collect();
        for (host, path) in self.hosts.iter().zip(&paths) {
            ensure!(path.is_dir(), "{first} and {} are not mounts of one directory", host.display());
        }
        Ok(Workspace(made, paths))
    }

    /// How many of its writes a process gets done on the bare directory, on average.
    pub fn writes_within(&self, workload: &Workload, limit: Duration) -> Result<u64> {
        let phase = self.phase(&self.workspace()?, workload, Door::Bare, Role::Write, Some(limit))?;
        Ok(phase.records as u64 / workload.processes)
    }

    pub fn run(&self, workload: &Workload, door: Door) -> Result<Run> {
        let workspace = self.workspace()?;
        super::memory::warm(workload.bytes());
        let write = self.phase(&workspace, workload, door, Role::Write, None)?;
        let entries = walkdir::WalkDir::new(workspace.0.path()).min_depth(1).into_iter();
        let sizes: Vec<_> = entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.blocks() * 512)).collect();
        let read = self.phase(&workspace, workload, door, Role::Read, None)?;
        let run = Run { door, write, read, backing_files: sizes.len(), backing_bytes: sizes.iter().sum() };
        if door != Door::Bare {
            let is_logged = stores::open_placeholder(&workspace.0.path().join(FILE))?.is_some();
            ensure!(
                is_logged == (door == Door::Logs),
                "the file was not left as it should be, so the figures would mislead"
            );
            ensure!(run.wrong_records() == 0, "{} records came back wrong under Shunt", run.wrong_records());
        }
        Ok(run)
    }

    fn phase(
        &self,
        workspace: &Workspace,
        workload: &Workload,
        door: Door,
        role: Role,
        limit: Option<Duration>,
    ) -> Result<Phase> {
        let start = |rank: u64| {
            let host = rank as usize % self.hosts.len();
            let mut command = command_for(door, &workspace.1[host])?;
            if self.hosts.len() > 1 {
                command.env("SHUNT_HOST", format!("bench{host}"));
            }
            command.args(["bench", "worker", &name_of(&role)]).arg(workspace.1[host].join(FILE)).arg(rank.to_string());
            Worker::start(command.args(workload.as_arguments()).args(limit.map(|limit| limit.as_millis().to_string())))
        };
        let started = Instant::now();
        let mut workers = (0..workload.processes).map(start).collect::<Result<Vec<_>>>()?;
        let outcome = drive(&mut workers, (role == Role::Write).then_some(started));
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "interrupted");
        outcome
    }
}

fn command_for(door: Door, store: &Path) -> Result<Command> {
    let program = std::env::current_exe()?;
    let mut command = Command::new(&program);
    if door != Door::Bare {
        command.arg("run").arg(store).args((door == Door::Logs).then_some("--keep-logs")).arg("--").arg(program);
    }
    Ok(command)
}

fn drive(workers: &mut [Worker], started: Option<Instant>) -> Result<Phase> {
    workers.iter_mut().try_for_each(|worker| worker.hear().map(drop))?;
    let mut step = || {
        workers.iter_mut().try_for_each(Worker::release)?;
        workers.iter_mut().map(Worker::hear).collect::<Result<Vec<_>>>()
    };
    let (times, checks) = (step()?, step()?);
    for worker in workers {
        ensure!(worker.child.wait()?.success(), "a process of the benchmark failed");
    }
    let each =
        |reports: &[Value], key| reports.iter().map(|report| report[key].as_f64().unwrap_or(0.0)).collect::<Vec<_>>();
    let between = |from, to| median(each(&times, from).iter().zip(each(&times, to)).map(|(from, to)| to - from));
    let largest = |values: Vec<f64>| values.into_iter().fold(0.0, f64::max);
    let seconds = largest(each(&times, "ended")) - each(&times, "started").into_iter().fold(f64::MAX, f64::min);
    Ok(Phase {
        seconds,
        command_seconds: started.map_or(seconds, |started| started.elapsed().as_secs_f64()),
        open: between("started", "opened"),
        first: between("opened", "first"),
        close: between("closing", "ended"),
        first_work: median(each(&times, "first_work").into_iter()),
        memory: largest(each(&checks, "memory")),
        records: each(&times, "count").iter().sum(),
        wrong: each(&checks, "wrong").iter().sum(),
    })
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

struct Worker {
    child: Child,
    reports: BufReader<ChildStdout>,
}

impl Worker {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a process")?;
        Ok(Self { reports: BufReader::new(child.stdout.take().expect("it is piped")), child })
    }

    fn release(&mut self) -> Result<()> {
        self.child.stdin.as_ref().expect("it is piped").write_all(b"\n").context("a process of the benchmark failed")
    }

    fn hear(&mut self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.reports.read_line(&mut line)? > 0, "a process of the benchmark failed");
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // This closes its input, which ends it before the next step.
        let _ = self.child.wait();
    }
}
