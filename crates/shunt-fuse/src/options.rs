//! The `-o` options that every mount takes.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;
use std::time::Duration;

use rustix::mount::MountFlags;
use shunt_vfs::{CacheMode, FOREVER};

/// The words that set and clear each of the kernel's flags.
pub(crate) const KERNEL_FLAGS: &[(&str, &str, MountFlags)] = &[
    ("ro", "rw", MountFlags::RDONLY),
    ("nosuid", "suid", MountFlags::NOSUID),
    ("nodev", "dev", MountFlags::NODEV),
    ("noexec", "exec", MountFlags::NOEXEC),
    ("noatime", "atime", MountFlags::NOATIME),
    ("sync", "async", MountFlags::SYNCHRONOUS),
    ("dirsync", "nodirsync", MountFlags::DIRSYNC),
    ("nodiratime", "diratime", MountFlags::NODIRATIME),
    ("strictatime", "nostrictatime", MountFlags::STRICTATIME),
    ("lazytime", "nolazytime", MountFlags::LAZYTIME),
    ("nosymfollow", "symfollow", MountFlags::NOSYMFOLLOW),
];

/// They name what is always so, or what the kernel no longer does for FUSE.
const WITHOUT_EFFECT: &[&str] = &[
    "defaults",
    "default_permissions",
    "nonempty",
    "norelatime",
    "iversion",
    "noiversion",
    "mand",
    "nomand",
    "silent",
    "loud",
    "seclabel",
    "user_xattr",
    "nobootwait",
];

/// How to mount.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MountOptions {
    /// `ro`: the kernel refuses every change.
    pub read_only: bool,
    /// `allow_other`: users other than the one who mounts may enter.
    pub allow_other: bool,
    /// `direct_io`: every read and write reaches the file system, past the page cache and any
    /// backing file.
    pub direct_io: bool,
    /// `cache=`: for the file system to build its policy from.
    pub cache: CacheMode,
    /// Cleared by `nopassthrough`: the kernel is given backing files.
    pub passthrough: bool,
    /// `suid`: set-id bits take effect. Only root can have it.
    pub suid: bool,
    /// `dev`: device files can be opened. Only root can have it.
    pub devices: bool,
    /// Cleared by `noexec`: programs can be run.
    pub exec: bool,
    /// Cleared by `noatime`: reading may change access times.
    pub atime: bool,
    /// `workers=`: how many operations can be in the file system at once.
    pub workers: usize,
    /// `fsname=`: the source that the mount table shows.
    pub source: String,
    /// `subtype=`: the mount table shows the type as `fuse.SUBTYPE`.
    pub subtype: String,
    /// `allow_root`: root may enter too.
    pub allow_root: bool,
    /// `auto_unmount`: `fusermount3` stays, and unmounts if this process dies.
    pub auto_unmount: bool,
    /// `sync`: a write is durable when it returns, and so is a change to a directory.
    pub sync: bool,
    /// `dirsync`: a change to a directory is durable when it returns.
    pub dir_sync: bool,
    /// Quick requests are answered on their caller's processor, by threads that are pinned there and
    /// yield to every other. Needs `CAP_SYS_NICE`. Set it only for a file system whose operations
    /// start no thread or process, which would inherit both.
    pub escorts: bool,
    /// The kernel's flags that have no field above.
    other_flags: MountFlags,
    /// SELinux's options, which go to the kernel as they are.
    pub(crate) labels: Vec<String>,
}

impl Default for MountOptions {
    fn default() -> Self {
        Self {
            read_only: false,
            allow_other: false,
            direct_io: false,
            cache: CacheMode::Auto,
            passthrough: true,
            suid: false,
            devices: false,
            exec: true,
            atime: true,
            // 128 callers, and the releases and read-ahead that come with them.
            workers: 144,
            source: "shunt".into(),
            subtype: "shunt".into(),
            allow_root: false,
            auto_unmount: false,
            sync: false,
            dir_sync: false,
            escorts: false,
            other_flags: MountFlags::empty(),
            labels: Vec::new(),
        }
    }
}

