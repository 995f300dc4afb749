//! mergerfs's options, as both the command line and the control file set and show them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use shunt_vfs::FOREVER;

use super::branches::{self, Branch};
use super::policy::{BranchPolicy, Category, FUNCTIONS, Function};
use crate::{Lifetimes, Size};

/// mergerfs's `minfreespace`. Where it was not asked for, it only steers files away from fuller branches.
pub(super) const PREFERRED_FREE: u64 = 4 << 30;

/// Why an option was not taken.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is no such option.
    Unknown,
    /// mergerfs has it, and Shunt lacks what it means.
    Lacking,
    /// Its value is not what this describes.
    Expected(String),
    /// A list of branches is wrong in this way.
    Branches(String),
}

#[derive(Clone, Copy)]
enum Form {
    Switch,
    Number,
    Text,
    OneOf(&'static [&'static str]),
    /// Shunt has only the meaning of its default.
    Lacking,
}

/// An option whose value is kept as text: its name, its form, its default, and whether it can change once mounted.
type Row = (&'static str, Form, &'static str, bool);

const INODE_RULES: &[&str] =
    &["hybrid-hash", "hybrid-hash32", "devino-hash", "devino-hash32", "path-hash", "path-hash32", "passthrough"];

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("branch-timeout", Form::Number, "3", false),
    ("branches-mount-timeout", Form::Number, "0", false),
    ("branches-mount-timeout-fail", Form::Switch, "false", false),
    ("cache.files", Form::OneOf(&["off", "partial", "full", "auto-full", "per-process", "libfuse"]), "auto-full", true),
    ("cache.files.process-names", Form::Text, "rtorrent|qbittorrent-nox", true),
    ("cache.readdir", Form::Switch, "true", true),
    ("cache.statfs", Form::Number, "0", true),
    ("cache.symlinks", Form::Switch, "true", false),
    ("dropcacheonclose", Form::Switch, "false", true),
    ("export-support", Form::Switch, "true", false),
    ("ignorepponrename", Form::Switch, "true", true),
    ("inodecalc", Form::OneOf(INODE_RULES), "hybrid-hash", true),
    ("lazy-umount-mountpoint", Form::Switch, "false", false),
    ("never-forget-nodes", Form::Switch, "false", false),
    ("passthrough.io", Form::OneOf(&["off", "ro", "wo", "rw"]), "rw", true),
    ("posix-acl", Form::Switch, "true", false),
    ("security-capability", Form::Switch, "true", true),
    ("statfs", Form::OneOf(&["base", "full"]), "base", true),
    ("statfs-ignore", Form::OneOf(&["none", "ro", "nc"]), "none", true),
    ("xattr", Form::OneOf(&["passthrough", "noattr", "nosys"]), "passthrough", true),
    // What Shunt lacks.
    ("follow-symlinks", Form::Lacking, "never", true),
    ("kernel-permissions-check", Form::Lacking, "true", false),
    ("link-cow", Form::Lacking, "false", true),
    ("link-exdev", Form::Lacking, "passthrough", true),
    ("nullrw", Form::Lacking, "false", false),
    ("rename-exdev", Form::Lacking, "passthrough", true),
    ("symlinkify", Form::Lacking, "false", true),
    // These tune mergerfs's transport, or ask for what is always so.
    ("allow-idmap", Form::Switch, "true", false),
    ("async-read", Form::Switch, "true", false),
    ("cache.open", Form::Number, "0", true),
    ("cache.writeback", Form::Switch, "false", false),
    ("direct-io-allow-mmap", Form::Switch, "true", false),
    ("flush-on-close", Form::OneOf(&["never", "always", "opened-for-write"]), "opened-for-write", true),
    ("func.readdir", Form::Text, "seq", true),
    ("fuse-msg-size", Form::Text, "256", false),
    ("gid-cache.expire-timeout", Form::Number, "0", true),
    ("gid-cache.remove-timeout", Form::Number, "0", true),
    ("handle-killpriv", Form::Switch, "true", false),
    ("handle-killpriv-v2", Form::Switch, "true", false),
    ("log.file", Form::Text, "", true),
    ("log.metrics", Form::Switch, "false", true),
    ("nfsopenhack", Form::OneOf(&["off", "git", "all"]), "off", true),
    ("parallel-direct-writes", Form::Switch, "true", true),
    ("passthrough.max-stack-depth", Form::Number, "1", false),
    ("pin-threads", Form::Text, "false", false),
    ("process-thread-count", Form::Number, "-1", false),
    ("process-thread-queue-depth", Form::Number, "2", false),
    ("proxy-ioprio", Form::Switch, "false", true),
    ("read-thread-count", Form::Number, "0", false),
    ("readahead", Form::Number, "0", true),
    ("readdirplus", Form::Switch, "true", false),
    ("scheduling-priority", Form::Number, "0", false),
    ("symlinkify-timeout", Form::Number, "3600", true),
    ("threads", Form::Number, "0", false),
];

