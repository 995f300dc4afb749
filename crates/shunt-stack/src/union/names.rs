//! Linking, removing and moving names, across branches. No file's bytes change branch for that.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use shunt_vfs::*;

use super::Union;
use super::branches::BranchMode;
use super::copies::{Found, Part, copies, pick_found, visible};
use super::disk::Disk;
use super::options::UnionOptions;
use super::policy::{Function, Rule, Scope};
use crate::listing::all_names;

/// A name in a part.
type Lower = (Ino, OsString);

fn rename_on(disk: &Arc<Disk>, caller: Caller<'static>, from: Lower, to: Lower, flags: RenameFlags) -> Result<()> {
    disk.run(move |mirror| mirror.rename(&caller, (from.0, &from.1), (to.0, &to.1), flags))
}

fn remove_in(caller: Caller<'static>, parts: &[Part], disk: &Arc<Disk>, name: &OsStr, directory: bool) -> Result<()> {
    let (part, name) = (parts.iter().find(|part| part.is_on(disk)).ok_or(Errno::STALE)?.ino, name.to_owned());
    disk.run(
        move |mirror| {
            if directory { mirror.remove_dir(&caller, part, &name) } else { mirror.unlink(&caller, part, &name) }
        },
    )
}

fn check_empty(copies: &[Found]) -> Result<()> {
    for &Found { part: Part { ref disk, ino }, .. } in copies.iter().filter(|copy| copy.is_directory()) {
        if !disk.run(move |mirror| all_names(mirror, &mirror.daemon(), ino))?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
    }
    Ok(())
}

/// The one part of a directory that has no other, if `function` may change it. No choice is then left.
fn only_part<'a>(options: &UnionOptions, function: Function, parts: &'a [Part]) -> Option<&'a Part> {
    let [part] = parts else { return None };
    (part.disk.mode() != BranchMode::ReadOnly && options.policy(function).rule != Rule::Refuse).then_some(part)
}

impl Union {
    /// With a path-preserving policy, mergerfs makes no directory for a rename or a link.
    fn check_way(&self, options: &UnionOptions, parent: Ino, mut disks: impl Iterator<Item = Arc<Disk>>) -> Result<()> {
        if options.policy(Function::Create).scope == Scope::Any || options.is_on("ignorepponrename") {
            return Ok(());
        }
        let parts = self.parts(parent)?;
        if disks.any(|disk| parts.iter().any(|part| part.is_on(&disk))) { Ok(()) } else { Err(Errno::XDEV) }
    }

    pub(super) fn link_in_branches(
        &self,
        caller: Caller<'static>,
        ino: Ino,
        parent: Ino,
        name: &OsStr,
    ) -> Result<Entry> {
        let _changing = self.shape.write();
        let options = &self.pool().options;
        let own = self.changeable_disk(ino)?;
        // The kernel takes the new name for this very inode, whatever the policy picks.
        let mut sources = vec![(own, ino)];
        sources.extend(
            self.targets(options, Function::Link, &caller, ino)?.into_iter().filter(|(_, other)| *other != ino),
        );
        let link = |(disk, ino): &(Arc<Disk>, Ino)| {
            self.check_way(options, parent, [disk.clone()].into_iter())?;
            let (its_disk, ino, part, name) = (disk.clone(), *ino, self.clone_path(parent, disk)?, name.to_owned());
            disk.run(move |mirror| Ok(Found::new(its_disk, mirror.link(&caller, ino, part, &name)?)))
        };
        let linked = link(&sources[0])?;
        sources[1..].iter().for_each(|source| _ = link(source));
        Ok(linked.into_entry())
    }

    /// Removes the copies of a name that the policy picks, the visible one last.
    pub(super) fn remove(&self, caller: Caller<'static>, parent: Ino, name: &OsStr, directory: bool) -> Result<()> {
        let (options, parts) = (&self.pool().options, self.parts(parent)?);
        let function = if directory { Function::RmDir } else { Function::Unlink };
        match only_part(options, function, &parts) {
            Some(part) => remove_in(caller, &parts, &part.disk, name, directory)?,
            None => {
                let found = copies(&parts, name, true)?;
                let shown = visible(options, &found)?;
                match (directory, found[shown].is_directory()) {
                    (true, false) => return Err(Errno::NOTDIR),
                    (false, true) => return Err(Errno::ISDIR),
                    _ if found[shown].part.disk.is_read_only() => return Err(Errno::ROFS),
                    _ if directory && found.len() > 1 => check_empty(&found)?,
                    _ => {}
                }
                let is_eligible = |copy: &Found| copy.is_directory() == directory && !copy.part.disk.is_read_only();
                let mut chosen = pick_found(options, function, &found, is_eligible);
                chosen.sort_by_key(|index| *index == shown);
                chosen.first().ok_or(Errno::ROFS)?;
                for index in chosen {
                    match remove_in(caller, &parts, &found[index].part.disk, name, directory) {
                        Err(Errno::ROFS | Errno::IO | Errno::NOENT) if index != shown => {}
                        outcome => outcome?,
                    }
                }
            }
        }
        if directory {
            self.tree.lock().removed((parent, name));
        }
        Ok(())
    }

