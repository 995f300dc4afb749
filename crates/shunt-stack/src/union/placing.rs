//! Choosing the branch for something new, and making the way there.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use shunt_vfs::*;

use super::Union;
use super::branches::BranchMode;
use super::copies::{Found, copies};
use super::disk::Disk;
use super::image::{Image, times_of};
use super::options::PREFERRED_FREE;
use super::policy::{BranchPolicy, Candidate, Function, Rule, Scope, free_bytes};
use super::pool::Pool;
use super::tree::Parts;
use crate::MirrorFile;

/// Whether an error says that the branch, rather than the request, is at fault. A new disk's root may be closed to the caller.
fn blames_the_branch(error: Errno) -> bool {
    use Errno as E;
    matches!(
        error,
        E::ROFS
            | E::ACCESS
            | E::IO
            | E::NOSPC
            | E::DQUOT
            | E::UCLEAN
            | E::BADMSG
            | E::NOTCONN
            | E::CONNABORTED
            | E::HOSTDOWN
            | E::TIMEDOUT
    )
}

/// A new name, which goes again unless it is claimed. One that a stalled branch makes late would hide the one
/// that has been made elsewhere meanwhile.
struct Unclaimed {
    found: Option<Found>,
    place: Option<(Ino, OsString)>,
}

impl Unclaimed {
    fn new(disk: Arc<Disk>, place: Option<(Ino, OsString)>, entry: Entry) -> Self {
        Self { found: Some(Found::new(disk, entry)), place }
    }

    fn claim(mut self) -> Found {
        self.found.take().expect("it is claimed once")
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        let Some((Found { part, entry }, (parent, name))) = self.found.take().zip(self.place.take()) else { return };
        let mirror = &part.disk.rack.mirror;
        let _ = match entry.attr.kind {
            FileKind::Directory => mirror.remove_dir(&mirror.daemon(), parent, &name),
            _ => mirror.unlink(&mirror.daemon(), parent, &name),
        };
    }
}

impl Union {
    /// The disks that `policy` picks for a name in `parent`, of those that `is_eligible` by their free bytes.
    pub(super) fn choose_disks(
        &self,
        pool: &Pool,
        policy: BranchPolicy,
        parent: Ino,
        is_eligible: &dyn Fn(&Disk, u64) -> bool,
    ) -> Result<Vec<Arc<Disk>>> {
        let (mut directory, mut refusal) = (parent, Errno::ROFS);
        loop {
            let parts = self.parts(directory)?;
            let times = if policy.rule == Rule::Newest { self.part_attrs(&parts)? } else { Vec::new() };
            let needs_part = policy.scope != Scope::Any || policy.rule == Rule::Newest;
            let (mut roomy, mut cramped) = (Vec::new(), Vec::new());
            for disk in &pool.disks {
                let has_part = parts.iter().any(|part| part.is_on(disk));
                // A fresh look, so that nothing lands beneath a mountpoint.
                if disk.mode() != BranchMode::ReadWrite || (needs_part && !has_part) || !disk.look() {
                    continue;
                }
                let Some(space) = disk.space(pool.options.hot.space_ttl).ok().filter(|space| !space.is_read_only)
                else {
                    continue;
                };
                refusal = Errno::NOSPC;
                let (free, min_free) = (free_bytes(&space.amounts), disk.min_free().or(pool.options.min_free));
                if free >= min_free.unwrap_or(0) && is_eligible(disk, free) {
                    let modified = times.iter().find(|(other, _)| other.root == disk.root).map(|(_, attr)| attr.mtime);
                    let candidate = Candidate {
                        item: disk.clone(),
                        space: space.amounts,
                        modified: modified.unwrap_or(SystemTime::UNIX_EPOCH),
                    };
                    if min_free.is_some() || free >= PREFERRED_FREE { &mut roomy } else { &mut cramped }
                        .push(candidate);
                }
                if policy.rule == Rule::First && !roomy.is_empty() {
                    break;
                }
            }
            let chosen = policy.choose(if roomy.is_empty() { cramped } else { roomy });
            if !chosen.is_empty() {
                return Ok(chosen);
            }
            let above = self.tree.lock().parent_of(directory);
            if policy.scope != Scope::MostSharedPath || above == directory {
                return Err(if policy.rule == Rule::Refuse { Errno::ROFS } else { refusal });
            }
            directory = above;
        }
    }

