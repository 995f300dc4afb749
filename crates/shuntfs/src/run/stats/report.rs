//! What a job did, in a form that adds up over ranks. Its JSON is what `--stats-json` writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shunt_preload::protocol::NO_EVIDENCE;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub store: String,
    /// How many `shunt run` commands it is the sum of.
    pub runs: u64,
    pub files_logged: u64,
    pub bytes_written: u64,
    pub writes: u64,
    pub bytes_read: u64,
    pub reads: u64,
    pub system_calls_saved: u64,
    /// By their paths from the store's root. One in another store has its whole path.
    pub files: BTreeMap<String, FileReport>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Treatment {
    #[default]
    Plain,
    Logged,
    Buffered,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileReport {
    pub treatment: Treatment,
    pub why: String,
    pub writers: u64,
    pub writes: u64,
    pub bytes: u64,
    pub sequential: u64,
    pub strided: u64,
    pub appended: u64,
    pub scattered: u64,
    pub stride: u64,
    pub buffered: u64,
    pub landing_seconds: f64,
}

impl Report {
    pub fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.files_logged += other.files_logged;
        self.bytes_written += other.bytes_written;
        self.writes += other.writes;
        self.bytes_read += other.bytes_read;
        self.reads += other.reads;
        self.system_calls_saved += other.system_calls_saved;
        other.files.into_iter().for_each(|(name, file)| self.files.entry(name).or_default().add(file));
    }
}

impl FileReport {
    /// Of two things that are said of a file, the weightier stands. One that was logged and is plain has been flattened.
    fn weight(&self) -> u8 {
        match self.treatment {
            Treatment::Plain if self.why.is_empty() => 0,
            Treatment::Plain if self.why == NO_EVIDENCE => 1,
            Treatment::Logged => 2,
            Treatment::Plain => 3,
            Treatment::Buffered => 4,
        }
    }

    pub fn add(&mut self, other: Self) {
        if other.weight() > self.weight() {
            (self.treatment, self.why) = (other.treatment, other.why);
        }
        if other.strided > self.strided {
            self.stride = other.stride;
        }
        self.writers += other.writers;
        self.writes += other.writes;
        self.bytes += other.bytes;
        self.sequential += other.sequential;
        self.strided += other.strided;
        self.appended += other.appended;
        self.scattered += other.scattered;
        self.buffered += other.buffered;
        self.landing_seconds += other.landing_seconds;
    }
}
