//! Each operation, and the event that it leaves.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;

use shunt_vfs::*;

use super::events::Detail;
use super::{Audit, AuditFile, AuditFormat, Pending, Transfers, unless_linked};
use crate::mirror::Place;
use crate::{Adjusted, MirrorDir, forward};

fn transfer(offset: u64, asked: usize) -> impl FnOnce(&Result<usize>) -> Detail<'static> {
    move |outcome| Detail::Transfer { offset, asked, done: outcome.unwrap_or(0) }
}

impl Audit {
    /// The pages of a mapping are read and written back by the kernel, in nobody's name.
    fn pending_on<'a>(&'a self, operation: &'a str, caller: &'a Caller, ino: Ino, file: &'a AuditFile) -> Pending<'a> {
        let author = if caller.pid == 0 { &file.opener } else { caller };
        let on = |subject| self.pending(operation, author, &[subject]);
        let is_among_others = |place: &&Place| self.mirror.is_among_other_places(ino, place);
        let as_opened = file.opened_as.as_ref().filter(is_among_others).map(|it| on((it.parent, Some(it.name()))));
        Pending {
            program: (caller.pid == 0).then_some(&*file.program),
            ..as_opened.filter(|pending| pending.paths.is_some()).unwrap_or_else(|| on((ino, None)))
        }
    }
}

impl FileSystem for Audit {
    type File = AuditFile;
    type Dir = MirrorDir;