    /// Has `make` put something new in the parts of `parent` that the policy picks: in the first alone,
    /// unless `everywhere`. If a branch fails, the policy picks again without it.
    fn in_new_place<T>(
        &self,
        function: Function,
        (parent, name): (Ino, Option<&OsStr>),
        everywhere: bool,
        make: impl Fn(&Arc<Disk>, Ino) -> Result<T>,
    ) -> Result<Vec<T>> {
        let pool = self.pool();
        let (mut made, mut failed, mut failure) = (Vec::new(), Vec::new(), None);
        while made.is_empty() {
            let stable = self.shape.read();
            let chosen = self
                .choose_disks(&pool, pool.options.policy(function), parent, &|disk, _| !failed.contains(&disk.root));
            let mut disks = chosen.map_err(|refusal| failure.unwrap_or(refusal))?;
            disks.truncate(if everywhere { usize::MAX } else { 1 });
            let parts = self.parts(parent)?;
            let has_other_parts = disks.len() > 1 || parts.iter().any(|part| !part.is_on(&disks[0]));
            if let Some(name) =
                name.filter(|_| has_other_parts && self.mirror().options().cache != CacheMode::Exclusive)
                && !copies(&parts, name, false).unwrap_or_default().is_empty()
            {
                // It has appeared behind the mount; the kernel will look again.
                return Err(Errno::STALE);
            }
            let has_all_parts = disks.iter().all(|disk| parts.iter().any(|part| part.is_on(disk)));
            let stable = has_all_parts.then_some(stable);
            let _changing = stable.is_none().then(|| self.shape.write());
            for disk in &disks {
                match self.clone_path(parent, disk).and_then(|part| make(disk, part)) {
                    Ok(new) => made.push(new),
                    Err(error) if blames_the_branch(error) => {
                        failed.push(disk.root);
                        failure = failure.or(Some(error));
                    }
                    Err(error) if made.is_empty() => return Err(error),
                    Err(_) => {}
                }
            }
        }
        Ok(made)
    }

    pub(super) fn make_node(&self, caller: Caller<'static>, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let (function, target, owned) = match node {
            NewNode::Directory { perm } => (Function::MkDir, None, Some(NewNode::Directory { perm })),
            NewNode::Special { kind, perm, rdev } => {
                (Function::MkNod, None, Some(NewNode::Special { kind, perm, rdev }))
            }
            NewNode::Symlink { target } => (Function::Symlink, Some(target), None),
        };
        let mut made = self.in_new_place(function, (parent, Some(name)), true, |disk, part| {
            let (its_disk, name, target) = (disk.clone(), name.to_owned(), target.unwrap_or_default().to_owned());
            disk.run(move |mirror| {
                let node = owned.unwrap_or(NewNode::Symlink { target: &target });
                let entry = mirror.make(&caller, part, &name, node)?;
                Ok(Unclaimed::new(its_disk, Some((part, name)), entry))
            })
            .map(Unclaimed::claim)
        })?;
        let options = &self.pool().options;
        if function != Function::MkDir {
            return Ok(made.swap_remove(super::copies::visible(options, &made)?).into_entry());
        }
        self.tree.lock().removed((parent, name));
        self.enter_directory(options, (parent, name), made, self.rack.epoch.load(Relaxed))
    }

    /// Without a `name`, as `O_TMPFILE` does.
    pub(super) fn create_file(
        &self,
        caller: Caller<'static>,
        (parent, name): (Ino, Option<&OsStr>),
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let mut made = self.in_new_place(Function::Create, (parent, name), false, |disk, part| {
            let (its_disk, name) = (disk.clone(), name.map(OsStr::to_owned));
            disk.run(move |mirror| {
                let ((entry, opened), place) = match name {
                    None => (mirror.create_unnamed(&caller, part, perm, flags)?, None),
                    Some(name) => match mirror.create(&caller, part, &name, perm, flags | OFlags::EXCL) {
                        Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {
                            (mirror.open_existing(mirror, &caller, part, &name, flags)?, None)
                        }
                        created => (created?, Some((part, name))),
                    },
                };
                Ok((opened, Unclaimed::new(its_disk, place, entry)))
            })
        })?;
        let (opened, new) = made.swap_remove(0);
        Ok((new.claim().into_entry(), opened))
    }

    /// The part of `ino` on `disk`, made in the image of the others, with its ancestors, if need be.
    pub(super) fn clone_path(&self, ino: Ino, disk: &Arc<Disk>) -> Result<Ino> {
        let part_among = |parts: Parts| parts.iter().find(|part| part.is_on(disk)).map(|part| part.ino);
        let (mut missing, mut current) = (Vec::new(), ino);
        let mut part = loop {
            if let Some(part) = part_among(self.parts(current)?) {
                break part;
            }
            // The root has no part on a disk that has just gone.
            let gone = if current == ROOT { Errno::IO } else { Errno::NOENT };
            let (parent, name) = self.tree.lock().get(current)?.place.clone().ok_or(gone)?;
            missing.push((current, parent, name));
            current = parent;
        };
        for (ino, parent, name) in missing.into_iter().rev() {
            let (above, attr) = (self.directory_attr(parent)?, self.directory_attr(ino)?);
            let attrs = self.part_attrs(&self.parts(ino)?)?;
            let (model_disk, Attr { ino: model, .. }) =
                Self::main_part(&self.pool().options, Function::GetAttr, &attrs)?.clone();
            let image = model_disk.run(move |mirror| Image::of(mirror, model, attr))?;
            disk.run(move |mirror| {
                let outcome = image.make_directory(mirror, part, &name);
                // To the user, nothing has changed in the parent.
                let _ = mirror.setattr(&mirror.daemon(), part, None, &times_of(&above));
                outcome
            })?;
            part = part_among(self.find_parts_again(ino)?).ok_or(Errno::NOTDIR)?;
        }
        Ok(part)
    }
}
