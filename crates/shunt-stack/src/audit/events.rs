//! What happened, and its line of JSON.

use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::{Value, json};
use shunt_vfs::{Caller, Errno, FileKind, OFlags, SetTime};

/// Every operation that can be in the log.
#[rustfmt::skip]
pub const OPERATIONS: &[&str] = &[
    "lookup", "getattr", "access", "readlink", "chmod", "chown", "truncate", "utimens", "mkdir", "symlink", "mknod",
    "create", "link", "unlink", "rmdir", "rename", "open", "read", "write", "close", "fsync", "fallocate", "copy",
    "opendir", "readdir", "statfs", "getxattr", "listxattr", "setxattr", "removexattr",
];

pub(super) struct Event<'a> {
    pub(super) operation: &'a str,
    /// From the mount's root: what it is about, and for a link, a rename or a copy where that goes.
    pub(super) paths: &'a [PathBuf],
    pub(super) detail: Detail<'a>,
    pub(super) caller: &'a Caller<'a>,
    pub(super) error: Option<Errno>,
}

#[derive(Clone, Copy)]
pub(super) enum Detail<'a> {
    None,
    Mode(FileKind, u16),
    Owner(Option<u32>, Option<u32>),
    Size(u64),
    Times(Option<SetTime>, Option<SetTime>),
    Target(&'a OsStr),
    Created(u16, OFlags),
    Unnamed(OFlags),
    Opened(OFlags),
    Exchange,
    Transfer { offset: u64, asked: usize, done: usize },
    Allocated { offset: u64, length: u64 },
    Copied(usize),
    Attribute(&'a OsStr),
}

/// The first word of a file about the caller in /proc, or nothing if it is gone.
pub(super) fn program_of(caller: &Caller, file: &str) -> OsString {
    let mut text = [0; 256];
    let opened = File::open(format!("/proc/{}/{file}", caller.pid));
    let length = opened.and_then(|mut file| file.read(&mut text)).unwrap_or(0);
    let word = text[..length].split(|byte| *byte == 0).next().unwrap_or_default();
    std::os::unix::ffi::OsStringExt::from_vec(word.trim_ascii_end().into())
}

fn flag_names(flags: OFlags) -> Vec<&'static str> {
    let known = [
        (!flags.contains(OFlags::WRONLY), "read"),
        (flags.intersects(OFlags::WRONLY | OFlags::RDWR), "write"),
        (flags.contains(OFlags::APPEND), "append"),
        (flags.contains(OFlags::TRUNC), "truncate"),
        (flags.contains(crate::mirror::FOR_EXEC), "exec"),
    ];
    known.into_iter().filter_map(|(set, name)| set.then_some(name)).collect()
}

fn time_value(time: Option<SetTime>) -> Value {
    match time {
        None => json!(null),
        Some(SetTime::Now) => json!("now"),
        Some(SetTime::At(time)) => match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => json!(after.as_secs_f64()),
            Err(before) => json!(-before.duration().as_secs_f64()),
        },
    }
}

impl Event<'_> {
    pub(super) fn to_json(&self, program: &OsStr) -> String {
        let fields = ["path", "to"].into_iter().zip(self.paths);
        let line =
            fields.fold(Json::new(self.operation), |line, (field, path)| line.with_name(field, path.as_os_str()));
        let octal = |perm: u16| format!("{perm:04o}");
        let line = match self.detail {
            Detail::None => line,
            Detail::Mode(_, perm) => line.with("mode", octal(perm)),
            Detail::Owner(uid, gid) => line.with("owner", uid).with("group", gid),
            Detail::Size(size) => line.with("size", size),
            Detail::Times(atime, mtime) => line.with("atime", time_value(atime)).with("mtime", time_value(mtime)),
            Detail::Target(target) => line.with_name("target", target),
            Detail::Created(perm, flags) => line.with("mode", octal(perm)).with("flags", flag_names(flags)),
            Detail::Unnamed(_) => line.with("unnamed", true),
            Detail::Opened(flags) => line.with("flags", flag_names(flags)),
            Detail::Exchange => line.with("exchange", true),
            Detail::Transfer { offset, done, .. } => line.with("offset", offset).with("bytes", done),
            Detail::Allocated { offset, length } => line.with("offset", offset).with("bytes", length),
            Detail::Copied(done) => line.with("bytes", done),
            Detail::Attribute(name) => line.with_name("name", name),
        };
        let name = |error: Errno| format!("{:?}", nix::Error::from_raw(error.raw_os_error()));
        let Caller { uid, gid, pid, .. } = *self.caller;
        let line = line.with("uid", uid).with("gid", gid).with("pid", pid).with("program", program.to_string_lossy());
        line.with("result", self.error.map_or_else(|| "ok".into(), name)).end()
    }
}

/// One JSON object, with its fields in the order given.
pub(super) struct Json(String);

impl Json {
    pub(super) fn new(operation: &str) -> Self {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        Self(format!(r#"{{"time":"{time}","op":"{operation}""#))
    }

    pub(super) fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        let _ = write!(self.0, r#","{field}":{}"#, value.into());
        self
    }

    /// A name that is not UTF-8 also gets `FIELD_hex`, with its exact bytes.
    fn with_name(self, field: &str, name: &OsStr) -> Self {
        let line = self.with(field, name.to_string_lossy());
        if name.to_str().is_some() {
            return line;
        }
        let hex: String = name.as_encoded_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        line.with(&format!("{field}_hex"), hex)
    }

    pub(super) fn end(self) -> String {
        self.0 + "}\n"
    }
}
