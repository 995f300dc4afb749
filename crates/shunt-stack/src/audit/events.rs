//! Which events are wanted, and how they are written.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use glob::Pattern;
use parking_lot::Mutex;
use serde_json::Value;
use shunt_vfs::{Caller, Errno};

/// Every operation that can be in the log.
pub const OPERATIONS: &[&str] = &[
    "lookup",
    "getattr",
    "access",
    "readlink",
    "chmod",
    "chown",
    "truncate",
    "utimens",
    "mkdir",
    "symlink",
    "mknod",
    "create",
    "link",
    "unlink",
    "rmdir",
    "rename",
    "open",
    "read",
    "write",
    "close",
    "fsync",
    "fallocate",
    "copy",
    "opendir",
    "readdir",
    "statfs",
    "getxattr",
    "listxattr",
    "setxattr",
    "removexattr",
];

/// An event is logged if it passes every field. An empty list of what to include includes all.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    /// One of the event's paths must match one of these; `*` also matches a slash.
    pub include: Vec<Pattern>,
    /// And that path none of these.
    pub exclude: Vec<Pattern>,
    /// From [`OPERATIONS`].
    pub operations: Vec<String>,
    /// Operations to leave out.
    pub excluded_operations: Vec<String>,
    /// The callers to log.
    pub uids: Vec<u32>,
    /// Only what succeeded, or only what failed.
    pub succeeded: Option<bool>,
}

impl AuditFilter {
    pub(super) fn wants(&self, operation: &str, caller: &Caller, succeeded: bool) -> bool {
        let listed = |list: &[String]| list.iter().any(|name| name == operation);
        (self.operations.is_empty() || listed(&self.operations))
            && !listed(&self.excluded_operations)
            && (self.uids.is_empty() || self.uids.contains(&caller.uid))
            && self.succeeded.is_none_or(|wanted| wanted == succeeded)
    }

    pub(super) fn wants_path(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let matched = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&text));
        (self.include.is_empty() || matched(&self.include)) && !matched(&self.exclude)
    }
}

/// One JSON object, with its fields in the order given.
pub(super) struct Event(String);

impl Event {
    pub(super) fn new(operation: &str) -> Self {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        Self(format!(r#"{{"time":"{time}","op":"{operation}""#))
    }

    pub(super) fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        let _ = write!(self.0, r#","{field}":{}"#, value.into());
        self
    }

    /// A name that is not UTF-8 also gets `FIELD_hex`, with its exact bytes.
    pub(super) fn with_name(self, field: &str, name: impl AsRef<OsStr>) -> Self {
        let name = name.as_ref();
        let event = self.with(field, name.to_string_lossy());
        if name.to_str().is_some() {
            return event;
        }
        let hex: String = name.as_encoded_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        event.with(&format!("{field}_hex"), hex)
    }

    pub(super) fn with_caller(self, caller: &Caller, program: &str) -> Self {
        self.with("uid", caller.uid).with("gid", caller.gid).with("pid", caller.pid).with("program", program)
    }

    pub(super) fn with_result(self, error: Option<Errno>) -> Self {
        let name = |error: Errno| format!("{:?}", nix::Error::from_raw(error.raw_os_error()));
        self.with("result", error.map_or_else(|| "ok".into(), name))
    }
}

/// The name of the caller's program, or nothing if it is gone.
pub(super) fn program_of(caller: &Caller) -> String {
    let mut name = [0; 64];
    let file = File::open(format!("/proc/{}/comm", caller.pid));
    let length = file.and_then(|mut file| std::io::Read::read(&mut file, &mut name)).unwrap_or(0);
    String::from_utf8_lossy(name[..length].trim_ascii_end()).into()
}

pub(super) struct Log {
    file: Mutex<File>,
    failing: AtomicBool,
}

impl Log {
    pub(super) fn new(file: File) -> Self {
        Self { file: Mutex::new(file), failing: AtomicBool::new(false) }
    }

    /// Unbuffered and before the caller has its answer, so that a killed daemon has hidden nothing.
    pub(super) fn write(&self, Event(mut line): Event) {
        line.push_str("}\n");
        let outcome = self.file.lock().write_all(line.as_bytes());
        let was_failing = self.failing.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (outcome, was_failing) {
            tracing::error!("the audit log is losing events: {error}");
        }
    }
}
