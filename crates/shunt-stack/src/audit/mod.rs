//! A mirror that writes down who did what to which path, as LoggedFS does.

mod events;
mod filter;
mod log;
mod loggedfs;
mod operations;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use shunt_vfs::*;

pub use events::OPERATIONS;
use events::{Detail, Event, Json, program_of};
pub use filter::AuditFilter;
pub use log::AuditLog;
use log::Log;
pub use loggedfs::LoggedFs;

use crate::mirror::Place;
use crate::{Mirror, MirrorFile};

/// Which reads and writes an [`Audit`] sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transfers {
    /// Each one.
    #[default]
    All,
    /// Each write, and the first read of each page after an open, as LoggedFS does.
    Uncached,
    /// None: the kernel does them by itself.
    None,
}

/// What a line looks like.
#[derive(Clone, Debug, Default)]
pub enum AuditFormat {
    /// An object of JSON. The first line says what the log cannot see.
    #[default]
    Json,
    /// LoggedFS's sentences.
    LoggedFs(LoggedFs),
}

/// How an [`Audit`] sees, and what it keeps.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct AuditOptions {
    pub filter: AuditFilter,
    pub transfers: Transfers,
    pub format: AuditFormat,
    /// The lower file system checks permissions instead of the kernel, so that refusals are seen.
    /// It takes effect with [`CacheMode::None`], and where the mirror can act as every caller.
    pub refusals: bool,
    /// If the log cannot be written, operations go on unlogged rather than fail with `EIO`.
    pub goes_on_without_log: bool,
}

/// A [`Mirror`] that logs each operation.
pub struct Audit {
    mirror: Mirror,
    options: AuditOptions,
    log: Log,
    /// Whether a line starts with its time, where the format leaves that open.
    stamps: bool,
}

/// An open file of an [`Audit`]. It remembers its opener, since a release comes from nobody.
pub struct AuditFile {
    lower: MirrorFile,
    opener: Caller<'static>,
    program: OsString,
    opened_as: Option<Place>,
    /// Were reading the log logged, it would never reach the end.
    is_the_log: bool,
}

/// An inode, or a name in it.
type Subject<'a> = (Ino, Option<&'a OsStr>);

/// An operation that may be about to be done.
struct Pending<'a> {
    audit: &'a Audit,
    operation: &'a str,
    caller: &'a Caller<'a>,
    /// None if it is not to be logged, whatever its outcome.
    paths: Option<Vec<PathBuf>>,
    program: Option<&'a OsStr>,
}

/// Of a file's hard links, against the filters.
const NAMES_TRIED: usize = 8;

#[rustfmt::skip]
const CHANGES: &[&str] = &[
    "chmod", "chown", "truncate", "utimens", "mkdir", "symlink", "mknod", "create", "link", "unlink", "rmdir", "rename",
    "write", "fallocate", "copy", "setxattr", "removexattr",
];

impl Audit {
    /// Logs what happens in `mirror` to the log that `open_log` gives. Fails if the filter can never match.
    pub fn new(
        mirror: Mirror,
        mut options: AuditOptions,
        open_log: impl FnOnce() -> io::Result<AuditLog>,
    ) -> io::Result<Self> {
        let lower = mirror.options();
        options.refusals &= lower.cache == CacheMode::None && (!lower.allow_other || mirror.can_act_as_others());
        let unseen = |operation: &str| match operation {
            "read" | "write" if options.transfers == Transfers::None => Some("`fast` leaves it to the kernel"),
            "access" if !options.refusals => Some("the kernel answers it without `complete`"),
            _ if lower.read_only && CHANGES.contains(&operation) => Some("the kernel refuses it under `ro`"),
            _ => None,
        };
        options.filter.check(unseen).map_err(io::Error::other)?;
        // The mount may cover /etc, and a line that waited for its time zone would wait for itself.
        loggedfs::local_time(0);
        let log = Log::new(open_log()?, options.goes_on_without_log);
        Ok(Self { mirror, options, stamps: !log.has_own_stamps(), log })
    }

    /// Each fast path that is on: the events that it hides, and the option that turns it off.
    fn blind_spots(&self) -> serde_json::Value {
        let (transfers, is_cached) = (self.options.transfers, self.mirror.options().cache != CacheMode::None);
        let spots = [
            (transfers == Transfers::None, "passthrough and the page cache", &["read", "write"][..], "direct_io"),
            (transfers == Transfers::Uncached, "the page cache", &["read"], "direct_io"),
            (is_cached, "cached names and attributes", &["lookup", "getattr", "readlink", "readdir"], "cache=none"),
            (!self.options.refusals, "the kernel's permission check", &["access", "refusals"], "complete"),
        ];
        let spots = spots.into_iter().filter(|(on, ..)| *on);
        spots.map(|(_, by, events, off)| json!({"by": by, "events": events, "turn_off_with": off})).collect()
    }

