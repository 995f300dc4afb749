//! Requests that find, make, move and remove names.

use std::sync::atomic::Ordering::Relaxed;

use shunt_vfs::{Caller, Entry, Errno, FileKind, FileSystem, Ino, NewNode, RenameFlags, Result};

use super::{Call, Door, unless_unsupported};
use crate::handles::OpenFile;
use crate::kernel::opcodes::Opcode;
use crate::kernel::request::permissions;
use crate::negotiate::Feature;

impl<F: FileSystem> Door<F> {
    pub(super) fn lookup(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        match self.fs.lookup(caller, ino, fields.name()?) {
            Err(Errno::NOENT) if !self.policy.missing_ttl.is_zero() => _ = reply.no_entry(self.policy.missing_ttl),
            outcome => {
                let entry = outcome?;
                if entry.attr.kind != FileKind::Directory {
                    self.habits.looked_up_file(ino);
                }
                self.presenter().put_entry(reply, &entry);
            }
        }
        Ok(())
    }

    fn creator<'a>(&self, caller: &Caller<'a>, umask: u32) -> Caller<'a> {
        let mut creator = *caller;
        if self.has(Feature::DontMask) {
            creator.umask = (umask & 0o777) as u16;
        }
        creator
    }

    /// The kernel leaves `sync` and `dirsync` to the daemon.
    fn settle(&self, caller: &Caller, directory: Ino) -> Result<()> {
        let wanted = self.sync.load(Relaxed) || self.dir_sync.load(Relaxed);
        if wanted { unless_unsupported(self.fs.sync_dir(caller, directory)) } else { Ok(()) }
    }

    fn settle_new(&self, caller: &Caller, directory: Ino, entry: &Entry) -> Result<()> {
        self.settle(caller, directory).inspect_err(|_| self.fs.forget(entry.attr.ino, 1))
    }

    pub(super) fn make(&self, opcode: Opcode, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (node, umask, name) = match opcode {
            Opcode::MkDir => (NewNode::Directory { perm: permissions(fields.u32()?) }, fields.u32()?, fields.name()?),
            Opcode::MkNod => {
                let (mode, rdev) = (fields.u32()?, fields.u32()?);
                let node = NewNode::Special { kind: FileKind::from_mode(mode), perm: permissions(mode), rdev };
                (node, fields.u32()?, fields.skip(4)?.name()?)
            }
            _ => {
                let name = fields.name()?;
                (NewNode::Symlink { target: fields.name()? }, 0, name)
            }
        };
        let entry = self.fs.make(&self.creator(caller, umask), ino, name, node)?;
        self.settle_new(caller, ino, &entry).map(|()| _ = self.presenter().put_entry(reply, &entry))
    }

    pub(super) fn create(&self, opcode: Opcode, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (flags, perm) = (fields.open_flags()?, permissions(fields.u32()?));
        let creator = &self.creator(caller, fields.u32()?);
        let (entry, opened) = match opcode {
            Opcode::TmpFile => self.fs.create_unnamed(creator, ino, perm, flags),
            _ => self.fs.create(creator, ino, fields.skip(4)?.name()?, perm, flags),
        }?;
        let opened = opened.map(|handle| OpenFile::new(&self.fs, entry.attr.ino, handle));
        if let Err(error) = self.settle(caller, ino) {
            drop(opened);
            self.fs.forget(entry.attr.ino, 1);
            return Err(error);
        }
        self.adopt(opened, flags, Some(&entry), reply);
        Ok(())
    }

    pub(super) fn link(&self, Call { caller, ino: parent, mut fields, reply }: Call) -> Result<()> {
        let entry = self.fs.link(caller, fields.u64()?, parent, fields.name()?)?;
        self.settle_new(caller, parent, &entry).map(|()| _ = self.presenter().put_entry(reply, &entry))
    }

    pub(super) fn remove(&self, opcode: Opcode, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        match opcode {
            Opcode::RmDir => self.fs.remove_dir(caller, ino, fields.name()?),
            _ => self.fs.unlink(caller, ino, fields.name()?),
        }?;
        self.settle(caller, ino)
    }

    pub(super) fn rename(&self, opcode: Opcode, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        let (new_parent, mut flags) = (fields.u64()?, RenameFlags::empty());
        if opcode == Opcode::RenameWithFlags {
            flags = RenameFlags::from_bits_retain(fields.u32()?);
            fields.skip(4)?;
        }
        self.fs.rename(caller, (ino, fields.name()?), (new_parent, fields.name()?), flags)?;
        self.settle(caller, new_parent)?;
        if new_parent == ino { Ok(()) } else { self.settle(caller, ino) }
    }
}
