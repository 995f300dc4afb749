//! One process of the benchmark. It does its I/O through libc, as any program would.
//!
//! It prints a line when it is ready for a step, and takes the step when a line comes in.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::workload::{Pattern, Records, Workload};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Role {
    Write,
    Read,
}

#[derive(Args)]
pub struct Arguments {
    role: Role,
    file: PathBuf,
    rank: u64,
    #[command(flatten)]
    workload: Workload,
    /// Stop writing after this many milliseconds.
    limit: Option<u64>,
}

/// Seconds on a clock that all processes share.
fn now() -> f64 {
    seconds_on(ClockId::Monotonic)
}

fn seconds_on(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn tell(news: serde_json::Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{news}")?)
}

fn wait() -> Result<bool> {
    Ok(io::stdin().read_line(&mut String::new())? > 0)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    work(arguments).with_context(|| format!("process {} on {}", arguments.rank, arguments.file.display()))
}

fn work(arguments: &Arguments) -> Result<()> {
    let Arguments { role, file: path, workload, .. } = arguments;
    let (mut records, mut buffer) = (Records::new(workload.size), vec![1; workload.size as usize]);
    let mut options = File::options();
    match role {
        Role::Write => options.write(true).create(true).append(workload.pattern == Pattern::Append),
        Role::Read => options.read(true),
    };
    tell(json!({}))?;
    if !wait()? {
        return Ok(());
    }

    let (work_before, started) = (seconds_on(ClockId::ProcessCPUTime), now());
    let file = options.open(path)?;
    let opened = now();
    let (count, (first, work)) = match role {
        Role::Write => (write(arguments, &file, &mut records)?, (opened, work_before)),
        Role::Read => (workload.writes, read(arguments, &file, &mut buffer)?),
    };
    let closing = now();
    close(file)?;
    let ended = now();
    tell(json!({
        "started": started, "opened": opened, "first": first, "closing": closing, "ended": ended,
        "first_work": work - work_before, "count": count,
    }))?;

    // Nothing else may run until every process has been timed.
    if wait()? {
        let memory = peak_memory();
        let wrong = if *role == Role::Read { verify(arguments, &records, &mut buffer)? } else { 0 };
        tell(json!({"wrong": wrong, "memory": memory}))?;
    }
    Ok(())
}

/// Returns how many records it wrote.
fn write(arguments: &Arguments, mut file: &File, records: &mut Records) -> Result<u64> {
    let workload = &arguments.workload;
    let deadline = arguments.limit.map(|millis| Instant::now() + Duration::from_millis(millis));
    let mut count = 0;
    for record in workload.records_of(arguments.rank) {
        records.with(record, |bytes| match workload.pattern {
            Pattern::Append => file.write_all(bytes),
            _ => file.write_all_at(bytes, workload.offset_of(record)),
        })?;
        count += 1;
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            break;
        }
    }
    if workload.fsync {
        file.sync_all()?;
    }
    Ok(count)
}

/// The records of the next rank, which is on another host if there are several.
fn neighbours_records(arguments: &Arguments) -> impl Iterator<Item = u64> {
    arguments.workload.records_of((arguments.rank + 1) % arguments.workload.processes)
}

/// Returns the time when the first record had been read, and the processor time used until then.
fn read(arguments: &Arguments, file: &File, buffer: &mut [u8]) -> Result<(f64, f64)> {
    let mut first = None;
    for record in neighbours_records(arguments) {
        let count = file.read_at(buffer, arguments.workload.offset_of(record))?;
        // A file system that loses appends leaves a short file, which the verification reports.
        ensure!(count == buffer.len() || arguments.workload.pattern == Pattern::Append, "record {record} is cut short");
        first.get_or_insert_with(|| (now(), seconds_on(ClockId::ProcessCPUTime)));
    }
    Ok(first.unwrap_or_default())
}

/// Returns how many records are wrong, missing or out of order.
fn verify(arguments: &Arguments, records: &Records, buffer: &mut [u8]) -> Result<u64> {
    let (workload, file) = (&arguments.workload, File::open(&arguments.file)?);
    let surplus = file.metadata()?.len().saturating_sub(workload.bytes()).div_ceil(workload.size);
    if workload.pattern != Pattern::Append {
        let mut wrong = surplus;
        for record in neighbours_records(arguments) {
            file.read_exact_at(buffer, workload.offset_of(record))?;
            wrong += u64::from(records.identify(buffer) != Some(record));
        }
        return Ok(wrong);
    }
    if arguments.rank != 0 {
        return Ok(0);
    }
    let (mut file, mut latest, mut right) =
        (BufReader::with_capacity(1 << 20, file), vec![None; workload.processes as usize], 0);
    while file.read_exact(buffer).is_ok() {
        let Some(record) = records.identify(buffer).filter(|&record| record < workload.records()) else { continue };
        right += u64::from(latest[(record % workload.processes) as usize].replace(record) < Some(record));
    }
    Ok(workload.records().abs_diff(right) + surplus)
}

/// Dropping a `File` would hide the error of a write that was put off.
#[allow(unsafe_code)]
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    kib.parse::<u64>().ok().map(|kib| kib << 10)
}
