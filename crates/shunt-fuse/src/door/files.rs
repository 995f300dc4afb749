//! Requests on open files.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shunt_vfs::{
    Caller, Entry, Errno, FallocateFlags, FileSystem, Ino, Invalidator, OFlags, Opened, Result, Seek, WriteFlags,
};

use super::{Call, Door, refused_open, unless_unsupported};
use crate::handles::OpenFile;
use crate::kernel::reply::Reply;
use crate::negotiate::Feature;
use crate::passthrough::{Way, is_harmed_by_cache, may_drop_a_flag};

// In the reply to an open.
const DIRECT_IO: u32 = 1;
const KEEP_CACHE: u32 = 1 << 1;
const NO_FLUSH: u32 = 1 << 5;
const PARALLEL_WRITES: u32 = 1 << 6;
const PASS_THROUGH: u32 = 1 << 7;
// In a read: a program waits for it, and not the page cache.
const HAS_OWNER: u32 = 1 << 1;
// In a write.
const FROM_MAPPING: u32 = 1;
const CLEAR_SET_ID: u32 = 1 << 2;

impl<F: FileSystem> Door<F> {
    /// The handle with this number, or one opened now if the kernel has opened none.
    fn file(&self, caller: &Caller, ino: Ino, handle: u64, writing: bool) -> Result<Arc<OpenFile<F>>> {
        if handle != 0 {
            return self.files.get(handle).ok_or(Errno::BADF);
        }
        self.unopened_files.get_or_open(self.purpose(ino, writing), || {
            let flags = if writing { OFlags::RDWR } else { OFlags::RDONLY };
            Ok(OpenFile::new(&self.fs, ino, self.fs.open(caller, ino, flags)?.handle))
        })
    }

    /// Numbers a new handle and tells the kernel how to use it, after the `entry` of a file that has been created.
    pub(super) fn adopt(&self, opened: Opened<OpenFile<F>>, flags: OFlags, entry: Option<&Entry>, reply: &mut Reply) {
        let (mut file, mut backing) = (opened.handle, None);
        file.is_read_write = flags & OFlags::ACCMODE == OFlags::RDWR;
        file.direct = opened.direct_io || self.direct_io;
        if self.policy.backing_files {
            // The kernel would write to a backing file without syncing it.
            let may_pass_through = self.has(Feature::Passthrough) && !self.sync.load(Relaxed);
            let backing_file = self.fs.backing_file(&file.handle).filter(|_| may_pass_through);
            let prefers_cache = opened.prefers_cache && opened.keep_cache && !file.direct;
            let shuns_cache = self.policy.watch_mtime && self.has(Feature::MapDirectIo) && is_harmed_by_cache(flags);
            match self.passthrough.open(
                file.ino,
                file.is_read_write,
                backing_file.filter(|_| !prefers_cache),
                shuns_cache,
            ) {
                // Direct I/O is how a handle that must name its inode's backing file avoids using it.
                Way::Backing(id) => {
                    (backing, file.direct) = (Some(id), backing_file.is_none() || may_drop_a_flag(flags))
                }
                Way::Direct => file.direct = true,
                Way::Cache => {}
            }
        }
        match entry {
            Some(entry) => _ = self.presenter().put_entry(reply, entry),
            None if file.is_read_write && backing.is_some() => self.shared.kernel.attributes(file.ino),
            None => {}
        }
        // A close is the only word that the kernel gives of an fcntl lock's end.
        file.flush = opened.flush || self.policy.locks;
        let flags = [
            (DIRECT_IO, file.direct),
            (PARALLEL_WRITES, file.direct && opened.parallel_writes),
            (KEEP_CACHE, opened.keep_cache && backing.is_none()),
            (NO_FLUSH, !file.flush),
            (PASS_THROUGH, backing.is_some()),
        ];
        let flags = flags.into_iter().filter(|(_, set)| *set).fold(0, |all, (flag, _)| all | flag);
        reply.u64(self.files.insert(file)).u32(flags).u32(backing.unwrap_or(0));
    }

    pub(super) fn open(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        if self.has(Feature::NoOpen) {
            return Err(Errno::NOSYS);
        }
        let flags = fields.open_flags()?;
        let mut opened = self.fs.open(caller, ino, flags).map_err(refused_open)?;
        opened.keep_cache |= self.policy.no_open;
        self.adopt(opened.map(|handle| OpenFile::new(&self.fs, ino, handle)), flags, None, reply);
        Ok(())
    }

    pub(super) fn read(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (file, offset) = (self.file(caller, ino, fields.u64()?, false)?, fields.u64()?);
        let (length, how) = (fields.u32()? as usize, fields.u32()?);
        if file.direct && how & HAS_OWNER == 0 && !file.is_mapped.swap(true, Relaxed) {
            self.mapped.add(ino);
        }
        reply.fill(length, |buffer| self.fs.read(caller, ino, &file.handle, offset, buffer))
    }

