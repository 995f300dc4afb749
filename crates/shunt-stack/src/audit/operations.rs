//! Each operation, and the event that it leaves.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::time::SystemTime;

use serde_json::json;
use shunt_vfs::*;

use super::events::Event;
use super::{Audit, AuditFile};
use crate::{MirrorDir, forward};

fn flag_names(flags: OFlags) -> Vec<&'static str> {
    let known = [
        (!flags.contains(OFlags::WRONLY), "read"),
        (flags.intersects(OFlags::WRONLY | OFlags::RDWR), "write"),
        (flags.contains(OFlags::APPEND), "append"),
        (flags.contains(OFlags::TRUNC), "truncate"),
        (flags.contains(crate::mirror::FOR_EXEC), "exec"),
    ];
    known.into_iter().filter_map(|(set, name)| set.then_some(name)).collect()
}

fn octal(perm: u16) -> String {
    format!("{perm:04o}")
}

fn time_text(time: Option<SetTime>) -> serde_json::Value {
    match time {
        None => json!(null),
        Some(SetTime::Now) => json!("now"),
        Some(SetTime::At(time)) => match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => json!(after.as_secs_f64()),
            Err(before) => json!(-before.duration().as_secs_f64()),
        },
    }
}

impl FileSystem for Audit {
    type File = AuditFile;
    type Dir = MirrorDir;

