//! Each request goes to the file's handle if it is logged, and to the mirror otherwise.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, SeekFrom};
use shunt_log::{At, Stat, Store};
use shunt_stack::{Mirror, MirrorDir, forward};
use shunt_vfs::*;

use super::attributes::{Overlaid, overlay, overlay_entry, unknown};
use super::file::{LogFile, is_for_writing};
use super::lower::{Lower, c_name, is_hidden, may_be_logged};
use crate::keeper::Keeper;

/// `copy_file_range` copies in steps of this size, and returns after so many that a signal is noticed.
const COPY_STEP: usize = 1 << 20;
const COPY_STEPS: usize = 64;
/// How often a name is looked up whose file keeps being replaced.
const LOOKUPS: usize = 1000;

pub struct Log {
    mirror: Arc<Mirror>,
    lower: Lower,
    /// The users who have what they need under `.shunt`.
    prepared: Mutex<Vec<u32>>,
}

fn refuse_hidden(parent: Ino, name: &OsStr) -> Result<()> {
    if is_hidden(parent, name) { Err(Errno::PERM) } else { Ok(()) }
}

impl Log {
    /// `mirror` is of the store's root, and caches without limit or not at all.
    pub fn new(mirror: Mirror, store: Arc<Store>, keeper: Keeper) -> Self {
        let mirror = Arc::new(mirror);
        Self { mirror: mirror.clone(), lower: Lower::new(mirror, store, keeper), prepared: Mutex::default() }
    }

    /// A user who may write somewhere in the store need not be one who may write in `.shunt`.
    fn prepare_for(&self, caller: &Caller) -> shunt_log::Result<()> {
        let mut prepared = self.prepared.lock();
        if self.mirror.can_act_as_others() && !prepared.contains(&caller.uid) {
            self.lower.store.prepare(caller.uid)?;
            prepared.push(caller.uid);
        }
        Ok(())
    }
}

impl FileSystem for Log {
    type File = LogFile;
    type Dir = MirrorDir;

