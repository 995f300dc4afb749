//! Making, removing and moving names, across branches. No file's bytes ever change branch.

use std::ffi::OsStr;

use shunt_vfs::*;

use super::directories::Copies;
use super::{BranchMode, Union};
use crate::listing::all_names;

/// mergerfs's default. Not having been asked for, it only steers files away from fuller branches.
const PREFERRED_FREE: u64 = 4 << 30;

impl Union {
    /// Has `make` put something new in the part of `parent` that the create policy picks.
    pub(super) fn in_new_place<T>(
        &self,
        parent: Ino,
        name: Option<&OsStr>,
        make: impl FnOnce(usize, Ino) -> Result<T>,
    ) -> Result<T> {
        let stable = self.shape.read();
        let parts = self.parts(parent)?;
        if let Some(name) = name
            && self.mirror.options().cache != CacheMode::Exclusive
            && !self.copies(&parts, name, false)?.found.is_empty()
        {
            // It has appeared behind the mount; the kernel will look again.
            return Err(Errno::STALE);
        }
        let branch = self.choose_branch(&parts)?;
        if let Some(part) = parts[branch] {
            return make(branch, part);
        }
        drop(stable);
        let _changing = self.shape.write();
        make(branch, self.clone_path(parent, branch)?)
    }

    fn choose_branch(&self, parts: &[Option<Ino>]) -> Result<usize> {
        let policy = self.options.create;
        let mut refusal = Errno::ROFS;
        let mut candidates = Vec::new();
        for (index, branch) in self.branches.iter().enumerate() {
            if branch.mode != BranchMode::ReadWrite || (policy.existing_path && parts[index].is_none()) {
                continue;
            }
            let space = self.mirror.statfs(&self.mirror.daemon(), self.roots[index]).unwrap_or_default();
            let free = space.blocks_available.saturating_mul(space.block_size.into());
            if free >= branch.min_free.or(self.options.min_free).unwrap_or(0) {
                candidates.push((index, free));
            }
            refusal = Errno::NOSPC;
        }
        let roomy = |&(index, free): &(usize, u64)| {
            free >= PREFERRED_FREE || self.branches[index].min_free.or(self.options.min_free).is_some()
        };
        if candidates.iter().any(roomy) {
            candidates.retain(roomy);
        }
        policy.choose(&candidates).ok_or(refusal)
    }

    pub(super) fn link_in_branch(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        let branch = self.changeable_branch(ino)?;
        let _changing = self.shape.write();
        self.mirror.link(caller, ino, self.clone_path(parent, branch)?, name)
    }

    fn is_read_only(&self, branch: usize) -> bool {
        self.branches[branch].mode == BranchMode::ReadOnly
    }

    /// Removes every copy of a name that can be removed, the visible one last.
    pub(super) fn remove(&self, caller: &Caller, parent: Ino, name: &OsStr, directory: bool) -> Result<()> {
        let parts = self.parts(parent)?;
        let copies = self.copies(&parts, name, true)?;
        let &(visible, entry) = copies.found.first().ok_or(Errno::NOENT)?;
        match (directory, entry.attr.kind == FileKind::Directory) {
            (true, false) => return Err(Errno::NOTDIR),
            (false, true) => return Err(Errno::ISDIR),
            _ if self.is_read_only(visible) => return Err(Errno::ROFS),
            _ if directory && copies.found.len() > 1 => self.check_empty(&copies)?,
            _ => {}
        }
        let alike = |entry: &Entry| (entry.attr.kind == FileKind::Directory) == directory;
        for (branch, entry) in
            copies.found.iter().rev().filter(|(branch, entry)| alike(entry) && !self.is_read_only(*branch))
        {
            self.remove_copy(caller, parts[*branch], name, entry)?;
        }
        self.directories.lock().detach((parent, name));
        Ok(())
    }

    fn remove_copy(&self, caller: &Caller, part: Option<Ino>, name: &OsStr, entry: &Entry) -> Result<()> {
        let part = part.ok_or(Errno::STALE)?;
        match entry.attr.kind {
            FileKind::Directory => self.mirror.remove_dir(caller, part, name),
            _ => self.mirror.unlink(caller, part, name),
        }
    }