impl MountOptions {
    /// Reads a comma-separated list, in which a backslash protects the next character. Also
    /// returns the options that are not common to all mounts, for the caller to use or refuse.
    pub fn parse(list: impl AsRef<OsStr>) -> Result<(Self, Vec<RawOption>), OptionError> {
        Self::from_list(RawOption::split(list.as_ref()))
    }

    /// The same for options that are apart already.
    pub fn from_list(list: Vec<RawOption>) -> Result<(Self, Vec<RawOption>), OptionError> {
        let mut options = Self::default();
        let mut others = Vec::new();
        for option in list {
            if !options.apply(&option)? {
                others.push(option);
            }
        }
        Ok((options, others))
    }

    pub(crate) fn kernel_flags(&self) -> MountFlags {
        let fields = [
            (MountFlags::RDONLY, self.read_only),
            (MountFlags::NOSUID, !self.suid),
            (MountFlags::NODEV, !self.devices),
            (MountFlags::NOEXEC, !self.exec),
            (MountFlags::NOATIME, !self.atime),
            (MountFlags::SYNCHRONOUS, self.sync),
            (MountFlags::DIRSYNC, self.dir_sync),
        ];
        fields.into_iter().filter(|(_, set)| *set).fold(self.other_flags, |all, (flag, _)| all | flag)
    }

    fn set_kernel_flag(&mut self, flag: MountFlags, set: bool) {
        match flag {
            MountFlags::RDONLY => self.read_only = set,
            MountFlags::NOSUID => self.suid = !set,
            MountFlags::NODEV => self.devices = !set,
            MountFlags::NOEXEC => self.exec = !set,
            MountFlags::NOATIME => self.atime = !set,
            MountFlags::SYNCHRONOUS => self.sync = set,
            MountFlags::DIRSYNC => self.dir_sync = set,
            _ => self.other_flags.set(flag, set),
        }
    }

