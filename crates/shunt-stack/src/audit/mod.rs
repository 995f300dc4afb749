//! A mirror that writes down who did what to which path, as LoggedFS does.

mod events;
mod operations;

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;

use serde_json::json;
use shunt_vfs::*;

pub use events::{AuditFilter, OPERATIONS};
use events::{Event, Log, program_of};

use crate::{Mirror, MirrorFile};

/// How an [`Audit`] sees, and what it keeps.
#[derive(Clone, Debug, Default)]
pub struct AuditOptions {
    /// What to keep.
    pub filter: AuditFilter,
    /// Every read and write comes to the daemon, rather than to a backing file or the page cache.
    pub direct_io: bool,
    /// The lower file system checks permissions instead of the kernel, so that refusals are seen.
    /// It takes effect with [`CacheMode::None`], and where the mirror can act as every caller.
    pub refusals: bool,
}

/// A [`Mirror`] that logs each operation as a line of JSON. The first line says what it cannot see.
pub struct Audit {
    mirror: Mirror,
    options: AuditOptions,
    log: Log,
}

/// An open file of an [`Audit`]. It remembers its opener, since a release comes from nobody.
pub struct AuditFile {
    lower: MirrorFile,
    opener: Caller<'static>,
    program: String,
}

/// An inode, or a name in it.
type Subject<'a> = (Ino, Option<&'a OsStr>);

impl Audit {
    /// Logs what happens in `mirror` to `log`.
    pub fn new(mirror: Mirror, mut options: AuditOptions, log: File) -> Self {
        let lower = mirror.options();
        options.refusals &= lower.cache == CacheMode::None && (!lower.allow_other || mirror.can_act_as_others());
        Self { mirror, options, log: Log::new(log) }
    }

    /// Each fast path that is on: the events that it hides, and the option that turns it off.
    fn blind_spots(&self) -> serde_json::Value {
        let spots = [
            (!self.options.direct_io, "passthrough and the page cache", &["read", "write"][..], "direct_io"),
            (
                self.mirror.options().cache != CacheMode::None,
                "cached names and attributes",
                &["lookup", "getattr", "readlink", "readdir"],
                "cache=none",
            ),
            (!self.options.refusals, "the kernel's permission check", &["access", "refusals"], "complete"),
        ];
        let spots = spots.into_iter().filter(|(on, ..)| *on);
        spots.map(|(_, by, events, off)| json!({"by": by, "events": events, "turn_off_with": off})).collect()
    }

    fn path(&self, (ino, name): Subject) -> PathBuf {
        let mut path = self.mirror.path(ino);
        path.extend(name);
        path
    }

    /// Logs `outcome` of an operation on one path or two, and hands it back.
    fn record<T>(
        &self,
        operation: &str,
        caller: &Caller,
        subjects: &[Subject],
        outcome: Result<T>,
        details: impl FnOnce(Event) -> Event,
    ) -> Result<T> {
        self.record_as(operation, caller, || program_of(caller), subjects, outcome, details)
    }

    fn record_as<T>(
        &self,
        operation: &str,
        caller: &Caller,
        program: impl FnOnce() -> String,
        subjects: &[Subject],
        outcome: Result<T>,
        details: impl FnOnce(Event) -> Event,
    ) -> Result<T> {
        let filter = &self.options.filter;
        if !filter.wants(operation, caller, outcome.is_ok()) {
            return outcome;
        }
        let paths: Vec<_> = subjects.iter().map(|subject| self.path(*subject)).collect();
        if paths.iter().any(|path| filter.wants_path(path)) {
            let fields = ["path", "to"].into_iter().zip(&paths);
            let event = fields.fold(Event::new(operation), |event, (field, path)| event.with_name(field, path));
            let event = details(event).with_caller(caller, &program());
            self.log.write(event.with_result(outcome.as_ref().err().copied()));
        }
        outcome
    }

    fn note<T>(&self, operation: &str, caller: &Caller, ino: Ino, outcome: Result<T>) -> Result<T> {
        self.record(operation, caller, &[(ino, None)], outcome, |event| event)
    }

    fn note_xattr<T>(&self, operation: &str, caller: &Caller, ino: Ino, name: &OsStr, outcome: Result<T>) -> Result<T> {
        self.record(operation, caller, &[(ino, None)], outcome, |event| event.with_name("name", name))
    }

    fn note_transfer(
        &self,
        operation: &str,
        caller: &Caller,
        ino: Ino,
        offset: u64,
        outcome: Result<usize>,
    ) -> Result<usize> {
        self.record(operation, caller, &[(ino, None)], outcome, |event| {
            event.with("offset", offset).with("bytes", outcome.unwrap_or(0))
        })
    }

    fn wrap(&self, caller: &Caller, opened: Opened<MirrorFile>) -> Opened<AuditFile> {
        let opener = Caller::new(caller.uid, caller.gid, caller.pid);
        let opened = opened.map(|lower| AuditFile { lower, opener, program: program_of(caller) });
        Opened { direct_io: self.options.direct_io, ..opened }
    }

    /// A lookup with the checks that the kernel has been told to skip.
    fn checked_lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.mirror.access(caller, parent, Access::EXEC_OK)?;
        let entry = self.mirror.lookup(caller, parent, name)?;
        // The kernel opens FIFOs, sockets and devices without a word to us.
        let special = !matches!(entry.attr.kind, FileKind::File | FileKind::Directory | FileKind::Symlink);
        if special && self.mirror.options().allow_other {
            let allowed = self.mirror.access(caller, entry.attr.ino, Access::READ_OK | Access::WRITE_OK);
            allowed.inspect_err(|_| self.mirror.forget(entry.attr.ino, 1))?;
        }
        Ok(entry)
    }
}