    /// Renames in the branches that the policy picks, then removes what the others have at the new name.
    pub(super) fn rename_in_branches(
        &self,
        caller: Caller<'static>,
        from: (Ino, &OsStr),
        to: (Ino, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        if !(RenameFlags::EXCHANGE | RenameFlags::NOREPLACE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let (options, exchange) = (&self.pool().options, flags.contains(RenameFlags::EXCHANGE));
        let (from_parts, to_parts) = (self.parts(from.0)?, self.parts(to.0)?);
        if let Some(old) = only_part(options, Function::Rename, &from_parts)
            && let Some(new) = only_part(options, Function::Rename, &to_parts).filter(|new| new.is_on(&old.disk))
        {
            rename_on(&old.disk, caller, (old.ino, from.1.into()), (new.ino, to.1.into()), flags)?;
            self.note_rename(from, to, exchange);
            return Ok(());
        }

        let (sources, targets) = (copies(&from_parts, from.1, true)?, copies(&to_parts, to.1, true)?);
        let moving = check_rename(options, &sources, &targets, flags)?;
        self.check_way(options, to.0, moving.iter().cloned())?;
        let is_moving = |disk: &Disk| moving.iter().any(|other| other.root == disk.root);
        // All parts are made first, and the first branch moves last, so that a failure can be undone.
        let mut steps = Vec::new();
        for disk in self.pool().disks.iter().rev() {
            let has_target = exchange && targets.iter().any(|target| target.part.is_on(disk));
            if is_moving(disk) || has_target {
                let from = (self.clone_path(from.0, disk)?, from.1.to_owned());
                let to = (self.clone_path(to.0, disk)?, to.1.to_owned());
                steps.push(match (is_moving(disk), has_target) {
                    (true, true) => (disk.clone(), from, to, flags),
                    (true, false) => (disk.clone(), from, to, flags - RenameFlags::EXCHANGE),
                    (false, _) => (disk.clone(), to, from, RenameFlags::NOREPLACE),
                });
            }
        }
        for (done, (disk, from, to, flags)) in steps.iter().enumerate() {
            if let Err(error) = rename_on(disk, caller, from.clone(), to.clone(), *flags) {
                for (disk, from, to, flags) in &steps[..done] {
                    if let Err(error) = rename_on(disk, self.mirror().daemon(), to.clone(), from.clone(), *flags) {
                        tracing::error!(
                            "cannot undo the rename of {} in {}: {error}",
                            from.1.display(),
                            disk.path.display()
                        );
                    }
                }
                return Err(error);
            }
        }
        self.note_rename(from, to, exchange);
        if let Some(kernel) = self.mirror().kernel().filter(|_| moving.len() < sources.len()) {
            kernel.name(from.0, from.1);
            kernel.name(to.0, to.1);
        }
        let parts = self.parts(to.0)?;
        let mut left = targets
            .iter()
            .filter(|target| !exchange && !is_moving(&target.part.disk) && !target.part.disk.is_read_only());
        left.try_for_each(|target| remove_in(caller, &parts, &target.part.disk, to.1, target.is_directory()))
    }

    fn note_rename(&self, from: (Ino, &OsStr), to: (Ino, &OsStr), exchange: bool) {
        let mut tree = self.tree.lock();
        let moved = tree.detach(from);
        if exchange {
            let other = tree.detach(to);
            tree.attach(other, from);
        } else {
            tree.removed(to);
        }
        tree.attach(moved, to);
        if let Some(directory) = moved.and_then(|ino| tree.get(ino).ok()) {
            directory.found = None;
        }
    }
}

/// Returns the disks whose copies move.
fn check_rename(
    options: &UnionOptions,
    sources: &[Found],
    targets: &[Found],
    flags: RenameFlags,
) -> Result<Vec<Arc<Disk>>> {
    let (source, exchange) = (&sources[visible(options, sources)?], flags.contains(RenameFlags::EXCHANGE));
    let is_fixed = |copy: &Found| copy.part.disk.is_read_only();
    // A directory would leave some of its files behind.
    if is_fixed(source) || ((exchange || source.is_directory()) && sources.iter().any(is_fixed)) {
        return Err(Errno::ROFS);
    }
    let chosen = match exchange {
        true => (0..sources.len()).collect(),
        false => pick_found(options, Function::Rename, sources, |copy| !is_fixed(copy)),
    };
    let moving: Vec<_> = chosen.into_iter().map(|index| sources[index].part.disk.clone()).collect();
    let first_rank = moving.first().ok_or(Errno::ROFS)?.rank();
    let Ok(target) = visible(options, targets).map(|index| &targets[index]) else {
        return if exchange { Err(Errno::NOENT) } else { Ok(moving) };
    };
    match (source.is_directory(), target.is_directory()) {
        _ if flags.contains(RenameFlags::NOREPLACE) => Err(Errno::EXIST),
        // A read-only copy would go on hiding the new one.
        _ if targets.iter().any(|copy| is_fixed(copy) && (exchange || copy.part.disk.rank() < first_rank)) => {
            Err(Errno::ROFS)
        }
        _ if exchange => Ok(moving),
        (true, false) => Err(Errno::NOTDIR),
        (false, true) => Err(Errno::ISDIR),
        _ => check_empty(targets).map(|()| moving),
    }
}
