//! A name's copies in the branches, and the choice among them.

use std::ffi::OsStr;
use std::sync::Arc;

use shunt_vfs::*;

use super::disk::Disk;
use super::options::UnionOptions;
use super::policy::{BranchPolicy, Candidate, Function};

/// One reference to an inode of the mirror.
pub(super) struct Part {
    pub(super) disk: Arc<Disk>,
    pub(super) ino: Ino,
}

impl Part {
    /// Hands the reference to the kernel.
    pub(super) fn give_away(mut self) {
        self.ino = 0;
    }

    pub(super) fn is_on(&self, disk: &Disk) -> bool {
        self.disk.root == disk.root
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if self.ino != 0 {
            self.disk.rack.mirror.forget(self.ino, 1);
        }
    }
}

/// What a name is in one branch.
pub(super) struct Found {
    pub(super) part: Part,
    pub(super) entry: Entry,
}

impl Found {
    pub(super) fn new(disk: Arc<Disk>, entry: Entry) -> Self {
        Self { part: Part { disk, ino: entry.attr.ino }, entry }
    }

    pub(super) fn kind(&self) -> FileKind {
        self.entry.attr.kind
    }

    pub(super) fn is_directory(&self) -> bool {
        self.kind() == FileKind::Directory
    }

    pub(super) fn into_entry(self) -> Entry {
        self.part.give_away();
        self.entry
    }
}

/// Looks for `name` in each of `parts`; no further than a first that is no directory, unless `all`. A
/// branch that fails has no copy. Only if none has answered is that an error.
pub(super) fn copies(parts: &[Part], name: &OsStr, all: bool) -> Result<Vec<Found>> {
    let (name, mut found) = (Arc::<OsStr>::from(name), Vec::<Found>::new());
    let (mut answered, mut failure) = (false, None);
    for part in parts.iter().filter(|part| part.disk.is_up()) {
        let (disk, parent, name) = (part.disk.clone(), part.ino, name.clone());
        match part.disk.run(move |mirror| Ok(Found::new(disk, mirror.lookup(&mirror.daemon(), parent, &name)?))) {
            Ok(copy) => found.push(copy),
            Err(Errno::NOENT) => answered = true,
            // Not the branch's failure, but the daemon's.
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error),
            Err(error) => failure = failure.or(Some(error)),
        }
        if !all && found.first().is_some_and(|first| !first.is_directory()) {
            break;
        }
    }
    failure.filter(|_| found.is_empty() && !answered).map_or(Ok(found), Err)
}

/// Those of `copies` that `policy` picks, by their places in it.
pub(super) fn pick<'a>(
    options: &UnionOptions,
    policy: BranchPolicy,
    copies: impl Iterator<Item = (usize, &'a Arc<Disk>, &'a Attr)>,
) -> Vec<usize> {
    let copies: Vec<_> = copies.collect();
    let weighs_space = policy.weighs_space() && copies.len() > 1;
    let candidate = |(item, disk, attr): (usize, &Arc<Disk>, &Attr)| {
        let space = weighs_space.then(|| disk.space(options.hot.space_ttl).ok()).flatten();
        Candidate { item, space: space.map(|space| space.amounts).unwrap_or_default(), modified: attr.mtime }
    };
    policy.choose(copies.into_iter().map(candidate).collect())
}

pub(super) fn pick_found(
    options: &UnionOptions,
    function: Function,
    found: &[Found],
    is_eligible: impl Fn(&Found) -> bool,
) -> Vec<usize> {
    let eligible = found.iter().enumerate().filter(|(_, copy)| is_eligible(copy));
    pick(options, options.policy(function), eligible.map(|(index, copy)| (index, &copy.part.disk, &copy.entry.attr)))
}

/// Whether a name is always the first of its copies.
pub(super) fn first_is_visible(options: &UnionOptions) -> bool {
    [Function::GetAttr, Function::Open, Function::ReadLink]
        .iter()
        .all(|function| options.policy(*function).finds_first())
}

/// The copy that the name stands for. A file's attributes and bytes must come from one copy, so `open`
/// and `readlink` follow `getattr`, unless they have a policy of their own, which `getattr` then follows.
pub(super) fn visible(options: &UnionOptions, found: &[Found]) -> Result<usize> {
    if found.len() < 2 || first_is_visible(options) {
        return found.first().map(|_| 0).ok_or(Errno::NOENT);
    }
    let shown = pick_found(options, Function::GetAttr, found, |_| true).first().copied().unwrap_or(0);
    let kind = found[shown].kind();
    let function = match kind {
        FileKind::File => Function::Open,
        FileKind::Symlink => Function::ReadLink,
        _ => return Ok(shown),
    };
    if options.policy(function).finds_first() {
        return Ok(shown);
    }
    Ok(pick_found(options, function, found, |copy| copy.kind() == kind).first().copied().unwrap_or(shown))
}
