//! LoggedFS's lines, and its file of rules.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use nix::unistd::{Gid, Group, Uid, User};
use shunt_vfs::{Caller, FileKind, OFlags};

use super::events::{Detail, Event};

/// What a rule's `action` is matched against.
#[rustfmt::skip]
const ACTIONS: &[&str] = &[
    "getattr", "access", "readlink", "readdir", "mknod", "mkfifo", "mkdir", "unlink", "rmdir", "symlink", "rename", "link",
    "chmod", "chown", "truncate", "utimens", "open", "open-readonly", "open-writeonly", "open-readwrite", "read", "write",
    "statfs", "release", "fsync", "fallocate", "setxattr", "removexattr",
];
const RESULTS: [&str; 2] = ["SUCCESS", "FAILURE"];

/// How to log as LoggedFS does.
#[derive(Clone, Debug)]
pub struct LoggedFs {
    mountpoint: PathBuf,
    is_enabled: bool,
    names_programs: bool,
    includes: Vec<Rule>,
    excludes: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    path: Regex,
    uid: Option<u32>,
    actions: Vec<&'static str>,
    results: Vec<&'static str>,
}

impl Rule {
    fn read(element: roxmltree::Node) -> Result<Self, String> {
        check_attributes(element, &["extension", "uid", "action", "retname"])?;
        element.attributes().try_for_each(|attribute| crate::require_utf8(attribute.value()))?;
        let text = |name| element.attribute(name).unwrap_or_default();
        let pattern = |name| over_bytes(text(name)).map_err(|error| format!("{name}=\"{}\": {error}", text(name)));
        let among = |name, words: &[&'static str]| {
            let pattern = pattern(name)?;
            let matching: Vec<_> =
                words.iter().copied().filter(|word| pattern.is_match(word).unwrap_or(false)).collect();
            let complaint = || format!("{name}=\"{}\" can never match: it is one of {}", text(name), words.join(", "));
            Some(matching).filter(|matching| !matching.is_empty()).ok_or_else(complaint)
        };
        let uid = match text("uid").trim() {
            "" | "*" | ".*" | "-1" => None,
            name => Some(crate::user_id(name).ok_or(format!("uid=\"{name}\": expected * or a user"))?),
        };
        if text("extension")
            .strip_prefix('^')
            .is_some_and(|rest| rest.starts_with(char::is_alphanumeric) && !rest.contains('|'))
        {
            return Err(format!("extension=\"{}\" can never match: paths are absolute", text("extension")));
        }
        Ok(Self {
            path: pattern("extension")?,
            uid,
            actions: among("action", ACTIONS)?,
            results: among("retname", &RESULTS)?,
        })
    }

    /// None if the path is too much for the pattern.
    fn matches(&self, path: &[u8], uid: u32, action: &str, result: &str) -> Option<bool> {
        let applies = self.uid.is_none_or(|wanted| wanted == uid)
            && self.actions.contains(&action)
            && self.results.contains(&result);
        if applies { self.path.is_match(path).ok() } else { Some(false) }
    }
}

/// LoggedFS's patterns know no UTF-8: `.` is one byte, and `\w` an ASCII letter or digit.
fn over_bytes(pattern: &str) -> fancy_regex::Result<Regex> {
    let spell = |byte: u8| if byte.is_ascii() { char::from(byte).into() } else { format!("\\x{byte:02x}") };
    RegexBuilder::new(&pattern.bytes().map(spell).collect::<String>()).bytes_mode(BytesMode::Ascii).build()
}

fn check_attributes(element: roxmltree::Node, known: &[&str]) -> Result<(), String> {
    let unknown = element.attributes().find(|attribute| !known.contains(&attribute.name()));
    unknown.map_or(Ok(()), |attribute| Err(format!("unknown attribute `{}`", attribute.name())))
}