    pub(super) fn write(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (file, offset) = (self.file(caller, ino, fields.u64()?, true)?, fields.u64()?);
        let (length, how, opened) = (fields.u32()?, fields.u32()?, fields.skip(8)?.u32()? as i32);
        let flags = WriteFlags {
            // The pages of a mapping go back to where they came from, through any handle.
            append: opened & libc::O_APPEND != 0 && how & FROM_MAPPING == 0,
            clear_set_id: how & CLEAR_SET_ID != 0,
        };
        let data = fields.skip(4)?.bytes(length as usize)?;
        let written = self.fs.write(caller, ino, &file.handle, offset, data, flags)?;
        // An append may have gone elsewhere than the kernel thinks. Then the new size makes it drop its pages.
        let ends_file =
            || self.fs.getattr(caller, ino, Some(&file.handle)).is_ok_and(|it| it.size == offset + written as u64);
        if file.direct && how & FROM_MAPPING == 0 && self.mapped.has(ino) && (!flags.append || ends_file()) {
            self.mapped.pass_on(&self.shared.kernel, ino, offset, &data[..written.min(data.len())]);
        }
        // After a direct write the kernel sends no `fsync`.
        if file.direct && (opened & libc::O_DSYNC != 0 || self.sync.load(Relaxed)) {
            unless_unsupported(self.fs.sync(caller, ino, &file.handle, opened & libc::O_SYNC == libc::O_DSYNC))?;
        }
        reply.u32(written as u32).zeros(4);
        Ok(())
    }

    pub(super) fn flush(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        let (handle, owner) = (fields.u64()?, fields.skip(8)?.u64()?);
        // Without opens there is no flag against flushes, and this is the way to hear no more.
        let file = self.files.get(handle).ok_or(Errno::NOSYS)?;
        if !file.flush {
            return Ok(());
        }
        let outcome = self.fs.flush(caller, ino, &file.handle, owner);
        if file.has_locked.load(Relaxed) {
            self.lock_waiters.closed(handle, ino);
        }
        outcome
    }

    pub(super) fn release(&self, Call { ino, mut fields, .. }: Call) -> Result<()> {
        let handle = fields.u64()?;
        if let Some(file) = self.files.remove(handle) {
            let has_locked = file.has_locked.load(Relaxed);
            if self.policy.backing_files {
                self.passthrough.release(ino, file.is_read_write);
            }
            if file.is_mapped.load(Relaxed) {
                self.mapped.remove(ino);
            }
            drop(file);
            if has_locked {
                self.lock_waiters.released(handle);
            }
        }
        Ok(())
    }

    pub(super) fn fsync(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        let file = self.file(caller, ino, fields.u64()?, false)?;
        self.fs.sync(caller, ino, &file.handle, fields.u32()? & 1 != 0)
    }

    pub(super) fn allocate(&self, Call { caller, ino, mut fields, .. }: Call) -> Result<()> {
        let (file, offset, length) = (self.file(caller, ino, fields.u64()?, true)?, fields.u64()?, fields.u64()?);
        self.fs.allocate(caller, ino, &file.handle, offset, length, FallocateFlags::from_bits_retain(fields.u32()?))
    }

    pub(super) fn seek(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (file, offset) = (self.file(caller, ino, fields.u64()?, false)?, fields.u64()?);
        let what = if fields.u32()? == libc::SEEK_HOLE as u32 { Seek::Hole } else { Seek::Data };
        i64::try_from(offset).map_err(|_| Errno::NXIO)?;
        self.fs.seek(caller, ino, &file.handle, offset, what).map(|found| _ = reply.u64(found))
    }

    pub(super) fn copy_range(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (from, offset, to_ino) = (self.file(caller, ino, fields.u64()?, false)?, fields.u64()?, fields.u64()?);
        let (to, to_offset) = (self.file(caller, to_ino, fields.u64()?, true)?, fields.u64()?);
        // The reply has 32 bits for the length.
        let length = fields.u64()?.min(1 << 30) as usize;
        let copied =
            self.fs.copy_range(caller, (ino, &from.handle, offset), (to_ino, &to.handle, to_offset), length)?;
        if self.sync.load(Relaxed) {
            unless_unsupported(self.fs.sync(caller, to_ino, &to.handle, false))?;
        }
        reply.u32(copied as u32).zeros(4);
        Ok(())
    }

    pub(super) fn test_lock(&self, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let file = self.file(caller, ino, fields.u64()?, false)?;
        self.fs.test_lock(ino, &file.handle, &fields.lock()?.0).map(|held| _ = reply.lock(held))
    }
}
