//! A report, for a person to read.

use std::cmp::Reverse;
use std::path::Path;

use indicatif::HumanBytes;
use shunt_log::buffer::MAX_BUFFERED_WRITE;
use shunt_preload::protocol::{NO_EVIDENCE, SHARED_POSITION};

use super::report::{FileReport, Report, Treatment};

const MOST_LISTED: usize = 1000;
/// A file is hot from so many writes, or bytes, on.
const HOT_WRITES: u64 = 1000;
const HOT_BYTES: u64 = 16 << 20;
const MOST_HOT: usize = 10;

pub fn of(report: &Report) -> String {
    let amount = |bytes| format!("{bytes} ({})", HumanBytes(bytes));
    let totals = [
        ("files logged", report.files_logged.to_string()),
        ("bytes written", amount(report.bytes_written)),
        ("writes", report.writes.to_string()),
        ("bytes read", amount(report.bytes_read)),
        ("reads", report.reads.to_string()),
        ("system calls saved", report.system_calls_saved.to_string()),
    ];
    let mut lines = vec![if report.runs > 1 {
        format!("statistics, summed over {} runs", report.runs)
    } else {
        "statistics".into()
    }];
    lines.extend(totals.iter().map(|(name, value)| format!("  {name:<24}{value}")));
    let path = |name: &str| Path::new(&report.store).join(name).display().to_string();
    for (title, treatment) in [("files buffered", Treatment::Buffered), ("files that stayed plain", Treatment::Plain)] {
        let files: Vec<_> = report.files.iter().filter(|(_, file)| file.treatment == treatment).collect();
        lines.push(format!("  {title:<24}{}", files.len()));
        lines.extend(files.iter().take(MOST_LISTED).map(|(name, file)| format!("    {}: {}", path(name), file.why)));
        lines.extend((files.len() > MOST_LISTED).then(|| format!("    and {} more", files.len() - MOST_LISTED)));
    }
    let is_hot = |file: &FileReport| file.writes >= HOT_WRITES || file.bytes >= HOT_BYTES;
    let mut hot: Vec<_> = report.files.iter().filter(|(_, file)| is_hot(file)).collect();
    hot.sort_by_key(|(_, file)| Reverse(file.writes));
    for (name, file) in hot.into_iter().take(MOST_HOT) {
        lines.push(format!("  hot file {}", path(name)));
        lines.extend(details(file).map(|(title, text)| format!("    {title:<9}{text}")));
    }
    lines.join("\n")
}

fn details(file: &FileReport) -> impl Iterator<Item = (&str, String)> {
    let (mean, percent) = (file.bytes / file.writes, |part: u64| (part * 100 + file.writes / 2) / file.writes);
    let writers = if file.writers == 1 { "1 process".into() } else { format!("{} processes", file.writers) };
    let writes = format!("{} by {writers}: {}, or {} each", file.writes, HumanBytes(file.bytes), HumanBytes(mean));
    let mut patterns = [
        (file.sequential, "in a row".into()),
        (file.strided, format!("in strides of {}", HumanBytes(file.stride))),
        (file.appended, "appended".into()),
        (file.scattered, "scattered".into()),
    ];
    patterns.sort_by_key(|&(count, _)| Reverse(count));
    let seen = patterns
        .iter()
        .filter(|(count, _)| percent(*count) > 0)
        .map(|(count, how)| format!("{}% {how}", percent(*count)));
    let done = match file.treatment {
        Treatment::Buffered => format!("took {}% of the writes in rings ({})", percent(file.buffered), file.why),
        Treatment::Logged => "kept it as logs".into(),
        Treatment::Plain => format!("left it to the kernel, because {}", file.why),
    };
    let landing = (file.treatment == Treatment::Buffered)
        .then(|| format!("{:.3} s, summed over the processes", file.landing_seconds));
    let rows = [
        ("writes", Some(writes)),
        ("pattern", Some(seen.collect::<Vec<_>>().join(", "))),
        ("Shunt", Some(done)),
        ("landing", landing),
    ];
    rows.into_iter()
        .chain([("advice", advice(file, mean).map(Into::into))])
        .filter_map(|(title, text)| Some((title, text?)))
}

fn advice(file: &FileReport, mean: u64) -> Option<&'static str> {
    let is_mostly = |part: u64| 2 * part > file.writes;
    Some(match file.treatment {
        Treatment::Logged => "only Shunt can read it until `shunt flatten`",
        _ if is_mostly(file.buffered) => return None,
        Treatment::Plain if file.why == SHARED_POSITION => "append to it, as with >>, or let the program open it",
        Treatment::Plain if file.why != NO_EVIDENCE => return None,
        _ if mean > MAX_BUFFERED_WRITE as u64 && file.writers > 1 => {
            "rings gain nothing with writes this large; --keep-logs may"
        }
        _ if mean > MAX_BUFFERED_WRITE as u64 => "nothing to gain: the kernel takes writes this large at full speed",
        _ if is_mostly(file.scattered) => "scattered writes cannot be joined; try --keep-logs",
        Treatment::Buffered if is_mostly(file.strided) => {
            "strides gain while their writers fill each other's gaps at one time, with few reads or syncs; else try --keep-logs"
        }
        _ => "its writes come slowly, or with reads, syncs or `stat` between them; if they come fast, try --keep-logs",
    })
}