/// Text on one line, whatever the name.
fn escaped(name: &OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// The first call reads the time zone from /etc.
#[allow(unsafe_code)]
pub(super) fn local_time(seconds: u64) -> libc::tm {
    // SAFETY: all zeros are a valid `tm`, and both pointers are good for the call.
    unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(seconds as libc::time_t), &raw mut time);
        time
    }
}

/// The time, the level and LoggedFS's name for its logger.
fn stamp(level: &str) -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = local_time(now.as_secs());
    let (year, month, milliseconds) = (tm_year + 1900, tm_mon + 1, now.subsec_millis());
    format!("{year}-{month:02}-{tm_mday:02} {tm_hour:02}:{tm_min:02}:{tm_sec:02},{milliseconds:03} {level} [default] ")
}

fn opening(flags: OFlags, path: &str) -> (&'static str, String) {
    match flags & OFlags::ACCMODE {
        OFlags::WRONLY => ("open-writeonly", format!("open writeonly {path}")),
        OFlags::RDWR => ("open-readwrite", format!("open readwrite {path}")),
        _ => ("open", format!("open {path}")),
    }
}

fn making(kind: FileKind, perm: u16, path: &str) -> (&'static str, String) {
    let mode = kind.mode_bits() | u32::from(perm);
    match kind {
        FileKind::Directory => ("mkdir", format!("mkdir {path} {perm:o}")),
        FileKind::File => ("mknod", format!("mknod {path} {mode:o} S_IFREG (normal file creation)")),
        FileKind::Fifo => ("mkfifo", format!("mkfifo {path} {mode:o} S_IFFIFO (fifo creation)")),
        FileKind::CharDevice => ("mknod", format!("mknod {path} {mode:o} (character device creation)")),
        _ => ("mknod", format!("mknod {path} {mode:o}")),
    }
}

/// Each action that LoggedFS has for an event, and its words.
fn messages<'a>(event: &Event<'a>, path: &str, to: &str) -> Vec<(&'a str, String)> {
    let (operation, succeeded) = (event.operation, event.error.is_none());
    let plain = |action| (action, format!("{action} {path}"));
    let (first, second) = match (operation, event.detail) {
        ("getxattr" | "listxattr", _) => return Vec::new(),
        ("opendir", _) if succeeded => return Vec::new(),
        ("opendir", _) => (plain("readdir"), None),
        ("lookup", _) => (plain("getattr"), None),
        ("close", _) => (plain("release"), None),
        ("rename", _) => ((operation, format!("rename {path} to {to}")), None),
        ("link", _) => ((operation, format!("hard link from {to} to {path}")), None),
        ("chmod", Detail::Mode(kind, perm)) => {
            ((operation, format!("chmod {path} to {:o}", kind.mode_bits() | u32::from(perm))), None)
        }
        (_, Detail::Mode(kind, perm)) => (making(kind, perm, path), None),
        (_, Detail::Created(perm, flags)) => (making(FileKind::File, perm, path), Some(opening(flags, path))),
        (_, Detail::Opened(flags) | Detail::Unnamed(flags)) => (opening(flags, path), None),
        (_, Detail::Target(target)) => ((operation, format!("symlink from {path} to {}", escaped(target))), None),
        (_, Detail::Size(size)) => ((operation, format!("truncate {path} to {size} bytes")), None),
        (_, Detail::Owner(uid, gid)) => {
            let user = uid.and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
            let names = user.zip(gid.and_then(|gid| Group::from_gid(Gid::from_raw(gid)).ok()?));
            let names = names.map(|(user, group)| format!(" {}:{}", user.name, group.name)).unwrap_or_default();
            let number = |id: Option<u32>| id.map_or(-1, i64::from);
            ((operation, format!("chown {path} to {}:{}{names}", number(uid), number(gid))), None)
        }
        (_, Detail::Transfer { offset, asked, done }) => {
            let (past, way) = if operation == "read" { ("read", "from") } else { ("written", "to") };
            let place = format!("{way} {path} at offset {offset}");
            (
                (operation, format!("{operation} {asked} bytes {place}")),
                Some((operation, format!("{done} bytes {past} {place}"))),
            )
        }
        _ => (plain(operation), None),
    };
    [first].into_iter().chain(second.filter(|_| succeeded)).collect()
}

