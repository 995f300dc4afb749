//! Opening files, and their I/O when the kernel does not do it itself.

use std::ffi::OsStr;
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, FsWord, Mode, OFlags, StatVfsMountFlags};
use rustix::io::ReadWriteFlags;
use rustix::path::DecInt;
use shunt_vfs::{CacheMode, Caller, Entry, Errno, FileKind, FileSystem, Ino, Opened, Result, WriteFlags};

use super::Mirror;
use super::cached::Bytes;
use super::identity::creation_mode;
use super::nodes::CONVENTIONAL;
use super::status::Status;

/// The kernel's mark on an open by `exec`.
pub(crate) const FOR_EXEC: OFlags = OFlags::from_bits_retain(0x20);

/// Not `O_APPEND`, which `fcntl` can change and each write carries; nor `O_DIRECT`, which our
/// buffers are not aligned for. The kernel's own open of a backing file has both.
const PASSED_ON: OFlags = OFlags::ACCMODE.union(OFlags::SYNC).union(OFlags::DSYNC);

pub(super) fn only_reads(flags: OFlags) -> bool {
    !flags.intersects(OFlags::ACCMODE | OFlags::TRUNC | OFlags::DIRECT | OFlags::SYNC | FOR_EXEC)
}

/// An open lower file.
pub struct MirrorFile {
    pub(super) descriptor: Arc<OwnedFd>,
    /// False for a set-id file, where what a write does to the bits depends on who writes.
    pub(super) may_pass_through: bool,
    is_writer: bool,
}

impl AsFd for MirrorFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Mirror {
    /// Opens a file with a descriptor that no other handle has, and that is closed with this one.
    pub fn open_unshared(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        self.open_afresh(caller, ino, flags).map(|(opened, ..)| opened)
    }

    pub(super) fn open_afresh(
        &self,
        caller: &Caller,
        ino: Ino,
        flags: OFlags,
    ) -> Result<(Opened<MirrorFile>, Status, Bytes)> {
        let (descriptor, status) = match self.open_by_name(caller, ino, flags) {
            Some(opened) => opened,
            None => {
                let descriptor = self.open_by_inode(caller, ino, flags)?;
                let status = Status::of(&descriptor)?;
                (descriptor, status)
            }
        };
        let descriptor = Arc::new(descriptor);
        self.nodes.lock().borrow(ino, &descriptor);
        let bytes = self.judge_cache(ino, &status, true)?;
        let keep_cache = match self.options.cache {
            CacheMode::Auto => bytes != Bytes::Doubtful,
            CacheMode::Exclusive => true,
            CacheMode::None => false,
        };
        Ok((Opened { keep_cache, ..self.opened(ino, descriptor, &status, flags) }, status, bytes))
    }

