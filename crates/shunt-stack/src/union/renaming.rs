//! Renaming in several branches: all of it happens, or nothing. No file's bytes change branch for that.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use shunt_vfs::*;

use super::Union;
use super::copies::{Found, copies, pick_found, visible};
use super::disk::Disk;
use super::names::{check_empty, only_part, remove_in};
use super::options::UnionOptions;
use super::policy::Function;

/// A name in a part.
type Lower = (Ino, OsString);

fn rename_on(disk: &Arc<Disk>, caller: Caller<'static>, from: Lower, to: Lower, flags: RenameFlags) -> Result<()> {
    disk.run(move |mirror| mirror.rename(&caller, (from.0, &from.1), (to.0, &to.1), flags))
}

/// A rename in one branch.
struct Step {
    disk: Arc<Disk>,
    from: Lower,
    to: Lower,
    flags: RenameFlags,
    /// The errors after which the rename goes on without it.
    tolerated: &'static [Errno],
}

#[derive(Default)]
struct Plan<'a> {
    steps: Vec<Step>,
    /// The target's hidden copies, and the names under which the first steps set them aside.
    replaced: Vec<(&'a Found, OsString)>,
}

fn is_among(disks: &[Arc<Disk>], disk: &Disk) -> bool {
    disks.iter().any(|other| other.root == disk.root)
}

fn take_all_or_none(
    caller: Caller<'static>,
    daemon: Caller<'static>,
    steps: &[Step],
    finish: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut taken = Vec::new();
    let outcome = steps.iter().try_for_each(|step| {
        match rename_on(&step.disk, caller, step.from.clone(), step.to.clone(), step.flags) {
            Err(error) if step.tolerated.contains(&error) => Ok(()),
            outcome => outcome.map(|()| taken.push(step)),
        }
    });
    outcome.and_then(|()| finish()).inspect_err(|_| {
        for Step { disk, from, to, flags, .. } in taken.into_iter().rev() {
            if let Err(error) = rename_on(disk, daemon, to.clone(), from.clone(), *flags) {
                tracing::error!("cannot undo the rename of {} in {}: {error}", from.1.display(), disk.path.display());
            }
        }
    })
}

impl Union {
    /// Renames in the branches that the policy picks, and removes what the others have at the new name.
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
        let shown = visible(options, &targets).ok().map(|index| &targets[index]).filter(|_| !exchange);
        let Plan { mut steps, replaced } = self.plan_rename((from, to), &moving, (&targets, shown), flags)?;
        // Nothing can undo the removal of the target that shows, so that comes last.
        let last = shown.map(|target| &target.part.disk);
        steps.sort_by_key(|step| last.is_some_and(|disk| disk.root == step.disk.root));
        let remove_shown = || match shown.filter(|it| !is_among(&moving, &it.part.disk) && !it.part.disk.is_read_only())
        {
            Some(target) => remove_in(caller, &to_parts, &target.part.disk, to.1, target.is_directory()),
            None => Ok(()),
        };
        take_all_or_none(caller, self.mirror().daemon(), &steps, remove_shown)?;
        self.note_rename(from, to, exchange);
        if let Some(kernel) = self.mirror().kernel().filter(|_| moving.len() < sources.len()) {
            kernel.name(from.0, from.1);
            kernel.name(to.0, to.1);
        }
        for (target, name) in replaced {
            let remove = |name| remove_in(caller, &to_parts, &target.part.disk, name, target.is_directory());
            if remove(&name) == Err(Errno::NOENT) && !is_among(&moving, &target.part.disk) {
                let _ = remove(to.1);
            }
        }
        Ok(())
    }

    /// Makes all parts that the steps need.
    fn plan_rename<'a>(
        &self,
        (from, to): ((Ino, &OsStr), (Ino, &OsStr)),
        moving: &[Arc<Disk>],
        (targets, shown): (&'a [Found], Option<&Found>),
        flags: RenameFlags,
    ) -> Result<Plan<'a>> {
        let (mut plan, exchange) = (Plan::default(), flags.contains(RenameFlags::EXCHANGE));
        let lower = |(parent, name): (Ino, &OsStr), disk: &Arc<Disk>| {
            Ok::<_, Errno>((self.clone_path(parent, disk)?, name.to_owned()))
        };
        let is_hidden = |target: &&Found| shown.is_some_and(|shown| !shown.part.is_on(&target.part.disk));
        for target in targets.iter().filter(is_hidden).filter(|target| !target.part.disk.is_read_only()) {
            let (disk, aside) =
                (&target.part.disk, OsString::from(format!(".shunt-replaced-{:016x}", fastrand::u64(..))));
            // On a full disk it goes without that step. On a failing one, it may stay if it stays hidden.
            let tolerated: &[_] = match !is_among(moving, disk) && disk.rank() > moving[0].rank() {
                true => &[Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::IO, Errno::NOENT],
                false => &[Errno::NOSPC, Errno::DQUOT],
            };
            let (from, to, flags) = (lower(to, disk)?, lower((to.0, &aside), disk)?, RenameFlags::empty());
            plan.steps.push(Step { disk: disk.clone(), from, to, flags, tolerated });
            plan.replaced.push((target, aside));
        }
        for disk in self.pool().disks.iter().rev() {
            let has_target = exchange && targets.iter().any(|target| target.part.is_on(disk));
            let (from, to, flags) = match (is_among(moving, disk), has_target) {
                (true, true) => (from, to, flags),
                (true, false) => (from, to, flags - RenameFlags::EXCHANGE),
                (false, true) => (to, from, RenameFlags::NOREPLACE),
                (false, false) => continue,
            };
            let (from, to) = (lower(from, disk)?, lower(to, disk)?);
            plan.steps.push(Step { disk: disk.clone(), from, to, flags, tolerated: &[] });
        }
        Ok(plan)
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
