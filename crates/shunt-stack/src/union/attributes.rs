//! Changing attributes in every copy that a policy picks, and reading them from one.

use std::ffi::OsStr;
use std::sync::Arc;

use shunt_vfs::*;

use super::Union;
use super::branches::BranchMode;
use super::copies::{Found, copies, pick, pick_found};
use super::disk::Disk;
use super::guards::pass;
use super::options::UnionOptions;
use super::policy::{Function, Rule};
use crate::Mirror;
use crate::mirror::changes_flags;

/// An inode of the mirror, and its disk.
type Located = (Arc<Disk>, Ino);

impl Union {
    pub(super) fn disk_of(&self, file: Ino) -> Result<Arc<Disk>> {
        self.pool().disk_with_root(self.mirror().root_of(file)?).cloned().ok_or(Errno::STALE)
    }

    /// The disk of a file that is about to be changed.
    pub(super) fn changeable_disk(&self, file: Ino) -> Result<Arc<Disk>> {
        Some(self.disk_of(file)?).filter(|disk| disk.mode() != BranchMode::ReadOnly).ok_or(Errno::ROFS)
    }

    /// Does `work` on the disk of a file that is not open. If that disk has left, the kernel looks for
    /// the name again.
    pub(super) fn on_disk_of<T: Send + 'static>(
        &self,
        file: Ino,
        work: impl FnOnce(&Mirror) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.disk_of(file)?;
        disk.run(work).map_err(|error| match error {
            Errno::IO | Errno::NOTCONN | Errno::STALE if !disk.look() => Errno::STALE,
            error => error,
        })
    }

    /// For each name of `file` that other branches have too: its directory, and all its copies.
    pub(super) fn namesakes(&self, file: Ino) -> Vec<(Ino, Vec<Found>)> {
        let at = |place: &crate::mirror::Place| {
            let parent = self.tree.lock().with_part(place.parent)?;
            let parts = self.parts(parent).ok().filter(|parts| parts.len() > 1)?;
            let found = copies(&parts, place.name(), true).ok()?;
            (found.len() > 1 && found.iter().any(|copy| copy.part.ino == file)).then_some((parent, found))
        };
        self.mirror().places(file).iter().filter_map(at).collect()
    }

    /// The copies of `ino`, or its parts, that `function` is to change. The one that shows comes first.
    pub(super) fn targets(
        &self,
        options: &UnionOptions,
        function: Function,
        caller: &Caller,
        ino: Ino,
    ) -> Result<Vec<Located>> {
        let policy = options.policy(function);
        let (shown, mut targets) = if self.is_directory(ino) {
            let attrs = self.part_attrs(&self.parts(ino)?)?;
            let changeable = attrs.iter().enumerate().filter(|(_, (disk, _))| !disk.is_read_only());
            let chosen = pick(options, policy, changeable.map(|(index, (disk, attr))| (index, disk, attr)));
            let shown = Self::main_part(options, Function::GetAttr, &attrs)?.1.ino;
            (shown, chosen.into_iter().map(|index| (attrs[index].0.clone(), attrs[index].1.ino)).collect())
        } else {
            let (own, namesakes) = (self.changeable_disk(ino)?, self.namesakes(ino));
            let mut targets: Vec<Located> = Vec::new();
            for (parent, found) in &namesakes {
                let (guards, kind) =
                    (self.guards(options, *parent), found.iter().find(|copy| copy.part.ino == ino).map(Found::kind));
                let is_eligible = |copy: &Found| {
                    copy.part.ino == ino
                        || (Some(copy.kind()) == kind
                            && !copy.part.disk.is_read_only()
                            && pass(caller, &guards, &copy.part.disk).is_ok())
                };
                for part in
                    pick_found(options, function, found, is_eligible).into_iter().map(|index| &found[index].part)
                {
                    if targets.iter().all(|(_, other)| *other != part.ino) {
                        targets.push((part.disk.clone(), part.ino));
                    }
                }
            }
            targets.extend((namesakes.is_empty() && policy.rule != Rule::Refuse).then_some((own, ino)));
            (ino, targets)
        };
        targets.sort_by_key(|(_, target)| *target != shown);
        if targets.is_empty() { Err(Errno::ROFS) } else { Ok(targets) }
    }

    /// Does `change` to each target. Only the first decides: another may be somebody else's, or lack the attribute.
    pub(super) fn change_each<T: Send + 'static>(
        &self,
        function: Function,
        caller: &Caller,
        ino: Ino,
        change: impl Fn(&Mirror, &Caller, Ino) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let _stable = self.shape.read();
        let targets = self.targets(&self.pool().options, function, caller, ino)?;
        let (caller, is_directory) = (self.working_in(caller.detached(), &[ino]), self.is_directory(ino));
        let mut outcomes = targets.into_iter().map(|(disk, target)| {
            let (change, mut caller) = (change.clone(), caller);
            caller.is_unchecked |= !is_directory && target != ino;
            disk.run(move |mirror| change(mirror, &caller, target))
        });
        let first = outcomes.next().unwrap_or(Err(Errno::ROFS))?;
        outcomes.for_each(drop);
        Ok(first)
    }

    pub(super) fn change(&self, caller: Caller<'static>, ino: Ino, changes: SetAttr) -> Result<Attr> {
        let is_directory = self.is_directory(ino);
        let change = move |mirror: &Mirror, caller: &Caller, target| mirror.setattr(caller, target, None, &changes);
        // What an open with `O_TRUNC` sends. That empties the copy which is about to be written, and no other.
        let is_for_an_open = changes.size == Some(0) && changes.mtime == Some(SetTime::Now);
        if !is_directory && (is_for_an_open || changes.is_empty()) {
            let _stable = self.shape.read();
            return self.changeable_disk(ino)?.run(move |mirror| change(mirror, &caller, ino));
        }
        let function = match changes {
            SetAttr { size: Some(_), .. } => Function::Truncate,
            SetAttr { uid: Some(_), .. } | SetAttr { gid: Some(_), .. } => Function::Chown,
            SetAttr { perm: Some(_), .. } => Function::Chmod,
            _ => Function::Utimens,
        };
        let changed = self.change_each(function, &caller, ino, change)?;
        if !is_directory && changed.ino == ino {
            return Ok(changed);
        }
        if is_directory && changes.mtime.is_some() {
            let mut tree = self.tree.lock();
            let clock = &mut tree.get(ino)?.clock;
            (clock.floor, clock.shown, clock.set_at) = (None, None, Some(changed.ctime));
        }
        self.attributes(ino)
    }

    pub(super) fn attributes(&self, ino: Ino) -> Result<Attr> {
        if !self.is_directory(ino) {
            return self.on_disk_of(ino, move |mirror| mirror.getattr(&mirror.daemon(), ino, None));
        }
        let _stable = self.shape.read();
        self.directory_attr(ino)
    }

    /// The inode of the mirror that a search `function` finds for `ino`.
    pub(super) fn searched(&self, options: &UnionOptions, function: Function, ino: Ino) -> Result<Located> {
        let function = if options.policy(function).finds_first() { Function::GetAttr } else { function };
        if self.is_directory(ino) {
            let _stable = self.shape.read();
            let parts = self.parts(ino)?;
            if let [only] = &*parts {
                return Ok((only.disk.clone(), only.ino));
            }
            return Self::main_part(options, function, &self.part_attrs(&parts)?)
                .map(|(disk, attr)| (disk.clone(), attr.ino));
        }
        let by_policy = || {
            let (_, found) = self.namesakes(ino).into_iter().next()?;
            let part = &found[*pick_found(options, function, &found, |_| true).first()?].part;
            Some((part.disk.clone(), part.ino))
        };
        // Another copy may lie where the caller could not go.
        let may_differ = function != Function::GetAttr && !self.mirror().options().allow_other;
        may_differ.then(by_policy).flatten().map_or_else(|| Ok((self.disk_of(ino)?, ino)), Ok)
    }

    /// `chattr` reaches the copies that `chmod` does.
    pub(super) fn control_flags(
        &self,
        caller: Caller<'static>,
        ino: Ino,
        command: u32,
        data: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let control = move |mirror: &Mirror, caller: &Caller, target| {
            let mut data = data.clone();
            mirror.control_flags(caller, target, command, &mut data).map(|()| data)
        };
        if changes_flags(command) {
            return self.change_each(Function::Chmod, &caller, ino, control);
        }
        let (disk, shown) = self.searched(&self.pool().options, Function::GetAttr, ino)?;
        disk.run(move |mirror| control(mirror, &caller, shown))
    }

    pub(super) fn read_xattr(&self, caller: Caller<'static>, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        // The kernel's own checks must meet the copy whose mode it sees.
        let function =
            if name.as_encoded_bytes().starts_with(b"user.") { Function::GetXattr } else { Function::GetAttr };
        let ((disk, shown), name) = match self.searched(&self.pool().options, function, ino) {
            Err(_) if ino == ROOT => return Err(Errno::NODATA),
            outcome => (outcome?, name.to_owned()),
        };
        match disk.run(move |mirror| mirror.get_xattr(&caller, shown, &name)) {
            // Or the kernel, asking for the ACL, would let nobody into the other branches.
            Err(Errno::IO | Errno::NOTCONN) if ino == ROOT => Err(Errno::NODATA),
            outcome => outcome,
        }
    }
}
