//! The command lines of mergerfs, bindfs and LoggedFS, turned into orders with those tools' defaults.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use shunt_fuse::RawOption;

use super::kinds::expand_config_files;
use super::order::{Kind, Order};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Mergerfs,
    Bindfs,
    Loggedfs,
}

pub const NAMES: [&str; 3] = ["mergerfs", "bindfs", "loggedfs"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The tool's own arguments
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

/// A command line in the terms of `-o`.
#[derive(Default)]
struct Line {
    /// In the order given. An operand has no name.
    options: Vec<RawOption>,
}

impl Tool {
    fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// The option that a letter stands for. It ends in `=` if the letter takes a value.
    fn meaning_of(self, letter: u8) -> Option<&'static str> {
        Some(match (self, letter) {
            (_, b'o') => "o=",
            (_, b'f') | (Self::Mergerfs | Self::Bindfs, b'd') => "foreground",
            (_, b's') | (Self::Loggedfs, b'e') => "defaults",
            (_, b'h') => "help",
            (_, b'V') | (Self::Mergerfs, b'v') => "version",
            (Self::Mergerfs | Self::Bindfs, b'r') => "ro",
            (Self::Bindfs, b'u') => "force-user=",
            (Self::Bindfs, b'g') => "force-group=",
            (Self::Bindfs, b'p') => "perms=",
            (Self::Bindfs, b'm') => "mirror=",
            (Self::Bindfs, b'M') => "mirror-only=",
            (Self::Bindfs, b'n') => "no-allow-other",
            (Self::Loggedfs, b'p') => "allow_other",
            (Self::Loggedfs, b'c') => "config=",
            (Self::Loggedfs, b'l') => "log=",
            _ => return None,
        })
    }

    fn read(self, arguments: Vec<OsString>) -> Result<Line> {
        let (mut line, mut arguments, mut has_ended) = (Line::default(), arguments.into_iter(), false);
        while let Some(argument) = arguments.next() {
            match argument.as_bytes() {
                b"--" if !has_ended => has_ended = true,
                [b'-', b'-', long @ ..] if !has_ended => line.options.push(RawOption::new(OsStr::from_bytes(long))),
                // LoggedFS hands what follows `--` to libfuse, as options.
                [b'-', letters @ ..] if !letters.is_empty() && (!has_ended || self == Self::Loggedfs) => {
                    self.read_letters(letters, &mut arguments, &mut line)?;
                }
                _ => line.options.push(RawOption { name: String::new(), value: Some(argument) }),
            }
        }
        Ok(line)
    }

    fn read_letters(
        self,
        mut letters: &[u8],
        rest: &mut impl Iterator<Item = OsString>,
        line: &mut Line,
    ) -> Result<()> {
        while let Some(&letter) = letters.split_off_first() {
            let meaning = self
                .meaning_of(letter)
                .with_context(|| format!("option `-{}` is not supported", letter.escape_ascii()))?;
            let Some(name) = meaning.strip_suffix('=') else {
                line.options.push(RawOption::new(meaning));
                continue;
            };
            let value = match std::mem::take(&mut letters) {
                [] => rest.next().with_context(|| format!("option `-{}` needs a value", letter as char))?,
                attached => OsStr::from_bytes(attached).into(),
            };
            match name {
                // There `user=` is `mount`'s note of who asked for it.
                "o" => line.options.extend(
                    RawOption::split(&value).into_iter().filter(|option| !["", "user"].contains(&&*option.name)),
                ),
                _ => line.options.push(RawOption { name: name.into(), value: Some(value) }),
            }
        }
        Ok(())
    }

    /// None if it only asks for the version or for help, which have been printed.
    pub fn order(self, Arguments { arguments }: Arguments) -> Result<Option<Order>> {
        let mut line = self.read(arguments)?;
        if line.take("version").len() + line.take("fuse-version").len() > 0 {
            let version = env!("CARGO_PKG_VERSION");
            match self {
                Self::Mergerfs => println!("mergerfs v2.42.0 (Shunt {version})"),
                Self::Bindfs => println!("bindfs 1.18.4 (Shunt {version})"),
                Self::Loggedfs => println!("loggedfs 0.9 (Shunt {version})"),
            }
            return Ok(None);
        }
        if !line.take("help").is_empty() {
            println!("{}", self.help());
            return Ok(None);
        }
        let foreground =
            line.take("foreground").len() + line.take("debug").iter().filter(|value| value.is_none()).count() > 0;
        let is_root = rustix::process::geteuid().is_root();
        let (kind, source, mountpoint, defaults) = match self {
            Self::Mergerfs => {
                line.options = expand_config_files(line.options)?;
                // To mergerfs this is only the old name for its default.
                line.take("direct_io");
                (
                    Kind::Union,
                    OsString::new(),
                    line.take_mergerfs_mountpoint()?,
                    if is_root { "allow_other" } else { "" },
                )
            }
            Self::Bindfs => {
                let [source, mountpoint] = line.take_operands("a directory and a mountpoint")?;
                let is_private = line.options.iter().any(|option| option.name == "allow_root");
                (Kind::Bind, source, mountpoint, if is_private { "cache=none" } else { "allow_other,cache=none" })
            }
            Self::Loggedfs => {
                let [directory] = line.take_operands("one directory")?;
                (Kind::Audit, directory.clone(), directory, "format=loggedfs,cache=none")
            }
        };
        let defaults = RawOption::split(format!("{defaults},subtype={}", self.name()).as_ref());
        let options = [defaults, line.options].concat();
        Ok(Some(Order { kind, source, mountpoint: PathBuf::from(mountpoint), foreground, options, is_drop_in: true }))
    }

    pub fn help(self) -> &'static str {
        match self {
            Self::Mergerfs => {
                "mergerfs [-f] [-o OPTIONS] BRANCHES MOUNTPOINT; `shunt mount --help` lists the options, under union.

Example:
  shunt mergerfs -o category.create=mfs,minfreespace=20G '/mnt/disk*' /mnt/pool"
            }
            Self::Bindfs => {
                "bindfs [-f] [-r] [-n] [-u USER] [-g GROUP] [-p SPEC] [-m USERS] [-M USERS] [--OPTION]... [-o OPTIONS]
DIRECTORY MOUNTPOINT; `shunt mount --help` lists the options, under bind.

Example:
  shunt bindfs -u www-data -p 0000,u=rD /home/ada/site /srv/www"
            }
            Self::Loggedfs => {
                "loggedfs [-f] [-p] [-l LOG] [-c RULES.xml] DIRECTORY; -p lets other users in.

Example:
  shunt loggedfs -p -l /var/log/share.log /srv/share"
            }
        }
    }
}