    forward!(mirror: forget);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // Opens are what an audit is for, whatever else is cached.
        (policy.no_open, policy.no_open_dir) = (false, false);
        policy.backing_files &= !self.options.direct_io;
        policy.check_permissions = !self.options.refusals;
        policy
    }

    fn mounted(&self, kernel: std::sync::Arc<dyn Invalidator>) {
        self.log.write(Event::new("mount").with("hidden", self.blind_spots()));
        self.mirror.mounted(kernel);
    }

    fn unmounted(&self) {
        self.log.write(Event::new("unmount"));
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        let outcome = if self.options.refusals {
            self.checked_lookup(caller, parent, name)
        } else {
            self.mirror.lookup(caller, parent, name)
        };
        self.record("lookup", caller, &[(parent, Some(name))], outcome, |event| event)
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&AuditFile>) -> Result<Attr> {
        self.note("getattr", caller, ino, self.mirror.getattr(caller, ino, file.map(|file| &file.lower)))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&AuditFile>, changes: &SetAttr) -> Result<Attr> {
        let mut outcome = self.mirror.setattr(caller, ino, file.map(|file| &file.lower), changes);
        let SetAttr { perm, uid, gid, size, atime, mtime, .. } = *changes;
        let subject = &[(ino, None)];
        if let Some(perm) = perm {
            outcome = self.record("chmod", caller, subject, outcome, |event| event.with("mode", octal(perm)));
        }
        if uid.is_some() || gid.is_some() {
            outcome =
                self.record("chown", caller, subject, outcome, |event| event.with("owner", uid).with("group", gid));
        }
        if let Some(size) = size {
            outcome = self.record("truncate", caller, subject, outcome, |event| event.with("size", size));
        } else if atime.is_some() || mtime.is_some() {
            outcome = self.record("utimens", caller, subject, outcome, |event| {
                event.with("atime", time_text(atime)).with("mtime", time_text(mtime))
            });
        }
        outcome
    }

    fn access(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        self.note("access", caller, ino, self.mirror.access(caller, ino, wanted))
    }

    fn read_link(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.note("readlink", caller, ino, self.mirror.read_link(caller, ino))
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let outcome = self.mirror.make(caller, parent, name, node);
        let subject = &[(parent, Some(name))];
        let mode = |perm: u16| move |event: Event| event.with("mode", octal(perm & !caller.umask));
        match node {
            NewNode::Directory { perm } => self.record("mkdir", caller, subject, outcome, mode(perm)),
            NewNode::Special { perm, .. } => self.record("mknod", caller, subject, outcome, mode(perm)),
            NewNode::Symlink { target } => {
                self.record("symlink", caller, subject, outcome, |event| event.with_name("target", target))
            }
        }
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<AuditFile>)> {
        let outcome = self.mirror.create(caller, parent, name, perm, flags);
        let details = |event: Event| event.with("mode", octal(perm & !caller.umask)).with("flags", flag_names(flags));
        let (entry, opened) = self.record("create", caller, &[(parent, Some(name))], outcome, details)?;
        Ok((entry, self.wrap(caller, opened)))
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<AuditFile>)> {
        let outcome = self.mirror.create_unnamed(caller, parent, perm, flags);
        let (entry, opened) =
            self.record("create", caller, &[(parent, None)], outcome, |event| event.with("unnamed", true))?;
        Ok((entry, self.wrap(caller, opened)))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        // Afterwards the inode goes by its new name.
        let old = self.mirror.path(ino);
        let outcome = self.mirror.link(caller, ino, parent, name);
        self.record("link", caller, &[(ROOT, Some(old.as_os_str())), (parent, Some(name))], outcome, |event| event)
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.record("unlink", caller, &[(parent, Some(name))], self.mirror.unlink(caller, parent, name), |event| event)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.record("rmdir", caller, &[(parent, Some(name))], self.mirror.remove_dir(caller, parent, name), |event| {
            event
        })
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let outcome = self.mirror.rename(caller, from, to, flags);
        let details = |event: Event| {
            if flags.contains(RenameFlags::EXCHANGE) { event.with("exchange", true) } else { event }
        };
        self.record("rename", caller, &[(from.0, Some(from.1)), (to.0, Some(to.1))], outcome, details)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<AuditFile>> {
        let outcome = self.mirror.open(caller, ino, flags).map(|opened| self.wrap(caller, opened));
        self.record("open", caller, &[(ino, None)], outcome, |event| event.with("flags", flag_names(flags)))
    }

    fn backing_file<'a>(&self, file: &'a AuditFile) -> Option<BorrowedFd<'a>> {
        self.mirror.backing_file(&file.lower)
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &AuditFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.note_transfer("read", caller, ino, offset, self.mirror.read(caller, ino, &file.lower, offset, buffer))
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
        let outcome = self.mirror.write(caller, ino, &file.lower, offset, data, flags);
        // The pages of a mapping are written back by the kernel, in nobody's name.
        let author = if caller.pid == 0 { &file.opener } else { caller };
        self.note_transfer("write", author, ino, offset, outcome)
    }

    fn flush(&self, caller: &Caller, ino: Ino, file: &AuditFile, lock_owner: u64) -> Result<()> {
        self.mirror.flush(caller, ino, &file.lower, lock_owner)
    }

    fn release(&self, ino: Ino, file: &AuditFile) {
        self.mirror.release(ino, &file.lower);
        let _ = self.record_as("close", &file.opener, || file.program.clone(), &[(ino, None)], Ok(()), |event| event);
    }

    fn sync(&self, caller: &Caller, ino: Ino, file: &AuditFile, data_only: bool) -> Result<()> {
        self.note("fsync", caller, ino, self.mirror.sync(caller, ino, &file.lower, data_only))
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
        let outcome = self.mirror.allocate(caller, ino, &file.lower, offset, length, mode);
        self.record("fallocate", caller, &[(ino, None)], outcome, |event| {
            event.with("offset", offset).with("bytes", length)
        })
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
        let outcome =
            self.mirror.copy_range(caller, (from.0, &from.1.lower, from.2), (to.0, &to.1.lower, to.2), length);
        self.record("copy", caller, &[(from.0, None), (to.0, None)], outcome, |event| {
            event.with("bytes", outcome.unwrap_or(0))
        })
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
        self.note("opendir", caller, ino, self.mirror.open_dir(caller, ino))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let outcome = self.mirror.read_dir(caller, ino, dir, offset, listing);
        if offset == 0 { self.note("readdir", caller, ino, outcome) } else { outcome }
    }

    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        self.note("fsync", caller, ino, self.mirror.sync_dir(caller, ino))
    }

    fn statfs(&self, caller: &Caller, ino: Ino) -> Result<StatFs> {
        self.note("statfs", caller, ino, self.mirror.statfs(caller, ino))
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        let outcome = self.mirror.get_xattr(caller, ino, name);
        // The kernel asks for these by itself, before writes and permission checks.
        let routine = outcome == Err(Errno::NODATA) && (name == "security.capability" || crate::mirror::is_acl(name));
        if routine { outcome } else { self.note_xattr("getxattr", caller, ino, name, outcome) }
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.note("listxattr", caller, ino, self.mirror.list_xattrs(caller, ino))
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        self.note_xattr("setxattr", caller, ino, name, self.mirror.set_xattr(caller, ino, name, value, flags))
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.note_xattr("removexattr", caller, ino, name, self.mirror.remove_xattr(caller, ino, name))
    }
}