    fn check_empty(&self, copies: &Copies) -> Result<()> {
        for (_, entry) in copies.found.iter().filter(|(_, entry)| entry.attr.kind == FileKind::Directory) {
            if !all_names(&self.mirror, &self.mirror.daemon(), entry.attr.ino)?.is_empty() {
                return Err(Errno::NOTEMPTY);
            }
        }
        Ok(())
    }

    /// Renames in each branch that has the name, then removes what the others have at the new one.
    pub(super) fn rename_in_branches(
        &self,
        caller: &Caller,
        from: (Ino, &OsStr),
        to: (Ino, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let sources = self.copies(&self.parts(from.0)?, from.1, true)?;
        let targets = self.copies(&self.parts(to.0)?, to.1, true)?;
        self.check_rename(&sources, &targets, flags)?;

        // All parts are made first, and the visible copy moves last, so that a failure can be undone.
        let mut steps = Vec::new();
        for branch in (0..self.branches.len()).rev() {
            let (has_source, has_target) = (sources.in_branch(branch), exchange && targets.in_branch(branch));
            if has_source || has_target {
                let from = (self.clone_path(from.0, branch)?, from.1);
                let to = (self.clone_path(to.0, branch)?, to.1);
                steps.push(match (has_source, has_target) {
                    (true, true) => (from, to, flags),
                    (true, false) => (from, to, flags - RenameFlags::EXCHANGE),
                    (false, _) => (to, from, RenameFlags::NOREPLACE),
                });
            }
        }
        for (done, &(from, to, flags)) in steps.iter().enumerate() {
            if let Err(error) = self.mirror.rename(caller, from, to, flags) {
                for &(from, to, flags) in &steps[..done] {
                    if let Err(error) = self.mirror.rename(&self.mirror.daemon(), to, from, flags) {
                        tracing::error!("cannot undo the rename of {} in one branch: {error}", from.1.display());
                    }
                }
                return Err(error);
            }
        }

        let mut directories = self.directories.lock();
        let (moved, replaced) = (directories.detach(from), directories.detach(to));
        directories.attach(moved, to);
        if exchange {
            directories.attach(replaced, from);
            return Ok(());
        }
        drop(directories);
        let parts = self.parts(to.0)?;
        let mut left =
            targets.found.iter().filter(|(branch, _)| !sources.in_branch(*branch) && !self.is_read_only(*branch));
        left.try_for_each(|(branch, entry)| self.remove_copy(caller, parts[*branch], to.1, entry))
    }

    fn check_rename(&self, sources: &Copies, targets: &Copies, flags: RenameFlags) -> Result<()> {
        let &(source_branch, source) = sources.found.first().ok_or(Errno::NOENT)?;
        let fixed =
            |copies: &Copies| copies.found.iter().map(|(branch, _)| *branch).find(|branch| self.is_read_only(*branch));
        if !(RenameFlags::EXCHANGE | RenameFlags::NOREPLACE).contains(flags) {
            return Err(Errno::INVAL);
        }
        if fixed(sources).is_some() {
            return Err(Errno::ROFS);
        }
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let Some((_, target)) = targets.found.first() else {
            return if exchange { Err(Errno::NOENT) } else { Ok(()) };
        };
        let is_directory = |entry: &Entry| entry.attr.kind == FileKind::Directory;
        match (is_directory(&source), is_directory(target)) {
            _ if flags.contains(RenameFlags::NOREPLACE) => Err(Errno::EXIST),
            // A read-only copy would go on hiding the new one.
            _ if fixed(targets).is_some_and(|branch| exchange || branch < source_branch) => Err(Errno::ROFS),
            _ if exchange => Ok(()),
            (true, false) => Err(Errno::NOTDIR),
            (false, true) => Err(Errno::ISDIR),
            _ => self.check_empty(targets),
        }
    }
}
