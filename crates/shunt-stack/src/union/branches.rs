//! mergerfs's list of branches.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use shunt_vfs::FileKind;

use super::globs;
use crate::Size;
use crate::mirror::Status;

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

const MODES: [(&str, BranchMode); 3] =
    [("RW", BranchMode::ReadWrite), ("NC", BranchMode::NoCreate), ("RO", BranchMode::ReadOnly)];

/// One of the directories that a union joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Where it is, or will be: absolute, and without links as far as it exists.
    pub path: PathBuf,
    /// What may be done in it.
    pub mode: BranchMode,
    /// Its own `minfreespace`.
    pub min_free: Option<u64>,
}

impl Branch {
    /// As it is written in a list.
    pub(super) fn to_text(&self) -> OsString {
        let mut text = self.path.clone().into_os_string();
        text.extend(
            MODES
                .iter()
                .filter(|(_, mode)| *mode == self.mode)
                .map(|(name, _)| format!("={name}").into())
                .collect::<Vec<OsString>>(),
        );
        text.push(self.min_free.map(|size| format!(",{size}")).unwrap_or_default());
        text
    }
}

/// Changes `branches` as mergerfs's `branches` option does: a list replaces them, `+<` and `+>` add a list
/// at either end, `-<` and `->` drop the one at that end, and `-` drops those that match a list.
pub(super) fn edit(branches: &[Branch], instruction: &OsStr) -> Result<Vec<Branch>, String> {
    let edited = match instruction.as_bytes() {
        b"-<" => branches.iter().skip(1).cloned().collect(),
        b"->" => branches[..branches.len().saturating_sub(1)].to_vec(),
        [b'-', list @ ..] => {
            let is_listed = |branch: &Branch| items(list).any(|item| matches(item, &branch.path));
            branches.iter().filter(|branch| !is_listed(branch)).cloned().collect()
        }
        [b'+', b'<', list @ ..] => [&parse_list(list)?, branches].concat(),
        [b'+', b'>', list @ ..] | [b'+', list @ ..] => [branches, &parse_list(list)?].concat(),
        [b'=', list @ ..] | list => parse_list(list)?,
    };
    let mut distinct: Vec<Branch> = Vec::new();
    for branch in edited {
        match distinct.iter().find(|other| branch.path.starts_with(&other.path) || other.path.starts_with(&branch.path))
        {
            None => distinct.push(branch),
            // As in `/mnt/disk3:/mnt/disk*`.
            Some(other) if other.path == branch.path => {}
            Some(other) => {
                return Err(format!("the branches {} and {} overlap", other.path.display(), branch.path.display()));
            }
        }
    }
    Ok(distinct)
}

fn items(list: &[u8]) -> impl Iterator<Item = &Path> {
    list.split(|&byte| byte == b':').filter(|item| !item.is_empty()).map(|item| Path::new(OsStr::from_bytes(item)))
}

fn matches(pattern: &Path, path: &Path) -> bool {
    resolved(pattern) == path || globs::matches(pattern, path)
}

/// Reads `PATH[=RW|RO|NC[,MINFREESPACE]]:…`, where a path may be a glob.
fn parse_list(list: &[u8]) -> Result<Vec<Branch>, String> {
    let mut branches = Vec::new();
    for whole in items(list) {
        let (item, complaint) =
            (whole.as_os_str().as_bytes(), |problem| format!("branch `{}`: {problem}", whole.display()));
        let (pattern, (mode, min_free)) = match item.iter().rposition(|&byte| byte == b'=') {
            Some(at) if !item[at..].contains(&b'/') && kind_at(whole).is_none() => {
                let expected = || complaint("expected =RW, =RO or =NC, and perhaps a size, as in =RW,10G");
                (Path::new(OsStr::from_bytes(&item[..at])), parse_tag(&item[at + 1..]).ok_or_else(expected)?)
            }
            _ => (whole, (BranchMode::ReadWrite, None)),
        };
        if kind_at(pattern).is_some_and(|kind| kind != FileKind::Directory) {
            return Err(complaint("not a directory"));
        }
        branches.extend(expand(pattern).iter().map(|path| Branch { path: resolved(path), mode, min_free }));
    }
    Ok(branches)
}

fn parse_tag(tag: &[u8]) -> Option<(BranchMode, Option<u64>)> {
    let mut parts = str::from_utf8(tag).ok()?.splitn(2, ',');
    let name = parts.next()?;
    let (_, mode) = MODES.into_iter().find(|(known, _)| *known == name)?;
    Some((mode, parts.next().map(str::parse::<Size>).transpose().ok()?.map(|size| size.0)))
}

/// A server that hangs is not asked.
fn kind_at(path: &Path) -> Option<FileKind> {
    Status::unasked(CWD, path).ok().map(|status| status.kind())
}

/// What matches a glob. One that matches nothing stands for itself: a branch that is absent.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let mut found = if kind_at(pattern).is_none() { globs::find(pattern) } else { Vec::new() };
    // A disk that has failed says nothing about itself.
    found.retain(|path| kind_at(path).is_none_or(|kind| kind == FileKind::Directory));
    if found.is_empty() { vec![pattern.into()] } else { found }
}

fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    // Without a slash at its end, the last name is not looked into.
    let path: PathBuf = path.components().collect();
    let by_ancestor = |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
    path.ancestors().find_map(by_ancestor).unwrap_or_else(|| path.clone()).components().collect()
}
