//! mergerfs's list of branches, and the choice of one for a new file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// What may be done in a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchMode {
    /// `=RW`: everything.
    ReadWrite,
    /// `=NC`: what is there can be changed and removed, but nothing is created.
    NoCreate,
    /// `=RO`: nothing.
    ReadOnly,
}

/// One of the directories that a union joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Where it is.
    pub path: PathBuf,
    /// What may be done in it.
    pub mode: BranchMode,
    /// Its own `minfreespace`.
    pub min_free: Option<u64>,
}

impl Branch {
    /// Reads `PATH[=RW|RO|NC[,MINFREESPACE]]:…`, where a path may be a glob.
    pub fn parse_list(list: &OsStr) -> io::Result<Vec<Self>> {
        let mut branches = Vec::new();
        for item in list.as_bytes().split(|&byte| byte == b':') {
            let complain =
                |problem: &str| io::Error::other(format!("branch `{}`: {problem}", OsStr::from_bytes(item).display()));
            let whole = Path::new(OsStr::from_bytes(item));
            let (pattern, mode, min_free) = match item.iter().rposition(|&byte| byte == b'=') {
                Some(at) if !whole.is_dir() && !item[at..].contains(&b'/') => {
                    let (mode, min_free) = parse_tag(&item[at + 1..])
                        .ok_or_else(|| complain("expected =RW, =RO or =NC, and perhaps a size, as in =RW,10G"))?;
                    (Path::new(OsStr::from_bytes(&item[..at])), mode, min_free)
                }
                _ => (whole, BranchMode::ReadWrite, None),
            };
            let paths = directories_matching(pattern);
            if paths.is_empty() {
                return Err(complain("no such directory"));
            }
            branches.extend(paths.into_iter().map(|path| Self { path, mode, min_free }));
        }
        Ok(branches)
    }
}

fn parse_tag(tag: &[u8]) -> Option<(BranchMode, Option<u64>)> {
    let mut parts = str::from_utf8(tag).ok()?.splitn(2, ',');
    let mode = match parts.next()? {
        "RW" => BranchMode::ReadWrite,
        "NC" => BranchMode::NoCreate,
        "RO" => BranchMode::ReadOnly,
        _ => return None,
    };
    let min_free = parts.next().map(str::parse::<Size>).transpose().ok()?;
    Some((mode, min_free.map(|size| size.0)))
}

fn directories_matching(pattern: &Path) -> Vec<PathBuf> {
    if pattern.is_dir() {
        return vec![pattern.into()];
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = pattern.to_str().and_then(|pattern| glob::glob_with(pattern, options).ok());
    matches.into_iter().flatten().flatten().filter(|path| path.is_dir()).collect()
}

/// Bytes, written as a number with an optional `K`, `M`, `G` or `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = text[digits.len()..].to_ascii_uppercase();
        let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit).ok_or(())?;
        let number: u64 = digits.parse().map_err(drop)?;
        number.checked_mul(1 << (10 * power)).map(Self).ok_or(())
    }
}

/// Which branch gets a new file: one of mergerfs's create policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreatePolicy {
    /// The prefix `ep`: only branches that have the parent directory already.
    pub(super) existing_path: bool,
    rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    First,
    MostFree,
    LeastFree,
    Random,
    RandomByFreeSpace,
}

impl CreatePolicy {
    /// The names that [`FromStr`] takes.
    pub const NAMES: &str = "ff, mfs, lfs, rand or pfrd, with or without the prefix ep";

    /// Picks from branches given as their index and free bytes.
    pub(super) fn choose(self, candidates: &[(usize, u64)]) -> Option<usize> {
        let mut all = candidates.iter().copied();
        let chosen = match self.rule {
            Rule::First => all.next(),
            Rule::MostFree => all.rev().max_by_key(|&(_, free)| free),
            Rule::LeastFree => all.min_by_key(|&(_, free)| free),
            Rule::Random => fastrand::choice(all),
            Rule::RandomByFreeSpace => {
                let total: u128 = all.clone().map(|(_, free)| u128::from(free)).sum();
                let (point, mut passed) = (fastrand::u128(0..total.max(1)), 0);
                let holds_the_point = |&(_, free): &(usize, u64)| {
                    passed += u128::from(free);
                    passed > point || total == 0
                };
                all.find(holds_the_point)
            }
        };
        chosen.map(|(index, _)| index)
    }
}

impl Default for CreatePolicy {
    fn default() -> Self {
        Self { existing_path: true, rule: Rule::MostFree }
    }
}

impl FromStr for CreatePolicy {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let rule = match name.strip_prefix("ep").unwrap_or(name) {
            "ff" => Rule::First,
            "mfs" => Rule::MostFree,
            "lfs" => Rule::LeastFree,
            "rand" => Rule::Random,
            "pfrd" => Rule::RandomByFreeSpace,
            _ => return Err(()),
        };
        Ok(Self { existing_path: name.starts_with("ep"), rule })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pfrd_follows_free_space() {
        fastrand::seed(1);
        let policy: CreatePolicy = "pfrd".parse().unwrap();
        let mut counts = [0; 3];
        for _ in 0..4000 {
            counts[policy.choose(&[(0, 100), (1, 0), (2, 300)]).unwrap()] += 1;
        }
        assert!((900..1100).contains(&counts[0]) && counts[1] == 0, "{counts:?}");
    }

    #[test]
    fn sizes_have_binary_units_and_do_not_overflow() {
        assert_eq!("3g".parse(), Ok(Size(3 << 30)));
        assert_eq!("17".parse(), Ok(Size(17)));
        for bad in ["", "G", "1X", "-1", "1.5G", "99999999999T"] {
            assert_eq!(bad.parse::<Size>(), Err(()), "{bad}");
        }
    }
}