    forward!(mirror: mounted, forget, inode_number, access, read_link, remove_dir, open_dir, sync_dir, statfs, get_xattr, list_xattrs, remove_xattr);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // With nothing cached, the kernel's own check would double the requests for each path. A
        // caller that is the daemon's user meets the same check in the lower file system.
        policy.check_permissions = self.lower.is_exclusive() || self.mirror.options().allow_other;
        policy
    }

    fn unmounted(&self) {
        self.lower.keepers.lock().drain(..).for_each(|keeper| _ = keeper.finish());
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        if is_hidden(parent, name) {
            return Err(Errno::NOENT);
        }
        for _ in 0..LOOKUPS {
            let entry = self.mirror.lookup(caller, parent, name)?;
            match overlay(&self.lower, entry.attr) {
                // It was replaced or removed just now.
                Err(Errno::STALE) if self.lower.with_ino((parent, name), Ok) != Ok(entry.attr.ino) => {
                    self.forget(entry.attr.ino, 1)
                }
                attr => return Ok(Entry { attr: attr.unwrap_or(unknown(entry.attr)), ..entry }),
            }
        }
        Err(Errno::STALE)
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&LogFile>) -> Result<Attr> {
        overlay(&self.lower, self.mirror.getattr(caller, ino, file.map(|file| &file.base))?)
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&LogFile>, changes: &SetAttr) -> Result<Attr> {
        let (lower, base, mut rest) = (&self.lower, file.map(|file| &file.base), *changes);
        let before = lower.mirror.getattr(caller, ino, base)?;
        // Logs lie in their owner's part of the store. Only root gives files away.
        if caller.uid == 0 && changes.uid.is_some_and(|uid| uid != before.uid) {
            lower.if_logged(&before, |handle, base| handle.flatten(base, "its owner changes"))?;
        }
        // An empty file may be a placeholder in the making.
        if let Some(size) = changes.size.filter(|_| may_be_logged(&before) || before.size == 0) {
            let opened = file.is_none().then(|| self.open(caller, ino, OFlags::WRONLY)).transpose()?;
            if let Some(file) = file.or(opened.as_ref().map(|opened| &opened.handle))
                && file
                    .change(lower, ino, changes.clear_set_id, |handle, base| handle.resize(base, size))
                    .transpose()?
                    .is_some()
            {
                file.note_times(lower, ino);
                (rest.size, rest.mtime) = (None, rest.mtime.filter(|time| *time != SetTime::Now));
                if rest.is_empty() {
                    return self.getattr(caller, ino, Some(file));
                }
            }
        }
        if rest.mtime.is_some() {
            lower.if_logged(&before, |handle, base| handle.update_times(base))?;
        }
        overlay(lower, lower.mirror.setattr(caller, ino, base, &rest)?)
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
        let (lower, mut handle) = (&self.lower, None);
        refuse_hidden(parent, name)?;
        self.prepare_for(caller).map_err(lower.explain(parent))?;
        let created = lower.mirror.create_with(caller, (parent, Some(name)), perm, flags, |directory, flags, mode| {
            // Another file system that is mounted inside the store is no part of it. Writing a placeholder would clear set-id bits.
            let is_inner_stores = || lower.mirror.path(parent).iter().any(|name| name == shunt_log::HIDDEN_NAME);
            if !lower.store.is_beside(&Stat::of(directory)?)
                || mode.intersects(Mode::SUID | Mode::SGID)
                || is_inner_stores()
                || lower.store.is_used_without_rights()
            {
                return rustix::fs::openat(directory, name, flags | OFlags::CREATE | OFlags::EXCL, mode);
            }
            let (base, new) =
                lower.store.create(directory, &c_name(name)?, flags, mode).map_err(lower.explain(parent))?;
            handle = Some(new);
            Ok(base)
        });
        match created {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {
                lower.mirror.open_existing(self, caller, parent, name, flags)
            }
            created => created
                .and_then(|(entry, base)| Ok((overlay_entry(lower, entry), LogFile::new(lower, base, handle, flags)?))),
        }
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<LogFile>)> {
        let (entry, base) = self.mirror.create_unnamed(caller, parent, perm, flags)?;
        Ok((entry, LogFile::new(&self.lower, base, None, flags)?))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        refuse_hidden(parent, name)?;
        self.lower.prepare_to_move(ino, parent)?;
        self.mirror.link(caller, ino, parent, name).map(|entry| overlay_entry(&self.lower, entry))
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.lower.remove((parent, name), || self.mirror.unlink(caller, parent, name))
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let (lower, exchanges) = (&self.lower, flags.contains(RenameFlags::EXCHANGE));
        refuse_hidden(to.0, to.1)?;
        for (from, to) in
            [(from, to), (to, from)].into_iter().take(1 + usize::from(exchanges)).filter(|_| from.0 != to.0)
        {
            lower.with_ino(from, |ino| lower.prepare_to_move(ino, to.0))?;
        }
        let rename = || lower.mirror.rename(caller, from, to, flags);
        if exchanges { rename() } else { lower.remove(to, rename) }
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<LogFile>> {
        let (lower, writes) = (&self.lower, is_for_writing(flags));
        // A lease tells whether a logged file is in use.
        let base = lower.mirror.open_unshared(caller, ino, flags - OFlags::TRUNC)?;
        let handle = lower.stores.open(base.handle.as_fd(), writes).map_err(lower.explain(ino))?;
        let opened = LogFile::new(lower, base, handle, flags)?;
        if flags.contains(OFlags::TRUNC) {
            let changes = SetAttr {
                size: Some(0),
                mtime: Some(SetTime::Now),
                clear_set_id: caller.uid != 0,
                ..SetAttr::default()
            };
            self.setattr(caller, ino, writes.then_some(&opened.handle), &changes)?;
        }
        Ok(opened)
    }

    fn backing_file<'a>(&self, file: &'a LogFile) -> Option<BorrowedFd<'a>> {
        self.mirror.backing_file(&file.base).filter(|_| !file.is_logged())
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &LogFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        file.serve(&self.lower, ino, |handle, base| handle.read(base, Some(offset), &mut [buffer]))
            .unwrap_or_else(|| self.mirror.read(caller, ino, &file.base, offset, buffer))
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
        let at = if flags.append { At::End { moves: false } } else { At::Offset(offset) };
        file.change(&self.lower, ino, flags.clear_set_id, |handle, base| {
            if handle.try_write(at, &[data]) { Ok(data.len()) } else { handle.write(base, at, &[data]) }
        })
        .unwrap_or_else(|| self.mirror.write(caller, ino, &file.base, offset, data, flags))
    }

    fn flush(&self, caller: &Caller, ino: Ino, file: &LogFile, lock_owner: u64) -> Result<()> {
        // Whoever gets the locks next must find the bytes.
        let closed = file.close(&self.lower, ino);
        self.mirror.flush(caller, ino, &file.base, lock_owner).and(closed)
    }

    fn release(&self, ino: Ino, file: &LogFile) {
        // A mapping may have written since the last close.
        if let Err(errno) = file.close(&self.lower, ino) {
            tracing::error!("closing {}: {errno}", self.mirror.path(ino).display());
        }
        self.mirror.release(ino, &file.base);
    }

    fn sync(&self, caller: &Caller, ino: Ino, file: &LogFile, data_only: bool) -> Result<()> {
        file.serve(&self.lower, ino, |handle, base| handle.sync(base).map(|()| file.note_times(&self.lower, ino)))
            .unwrap_or_else(|| self.mirror.sync(caller, ino, &file.base, data_only))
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
        file.change(&self.lower, ino, caller.uid != 0, |handle, base| {
            handle.allocate(base, mode, offset..offset.saturating_add(length))
        })
        .unwrap_or_else(|| self.mirror.allocate(caller, ino, &file.base, offset, length, mode))
    }

    fn seek(&self, caller: &Caller, ino: Ino, file: &LogFile, offset: u64, what: Seek) -> Result<u64> {
        let to = if what == Seek::Data { SeekFrom::Data(offset) } else { SeekFrom::Hole(offset) };
        file.serve(&self.lower, ino, |handle, base| handle.seek(base, to))
            .unwrap_or_else(|| self.mirror.seek(caller, ino, &file.base, offset, what))
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &LogFile, u64),
        to: (Ino, &LogFile, u64),
        length: usize,
    ) -> Result<usize> {
        if !from.1.is_logged() && !to.1.is_logged() {
            return self.mirror.copy_range(caller, (from.0, &from.1.base, from.2), (to.0, &to.1.base, to.2), length);
        }
        // The kernel would copy through the page cache, which may be stale.
        let flags = WriteFlags { append: false, clear_set_id: caller.uid != 0 };
        let (length, mut done) = (length.min(COPY_STEP * COPY_STEPS), 0);
        let mut buffer = vec![0; length.min(COPY_STEP)];
        while done < length {
            let step = &mut buffer[..COPY_STEP.min(length - done)];
            let copied = self.read(caller, from.0, from.1, from.2 + done as u64, step).and_then(|count| match count {
                0 => Ok(0),
                _ => self.write(caller, to.0, to.1, to.2 + done as u64, &step[..count], flags),
            });
            match copied {
                Err(error) if done == 0 => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(count) => done += count,
            }
        }
        Ok(done)
    }

    fn test_lock(&self, ino: Ino, file: &LogFile, lock: &Lock) -> Result<Option<Lock>> {
        self.mirror.test_lock(ino, &file.base, lock)
    }

    fn try_lock(&self, ino: Ino, file: &LogFile, lock: &Lock) -> Result<()> {
        file.lock(&self.lower, ino, lock.kind, || self.mirror.try_lock(ino, &file.base, lock))
    }

    fn try_flock(&self, ino: Ino, file: &LogFile, kind: LockKind) -> Result<()> {
        file.lock(&self.lower, ino, kind, || self.mirror.try_flock(ino, &file.base, kind))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        self.mirror.read_dir(caller, ino, dir, offset, &mut Overlaid { lower: &self.lower, directory: ino, listing })
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        // Only a write to the file itself would take its capabilities away again.
        if name == "security.capability" {
            let before = self.mirror.getattr(caller, ino, None)?;
            self.lower.if_logged(&before, |handle, base| handle.flatten(base, "it gets capabilities"))?;
        }
        self.mirror.set_xattr(caller, ino, name, value, flags)
    }
}
