//! One method for each request.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use fuser::*;
use shunt_vfs::{self as vfs, Errno, FileKind, FileSystem, Lock, NewNode, Seek, SetAttr};

use super::{Door, OpenReply, caller, reply_empty, reply_written, reply_xattr};
use crate::convert::{blank_attr, errno, lock_kind, lock_type, open_flags, permissions, set_time};
use crate::handles::OpenDir;
use crate::listing::{Entries, Names};
use crate::lock_waiters::Wanted;
use crate::negotiate::negotiate;
use crate::requests::Opcode;
use crate::status::STATUS_IOCTL;

// One parameter a line would triple the length of what is only a table.
#[rustfmt::skip]
impl<F: FileSystem> Filesystem for Door<F> {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.shared.granted.get_or_init(|| negotiate(&self.policy, &self.options, config));
        Ok(())
    }

    fn destroy(&self) {
        // An unmount discards the releases that were still on their way.
        self.lock_waiters.end();
        self.files.clear();
        self.dirs.clear();
        self.unopened_files.close(|_| true);
        self.unopened_dirs.close(|_| true);
    }

    fn interrupt(&self, _: &Request, target: RequestId) -> Result<(), fuser::Errno> {
        let ended = self.lock_waiters.interrupt(target.0);
        if ended || self.workers.interrupt(target.0) {
            self.shared.requests.count(Opcode::Interrupt);
        }
        // The request may not have reached its worker yet, or may yet start to wait for a lock.
        // EAGAIN has fuser call again for as long as it is unanswered.
        if ended { Ok(()) } else { Err(fuser::Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let missing_ttl = &self.policy.missing_ttl;
        self.serve(Opcode::Lookup, request, |caller| match self.fs.lookup(caller, parent.0, name) {
            Err(Errno::NOENT) if !missing_ttl.is_zero() => {
                reply.entry(missing_ttl, &blank_attr(0, FileKind::File), Generation(0));
            }
            outcome => {
                if outcome.is_ok_and(|entry| entry.attr.kind != FileKind::Directory) {
                    self.habits.looked_up_file(parent.0);
                }
                self.reply_entry(outcome, reply);
            }
        });
    }

    fn forget(&self, request: &Request, ino: INodeNo, count: u64) {
        self.serve(Opcode::Forget, request, |_| self.give_back(ino.0, count));
    }

    fn batch_forget(&self, request: &Request, inodes: &[Forget]) {
        self.serve(Opcode::Forget, request, |_| {
            inodes.iter().for_each(|inode| self.give_back(inode.ino().0, inode.nlookup()));
        });
    }

    fn getattr(&self, request: &Request, ino: INodeNo, fh: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(Opcode::GetAttr, request, |caller| {
            let file = fh.and_then(|fh| self.files.get(fh.0)).filter(|file| file.ino == ino.0);
            let outcome = self.fs.getattr(caller, ino.0, file.as_ref().map(|file| &file.handle));
            drop(file);
            self.reply_attr(outcome, reply);
        });
    }

    fn setattr(
        &self, request: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>,
        gid: Option<u32>, size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>,
        _: Option<SystemTime>, fh: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<SystemTime>, _: Option<BsdFileFlags>, clear_set_id: bool, reply: ReplyAttr,
    ) {
        let (atime, mtime) = (atime.map(set_time), mtime.map(set_time));
        let perm = mode.map(permissions);
        let changes = SetAttr { perm, uid, gid, size, atime, mtime, clear_set_id };
        self.serve(Opcode::SetAttr, request, |caller| {
            let file = fh.and_then(|fh| self.files.get(fh.0)).filter(|file| file.ino == ino.0);
            let handle = file.as_ref().map(|file| &file.handle);
            let outcome = self.fs.setattr(caller, ino.0, handle, &changes);
            drop(file);
            self.reply_attr(outcome, reply);
        });
    }

    fn access(&self, request: &Request, ino: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        let wanted = vfs::Access::from_bits_retain(wanted.bits() as _);
        self.serve(Opcode::Access, request, |caller| {
            reply_empty(self.fs.access(caller, ino.0, wanted), reply);
        });
    }

    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        self.serve(Opcode::ReadLink, request, |caller| match self.fs.read_link(caller, ino.0) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn mknod(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32,
        _: Owner, reply: ReplyEntry,
    ) {
        let (kind, perm) = (FileKind::from_mode(mode), permissions(mode));
        let node = NewNode::Special { kind, perm, rdev };
        self.serve_creation(Opcode::MkNod, request, umask, |caller| {
            self.reply_entry(self.fs.make(caller, parent.0, name, node), reply);
        });
    }

    fn mkdir(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        let node = NewNode::Directory { perm: permissions(mode) };
        self.serve_creation(Opcode::MkDir, request, umask, |caller| {
            self.reply_entry(self.fs.make(caller, parent.0, name, node), reply);
        });
    }

    fn symlink(
        &self, request: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner,
        reply: ReplyEntry,
    ) {
        let node = NewNode::Symlink { target: target.as_os_str() };
        self.serve(Opcode::Symlink, request, |caller| {
            self.reply_entry(self.fs.make(caller, parent.0, name, node), reply);
        });
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32,
        _: bool, _: Owner, reply: ReplyCreate,
    ) {
        let (perm, flags) = (permissions(mode), open_flags(flags));
        self.serve_creation(Opcode::Create, request, umask, |caller| {
            self.reply_created(self.fs.create(caller, parent.0, name, perm, flags), reply);
        });
    }

    fn tmpfile(
        &self, request: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool,
        _: Owner, reply: ReplyCreate,
    ) {
        let (perm, flags) = (permissions(mode), open_flags(flags));
        self.serve_creation(Opcode::TmpFile, request, umask, |caller| {
            self.reply_created(self.fs.create_unnamed(caller, parent.0, perm, flags), reply);
        });
    }

    fn link(
        &self, request: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry,
    ) {
        self.serve(Opcode::Link, request, |caller| {
            self.reply_entry(self.fs.link(caller, ino.0, parent.0, name), reply);
        });
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(Opcode::Unlink, request, |caller| {
            reply_empty(self.fs.unlink(caller, parent.0, name), reply);
        });
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(Opcode::RmDir, request, |caller| {
            reply_empty(self.fs.remove_dir(caller, parent.0, name), reply);
        });
    }

    fn rename(
        &self, request: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo,
        new_name: &OsStr, flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = vfs::RenameFlags::from_bits_retain(flags.bits());
        let (from, to) = ((parent.0, name), (new_parent.0, new_name));
        self.serve(Opcode::Rename, request, |caller| {
            reply_empty(self.fs.rename(caller, from, to, flags), reply);
        });
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.serve(Opcode::Open, request, |caller| {
            if self.has(InitFlags::FUSE_NO_OPEN_SUPPORT) {
                return reply.error(fuser::Errno::ENOSYS);
            }
            let mut opened = match self.fs.open(caller, ino.0, open_flags(flags.0)) {
                Ok(opened) => opened,
                // The kernel would take it to mean that all opens succeed.
                Err(Errno::NOSYS) => return reply.error(fuser::Errno::EOPNOTSUPP),
                Err(error) => return reply.error(errno(error)),
            };
            opened.keep_cache |= self.policy.no_open;
            let OpenReply { number, flags, backing } =
                self.adopt(ino.0, opened, |file| reply.open_backing(file));
            match backing {
                Some(backing) => reply.opened_passthrough(number, flags, &backing),
                None => reply.opened(number, flags),
            }
        });
    }

    fn read(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, size: u32,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.shared.requests.count(Opcode::Read);
        self.workers.serve(request, |worker| {
            let caller = &caller(request).interrupted_by(worker.interrupted());
            let mut buffer = worker.read_buffer.borrow_mut();
            if buffer.len() < size as usize {
                *buffer = vec![0; (size as usize).next_power_of_two()];
            }
            let buffer = &mut buffer[..size as usize];
            let outcome = self.file(caller, ino, fh, false)
                .and_then(|file| self.fs.read(caller, ino.0, &file.handle, offset, buffer));
            match outcome {
                Ok(length) => reply.data(&buffer[..length]),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn write(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, data: &[u8],
        how: WriteFlags, opened: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let flags = vfs::WriteFlags {
            // The pages of a mapping go back to where they came from, through any handle.
            append: opened.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE),
            clear_set_id: how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID),
        };
        self.serve(Opcode::Write, request, |caller| {
            let outcome = self.file(caller, ino, fh, true).and_then(|file| {
                let length = self.fs.write(caller, ino.0, &file.handle, offset, data, flags)?;
                self.sync_direct_write(caller, &file, opened.0).map(|()| length)
            });
            reply_written(outcome, reply);
        });
    }

    fn flush(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, reply: ReplyEmpty,
    ) {
        self.serve(Opcode::Flush, request, |caller| {
            let outcome = match self.files.get(fh.0) {
                // Without opens there is no NOFLUSH, and this is the way to hear no more.
                None => Err(Errno::NOSYS),
                Some(file) if !file.flush => Ok(()),
                Some(file) => {
                    let outcome = self.fs.flush(caller, ino.0, &file.handle, owner.0);
                    if file.has_locked.load(Relaxed) {
                        self.lock_waiters.closed(fh.0, ino.0);
                    }
                    outcome
                }
            };
            reply_empty(outcome, reply);
        });
    }

    fn release(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _: bool, reply: ReplyEmpty,
    ) {
        self.serve(Opcode::Release, request, |_| {
            if let Some(file) = self.files.remove(fh.0) {
                let has_locked = file.has_locked.load(Relaxed);
                if self.has(InitFlags::FUSE_PASSTHROUGH) {
                    self.passthrough.release(ino.0);
                }
                drop(file);
                if has_locked {
                    self.lock_waiters.released(fh.0);
                }
            }
            reply.ok();
        });
    }

    fn fsync(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty,
    ) {
        self.serve(Opcode::Fsync, request, |caller| {
            let outcome = self.file(caller, ino, fh, false)
                .and_then(|file| self.fs.sync(caller, ino.0, &file.handle, data_only));
            reply_empty(outcome, reply);
        });
    }

    fn fallocate(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, length: u64, mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = vfs::FallocateFlags::from_bits_retain(mode as u32);
        self.serve(Opcode::Fallocate, request, |caller| {
            let outcome = self.file(caller, ino, fh, true)
                .and_then(|file| self.fs.allocate(caller, ino.0, &file.handle, offset, length, mode));
            reply_empty(outcome, reply);
        });
    }

    fn lseek(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: i64, whence: i32,
        reply: ReplyLseek,
    ) {
        let what = if whence == libc::SEEK_HOLE { Seek::Hole } else { Seek::Data };
        self.serve(Opcode::Lseek, request, |caller| {
            let outcome = self.file(caller, ino, fh, false).and_then(|file| {
                let offset = u64::try_from(offset).map_err(|_| Errno::NXIO)?;
                self.fs.seek(caller, ino.0, &file.handle, offset, what)
            });
            match outcome {
                Ok(found) => reply.offset(found as i64),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn copy_file_range(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, to_ino: INodeNo,
        to_fh: FileHandle, to_offset: u64, length: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        // The reply has 32 bits for the length.
        let length = length.min(1 << 30) as usize;
        self.serve(Opcode::CopyFileRange, request, |caller| {
            let outcome = self.file(caller, ino, fh, false).and_then(|from| {
                let to = self.file(caller, to_ino, to_fh, true)?;
                let (from, to) = ((ino.0, &from.handle, offset), (to_ino.0, &to.handle, to_offset));
                self.fs.copy_range(caller, from, to, length)
            });
            reply_written(outcome, reply);
        });
    }

    fn getlk(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, start: u64,
        end: u64, kind: i32, pid: u32, reply: ReplyLock,
    ) {
        let lock = Lock { kind: lock_kind(kind), start, end, owner: owner.0, pid };
        self.serve(Opcode::GetLk, request, |caller| {
            let outcome = self.file(caller, ino, fh, false)
                .and_then(|file| self.fs.test_lock(ino.0, &file.handle, &lock));
            match outcome {
                Ok(Some(held)) => reply.locked(held.start, held.end, lock_type(held.kind), held.pid),
                Ok(None) => reply.locked(0, 0, libc::F_UNLCK, 0),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn setlk(
        &self, request: &Request, _: INodeNo, fh: FileHandle, owner: LockOwner, start: u64,
        end: u64, kind: i32, pid: u32, wait: bool, reply: ReplyEmpty,
    ) {
        let lock = Lock { kind: lock_kind(kind), start, end, owner: owner.0, pid };
        self.lock(Opcode::SetLk, request, fh, Wanted::Range(lock), wait, reply);
    }

    fn flock(
        &self, request: &Request, _: INodeNo, fh: FileHandle, _: LockOwner, kind: i32, _: u32,
        wait: bool, reply: ReplyEmpty,
    ) {
        self.lock(Opcode::Flock, request, fh, Wanted::Whole(lock_kind(kind)), wait, reply);
    }

    fn opendir(&self, request: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.serve(Opcode::OpenDir, request, |caller| {
            if self.has(InitFlags::FUSE_NO_OPENDIR_SUPPORT) {
                return reply.error(fuser::Errno::ENOSYS);
            }
            match self.fs.open_dir(caller, ino.0) {
                Ok(opened) => {
                    let always = self.policy.no_open_dir;
                    let mut flags = FopenFlags::empty();
                    flags.set(FopenFlags::FOPEN_CACHE_DIR, opened.cache || always);
                    flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keep_cache || always);
                    reply.opened(FileHandle(self.dirs.insert(OpenDir::new(opened.handle))), flags);
                }
                Err(Errno::NOSYS) => reply.error(fuser::Errno::EOPNOTSUPP),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn readdir(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory,
    ) {
        self.serve(Opcode::ReadDir, request, |caller| {
            self.habits.listed_names(ino.0);
            let mut names = Names { reply, is_empty: true };
            match self.list(caller, ino, fh, offset, &mut names) {
                Err(error) if names.is_empty => names.reply.error(errno(error)),
                _ => names.reply.ok(),
            }
        });
    }

    fn readdirplus(
        &self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        self.serve(Opcode::ReadDirPlus, request, |caller| {
            let sample = offset == 0 && self.has(InitFlags::FUSE_READDIRPLUS_AUTO);
            let allowance = if sample { self.habits.first_allowance() } else { usize::MAX };
            let mut entries = Entries { reply, policy: &self.policy, allowance, is_empty: true };
            match self.list(caller, ino, fh, offset, &mut entries) {
                Err(error) if entries.is_empty => entries.reply.error(errno(error)),
                _ => entries.reply.ok(),
            }
        });
    }

    fn releasedir(
        &self, request: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty,
    ) {
        self.serve_uncounted(request, |_| {
            if self.dirs.remove(fh.0).is_some_and(|dir| !dir.uncounted.load(Relaxed)) {
                self.shared.requests.count(Opcode::ReleaseDir);
            }
            reply.ok();
        });
    }

    fn fsyncdir(&self, request: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(Opcode::FsyncDir, request, |caller| {
            reply_empty(self.fs.sync_dir(caller, ino.0), reply);
        });
    }

    fn statfs(&self, request: &Request, ino: INodeNo, reply: ReplyStatfs) {
        if request.pid() != 0 && request.pid() == self.shared.greeter.load(Relaxed) {
            return self.serve_uncounted(request, |_| reply.statfs(0, 0, 0, 0, 0, 4096, 255, 4096));
        }
        self.serve(Opcode::StatFs, request, |caller| match self.fs.statfs(caller, ino.0) {
            Ok(space) => reply.statfs(
                space.blocks, space.blocks_free, space.blocks_available, space.files,
                space.files_free, space.block_size, space.name_max, space.block_size,
            ),
            Err(error) => reply.error(errno(error)),
        });
    }

    fn getxattr(&self, request: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.serve(Opcode::GetXattr, request, |caller| {
            reply_xattr(self.fs.get_xattr(caller, ino.0, name), room, reply);
        });
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        self.serve(Opcode::ListXattr, request, |caller| {
            reply_xattr(self.fs.list_xattrs(caller, ino.0), room, reply);
        });
    }

    fn setxattr(
        &self, request: &Request, ino: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32,
        reply: ReplyEmpty,
    ) {
        let flags = vfs::XattrFlags::from_bits_retain(flags as u32);
        self.serve(Opcode::SetXattr, request, |caller| {
            reply_empty(self.fs.set_xattr(caller, ino.0, name, value, flags), reply);
        });
    }

    fn removexattr(&self, request: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(Opcode::RemoveXattr, request, |caller| {
            reply_empty(self.fs.remove_xattr(caller, ino.0, name), reply);
        });
    }

    fn ioctl(
        &self, request: &Request, _: INodeNo, fh: FileHandle, flags: IoctlFlags, command: u32,
        _: &[u8], _: u32, reply: ReplyIoctl,
    ) {
        if command != STATUS_IOCTL || !flags.contains(IoctlFlags::FUSE_IOCTL_DIR) {
            return self.serve(Opcode::Ioctl, request, |_| reply.error(fuser::Errno::ENOTTY));
        }
        self.serve_uncounted(request, |_| {
            if self.dirs.get(fh.0).is_some_and(|dir| !dir.uncounted.swap(true, Relaxed)) {
                self.shared.requests.discount(Opcode::OpenDir);
            }
            reply.ioctl(0, self.shared.status().to_json().as_bytes());
        });
    }
}