impl Line {
    fn take(&mut self, name: &str) -> Vec<Option<OsString>> {
        self.options.extract_if(.., |option| option.name == name).map(|option| option.value).collect()
    }

    fn take_operands<const N: usize>(&mut self, expected: &str) -> Result<[OsString; N]> {
        let operands: Vec<_> = self.take("").into_iter().flatten().collect();
        operands
            .try_into()
            .or_else(|given: Vec<_>| bail!("expected {expected}, but there are {} operands", given.len()))
    }

    /// The last operand, unless an option names the mountpoint. The others add branches where they stand.
    fn take_mergerfs_mountpoint(&mut self) -> Result<OsString> {
        let named = [self.take("mount"), self.take("mountpoint")].into_iter().flatten().flatten().next_back();
        let is_mountpoint = |operand: &OsStr| named.as_ref().is_none_or(|named| Path::new(named) == Path::new(operand));
        let last = self.options.iter().rposition(|option| option.name.is_empty());
        let last = last.filter(|index| self.options[*index].value.as_deref().is_some_and(is_mountpoint));
        let mountpoint =
            last.and_then(|index| self.options.remove(index).value).or(named).context("the mountpoint is missing")?;
        for operand in self.options.iter_mut().filter(|option| option.name.is_empty()) {
            let mut instruction = OsString::from("branches=+>");
            instruction.extend(operand.value.take());
            *operand = RawOption::new(instruction);
        }
        Ok(mountpoint)
    }
}
