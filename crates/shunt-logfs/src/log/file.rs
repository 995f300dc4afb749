//! Open files, whose bytes are in logs until somebody flattens them.

use std::os::fd::{AsFd, BorrowedFd};

use shunt_log::{Handle, Locking, Stat};
use shunt_stack::MirrorFile;
use shunt_vfs::*;

use super::lower::Lower;

pub struct LogFile {
    /// Declared first, so that it is closed before the handle is dropped.
    pub(super) base: MirrorFile,
    handle: Option<Handle>,
    owner: u32,
    is_writable: bool,
}

pub fn is_for_writing(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR)
}

impl LogFile {
    pub(super) fn new(
        lower: &Lower,
        base: Opened<MirrorFile>,
        handle: Option<Handle>,
        flags: OFlags,
    ) -> Result<Opened<Self>> {
        let is_writable = is_for_writing(flags);
        let flush = is_writable && handle.is_some();
        let owner = if flush { Stat::of(&base.handle)?.uid } else { 0 };
        Ok(Opened {
            direct_io: !lower.is_exclusive(),
            flush,
            ..base.map(|base| Self { base, handle, owner, is_writable })
        })
    }

    pub(super) fn is_logged(&self) -> bool {
        self.handle.as_ref().is_some_and(|handle| !handle.is_plain())
    }

    /// Runs `work` on the handle. `None` means that the file is plain, and so the mirror's.
    pub(super) fn serve<T>(
        &self,
        lower: &Lower,
        ino: Ino,
        work: impl FnOnce(&Handle, BorrowedFd<'_>) -> shunt_log::Result<T>,
    ) -> Option<Result<T>> {
        let handle = self.handle.as_ref().filter(|handle| !handle.is_plain())?;
        Some(work(handle, self.base.as_fd()).map_err(lower.explain(ino)))
    }

    /// The same for work that changes the bytes, with what the kernel does around that.
    pub(super) fn change<T>(
        &self,
        lower: &Lower,
        ino: Ino,
        clear_set_id: bool,
        work: impl FnOnce(&Handle, BorrowedFd<'_>) -> shunt_log::Result<T>,
    ) -> Option<Result<T>> {
        self.serve(lower, ino, |handle, base| {
            if clear_set_id {
                lower.mirror.clear_set_id(ino, &self.base)?;
            }
            // The logs count against their owner's quota, which root would pass.
            let _acting = lower.mirror.act_without_groups(&Caller::new(self.owner, lower.mirror.daemon().gid, 0))?;
            work(handle, base)
        })
    }

    /// After the handle has given the base the time of the last write, which changes its ctime.
    pub(super) fn note_times(&self, lower: &Lower, ino: Ino) {
        if lower.is_exclusive() {
            lower.mirror.attributes_changed(ino);
        }
    }

    pub(super) fn close(&self, lower: &Lower, ino: Ino) -> Result<()> {
        const SHARED_OBJECT: u8 = 3;
        let close = |handle: &Handle, base: BorrowedFd<'_>| {
            let mut head = [0; 18];
            handle.flush(base)?;
            self.note_times(lower, ino);
            // `ld.so` reads a library from the store before any of Shunt's hooks exists. Through the
            // mount it reads as well if this fails.
            if handle.read(base, Some(0), &mut [&mut head]).is_ok()
                && matches!(head, [0x7f, b'E', b'L', b'F', .., SHARED_OBJECT, 0])
            {
                let _ = handle.flatten(base, "it is a library");
            }
            Ok(())
        };
        self.is_writable.then(|| self.serve(lower, ino, close)).flatten().unwrap_or(Ok(()))
    }

    /// Takes or drops a lock by `change_lock`.
    pub(super) fn lock(
        &self,
        lower: &Lower,
        ino: Ino,
        kind: LockKind,
        change_lock: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let tell = |locking| self.serve(lower, ino, |handle, base| handle.lock(base, locking)).unwrap_or(Ok(()));
        // A shared lock may be an exclusive one given up.
        let released = if kind == LockKind::Exclusive { Ok(()) } else { tell(Locking::Releasing) };
        change_lock()?;
        if kind == LockKind::Unlock { released } else { tell(Locking::Acquired).and(released) }
    }
}
