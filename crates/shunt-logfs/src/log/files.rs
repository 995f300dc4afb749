//! Open files, whose bytes are in logs until somebody flattens them.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shunt_log::{Created, Error, LoggedFile, Placeholder, Stat, Store};
use shunt_stack::MirrorFile;
use shunt_vfs::*;

use super::Log;
use super::attributes::flatten;
use super::names::c_name;

/// `copy_file_range` copies in steps of this size, and returns after so many that a signal is noticed.
const COPY_STEP: usize = 1 << 20;
const COPY_STEPS: usize = 64;

pub struct LogFile {
    /// Declared first, so that it is closed by the time that `attached` asks who has the file open.
    pub(super) lower: MirrorFile,
    attached: Option<Attached>,
    is_plain: AtomicBool,
    is_writable: bool,
}

impl LogFile {
    pub(super) fn logged(&self) -> Option<&LoggedFile> {
        self.attached.as_ref().filter(|_| !self.is_plain.load(Relaxed)).map(|attached| &*attached.file)
    }
}

pub(super) struct Attached {
    pub(super) file: Arc<LoggedFile>,
    store: Arc<Store>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(placeholder) = self.file.placeholder().filter(|_| self.file.is_doomed()) {
            // The keeper tries again.
            let _ = self.store.reap(placeholder.uid, self.file.id());
        }
    }
}

/// What came of an operation on a file's logs.
pub(super) enum Bytes<T> {
    Logged(T),
    /// It has none: the operation is the mirror's.
    Plain,
}

fn is_for_writing(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR)
}

impl Log {
    fn attach(&self, ino: Ino, placeholder: &Placeholder, file: impl AsFd) -> Result<Option<Attached>> {
        let attached = self.ask_store(ino, placeholder, file, |store| store.attach(placeholder))?;
        Ok(attached.map(|(store, file)| Attached { file, store }))
    }

    /// The logged file that has these lower attributes, if it is one, and its placeholder.
    pub(super) fn attach_lower(&self, lower: &Attr) -> Result<Option<(Attached, Arc<OwnedFd>)>> {
        let Some((placeholder, file)) = self.placeholder(lower)? else { return Ok(None) };
        Ok(self.attach(lower.ino, &placeholder, &file)?.map(|attached| (attached, file)))
    }

    pub(super) fn handle(
        &self,
        lower: Opened<MirrorFile>,
        attached: Option<Attached>,
        flags: OFlags,
    ) -> Opened<LogFile> {
        let is_writable = is_for_writing(flags);
        let flush = is_writable && attached.is_some();
        let opened = lower.map(|lower| LogFile { lower, attached, is_plain: false.into(), is_writable });
        Opened { direct_io: !self.is_exclusive(), flush, ..opened }
    }