impl LoggedFs {
    /// Logs everything, by its path under `mountpoint`.
    pub fn new(mountpoint: &Path) -> Self {
        Self {
            mountpoint: mountpoint.into(),
            is_enabled: true,
            names_programs: true,
            includes: Vec::new(),
            excludes: Vec::new(),
        }
    }

    /// Takes the settings of an XML file. An error names the line.
    pub fn configure(&mut self, xml: &str) -> Result<(), String> {
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(xml, options).map_err(|error| error.to_string())?;
        for element in document.descendants().filter(roxmltree::Node::is_element) {
            let line = || document.text_pos_at(element.range().start).row;
            self.take(element).map_err(|complaint| format!("line {}: {complaint}", line()))?;
        }
        if self.includes.is_empty() && !self.excludes.is_empty() {
            tracing::warn!("as in LoggedFS, rules to exclude have no effect without a rule to include");
        }
        Ok(())
    }

    fn take(&mut self, element: roxmltree::Node) -> Result<(), String> {
        let switch = |name| match element.attribute(name) {
            None | Some("true") => Ok(true),
            Some("false") => Ok(false),
            Some(other) => Err(format!("{name}=\"{other}\": expected true or false")),
        };
        match element.tag_name().name() {
            "loggedFS" => {
                check_attributes(element, &["logEnabled", "printProcessName"])?;
                (self.is_enabled, self.names_programs) = (switch("logEnabled")?, switch("printProcessName")?);
            }
            "include" => self.includes.push(Rule::read(element)?),
            "exclude" => self.excludes.push(Rule::read(element)?),
            "includes" | "excludes" => {}
            other => return Err(format!("unknown element <{other}>")),
        }
        Ok(())
    }

    fn wants(&self, path: &[u8], uid: u32, action: &str, result: &str) -> bool {
        // In doubt, the event is logged.
        let any = |rules: &[Rule], in_doubt| {
            rules.iter().any(|rule| rule.matches(path, uid, action, result).unwrap_or(in_doubt))
        };
        self.is_enabled && (self.includes.is_empty() || (any(&self.includes, true) && !any(&self.excludes, false)))
    }

    pub(super) fn lines(&self, event: &Event, stamped: bool, program: impl Fn() -> std::ffi::OsString) -> String {
        let top = self.mountpoint.as_os_str().as_bytes();
        let top = top.strip_suffix(b"/").unwrap_or(top);
        let whole = |index| event.paths.get(index).map(|path: &PathBuf| [top, path.as_os_str().as_bytes()].concat());
        let paths = [0, 1].map(|index| whole(index).unwrap_or_default());
        let [path, to] = paths.each_ref().map(|path| escaped(OsStr::from_bytes(path)));
        let (subject, Caller { uid, pid, .. }) = (&paths[usize::from(event.operation == "link")], *event.caller);
        let (result, level) = if event.error.is_none() { (RESULTS[0], "INFO") } else { (RESULTS[1], "ERROR") };
        let (mut lines, mut name) = (String::new(), None);
        for (_, words) in
            messages(event, &path, &to).iter().filter(|(action, _)| self.wants(subject, uid, action, result))
        {
            let name =
                name.get_or_insert_with(|| if self.names_programs { escaped(&program()) } else { String::new() });
            let start = if stamped { stamp(level) } else { String::new() };
            let _ = writeln!(lines, "{start}{words} {{{result}}} [ pid = {pid} {name} uid = {uid} ]");
        }
        lines
    }

    /// The line for the start of the mount, or for its end.
    pub(super) fn notice(&self, starting: bool, stamped: bool) -> String {
        let words =
            if starting { format!("starting at {}", escaped(self.mountpoint.as_os_str())) } else { "closing".into() };
        format!("{}LoggedFS {words}.\n", if stamped { stamp("INFO") } else { String::new() })
    }
}
