//! The `-o` options that every mount takes.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;

use shunt_vfs::CacheMode;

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
        }
    }
}

impl MountOptions {
    /// Reads a comma-separated list, in which a backslash protects the next character. Also
    /// returns the options that are not common to all mounts, for the caller to use or refuse.
    pub fn parse(list: impl AsRef<OsStr>) -> Result<(Self, Vec<RawOption>), OptionError> {
        let mut options = Self::default();
        let mut others = Vec::new();
        for option in split(list.as_ref()) {
            if !options.apply(&option)? {
                others.push(option);
            }
        }
        Ok((options, others))
    }

    fn apply(&mut self, option: &RawOption) -> Result<bool, OptionError> {
        match option.name.as_str() {
            "ro" => self.read_only = option.flag()?,
            "rw" => self.read_only = !option.flag()?,
            "allow_other" => self.allow_other = option.flag()?,
            "direct_io" => self.direct_io = option.flag()?,
            "nopassthrough" => self.passthrough = !option.flag()?,
            "suid" => self.suid = option.flag()?,
            "nosuid" => self.suid = !option.flag()?,
            "dev" => self.devices = option.flag()?,
            "nodev" => self.devices = !option.flag()?,
            "exec" => self.exec = option.flag()?,
            "noexec" => self.exec = !option.flag()?,
            "atime" | "relatime" => self.atime = option.flag()?,
            "noatime" => self.atime = !option.flag()?,
            // These only name what is always so.
            "defaults" | "default_permissions" | "async" => _ = option.flag()?,
            "fsname" => self.source = option.text()?.into(),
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

fn split(list: &OsStr) -> Vec<RawOption> {
    let mut items = vec![Vec::new()];
    let mut bytes = list.as_encoded_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        let last = items.len() - 1;
        match byte {
            b',' => items.push(Vec::new()),
            b'\\' => items[last].push(bytes.next().unwrap_or(byte)),
            _ => items[last].push(byte),
        }
    }
    items.retain(|item| !item.is_empty());
    let option = |item: Vec<u8>| {
        let mut parts = item.splitn(2, |&byte| byte == b'=');
        RawOption {
            name: String::from_utf8_lossy(parts.next().unwrap_or_default()).into(),
            value: parts.next().map(|value| OsString::from_vec(value.into())),
        }
    };
    items.into_iter().map(option).collect()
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
