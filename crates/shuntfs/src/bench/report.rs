//! The table, and the same as JSON.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::{Value, json};

use super::Checkpoint;
use super::job::{Door, Phase, Run, median};
use super::workload::{Workload, name_of};

const MIB: f64 = (1 << 20) as f64;
const PHASES: [fn(&Run) -> &Phase; 2] = [|run| &run.write, |run| &run.read];

pub struct Row {
    pub workload: Workload,
    pub runs: Vec<Run>,
}

impl Row {
    fn runs(&self, door: Door) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.door == door)
    }

    fn speed_of(&self, phase: &Phase) -> f64 {
        self.workload.bytes() as f64 / MIB / phase.command_seconds
    }

    /// The median in MiB/s, and half the range as a share of it.
    fn speed(&self, door: Door, phase: fn(&Run) -> &Phase) -> Option<(f64, f64)> {
        let speeds = || self.runs(door).map(|run| self.speed_of(phase(run)));
        let range = speeds().reduce(f64::max)? - speeds().reduce(f64::min)?;
        Some((median(speeds()), range / 2.0 / median(speeds())))
    }

    fn ratio(&self, door: Door, phase: fn(&Run) -> &Phase) -> Option<f64> {
        Some(self.speed(door, phase)?.0 / self.speed(Door::Bare, phase)?.0)
    }
}

fn size_text(bytes: u64) -> String {
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    let (shift, name) = unit.unwrap_or((0, "B"));
    format!("{} {name}", bytes >> shift)
}

/// With three digits that matter, or more.
fn number_text(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0) + usize::from(number < 10.0))
}

pub fn print_row(options: &Checkpoint, row: &Row, is_first: bool) -> Result<()> {
    let mut out = stdout().lock();
    if is_first {
        let Checkpoint { processes, repeats, .. } = options;
        let (pattern, hosts) = (name_of(&options.pattern), options.directories.len());
        let fsync = if options.fsync { ", with fsync" } else { "" };
        writeln!(out, "processes: {processes}, hosts: {hosts}, writes: {pattern}{fsync}, runs: {repeats}")?;
        writeln!(
            out,
            "MiB/s, of whole commands for writing and from open to close for reading: median ± half the range\n"
        )?;
        let columns = |phase| {
            format!("{:>14}{:>14}{:>7}{:>14}{:>7}", format!("bare {phase}"), "Shunt", "ratio", "--keep-logs", "ratio")
        };
        writeln!(out, "{:>9}{:>10}{}{}", "size", "file MiB", columns("write"), columns("read"))?;
    }
    write!(out, "{:>9}{:>10}", size_text(row.workload.size), number_text(row.workload.bytes() as f64 / MIB))?;
    for phase in PHASES {
        for door in [Door::Bare, Door::Shunt, Door::Logs] {
            let text = |(speed, spread): (f64, f64)| format!("{} ±{:>2.0}%", number_text(speed), spread * 100.0);
            write!(out, "{:>14}", row.speed(door, phase).map_or("-".into(), text))?;
            if door != Door::Bare {
                write!(out, "{:>7}", row.ratio(door, phase).map_or("-".into(), number_text))?;
            }
        }
    }
    match row.runs(Door::Bare).map(Run::wrong_records).max() {
        Some(wrong @ 1..) => writeln!(out, "  bare lost up to {wrong} of {} records", row.workload.records())?,
        _ => writeln!(out)?,
    }
    Ok(())
}

pub fn print_json(options: &Checkpoint, rows: &[Row]) -> Result<()> {
    let report = json!({
        "processes": options.processes,
        "hosts": options.directories.len(),
        "pattern": name_of(&options.pattern),
        "fsync": options.fsync,
        "rows": rows.iter().map(row_json).collect::<Vec<_>>(),
    });
    Ok(writeln!(stdout(), "{report:#}")?)
}

fn row_json(row: &Row) -> Value {
    let phase_json = |phase: &Phase| {
        json!({
            "mib_per_second": row.workload.bytes() as f64 / MIB / phase.seconds,
            "command_seconds": phase.command_seconds,
            "open_seconds": phase.open,
            "close_seconds": phase.close,
            "memory_bytes": phase.memory as u64,
        })
    };
    let run_json = |run: &Run| {
        json!({
            "write": phase_json(&run.write),
            "read": phase_json(&run.read),
            "first_read_seconds": run.read.first,
            "open_and_first_read_cpu_seconds": run.read.first_work,
            "backing_files": run.backing_files,
            "space_ratio": run.backing_bytes as f64 / row.workload.bytes() as f64,
            "wrong_records": run.wrong_records(),
        })
    };
    let [write_ratio, read_ratio] = PHASES.map(|phase| row.ratio(Door::Shunt, phase));
    json!({
        "size": row.workload.size,
        "bytes": row.workload.bytes(),
        "write_ratio": write_ratio,
        "read_ratio": read_ratio,
        "bare": row.runs(Door::Bare).map(run_json).collect::<Vec<_>>(),
        "logs": row.runs(Door::Logs).map(run_json).collect::<Vec<_>>(),
        "shunt": row.runs(Door::Shunt).map(run_json).collect::<Vec<_>>(),
    })
}