    forward!(mirror: forget, inode_number);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // Opens are what an audit is for, whatever else is cached.
        (policy.no_open, policy.no_open_dir) = (false, false);
        policy.backing_files &= self.options.transfers == Transfers::None;
        // Or each read from the page cache would ask for the attributes, where those are not cached.
        policy.watch_mtime &= self.options.transfers != Transfers::Uncached;
        policy.check_permissions = !self.options.refusals;
        policy
    }

    fn mounted(&self, kernel: std::sync::Arc<dyn Invalidator>) {
        self.announce(true);
        self.mirror.mounted(kernel);
    }

    fn unmounted(&self) {
        self.announce(false);
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.note_entry(
            self.pending("lookup", caller, &[(parent, Some(name))]),
            Detail::None,
            |entry: &Entry| entry.attr.ino,
            || {
                if self.options.refusals {
                    self.checked_lookup(caller, parent, name)
                } else {
                    self.mirror.lookup(caller, parent, name)
                }
            },
        )
        .map(unless_linked)
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&AuditFile>) -> Result<Attr> {
        let getattr = || self.mirror.getattr(caller, ino, file.map(|file| &file.lower));
        match file {
            Some(file) if file.is_the_log => getattr(),
            _ => self.note("getattr", caller, ino, Detail::None, getattr),
        }
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&AuditFile>, changes: &SetAttr) -> Result<Attr> {
        let SetAttr { perm, uid, gid, size, atime, mtime, .. } = *changes;
        let kind = || self.mirror.getattr(caller, ino, None).map_or(FileKind::File, |attr| attr.kind);
        let steps = [
            perm.map(|perm| ("chmod", Detail::Mode(kind(), perm))),
            uid.or(gid).map(|_| ("chown", Detail::Owner(uid, gid))),
            size.map(|size| ("truncate", Detail::Size(size)))
                .or(atime.or(mtime).map(|_| ("utimens", Detail::Times(atime, mtime)))),
        ];
        let pending = |(operation, detail)| (self.pending(operation, caller, &[(ino, None)]), detail);
        let steps: Vec<_> = steps.into_iter().flatten().map(pending).collect();
        steps.iter().try_for_each(|(pending, _)| pending.check())?;
        let outcome = self.mirror.setattr(caller, ino, file.map(|file| &file.lower), changes);
        let logged: Vec<_> = steps.iter().map(|(pending, detail)| pending.log(*detail, outcome.err())).collect();
        logged.into_iter().collect::<Result<()>>().and(outcome)
    }

    fn access(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        self.note("access", caller, ino, Detail::None, || self.mirror.access(caller, ino, wanted))
    }

    fn read_link(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.note("readlink", caller, ino, Detail::None, || self.mirror.read_link(caller, ino))
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let (operation, detail) = match node {
            NewNode::Directory { perm } => ("mkdir", Detail::Mode(FileKind::Directory, perm & !caller.umask)),
            NewNode::Special { kind, perm, .. } => ("mknod", Detail::Mode(kind, perm & !caller.umask)),
            NewNode::Symlink { target } => ("symlink", Detail::Target(target)),
        };
        let pending = self.pending(operation, caller, &[(parent, Some(name))]);
        self.note_entry(
            pending,
            detail,
            |entry: &Entry| entry.attr.ino,
            || self.mirror.make(caller, parent, name, node),
        )
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<AuditFile>)> {
        let (pending, detail) =
            (self.pending("create", caller, &[(parent, Some(name))]), Detail::Created(perm & !caller.umask, flags));
        let create = || self.mirror.create(caller, parent, name, perm, flags);
        let (entry, opened) = self.note_entry(pending, detail, |made: &(Entry, _)| made.0.attr.ino, create)?;
        Ok((entry, self.wrap(caller, entry.attr.ino, opened)))
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<AuditFile>)> {
        let (pending, create) = (self.pending("create", caller, &[(parent, None)]), || {
            self.mirror.create_unnamed(caller, parent, perm, flags)
        });
        let (entry, opened) =
            self.note_entry(pending, Detail::Unnamed(flags), |made: &(Entry, _)| made.0.attr.ino, create)?;
        Ok((entry, self.wrap(caller, entry.attr.ino, opened)))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        let pending = self.pending("link", caller, &[(ino, None), (parent, Some(name))]);
        let link = || self.mirror.link(caller, ino, parent, name).map(unless_linked);
        self.note_entry(pending, Detail::None, |entry: &Entry| entry.attr.ino, link)
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.pending("unlink", caller, &[(parent, Some(name))])
            .run(|| self.mirror.unlink(caller, parent, name), |_| Detail::None)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.pending("rmdir", caller, &[(parent, Some(name))])
            .run(|| self.mirror.remove_dir(caller, parent, name), |_| Detail::None)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let detail = if flags.contains(RenameFlags::EXCHANGE) { Detail::Exchange } else { Detail::None };
        let pending = self.pending("rename", caller, &[(from.0, Some(from.1)), (to.0, Some(to.1))]);
        pending.run(|| self.mirror.rename(caller, from, to, flags), |_| detail)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<AuditFile>> {
        self.note("open", caller, ino, Detail::Opened(flags), || self.mirror.open(caller, ino, flags))
            .map(|opened| self.wrap(caller, ino, opened))
    }

    fn backing_file<'a>(&self, file: &'a AuditFile) -> Option<BorrowedFd<'a>> {
        self.mirror.backing_file(&file.lower)
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &AuditFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if file.is_the_log {
            return self.mirror.read(caller, ino, &file.lower, offset, buffer);
        }
        let detail = transfer(offset, buffer.len());
        self.pending_on("read", caller, ino, file)
            .run(|| self.mirror.read(caller, ino, &file.lower, offset, buffer), detail)
    }

    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &AuditFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        let write = || self.mirror.write(caller, ino, &file.lower, offset, data, flags);
        self.pending_on("write", caller, ino, file).run(write, transfer(offset, data.len()))
    }

    fn flush(&self, caller: &Caller, ino: Ino, file: &AuditFile, lock_owner: u64) -> Result<()> {
        self.mirror.flush(caller, ino, &file.lower, lock_owner)
    }

    fn release(&self, ino: Ino, file: &AuditFile) {
        self.mirror.release(ino, &file.lower);
        let _ = self.pending_on("close", &Caller::new(0, 0, 0), ino, file).log(Detail::None, None);
    }

    fn sync(&self, caller: &Caller, ino: Ino, file: &AuditFile, data_only: bool) -> Result<()> {
        self.note("fsync", caller, ino, Detail::None, || self.mirror.sync(caller, ino, &file.lower, data_only))
    }

    fn allocate(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &AuditFile,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        let allocate = || self.mirror.allocate(caller, ino, &file.lower, offset, length, mode);
        self.note("fallocate", caller, ino, Detail::Allocated { offset, length }, allocate)
    }

    fn seek(&self, caller: &Caller, ino: Ino, file: &AuditFile, offset: u64, what: Seek) -> Result<u64> {
        self.mirror.seek(caller, ino, &file.lower, offset, what)
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &AuditFile, u64),
        to: (Ino, &AuditFile, u64),
        length: usize,
    ) -> Result<usize> {
        // Where a copy would not be logged as one, the kernel is left to read and write.
        if matches!(self.options.format, AuditFormat::LoggedFs(_)) || !self.options.filter.wants_operation("copy") {
            return Err(Errno::OPNOTSUPP);
        }
        let copy =
            || self.mirror.copy_range(caller, (from.0, &from.1.lower, from.2), (to.0, &to.1.lower, to.2), length);
        self.pending("copy", caller, &[(from.0, None), (to.0, None)])
            .run(copy, |outcome| Detail::Copied(outcome.unwrap_or(0)))
    }

    fn test_lock(&self, ino: Ino, file: &AuditFile, lock: &Lock) -> Result<Option<Lock>> {
        self.mirror.test_lock(ino, &file.lower, lock)
    }

    fn try_lock(&self, ino: Ino, file: &AuditFile, lock: &Lock) -> Result<()> {
        self.mirror.try_lock(ino, &file.lower, lock)
    }

    fn try_flock(&self, ino: Ino, file: &AuditFile, kind: LockKind) -> Result<()> {
        self.mirror.try_flock(ino, &file.lower, kind)
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
        self.note("opendir", caller, ino, Detail::None, || self.mirror.open_dir(caller, ino))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let mut listing = Adjusted { listing, adjust: |_: &OsStr, entry: &mut Entry| *entry = unless_linked(*entry) };
        let mut list = || self.mirror.read_dir(caller, ino, dir, offset, &mut listing);
        if offset == 0 { self.note("readdir", caller, ino, Detail::None, list) } else { list() }
    }

    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        self.note("fsync", caller, ino, Detail::None, || self.mirror.sync_dir(caller, ino))
    }

    fn statfs(&self, caller: &Caller, ino: Ino) -> Result<StatFs> {
        self.note("statfs", caller, ino, Detail::None, || self.mirror.statfs(caller, ino))
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        let outcome = self.mirror.get_xattr(caller, ino, name);
        // The kernel asks for these by itself, before writes and permission checks.
        let routine = outcome == Err(Errno::NODATA) && (name == "security.capability" || crate::mirror::is_acl(name));
        if routine { outcome } else { self.note("getxattr", caller, ino, Detail::Attribute(name), || outcome) }
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.note("listxattr", caller, ino, Detail::None, || self.mirror.list_xattrs(caller, ino))
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        self.note("setxattr", caller, ino, Detail::Attribute(name), || {
            self.mirror.set_xattr(caller, ino, name, value, flags)
        })
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.note("removexattr", caller, ino, Detail::Attribute(name), || self.mirror.remove_xattr(caller, ino, name))
    }
}
