//! Linking and removing names, across branches.

use std::ffi::OsStr;
use std::sync::Arc;

use shunt_vfs::*;

use super::Union;
use super::branches::BranchMode;
use super::copies::{Found, Part, copies, pick_found, visible};
use super::disk::Disk;
use super::options::UnionOptions;
use super::policy::{Function, Rule, Scope};
use crate::listing::all_names;

pub(super) fn remove_in(
    caller: Caller<'static>,
    parts: &[Part],
    disk: &Arc<Disk>,
    name: &OsStr,
    directory: bool,
) -> Result<()> {
    let (part, name) = (parts.iter().find(|part| part.is_on(disk)).ok_or(Errno::STALE)?.ino, name.to_owned());
    disk.run(
        move |mirror| {
            if directory { mirror.remove_dir(&caller, part, &name) } else { mirror.unlink(&caller, part, &name) }
        },
    )
}

pub(super) fn check_empty(copies: &[Found]) -> Result<()> {
    for &Found { part: Part { ref disk, ino }, .. } in copies.iter().filter(|copy| copy.is_directory()) {
        if !disk.run(move |mirror| all_names(mirror, &mirror.daemon(), ino))?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
    }
    Ok(())
}

/// The one part of a directory that has no other, if `function` may change it. No choice is then left.
pub(super) fn only_part<'a>(options: &UnionOptions, function: Function, parts: &'a [Part]) -> Option<&'a Part> {
    let [part] = parts else { return None };
    (part.disk.mode() != BranchMode::ReadOnly && options.policy(function).rule != Rule::Refuse).then_some(part)
}

impl Union {
    /// With a path-preserving policy, mergerfs makes no directory for a rename or a link.
    pub(super) fn check_way(
        &self,
        options: &UnionOptions,
        parent: Ino,
        mut disks: impl Iterator<Item = Arc<Disk>>,
    ) -> Result<()> {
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
        let link = |(disk, copy): &(Arc<Disk>, Ino)| {
            let mut caller = caller;
            caller.is_unchecked |= *copy != ino;
            self.check_way(options, parent, [disk.clone()].into_iter())?;
            let (its_disk, ino, part, name) = (disk.clone(), *copy, self.clone_path(parent, disk)?, name.to_owned());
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
}
