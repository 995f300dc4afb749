//! The `log` kind: a [`Mirror`] of a store, in which placeholders have their files' bytes.
//!
//! Programs under `shunt run` change the store at any time, so unless the cache is exclusive the
//! kernel keeps nothing: no name, no attribute, no byte and no lock.

mod attributes;
mod files;
mod names;
mod nested;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use shunt_log::{Error, HIDDEN_NAME, LoggedFile, Store, Target};
use shunt_stack::{Mirror, MirrorDir, forward};
use shunt_vfs::*;

use crate::keeper::Keeper;
use attributes::Overlaid;
use files::{Bytes, LogFile};

/// A store as a file system.
pub struct Log {
    mirror: Mirror,
    store: Arc<Store>,
    /// Stores inside or around this one, opened when one of their files was met.
    other_stores: Mutex<Vec<Arc<Store>>>,
    /// The users who have what they need under `.shunt`.
    prepared: Mutex<Vec<u32>>,
    /// One for each store.
    keepers: Mutex<Vec<Keeper>>,
}

impl Log {
    /// `mirror` is of the store's root, and caches without limit or not at all.
    pub fn new(mirror: Mirror, store: Arc<Store>, keeper: Keeper) -> Self {
        let keepers = Mutex::new(vec![keeper]);
        Self { mirror, store, other_stores: Mutex::default(), prepared: Mutex::default(), keepers }
    }

    fn is_exclusive(&self) -> bool {
        self.mirror.options().cache == CacheMode::Exclusive
    }

    /// The errno for the caller. What that cannot say goes to the daemon's log.
    fn explain(&self, ino: Ino, error: Error) -> Errno {
        if error.needs_message() {
            let (root, path) = (crate::stores::path_of(&self.store), self.mirror.path(ino));
            tracing::error!("{}{}: {error}", root.display(), path.display());
        }
        error.errno()
    }
}

fn is_hidden(parent: Ino, name: &OsStr) -> bool {
    parent == ROOT && name == HIDDEN_NAME
}

fn refuse_hidden(parent: Ino, name: &OsStr) -> Result<()> {
    if is_hidden(parent, name) { Err(Errno::PERM) } else { Ok(()) }
}

impl FileSystem for Log {
    type File = LogFile;
    type Dir = MirrorDir;

