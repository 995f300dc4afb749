//! What all tools share: a progress bar, interruption, and going on after one file has failed.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::io::Errno;
use shunt_logfs::stores::warn;
use shunt_preload::protocol::printable;
use signal_hook::consts::{SIGINT, SIGTERM};

const BAR: &str = "{msg} {wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {eta}";

pub struct Job {
    bar: ProgressBar,
    /// The signal that asks the work to stop, or 0.
    signal: Arc<AtomicUsize>,
    failures: AtomicUsize,
}

impl Job {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), signal: Arc::default(), failures: AtomicUsize::new(0) }
    }

    pub fn run(work: impl FnOnce(&Self) -> Result<()>) -> Result<ExitCode> {
        Self::new().finish(work)
    }

    /// A kill loses nothing, but leaves half-made copies. This lets the first signal take them away.
    pub fn run_with_cleanup(work: impl FnOnce(&Self) -> Result<()>) -> Result<ExitCode> {
        let (job, is_stopping) = (Self::new(), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, is_stopping.clone())?;
            signal_hook::flag::register(signal, is_stopping.clone())?;
            signal_hook::flag::register_usize(signal, job.signal.clone(), signal as usize)?;
        }
        job.finish(work)
    }

    fn finish(self, work: impl FnOnce(&Self) -> Result<()>) -> Result<ExitCode> {
        let outcome = work(&self);
        self.bar.finish_and_clear();
        if self.is_interrupted() {
            warn("interrupted; nothing is lost, and the same command goes on from here");
            signal_hook::low_level::emulate_default_handler(self.signal.load(Relaxed) as i32)?;
        }
        outcome.map(|()| if self.failures() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Shows the bar, if standard error is a terminal.
    pub fn begin(&self, activity: &'static str, bytes: u64) {
        self.bar.set_style(ProgressStyle::with_template(BAR).expect("the template is valid"));
        self.bar.set_message(activity);
        self.bar.set_length(bytes);
        self.bar.reset();
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
    }

    /// Runs work that has a `share` of the bar, however much or little it reports.
    pub fn track<T>(&self, share: u64, work: impl FnOnce(shunt_log::Progress<'_>) -> T) -> T {
        let mut left = share;
        let outcome = work(&mut |bytes| {
            self.bar.inc(bytes.min(left));
            left = left.saturating_sub(bytes);
            if self.is_interrupted() { Err(Errno::INTR.into()) } else { Ok(()) }
        });
        self.bar.inc(left);
        outcome
    }

    pub fn is_interrupted(&self) -> bool {
        self.signal.load(Relaxed) != 0
    }

    /// Runs the work on one path. A failure is shown and counted.
    pub fn attempt<T>(&self, path: &Path, work: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.is_interrupted() {
            return None;
        }
        work().inspect_err(|error| self.fail(format_args!("{}: {error:#}", shown(path)))).ok()
    }

    pub fn fail(&self, message: impl Display) {
        if !self.is_interrupted() {
            self.count_failure();
            self.bar.suspend(|| warn(message));
        }
    }

    pub fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn failures(&self) -> usize {
        self.failures.load(Relaxed)
    }

    /// Prints a line of the result.
    pub fn say(&self, line: impl Display) {
        match self.bar.suspend(|| writeln!(io::stdout(), "{line}")) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => self.fail(format_args!("cannot print: {error}")),
            _ => {}
        }
    }
}

/// A name on one line, in which no byte is lost or can command a terminal.
pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
