//! PLFS's index records, and the bytes that they leave visible.

use std::collections::{BinaryHeap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::container::{DATA_PREFIX, INDEX_PREFIX};

const RECORD_LEN: usize = 48;
const CHUNK: usize = 1 << 20;
/// A job may have had more writers than this process may have descriptors.
const OPEN_FILES: usize = 256;

struct Record {
    offset: u64,
    end: u64,
    /// Which data file, and where in it.
    source: usize,
    at: u64,
    finished: f64,
}

pub struct Index {
    pub size: u64,
    /// From the oldest to the newest.
    records: Vec<Record>,
    sources: Vec<PathBuf>,
}

impl Index {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut index = Self { size: 0, records: Vec::new(), sources: Vec::new() };
        for path in paths {
            index.add(path).with_context(|| path.display().to_string())?;
        }
        // This sort is stable, so a writer's records of one instant keep their order.
        index.records.sort_by(|left, right| left.finished.total_cmp(&right.finished));
        Ok(index)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let name = &path.file_name().unwrap_or_default().as_bytes()[INDEX_PREFIX.len()..];
        let time_and_host = &name[..name.iter().rposition(|&byte| byte == b'.').context("its name has no pid")?];
        let file = File::open(path)?;
        let (count, mut file) = (file.metadata()?.len() / RECORD_LEN as u64, BufReader::new(file));
        let mut sources = HashMap::new();
        for number in 0..count {
            let mut bytes = [0; RECORD_LEN];
            file.read_exact(&mut bytes)?;
            let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
            let (offset, at, len, finished) = (word(0), word(1), word(2), f64::from_bits(word(4)));
            let fits = |start: u64| start.checked_add(len).is_some_and(|end| end <= shunt_log::MAX_SIZE);
            ensure!(
                fits(offset) && (len == 0 || fits(at)) && !finished.is_nan(),
                "record {number} is damaged, or was written in another byte order"
            );
            self.size = self.size.max(offset + len);
            if len > 0 {
                let pid = i32::from_ne_bytes(bytes.as_chunks().0[10]);
                let source = *sources.entry(pid).or_insert_with(|| {
                    let name = [DATA_PREFIX, time_and_host, format!(".{pid}").as_bytes()].concat();
                    self.sources.push(path.with_file_name(OsStr::from_bytes(&name)));
                    self.sources.len() - 1
                });
                self.records.push(Record { offset, end: offset + len, source, at, finished });
            }
        }
        Ok(())
    }

    /// Hands `take` the file's data in order, without its holes.
    pub fn copy_out(&self, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (mut open, mut buffer, mut buffer_at) = (HashMap::new(), Vec::new(), 0);
        self.each_visible(|record, mut start, end| {
            let path = &self.sources[record.source];
            if !open.contains_key(&record.source) {
                if open.len() == OPEN_FILES {
                    open.clear();
                }
                open.insert(record.source, File::open(path).with_context(|| path.display().to_string())?);
            }
            while start < end {
                if buffer.len() == CHUNK || buffer_at + buffer.len() as u64 != start {
                    take(buffer_at, &buffer)?;
                    buffer.clear();
                    buffer_at = start;
                }
                let (filled, at) = (buffer.len(), record.at + (start - record.offset));
                buffer.resize(filled + (end - start).min((CHUNK - filled) as u64) as usize, 0);
                open[&record.source]
                    .read_exact_at(&mut buffer[filled..], at)
                    .with_context(|| format!("{} lacks the bytes at {at} that its index names", path.display()))?;
                start = buffer_at + buffer.len() as u64;
            }
            Ok(())
        })?;
        take(buffer_at, &buffer)
    }

    /// Sweeps over the file, and names for each stretch the newest record that covers it.
    fn each_visible(&self, mut visit: impl FnMut(&Record, u64, u64) -> Result<()>) -> Result<()> {
        let mut by_offset: Vec<usize> = (0..self.records.len()).collect();
        by_offset.sort_unstable_by_key(|&age| self.records[age].offset);
        let (mut ahead, mut covering, mut here) = (by_offset.into_iter().peekable(), BinaryHeap::new(), 0);
        loop {
            covering.extend(std::iter::from_fn(|| ahead.next_if(|&age| self.records[age].offset <= here)));
            let next_start = ahead.peek().map(|&age| self.records[age].offset);
            match (covering.peek().map(|&age| &self.records[age]), next_start) {
                (Some(newest), _) if newest.end <= here => _ = covering.pop(),
                (Some(newest), _) => {
                    let until = newest.end.min(next_start.unwrap_or(u64::MAX));
                    visit(newest, here, until)?;
                    here = until;
                }
                (None, Some(start)) => here = start,
                (None, None) => return Ok(()),
            }
        }
    }
}