    pub(super) fn open_file(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<LogFile>> {
        let lower = self.mirror.open(caller, ino, flags - OFlags::TRUNC)?;
        let attached = match self.identify(ino, &lower.handle)? {
            Some(placeholder) => self.attach(ino, &placeholder, &lower.handle)?,
            None => None,
        };
        let opened = self.handle(lower, attached, flags);
        if is_for_writing(flags) {
            // A placeholder that was copied outside Shunt reads its original's logs.
            let separate = |logged: &LoggedFile| match logged.is_duplicate() {
                true => flatten(logged, &opened.handle.lower).map(|()| opened.handle.is_plain.store(true, Relaxed)),
                false => Ok(()),
            };
            self.on_logs(ino, &opened.handle, separate)?;
        }
        if flags.contains(OFlags::TRUNC) {
            let mtime = Some(SetTime::Now);
            let changes = SetAttr { size: Some(0), mtime, clear_set_id: caller.uid != 0, ..SetAttr::default() };
            self.change(caller, ino, is_for_writing(flags).then_some(&opened.handle), &changes)?;
        }
        Ok(opened)
    }

    pub(super) fn create_file(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<LogFile>)> {
        self.prepare_for(caller).map_err(|error| self.explain(parent, error))?;
        let mut attached = None;
        let (entry, opened) =
            self.mirror.create_with(caller, (parent, Some(name)), perm, flags, |directory, flags, mode| {
                // Another file system that is mounted inside the store is no part of it.
                if Stat::of(directory)?.device != self.store.root().device {
                    return rustix::fs::openat(directory, name, flags | OFlags::CREATE | OFlags::EXCL, mode);
                }
                match self.store.create(directory, &c_name(name)?, flags, mode) {
                    Ok(Created::Logged(placeholder, file)) => {
                        attached = Some(Attached { file, store: self.store.clone() });
                        Ok(placeholder)
                    }
                    Ok(Created::Exists) => Err(Errno::EXIST),
                    Err(error) => Err(self.explain(parent, error)),
                }
            })?;
        Ok((self.overlay_entry(entry), self.handle(opened, attached, flags)))
    }

    /// A user who may write somewhere in the store need not be one who may write in `.shunt`.
    fn prepare_for(&self, caller: &Caller) -> shunt_log::Result<()> {
        let mut prepared = self.prepared.lock();
        if self.mirror.can_act_as_others() && !prepared.contains(&caller.uid) {
            self.store.prepare(caller.uid)?;
            prepared.push(caller.uid);
        }
        Ok(())
    }

    pub(super) fn on_logs<T>(
        &self,
        ino: Ino,
        file: &LogFile,
        mut operation: impl FnMut(&LoggedFile) -> shunt_log::Result<T>,
    ) -> Result<Bytes<T>> {
        while let Some(logged) = file.logged() {
            match operation(logged) {
                Err(Error::Flattened) => {
                    let is_plain = logged.is_plain_now(&file.lower).map_err(|error| self.explain(ino, error))?;
                    file.is_plain.fetch_or(is_plain, Relaxed);
                }
                outcome => return outcome.map(Bytes::Logged).map_err(|error| self.explain(ino, error)),
            }
        }
        Ok(Bytes::Plain)
    }

    /// The same for an operation that changes the bytes, with what the kernel does around one.
    pub(super) fn change_logs<T>(
        &self,
        ino: Ino,
        file: &LogFile,
        clear_set_id: bool,
        mut operation: impl FnMut(&LoggedFile) -> shunt_log::Result<T>,
    ) -> Result<Bytes<T>> {
        if clear_set_id && file.logged().is_some() {
            self.mirror.clear_set_id(ino, &file.lower)?;
        }
        self.on_logs(ino, file, |logged| {
            // The logs count against their owner's quota, which root would pass.
            let owner = Caller::new(logged.placeholder().map_or(0, |stat| stat.uid), self.mirror.daemon().gid, 0);
            let _acting = self.mirror.act_without_groups(&owner)?;
            let outcome = operation(logged)?;
            if logged.is_watched() {
                logged.stamp(&file.lower)?;
            }
            Ok(outcome)
        })
    }

    pub(super) fn close(&self, ino: Ino, file: &LogFile) -> Result<()> {
        if !file.is_writable {
            return Ok(());
        }
        let close = |logged: &LoggedFile| {
            logged.flush()?;
            self.stamp(ino, logged, &file.lower)?;
            if is_library(logged)? {
                // It reads as well through the mount if this fails.
                let _ = flatten(logged, &file.lower);
            }
            Ok(())
        };
        self.on_logs(ino, file, close).map(drop)
    }

    /// Takes or drops a lock, which is when hosts show each other what they have written.
    pub(super) fn synchronise(
        &self,
        ino: Ino,
        file: &LogFile,
        kind: LockKind,
        change_lock: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // A shared lock may be an exclusive one given up.
        let flushed = match kind {
            LockKind::Exclusive => Ok(()),
            _ => self.on_logs(ino, file, LoggedFile::flush).map(drop),
        };
        change_lock()?;
        if kind == LockKind::Unlock { flushed } else { self.on_logs(ino, file, LoggedFile::refresh).and(flushed) }
    }

    /// The kernel would copy through the page cache, which may be stale.
    pub(super) fn copy_bytes(
        &self,
        caller: &Caller,
        from: (Ino, &LogFile, u64),
        to: (Ino, &LogFile, u64),
        length: usize,
    ) -> Result<usize> {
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
}

/// `ld.so` reads a library from the store before any of Shunt's hooks exists.
fn is_library(logged: &LoggedFile) -> shunt_log::Result<bool> {
    const SHARED_OBJECT: u8 = 3;
    let mut head = [0; 18];
    logged.read(0, &mut head)?;
    Ok(matches!(head, [0x7f, b'E', b'L', b'F', .., SHARED_OBJECT, 0]))
}

/// Logs cannot reserve space, so only the size and the bytes follow.
pub(super) fn allocate(logged: &LoggedFile, offset: u64, length: u64, mode: FallocateFlags) -> shunt_log::Result<()> {
    let end = offset.checked_add(length).filter(|end| *end <= logged.max_size()).ok_or(Errno::FBIG)?;
    match mode - FallocateFlags::KEEP_SIZE {
        FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE => logged.punch_hole(offset, end)?,
        other if other.is_empty() => {}
        _ => return Err(Errno::OPNOTSUPP.into()),
    }
    if mode.contains(FallocateFlags::KEEP_SIZE) { Ok(()) } else { logged.grow(end) }
}
