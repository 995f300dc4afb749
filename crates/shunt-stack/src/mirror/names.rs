//! Making, removing and moving names.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::{MutexGuard, RwLock};
use rustix::fs::{AtFlags, FileType};
use rustix::path::DecInt;
use shunt_vfs::{Caller, Entry, Errno, FileKind, Ino, NewNode, RenameFlags, Result};

use super::Mirror;
use super::identity::creation_mode;
use super::nodes::{Nodes, Place};
use super::permission::WRITE_AND_SEARCH;
use super::status::Status;

/// A removed file is held until the kernel forgets it, in case a program still refers to it. One
/// that takes more than this is not, so that its space is free when `unlink` returns.
const LARGEST_HELD: u64 = 8 << 20;

impl Mirror {
    pub(super) fn make_node(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let directory = self.descriptor(parent)?;
        let perm = if let NewNode::Special { perm, .. } = node { perm } else { 0 };
        let acting = self.act_to_make(caller, perm, (parent, &directory))?;
        match node {
            NewNode::Directory { perm } => rustix::fs::mkdirat(&directory, name, creation_mode(caller, perm)),
            // It would lead wherever the daemon may go.
            NewNode::Symlink { .. } if self.options.resolve_links.is_some() => Err(Errno::PERM),
            NewNode::Symlink { target } => rustix::fs::symlinkat(target, &directory, name),
            NewNode::Special { kind, perm, rdev } => {
                let mode = creation_mode(caller, self.permitted(caller, perm));
                let kind = FileType::from_raw_mode(kind.mode_bits());
                rustix::fs::mknodat(&directory, name, kind, mode, rdev.into())
            }
        }?;
        drop(acting);
        self.enter(parent, &directory, name)
    }

    pub(super) fn link_node(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        let (file, directory) = (self.descriptor(ino)?, self.descriptor(parent)?);
        let acting = self.identity.act_as(caller, &[&file, &directory])?;
        let number = DecInt::from_fd(&file);
        rustix::fs::linkat(&self.own_descriptors, number, &directory, name, AtFlags::SYMLINK_FOLLOW)?;
        drop(acting);
        self.enter(parent, &directory, name)
    }

    pub(super) fn remove(&self, caller: &Caller, parent: Ino, name: &OsStr, flags: AtFlags) -> Result<()> {
        let directory = self.descriptor(parent)?;
        let (descriptor, status) = self.open_child(&directory, name)?;
        let (changing_names, may_hold) = self.rules_in(parent)?;
        let held = (may_hold && status.space_used() <= LARGEST_HELD).then_some(descriptor);

        let _changing = changing_names.read();
        let acting = match status.link {
            0 => self.act_on(caller, WRITE_AND_SEARCH, &[(parent, &directory)]),
            // What the link leads to may go as well.
            _ => self.identity.act_as(caller, &[]),
        }?;
        self.unlink_lower(&directory, name, &status, flags)?;
        drop(acting);
        self.nodes_to_change(parent).removed(&status, &Place::new(parent, name), held.as_ref());
        Ok(())
    }

    /// For one that the kernel has never been given. It takes no further descriptor.
    pub(crate) fn discard_directory(&self, parent: Ino, name: &OsStr) -> Result<()> {
        rustix::fs::unlinkat(self.descriptor(parent)?, name, AtFlags::REMOVEDIR)
    }

    pub(super) fn move_name(
        &self,
        caller: &Caller,
        from: (Ino, &OsStr),
        to: (Ino, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let (from_directory, to_directory) = (self.descriptor(from.0)?, self.descriptor(to.0)?);
        let moving = self.child_status(from_directory.as_fd(), from.1)?;
        let replaced = self.open_child(&to_directory, to.1).ok();
        let (changing_names, may_hold) = self.rules_in(to.0)?;
        let replaced = replaced.map(|(descriptor, status)| (may_hold.then_some(descriptor), status));
        // A resolved link stays, and what it leads to is replaced.
        let target = match &replaced {
            Some((_, status)) if status.link != 0 => {
                self.follow(to_directory.as_fd(), to.1, &Status::at(&to_directory, to.1)?)?
            }
            _ => None,
        };
        let (lower_directory, lower_name) =
            target.as_ref().map_or((&*to_directory, to.1), |it| (&it.directory, &it.name));

        let _changing = changing_names.read();
        // A directory that changes its parent must be writable itself.
        let moves_directory =
            from.0 != to.0 && (moving.kind() == FileKind::Directory || flags.contains(RenameFlags::EXCHANGE));
        let acting = match moves_directory || target.is_some() {
            true if target.is_some() => self.identity.act_as(caller, &[]),
            true => self.identity.act_as(caller, &[&from_directory, &to_directory]),
            false => self.act_on(caller, WRITE_AND_SEARCH, &[(from.0, &from_directory), (to.0, &to_directory)]),
        }?;
        rustix::fs::renameat_with(&from_directory, from.1, lower_directory, lower_name, flags)?;
        drop(acting);

        let (from, to) = (Place::new(from.0, from.1), Place::new(to.0, to.1));
        let mut nodes = self.nodes_to_change(to.parent);
        match &replaced {
            Some((_, status)) if status.key() == moving.key() => return Ok(()),
            Some((_, status)) if flags.contains(RenameFlags::EXCHANGE) => nodes.moved(status, &to, &from),
            Some((held, status)) => nodes.removed(status, &to, held.as_ref()),
            None => {}
        }
        nodes.moved(&moving, &from, &to);
        Ok(())
    }

    fn nodes_to_change(&self, directory: Ino) -> MutexGuard<'_, Nodes> {
        let mut nodes = self.nodes.lock();
        if let Ok(tree) = nodes.tree_of(directory) {
            tree.name_changes += 1;
        }
        nodes
    }

    /// The lock for changing names in `directory`, and whether a removed file may be held. NFS would
    /// keep it under another name, and its directory could not be removed.
    fn rules_in(&self, directory: Ino) -> Result<(Arc<RwLock<()>>, bool)> {
        self.nodes.lock().tree_of(directory).map(|tree| (tree.changing_names.clone(), !tree.on_nfs))
    }
}