    /// Logs the start of the mount, or its end. A failure is reported, and the line kept.
    fn announce(&self, starting: bool) {
        let _ = self.log.write(&match &self.options.format {
            AuditFormat::Json if starting => Json::new("mount").with("hidden", self.blind_spots()).end(),
            AuditFormat::Json => Json::new("unmount").end(),
            AuditFormat::LoggedFs(format) => format.notice(starting, self.stamps),
        });
    }

    fn program_of(&self, caller: &Caller) -> OsString {
        program_of(caller, if matches!(self.options.format, AuditFormat::Json) { "comm" } else { "cmdline" })
    }

    /// An operation on one path or two, as they are before it.
    fn pending<'a>(&'a self, operation: &'a str, caller: &'a Caller, subjects: &[Subject]) -> Pending<'a> {
        let filter = &self.options.filter;
        let path = |&(ino, name): &Subject| {
            let mut path = self.mirror.path(ino);
            path.extend(name.filter(|name| *name != "."));
            let by_other_names = || {
                let others = self.mirror.first_places(ino, NAMES_TRIED).into_iter().skip(1);
                others.map(|place| self.mirror.path(place.parent).join(place.name())).find(|it| filter.wants_path(it))
            };
            // The kernel does not say which of a file's names a caller has used.
            (name.is_none() && !filter.wants_path(&path)).then(by_other_names).flatten().unwrap_or(path)
        };
        let is_wanted =
            filter.wants_operation(operation) && (filter.uids.is_empty() || filter.uids.contains(&caller.uid));
        let paths = is_wanted.then(|| subjects.iter().map(path).collect::<Vec<_>>());
        let paths = paths.filter(|paths| paths.iter().any(|path| filter.wants_path(path)));
        Pending { audit: self, operation, caller, paths, program: None }
    }

    /// Does `work` on one inode, and logs it.
    fn note<T>(
        &self,
        operation: &str,
        caller: &Caller,
        ino: Ino,
        detail: Detail,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.pending(operation, caller, &[(ino, None)]).run(work, |_| detail)
    }

    /// Logs the outcome of `work`, which counts a reference to the inode that `ino_of` finds in it.
    fn note_entry<T>(
        &self,
        pending: Pending,
        detail: Detail,
        ino_of: fn(&T) -> Ino,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        pending.check()?;
        let outcome = work();
        if let Err(error) = pending.log(detail, outcome.as_ref().err().copied()) {
            outcome.iter().for_each(|made| self.mirror.forget(ino_of(made), 1));
            return Err(error);
        }
        outcome
    }

    fn wrap(&self, caller: &Caller, ino: Ino, opened: Opened<MirrorFile>) -> Opened<AuditFile> {
        let (program, opened_as) = (self.program_of(caller), self.mirror.first_places(ino, 1).pop());
        let is_the_log = self.log.is(&opened.handle);
        let opened = opened.map(|lower| AuditFile { lower, opener: caller.detached(), program, opened_as, is_the_log });
        let transfers = self.options.transfers;
        Opened {
            direct_io: transfers == Transfers::All,
            keep_cache: opened.keep_cache && transfers == Transfers::None,
            ..opened
        }
    }

    /// A lookup with the checks that the kernel has been told to skip.
    fn checked_lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        if name != "." {
            self.mirror.access(caller, parent, Access::EXEC_OK)?;
        }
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

/// A file with several names is looked up at each use, which shows the name that is meant.
fn unless_linked(entry: Entry) -> Entry {
    let is_linked = entry.attr.nlink > 1 && entry.attr.kind != FileKind::Directory;
    Entry { ttl: is_linked.then_some(Duration::ZERO).or(entry.ttl), ..entry }
}

impl Pending<'_> {
    /// Fails if it is to be logged and could not be.
    fn check(&self) -> Result<()> {
        if self.paths.is_some() { self.audit.log.check() } else { Ok(()) }
    }

    fn log(&self, detail: Detail, error: Option<Errno>) -> Result<()> {
        let Audit { options, log, stamps, .. } = self.audit;
        let Some(paths) =
            self.paths.as_ref().filter(|_| options.filter.succeeded.is_none_or(|wanted| wanted == error.is_none()))
        else {
            return Ok(());
        };
        let event = Event { operation: self.operation, paths, detail, caller: self.caller, error };
        let program = || self.program.map_or_else(|| self.audit.program_of(self.caller), OsStr::to_owned);
        log.write(&match &options.format {
            AuditFormat::Json => event.to_json(&program()),
            AuditFormat::LoggedFs(format) => format.lines(&event, *stamps, program),
        })
    }

    fn run<'d, T>(self, work: impl FnOnce() -> Result<T>, detail: impl FnOnce(&Result<T>) -> Detail<'d>) -> Result<T> {
        self.check()?;
        let outcome = work();
        self.log(detail(&outcome), outcome.as_ref().err().copied()).and(outcome)
    }
}
