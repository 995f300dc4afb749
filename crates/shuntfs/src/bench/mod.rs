//! `shunt bench`: what Shunt gains on the user's own file system.

mod job;
mod memory;
mod report;
mod worker;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, value_parser};

use self::job::{Bench, Door};
use self::report::Row;
use self::workload::{Pattern, TAG_LEN, Workload};

const DEFAULT_BYTES: u64 = 256 << 20;
/// Without `--bytes`, a file is no larger than what the bare directory takes in this time.
const TRIAL: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum Command {
    /// Write one file from several processes and read it back, bare, under Shunt, and with --keep-logs
    #[command(after_help = "\
Examples:
  shunt bench checkpoint /scratch
  shunt bench checkpoint --fsync --sizes 1K,1M /mnt/client1/work /mnt/client2/work")]
    Checkpoint(Checkpoint),
    #[command(hide = true)]
    Worker(worker::Arguments),
}

#[derive(Args)]
pub struct Checkpoint {
    /// Where to write. Several mounts of one directory stand for as many hosts
    #[arg(required = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// The sizes of a write, in bytes or with K, M or G
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = "128,1K,4K,47001,1M")]
    sizes: Vec<u64>,
    /// How many processes write, and then read
    #[arg(short = 'n', long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u64).range(1..=65536))]
    processes: u64,
    /// The file's size [default: 256M, or what the bare directory takes in five seconds]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    bytes: Option<u64>,
    /// How often to measure each figure
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    repeats: u32,
    /// Where each write goes
    #[arg(long, value_enum, default_value_t = Pattern::Strided)]
    pattern: Pattern,
    /// Include an fsync by each writer
    #[arg(long)]
    fsync: bool,
    /// Measure one side alone
    #[arg(long, value_enum, value_name = "SIDE")]
    only: Option<Door>,
    /// Print every measurement as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Checkpoint(options) => checkpoint(&options),
        Command::Worker(arguments) => worker::run(&arguments),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn checkpoint(options: &Checkpoint) -> Result<()> {
    ensure!(options.processes >= options.directories.len() as u64, "each directory needs a process: raise --processes");
    for &size in &options.sizes {
        ensure!((TAG_LEN as u64..=1 << 30).contains(&size), "a write must have {TAG_LEN} bytes to 1G, not {size}");
    }
    let bench = Bench::new(&options.directories)?;
    let mut rows = Vec::new();
    for &size in &options.sizes {
        rows.push(measure(&bench, options, size)?);
        if !options.json {
            report::print_row(options, &rows[rows.len() - 1], rows.len() == 1)?;
        }
    }
    if options.json { report::print_json(options, &rows) } else { Ok(()) }
}

fn measure(bench: &Bench, options: &Checkpoint, size: u64) -> Result<Row> {
    let Checkpoint { processes, pattern, fsync, .. } = *options;
    let writes = (options.bytes.unwrap_or(DEFAULT_BYTES) / size / processes).max(1);
    let mut workload = Workload { processes, size, writes, pattern, fsync };
    if options.bytes.is_none() && options.only.is_none_or(|door| door == Door::Bare) {
        workload.writes = bench.writes_within(&workload, TRIAL)?;
    }
    let mut doors = options.only.map_or(vec![Door::Bare, Door::Shunt, Door::Logs], |door| vec![door]);
    let mut runs = Vec::new();
    for _ in 0..options.repeats {
        for &door in &doors {
            runs.push(bench.run(&workload, door)?);
        }
        // Neither side always inherits the other's caches.
        doors.reverse();
    }
    Ok(Row { workload, runs })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|each: char| !each.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => 0,
        "K" | "KIB" => 10,
        "M" | "MIB" => 20,
        "G" | "GIB" => 30,
        _ => return Err("the units are K, M and G"),
    };
    let size = number.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    size.filter(|size| (1..1 << 60).contains(size)).ok_or("a size is a number above zero, such as 4096 or 4K")
}
