//! Requests about an inode that need no open file.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shunt_vfs::{ACCESS_ACL, Access, Errno, FileSystem, Ino, Invalidator, ROOT, Result, XattrFlags};

use super::{Call, Door};
use crate::control::{DURABILITY_IOCTL, STATUS_IOCTL};
use crate::handles::OpenFile;
use crate::kernel::opcodes::Opcode;
use crate::kernel::reply::Reply;
use crate::negotiate::Feature;

const HAS_HANDLE: u32 = 1;
const ON_DIRECTORY: u32 = 1 << 4;

impl<F: FileSystem> Door<F> {
    /// Directories are numbered apart from files, and a request does not say which it names.
    fn file_of(&self, ino: Ino, handle: Option<u64>) -> Option<Arc<OpenFile<F>>> {
        self.files.get(handle?).filter(|file| file.ino == ino)
    }

    pub(super) fn getattr(&self, opcode: Opcode, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (flags, handle) = (fields.u32()?, fields.skip(4)?.u64()?);
        let file = self.file_of(ino, (flags & HAS_HANDLE != 0).then_some(handle));
        let attr = self.fs.getattr(caller, ino, file.as_ref().map(|file| &file.handle))?;
        let put = if opcode == Opcode::Statx { Reply::statx } else { Reply::attr };
        put(reply, self.presenter().show(&attr));
        Ok(())
    }

    pub(super) fn setattr(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (changes, handle) = fields.changes()?;
        let file = self.file_of(ino, handle);
        let attr = self.fs.setattr(caller, ino, file.as_ref().map(|file| &file.handle), &changes)?;
        reply.attr(self.presenter().show(&attr));
        Ok(())
    }

    pub(super) fn access(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        self.fs.access(caller, ino, Access::from_bits_retain(fields.u32()? as _))
    }

    pub(super) fn read_link(&self, Call { caller, ino, reply, .. }: Call) -> Result<()> {
        let target = self.fs.read_link(caller, ino)?;
        if target.len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG);
        }
        reply.bytes(&target);
        Ok(())
    }

    pub(super) fn statfs(&self, Call { caller, ino, reply, .. }: Call) -> Result<()> {
        self.fs.statfs(caller, ino).map(|space| _ = reply.space(&space))
    }

    pub(super) fn read_xattr(&self, opcode: Opcode, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let room = fields.u32()? as usize;
        let bytes = match opcode {
            Opcode::ListXattr => self.fs.list_xattrs(caller, ino),
            _ => match fields.skip(4)?.name()? {
                name if ino == ROOT && name == ACCESS_ACL && self.has(Feature::PosixAcl) => {
                    self.root_acl.get(|| self.fs.get_xattr(caller, ino, name))
                }
                name => self.fs.get_xattr(caller, ino, name),
            },
        }?;
        match room {
            // It asks for the size.
            0 => reply.u32(bytes.len() as u32).zeros(4),
            _ if bytes.len() <= room => reply.bytes(&bytes),
            _ => return Err(Errno::RANGE),
        };
        Ok(())
    }

    pub(super) fn set_xattr(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        let (length, flags) = (fields.u32()? as usize, XattrFlags::from_bits_retain(fields.u32()?));
        self.fs.set_xattr(caller, ino, fields.name()?, fields.bytes(length)?, flags)
    }

    pub(super) fn remove_xattr(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        self.fs.remove_xattr(caller, ino, fields.name()?)
    }

    pub(super) fn ioctl(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (handle, flags, command) = (fields.u64()?, fields.u32()?, fields.u32()?);
        let (given, wanted) = (fields.skip(8)?.u32()? as usize, fields.u32()? as usize);
        let mut data = fields.bytes(given)?.to_vec();
        reply.zeros(16);
        if flags & ON_DIRECTORY == 0 || ![STATUS_IOCTL, DURABILITY_IOCTL].contains(&command) {
            data.resize(given.max(wanted), 0);
            self.fs.ioctl(caller, ino, command, &mut data)?;
            // It may have changed something, as `chattr` does the ctime.
            if given > 0 {
                self.shared.kernel.attributes(ino);
            }
            reply.bytes(&data[..wanted]);
            return Ok(());
        }
        self.shared.counts.discount(Opcode::Ioctl);
        if self.dirs.get(handle).is_some_and(|dir| !dir.uncounted.swap(true, Relaxed)) {
            self.shared.counts.discount(Opcode::OpenDir);
        }
        match data[..] {
            [sync, dir_sync] if self.is_owner_or_root(caller) => {
                self.sync.store(sync != 0, Relaxed);
                self.dir_sync.store(dir_sync != 0, Relaxed);
            }
            [] => _ = reply.bytes(self.shared.status().to_json().as_bytes()),
            _ => return Err(Errno::PERM),
        }
        Ok(())
    }
}