    fn apply(&mut self, option: &RawOption) -> Result<bool, OptionError> {
        let name = option.name.as_str();
        if let Some((set, _, flag)) = KERNEL_FLAGS.iter().find(|(set, cleared, _)| [*set, *cleared].contains(&name)) {
            self.set_kernel_flag(*flag, name == *set);
            return option.flag();
        }
        match name {
            "allow_other" => self.allow_other = option.flag()?,
            "allow_root" => self.allow_root = option.flag()?,
            "auto_unmount" => self.auto_unmount = option.flag()?,
            "direct_io" => self.direct_io = option.flag()?,
            "nopassthrough" => self.passthrough = !option.flag()?,
            "relatime" => self.atime = option.flag()?,
            _ if WITHOUT_EFFECT.contains(&name) => _ = option.flag()?,
            "context" | "fscontext" | "defcontext" | "rootcontext" => {
                self.labels.push(format!("{name}=\"{}\"", option.text()?.replace('"', "")));
            }
            "fsname" => self.source = option.text()?.into(),
            "subtype" if option.text()?.contains([',', '\\']) => return Err(option.invalid("a word")),
            "subtype" => self.subtype = option.text()?.into(),
            "workers" => {
                let expected = "a number from 1 to 4096";
                self.workers = option.parsed(expected)?;
                if !(1..=4096).contains(&self.workers) {
                    return Err(option.invalid(expected));
                }
            }
            "cache" => {
                self.cache = match option.text()? {
                    "auto" => CacheMode::Auto,
                    "exclusive" => CacheMode::Exclusive,
                    "none" => CacheMode::None,
                    _ => return Err(option.invalid("auto, exclusive or none")),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// One `NAME` or `NAME=VALUE` of an option list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawOption {
    /// What comes before the first `=`.
    pub name: String,
    /// What comes after it.
    pub value: Option<OsString>,
}

impl RawOption {
    /// Reads `NAME` or `NAME=VALUE`.
    pub fn new(item: impl AsRef<OsStr>) -> Self {
        let mut parts = item.as_ref().as_encoded_bytes().splitn(2, |&byte| byte == b'=');
        Self {
            name: String::from_utf8_lossy(parts.next().unwrap_or_default()).into(),
            value: parts.next().map(|value| OsString::from_vec(value.into())),
        }
    }

    /// Reads a comma-separated list. A backslash protects the next character, and so do the quotes
    /// around an SELinux context.
    pub fn split(list: &OsStr) -> Vec<Self> {
        let mut items = vec![Vec::new()];
        let mut bytes = list.as_encoded_bytes().iter().copied();
        while let Some(byte) = bytes.next() {
            let last = items.len() - 1;
            match byte {
                b',' => items.push(Vec::new()),
                b'\\' => items[last].push(bytes.next().unwrap_or(byte)),
                b'"' if items[last].ends_with(b"context=") => {
                    items[last].extend(bytes.by_ref().take_while(|byte| *byte != b'"'));
                }
                _ => items[last].push(byte),
            }
        }
        items.into_iter().filter(|item| !item.is_empty()).map(|item| Self::new(OsString::from_vec(item))).collect()
    }

    /// True, for an option that takes no value and has none.
    pub fn flag(&self) -> Result<bool, OptionError> {
        match self.value {
            None => Ok(true),
            Some(_) => Err(OptionError(format!("option `{}` takes no value", self.name))),
        }
    }

    /// The value, which must be there.
    pub fn bytes(&self) -> Result<&OsStr, OptionError> {
        let value = self.value.as_deref().filter(|value| !value.is_empty());
        value.ok_or_else(|| OptionError(format!("option `{}` needs a value", self.name)))
    }

    /// The value, which must be text.
    pub fn text(&self) -> Result<&str, OptionError> {
        self.bytes()?.to_str().ok_or_else(|| self.invalid("UTF-8"))
    }

    /// The value as a `T`, which `expected` describes.
    pub fn parsed<T: FromStr>(&self, expected: &str) -> Result<T, OptionError> {
        self.text()?.parse().map_err(|_| self.invalid(expected))
    }

    /// The value as a time for which the kernel keeps something.
    pub fn lifetime(&self) -> Result<Duration, OptionError> {
        let expected = "a number of seconds";
        Ok(Duration::try_from_secs_f64(self.parsed(expected)?).map_err(|_| self.invalid(expected))?.min(FOREVER))
    }

    /// The error for a value that is not what `expected` describes.
    pub fn invalid(&self, expected: impl fmt::Display) -> OptionError {
        let value = self.value.as_deref().unwrap_or_default().display();
        OptionError(format!("option `{}={value}`: expected {expected}", self.name))
    }

    /// The error for an option that nobody knows.
    pub fn unsupported(&self) -> OptionError {
        OptionError(format!("option `{}` is not supported", self.name))
    }
}

/// An option that cannot be used. The message names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionError(String);

impl fmt::Display for OptionError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for OptionError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_options_are_taken_and_the_rest_returned() {
        let (options, rest) = MountOptions::parse(r"ro,,cache=none,log=a\,b=c,rw,noexec").unwrap();
        assert!(!options.read_only && !options.exec);
        assert_eq!(options.cache, CacheMode::None);
        assert_eq!(rest.len(), 1);
        assert_eq!((&*rest[0].name, rest[0].text()), ("log", Ok("a,b=c")));
    }

    #[test]
    fn errors_name_the_option() {
        for (list, message) in [
            ("cache=yes", "option `cache=yes`: expected auto, exclusive or none"),
            ("cache", "option `cache` needs a value"),
            ("ro=1", "option `ro` takes no value"),
            ("workers=0", "option `workers=0`: expected a number from 1 to 4096"),
        ] {
            assert_eq!(MountOptions::parse(list).unwrap_err().to_string(), message);
        }
    }
}