    /// One call where [`open_by_inode`](Self::open_by_inode) needs four, but it opens before it
    /// knows what: so only for the daemon's own user, and never to truncate or wait.
    fn open_by_name(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Option<(OwnedFd, Status)> {
        if caller.uid != self.identity.uid || caller.vouched_for || flags.contains(OFlags::TRUNC) {
            return None;
        }
        let (parent, place) = self.last_place(ino)?;
        let guards = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let descriptor = rustix::fs::openat(parent, place.name(), flags & PASSED_ON | guards, Mode::empty()).ok()?;
        let status = Status::of(&descriptor).ok()?;
        let is_the_inode = self.nodes.lock().is(ino, &status);
        is_the_inode.then_some((descriptor, status))
    }

    fn open_by_inode(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<OwnedFd> {
        let inode = self.descriptor(ino)?;
        if flags.contains(OFlags::TRUNC) && Status::of(&inode)?.has_set_id() {
            if caller.vouched_for {
                self.clear_set_id(ino, &inode)?;
            }
            self.attributes_changed(ino);
        }
        // Where the kernel opens files by itself, `caller` is merely the first to need the bytes.
        let mut acting = match () {
            _ if self.policy().no_open => None,
            _ if only_reads(flags) => match self.open_to_read(caller, ino, &inode) {
                Some(descriptor) => return Ok(descriptor),
                None => Some(self.identity.act_as(caller, &[&inode])?),
            },
            _ if flags.contains(FOR_EXEC) => Some(self.act_on(caller, 0o100, &[(ino, &inode)])?),
            _ => Some(self.act_on(caller, 0o600, &[(ino, &inode)])?),
        };
        // A program may be run by those who cannot read it. Where the source runs nothing, its readers may.
        if flags.contains(FOR_EXEC) && !caller.vouched_for {
            match self.check_access(&inode, Access::EXEC_OK) {
                Ok(()) => drop(acting.take()),
                Err(_) if rustix::fs::fstatvfs(&inode)?.f_flag.contains(StatVfsMountFlags::NOEXEC) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let lower_flags = flags & (PASSED_ON | OFlags::TRUNC);
        match self.reopen(&inode, lower_flags) {
            // The file may be append-only.
            Err(Errno::PERM) if flags.contains(OFlags::APPEND) => self.reopen(&inode, lower_flags | OFlags::APPEND),
            outcome => outcome,
        }
    }

    pub(super) fn check_access(&self, inode: &OwnedFd, wanted: Access) -> Result<()> {
        rustix::fs::accessat(&self.own_descriptors, DecInt::from_fd(inode), wanted, AtFlags::EACCESS)
    }

    /// Without a `name`, as `O_TMPFILE` does.
    pub(super) fn create_file(
        &self,
        caller: &Caller,
        parent: Ino,
        name: Option<&OsStr>,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let how = match name {
            Some(_) => OFlags::CREATE | OFlags::EXCL,
            None => OFlags::TMPFILE | (flags & OFlags::EXCL),
        };
        let outcome = self.create_with(caller, (parent, name), perm, flags, |directory, flags, mode| {
            rustix::fs::openat(directory, name.unwrap_or(OsStr::new(".")), flags | how, mode)
        });
        match (outcome, name) {
            (Err(Errno::EXIST), Some(name)) if !flags.contains(OFlags::EXCL) => {
                self.open_existing(self, caller, parent, name, flags)
            }
            (outcome, _) => outcome,
        }
    }

    /// Serves a new regular file that `make` creates, as the caller, from the lower directory, the
    /// flags and the mode.
    pub fn create_with(
        &self,
        caller: &Caller,
        (parent, name): (Ino, Option<&OsStr>),
        perm: u16,
        flags: OFlags,
        make: impl FnOnce(BorrowedFd, OFlags, Mode) -> Result<OwnedFd>,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let directory = self.descriptor(parent)?;
        let acting = self.act_to_make(caller, perm, (parent, &directory))?;
        let mode = creation_mode(caller, self.permitted(caller, perm));
        let descriptor = Arc::new(make(directory.as_fd(), flags & PASSED_ON | OFlags::CLOEXEC, mode)?);
        drop(acting);
        let status = Status::of(&descriptor)?;
        self.retire_rival(&status, parent, name.unwrap_or_default());
        let entry = self.enter_open(&status, parent, name, &descriptor)?;
        Ok((entry, self.opened(entry.attr.ino, descriptor, &status, flags)))
    }

    /// Answers a `create` whose name has appeared behind the mount, by opening it through `layer`.
    /// The kernel has checked nothing about that file.
    pub fn open_existing<F: FileSystem>(
        &self,
        layer: &F,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        flags: OFlags,
    ) -> Result<(Entry, Opened<F::File>)> {
        let lower_checks = caller.uid == self.identity.uid || self.can_act_as_others();
        if caller.vouched_for || !lower_checks {
            return Err(Errno::STALE);
        }
        let entry = layer.lookup(caller, parent, name).map_err(|_| Errno::STALE)?;
        let outcome = match entry.attr.kind {
            FileKind::File => layer.open(caller, entry.attr.ino, flags),
            _ => Err(Errno::STALE),
        };
        let outcome = outcome.and_then(|opened| {
            let attr = layer.getattr(caller, entry.attr.ino, Some(&opened.handle))?;
            Ok((Entry { attr, ..entry }, opened))
        });
        outcome.inspect_err(|_| layer.forget(entry.attr.ino, 1))
    }

    pub(super) fn write_file(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &MirrorFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        if flags.clear_set_id {
            self.clear_set_id(ino, file)?;
        }
        let _acting = self.identity.act_without_groups(caller)?;
        if flags.append {
            rustix::io::pwritev2(file, &[IoSlice::new(data)], 0, ReadWriteFlags::APPEND)
        } else {
            rustix::io::pwrite(file, data, offset)
        }
    }

    pub(super) fn opened(
        &self,
        ino: Ino,
        descriptor: Arc<OwnedFd>,
        status: &Status,
        flags: OFlags,
    ) -> Opened<MirrorFile> {
        let writing = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        let kind = writing.then(|| self.file_system_of(ino, &descriptor).ok()).flatten();
        // The kernel would write through a handle of its own, and never flush that.
        let may_pass_through = !(writing && status.has_set_id()) && kind != Some(libc::FUSE_SUPER_MAGIC);
        if flags.contains(OFlags::RDWR) {
            let _ = self.nodes.lock().get(ino).map(|node| node.may_be_mapped = true);
        }
        let file = MirrorFile { descriptor, may_pass_through, is_writer: writing };
        Opened { parallel_writes: true, flush: writing && self.stores_at_close(ino), ..Opened::new(file) }
    }

    /// Whether the file system of `ino` may store a file's bytes only at a `close`, and fail then.
    pub(crate) fn stores_at_close(&self, ino: Ino) -> bool {
        !self.nodes.lock().file_system_of(ino).is_ok_and(|kind| kind.is_some_and(|kind| CONVENTIONAL.contains(&kind)))
    }

    pub(super) fn flush_file(&self, ino: Ino, file: &MirrorFile) -> Result<()> {
        match (file.is_writer && self.stores_at_close(ino)).then(|| rustix::io::fcntl_dupfd_cloexec(file, 0)) {
            Some(Ok(copy)) => nix::unistd::close(copy).map_err(|errno| Errno::from_raw_os_error(errno as i32)),
            Some(Err(_)) => rustix::fs::fdatasync(file),
            None => Ok(()),
        }
    }

    fn file_system_of(&self, ino: Ino, file: &OwnedFd) -> Result<FsWord> {
        if let Some(known) = *self.nodes.lock().file_system_of(ino)? {
            return Ok(known);
        }
        let kind = rustix::fs::fstatfs(file)?.f_type;
        Ok(*self.nodes.lock().file_system_of(ino)?.insert(kind))
    }
}

/// A short read would be taken for the end of the file.
pub(super) fn read_fully(file: &MirrorFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match rustix::io::retry_on_intr(|| rustix::io::pread(file, &mut buffer[filled..], offset + filled as u64))? {
            0 => break,
            length => filled += length,
        }
    }
    Ok(filled)
}