    forward!(mirror: mounted, forget, access, read_link, remove_dir, open_dir, sync_dir, statfs, get_xattr, list_xattrs, remove_xattr);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // With nothing cached, the kernel's own check would double the requests for each path. A
        // caller that is the daemon's user meets the same check in the lower file system.
        policy.check_permissions = self.is_exclusive() || self.mirror.options().allow_other;
        policy
    }

    fn unmounted(&self) {
        self.keepers.lock().drain(..).for_each(|keeper| _ = keeper.finish());
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        if is_hidden(parent, name) { Err(Errno::NOENT) } else { self.find(caller, parent, name) }
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&LogFile>) -> Result<Attr> {
        self.overlay(self.mirror.getattr(caller, ino, file.map(|file| &file.lower))?)
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&LogFile>, changes: &SetAttr) -> Result<Attr> {
        self.change(caller, ino, file, changes)
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        refuse_hidden(parent, name)?;
        self.mirror.make(caller, parent, name, node)
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<LogFile>)> {
        refuse_hidden(parent, name)?;
        match self.create_file(caller, parent, name, perm, flags) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {
                self.mirror.open_existing(self, caller, parent, name, flags)
            }
            outcome => outcome,
        }
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<LogFile>)> {
        let (entry, opened) = self.mirror.create_unnamed(caller, parent, perm, flags)?;
        Ok((entry, self.handle(opened, None, flags)))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        refuse_hidden(parent, name)?;
        self.prepare_move(&self.mirror.getattr(caller, ino, None)?, parent)?;
        self.mirror.link(caller, ino, parent, name).map(|entry| self.overlay_entry(entry))
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.remove(parent, name, || self.mirror.unlink(caller, parent, name))
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        refuse_hidden(to.0, to.1)?;
        self.move_name(caller, from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<LogFile>> {
        self.open_file(caller, ino, flags)
    }

    fn backing_file<'a>(&self, file: &'a LogFile) -> Option<BorrowedFd<'a>> {
        self.mirror.backing_file(&file.lower).filter(|_| file.logged().is_none())
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &LogFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match self.on_logs(ino, file, |logged| logged.read(offset, buffer))? {
            Bytes::Logged(length) => Ok(length),
            Bytes::Plain => self.mirror.read(caller, ino, &file.lower, offset, buffer),
        }
    }

    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &LogFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        // The kernel's idea of the end is stale once another door has written.
        let target = if flags.append { Target::End(None) } else { Target::At(offset) };
        let write = |logged: &LoggedFile| {
            if logged.try_write(target, data) { Ok(()) } else { logged.write(target, &[data]).map(drop) }
        };
        match self.change_logs(ino, file, flags.clear_set_id, write)? {
            Bytes::Logged(()) => Ok(data.len()),
            Bytes::Plain => self.mirror.write(caller, ino, &file.lower, offset, data, flags),
        }
    }

    fn flush(&self, caller: &Caller, ino: Ino, file: &LogFile, lock_owner: u64) -> Result<()> {
        // Whoever gets the locks next must find the bytes.
        let closed = self.close(ino, file);
        self.mirror.flush(caller, ino, &file.lower, lock_owner).and(closed)
    }

    fn release(&self, ino: Ino, file: &LogFile) {
        // A mapping may have written since the last close.
        if let Err(errno) = self.close(ino, file) {
            tracing::error!("closing {}: {errno}", self.mirror.path(ino).display());
        }
        self.mirror.release(ino, &file.lower);
    }

    fn sync(&self, caller: &Caller, ino: Ino, file: &LogFile, data_only: bool) -> Result<()> {
        self.on_logs(ino, file, |logged| logged.sync().and_then(|()| self.stamp(ino, logged, &file.lower)))?;
        self.mirror.sync(caller, ino, &file.lower, data_only)
    }

    fn allocate(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &LogFile,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        match self.change_logs(ino, file, caller.uid != 0, |logged| files::allocate(logged, offset, length, mode))? {
            Bytes::Logged(()) => Ok(()),
            Bytes::Plain => self.mirror.allocate(caller, ino, &file.lower, offset, length, mode),
        }
    }

    fn seek(&self, caller: &Caller, ino: Ino, file: &LogFile, offset: u64, what: Seek) -> Result<u64> {
        let find = if what == Seek::Data { LoggedFile::next_data } else { LoggedFile::next_hole };
        match self.on_logs(ino, file, |logged| find(logged, offset))? {
            Bytes::Logged(found) => Ok(found),
            Bytes::Plain => self.mirror.seek(caller, ino, &file.lower, offset, what),
        }
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &LogFile, u64),
        to: (Ino, &LogFile, u64),
        length: usize,
    ) -> Result<usize> {
        if from.1.logged().is_some() || to.1.logged().is_some() {
            return self.copy_bytes(caller, from, to, length);
        }
        self.mirror.copy_range(caller, (from.0, &from.1.lower, from.2), (to.0, &to.1.lower, to.2), length)
    }

    fn test_lock(&self, ino: Ino, file: &LogFile, lock: &Lock) -> Result<Option<Lock>> {
        self.mirror.test_lock(ino, &file.lower, lock)
    }

    fn try_lock(&self, ino: Ino, file: &LogFile, lock: &Lock) -> Result<()> {
        self.synchronise(ino, file, lock.kind, || self.mirror.try_lock(ino, &file.lower, lock))
    }

    fn try_flock(&self, ino: Ino, file: &LogFile, kind: LockKind) -> Result<()> {
        self.synchronise(ino, file, kind, || self.mirror.try_flock(ino, &file.lower, kind))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        self.mirror.read_dir(caller, ino, dir, offset, &mut Overlaid { log: self, directory: ino, listing })
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        // Only a write to the file itself would take its capabilities away again.
        if name == "security.capability" {
            self.flatten(&self.mirror.getattr(caller, ino, None)?)?;
        }
        self.mirror.set_xattr(caller, ino, name, value, flags)
    }
}