/// Everything that can be said about a [`Union`](super::Union).
#[derive(Clone, Debug)]
pub struct UnionOptions {
    /// In the order in which names are looked for.
    pub branches: Vec<Branch>,
    /// What the mount table shows, for the control file to repeat.
    pub source_name: String,
    policies: Vec<BranchPolicy>,
    pub(super) min_free: Option<u64>,
    pub(super) move_when_full: Option<BranchPolicy>,
    pub(super) lifetimes: Lifetimes,
    /// The owner, the group and the missing mode bits that everything is shown with.
    pub(super) shown: (Option<u32>, Option<u32>, Option<u16>),
    values: BTreeMap<&'static str, String>,
    /// What operations ask about most, worked out from `values`.
    pub(super) hot: Hot,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hot {
    pub(super) has_own_numbers: bool,
    pub(super) drops_cache: bool,
    pub(super) space_ttl: Duration,
}

impl Default for UnionOptions {
    fn default() -> Self {
        let policy = |(_, category): &(&str, Category)| match category {
            Category::Create => BranchPolicy::EPMFS,
            Category::Search => BranchPolicy::FF,
            Category::Action => BranchPolicy::EPALL,
        };
        Self {
            branches: Vec::new(),
            source_name: String::new(),
            policies: FUNCTIONS.iter().map(policy).collect(),
            min_free: None,
            move_when_full: None,
            lifetimes: Lifetimes::default(),
            shown: (None, None, None),
            values: ROWS.iter().map(|(name, _, default, _)| (*name, default.to_string())).collect(),
            hot: Hot::default(),
        }
    }
}

fn switch(value: &str) -> Option<bool> {
    match value {
        "true" | "t" | "1" | "on" | "yes" => Some(true),
        "false" | "f" | "0" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn expected(what: &str) -> Refusal {
    Refusal::Expected(what.into())
}

fn policy_named(name: &str) -> Result<BranchPolicy, Refusal> {
    BranchPolicy::named(name).ok_or_else(|| Refusal::Expected(format!("one of {}", BranchPolicy::names())))
}

/// The functions that a key sets the policy of.
fn functions_of(key: &str) -> Vec<usize> {
    let category = match key {
        "category.create" | "create" => Some(Category::Create),
        "category.search" => Some(Category::Search),
        "category.action" => Some(Category::Action),
        _ => None,
    };
    let is_meant = |(name, its): (&str, Category)| Some(its) == category || key.strip_prefix("func.") == Some(name);
    (0..FUNCTIONS.len()).filter(|index| is_meant(FUNCTIONS[*index])).collect()
}

impl UnionOptions {
    /// Sets one option, in whose name `_` and `-` are alike. A flag has an empty value.
    pub fn set(&mut self, key: &str, value: &OsStr) -> Result<(), Refusal> {
        let key = &*key.replace('_', "-");
        if ["branches", "srcmounts"].contains(&key) {
            return branches::edit(&self.branches, value).map(|list| self.branches = list).map_err(Refusal::Branches);
        }
        let value = value.to_str().ok_or(expected("UTF-8"))?;
        let lifetime = || {
            let seconds = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            seconds.map(|seconds| Some(seconds.min(FOREVER))).ok_or(expected("a number of seconds"))
        };
        let id = || value.parse().ok().filter(|id| *id != u32::MAX).map(Some).ok_or(expected("a number"));
        match key {
            "minfreespace" => self.min_free = Some(value.parse::<Size>().map_err(|()| expected(Size::EXPECTED))?.0),
            "moveonenospc" => {
                self.move_when_full = match switch(value) {
                    Some(wanted) => wanted.then_some(BranchPolicy::PFRD),
                    None => Some(policy_named(value)?),
                }
            }
            "cache.attr" => self.lifetimes.attributes = lifetime()?,
            "cache.entry" => self.lifetimes.names = lifetime()?,
            "cache.negative-entry" | "negative-entry" => self.lifetimes.missing_names = lifetime()?,
            "uid" => self.shown.0 = id()?,
            "gid" => self.shown.1 = id()?,
            "umask" => {
                self.shown.2 = Some(u16::from_str_radix(value, 8).map_err(|_| expected("octal bits such as 002"))?)
            }
            "noforget" | "never-forget-nodes" if value.is_empty() => return self.set_row("never-forget-nodes", "true"),
            "noforget" => return self.set_row("never-forget-nodes", value),
            "remember" | "remember-nodes" => {
                return self.set_row("never-forget-nodes", if value == "0" { "off" } else { "on" });
            }
            "kernel-cache" | "auto-cache" if switch(value) == Some(false) => {}
            "kernel-cache" => return self.set_row("cache.files", "full"),
            "auto-cache" => return self.set_row("cache.files", "auto-full"),
            "async-read" if value.is_empty() => {}
            "passthrough" => return self.set_row("passthrough.io", value),
            _ => match &functions_of(key)[..] {
                [] => return self.set_row(key, value),
                functions => policy_named(value)
                    .map(|policy| functions.iter().for_each(|index| self.policies[*index] = policy))?,
            },
        }
        Ok(())
    }

    fn set_row(&mut self, key: &str, value: &str) -> Result<(), Refusal> {
        let &(name, form, default, _) = ROWS.iter().find(|row| row.0 == key).ok_or(Refusal::Unknown)?;
        let value = match form {
            Form::Switch => switch(value).ok_or(expected("true or false"))?.to_string(),
            Form::Number => {
                let number = value
                    .parse::<i32>()
                    .ok()
                    .filter(|number| *number >= 0 || name.contains("thread") || name.contains("priority"));
                number.ok_or(expected("a whole number"))?.to_string()
            }
            Form::OneOf(words) if !words.contains(&value) => {
                return Err(Refusal::Expected(format!("one of {}", words.join(", "))));
            }
            Form::OneOf(_) | Form::Text => value.into(),
            Form::Lacking if value == default || switch(value).is_some_and(|on| Some(on) == switch(default)) => {
                default.into()
            }
            Form::Lacking => return Err(Refusal::Lacking),
        };
        self.values.insert(name, value);
        self.hot = Hot {
            has_own_numbers: self.text("inodecalc") != "hybrid-hash",
            drops_cache: self.is_on("dropcacheonclose"),
            space_ttl: self.seconds("cache.statfs"),
        };
        Ok(())
    }

    /// Whether `key` can only be given when mounting.
    pub(super) fn is_fixed(key: &str) -> bool {
        let key = &*key.replace('_', "-");
        ["cache.negative-entry", "negative-entry", "uid", "gid", "umask", "noforget", "remember", "remember-nodes"]
            .contains(&key)
            || ROWS.iter().any(|(name, _, _, can_change)| *name == key && !can_change)
    }

    /// The keys that [`get`](Self::get) knows, without the old spellings.
    pub(super) fn keys() -> Vec<String> {
        let own =
            ["branches", "cache.attr", "cache.entry", "cache.negative-entry", "fsname", "minfreespace", "moveonenospc"];
        let categories = ["category.action", "category.create", "category.search"];
        let names = own.into_iter().chain(categories).chain(ROWS.iter().map(|row| row.0)).map(String::from);
        names.chain(FUNCTIONS.iter().map(|(name, _)| format!("func.{name}"))).collect()
    }

    pub(super) fn get(&self, key: &str) -> Option<OsString> {
        let key = &*key.replace('_', "-");
        let list =
            |text: fn(&Branch) -> OsString| self.branches.iter().map(text).collect::<Vec<_>>().join(OsStr::new(":"));
        let seconds = |lifetime: Option<Duration>| lifetime.map(|lifetime| lifetime.as_secs_f64().ceil().to_string());
        let text = match key {
            "branches" => return Some(list(Branch::to_text)),
            "srcmounts" => return Some(list(|branch| branch.path.clone().into())),
            "fsname" => self.source_name.clone(),
            "minfreespace" => self.min_free.unwrap_or(PREFERRED_FREE).to_string(),
            "moveonenospc" => self.move_when_full.map_or("false", |policy| policy.name).into(),
            "cache.attr" => seconds(self.lifetimes.attributes)?,
            "cache.entry" => seconds(self.lifetimes.names)?,
            "cache.negative-entry" => seconds(self.lifetimes.missing_names)?,
            _ => match &functions_of(key)[..] {
                [] => self.values.get(key)?.clone(),
                functions => {
                    let mut names: Vec<_> = functions.iter().map(|index| self.policies[*index].name).collect();
                    names.sort_unstable();
                    names.dedup();
                    names.join(",")
                }
            },
        };
        Some(text.into())
    }

    pub(super) fn policy(&self, function: Function) -> BranchPolicy {
        self.policies[function as usize]
    }

    pub(super) fn text(&self, key: &str) -> &str {
        &self.values[key]
    }

    /// The value of a switch, which must be one of mergerfs's.
    pub fn is_on(&self, key: &str) -> bool {
        self.text(key) == "true"
    }

    pub(super) fn seconds(&self, key: &str) -> Duration {
        Duration::from_secs(self.text(key).parse().unwrap_or(0))
    }

    /// Whether the kernel is to enforce the branches' ACLs.
    pub(super) fn has_acls(&self) -> bool {
        self.is_on("posix-acl") && !self.changes_access() && self.text("xattr") != "nosys"
    }

    /// Whether the kernel is shown other owners or modes than the branches have.
    pub(super) fn changes_access(&self) -> bool {
        self.shown != (None, None, None)
    }
}
