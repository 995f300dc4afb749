//! An open file, whichever door it came through.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{FallocateFlags, OFlags, SeekFrom};
use rustix::io::Errno;

use super::Store;
use super::plain::{self, At};
use super::recent::Recent;
use crate::file::{Attributes, LoggedFile, Progress, landing, mapping};
use crate::format::control::notice;
use crate::format::head::Head;
use crate::layout::{PROVISIONAL, Position};
use crate::order::Target;
use crate::sys::{ATTEMPTS, Tolerate, environment, gave_up};
use crate::{Error, Result};

/// A file that was logged when it was opened. It may be flattened at any time, by any process on
/// any host; the handle then goes on with the plain file.
///
/// The door keeps a descriptor on the file, its `base`, and lends it to each call. That descriptor
/// is what keeps an unlinked file's logs, so the door closes it first, and then drops the handle.
pub struct Handle {
    pub(crate) file: Arc<LoggedFile>,
    /// The position of the base's description, if the door has asked to keep it here.
    pub(super) position: Option<Position>,
    recent: Arc<Recent>,
    is_plain: AtomicBool,
    writes: AtomicU32,
}

/// What a program does to its `flock` or `fcntl` locks on the base, which are the kernel's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    /// It is about to give up a lock, or a part of one.
    Releasing,
    /// It has just got one.
    Acquired,
}

impl Handle {
    pub(crate) fn new(store: &Store, file: Arc<LoggedFile>) -> Self {
        store.recent.note(&file);
        Self { file, position: None, recent: store.recent.clone(), is_plain: false.into(), writes: 0.into() }
    }

    /// Keeps the position of `base` in shared memory, where using it costs no system call.
    /// `base` has just been opened with `flags`, and nobody else has it.
    pub fn with_position(mut self, base: BorrowedFd<'_>, flags: OFlags) -> Result<Self> {
        let (control, inode) = (self.file.control(), self.file.base.stat.map_or(0, |stat| stat.identity.inode));
        self.position = Some(control.host.positions()?.take(base, (control.id(), inode), 0, flags)?);
        Ok(self)
    }

    /// Runs `work` until no flattening overtakes it: with the logged file, or with `None` once that is plain.
    pub(crate) fn serve<T>(
        &self,
        base: BorrowedFd<'_>,
        mut work: impl FnMut(Option<&LoggedFile>) -> Result<T>,
    ) -> Result<T> {
        // A duplicate is flattened without a word in the logs, which are its original's.
        let known = &self.file.base;
        let mut is_in_doubt = self.file.control().is_gone() || known.is_duplicate || known.is_plain.load(Acquire);
        for _ in ATTEMPTS {
            if self.is_plain() || is_in_doubt && self.has_landed(base)? {
                return work(None);
            }
            let outcome = work(Some(&self.file));
            self.recent.note(&self.file);
            match outcome {
                Err(Error::OVERTAKEN) => is_in_doubt = true,
                // On NFS, the logs of a file that another host has flattened are gone even for those who had them open.
                Err(Error::Os(Errno::STALE)) if !is_in_doubt || self.has_landed(base)? => is_in_doubt = true,
                outcome => return outcome,
            }
        }
        Err(gave_up("using it"))
    }

    /// The same for work that a plain file does not need.
    pub(crate) fn while_logged<T>(
        &self,
        base: BorrowedFd<'_>,
        mut work: impl FnMut(&LoggedFile) -> Result<T>,
    ) -> Result<Option<T>> {
        self.serve(base, |file| file.map(&mut work).transpose())
    }

    fn has_landed(&self, base: BorrowedFd<'_>) -> Result<bool> {
        let has_landed = landing::has_landed(&self.file.base, base, self.file.pending())?;
        if has_landed {
            self.position.iter().try_for_each(|position| position.leave(base, true))?;
            self.is_plain.store(true, Release);
            self.recent.note(&self.file);
        }
        Ok(has_landed)
    }

    /// Whether a call has found the file plain. From then on the door may as well use `base` itself.
    pub fn is_plain(&self) -> bool {
        self.is_plain.load(Acquire)
    }

    /// Whether the file is still logged.
    pub fn is_logged(&self, base: BorrowedFd<'_>) -> Result<bool> {
        self.serve(base, |file| Ok(file.is_some()))
    }

    fn position(&self) -> Result<&Position> {
        self.position.as_ref().ok_or(Errno::SPIPE.into())
    }

    /// Whether the description has `O_APPEND`.
    #[inline]
    pub fn appends(&self) -> bool {
        self.position.as_ref().is_some_and(Position::appends)
    }

    /// After the description's flags have changed.
    pub fn set_flags(&self, flags: OFlags) {
        self.position.iter().for_each(|position| position.set_flags(flags));
    }

    #[inline(always)]
    fn target(&self, at: At) -> Option<Target<'_>> {
        match at {
            At::Offset(offset) => Some(Target::At(offset)),
            At::Position => self.position.as_ref().map(Target::Current),
            At::End { moves } => Some(Target::End(self.position.as_ref().filter(|_| moves))),
        }
    }

    /// Fills `buffer` without a system call, a lock or an allocation, or returns false.
    #[inline]
    pub fn try_read(&self, offset: Option<u64>, buffer: &mut [u8]) -> bool {
        let (file, control) = (&self.file, self.file.control());
        if self.file.base.is_duplicate {
            return false;
        }
        if let Some(offset) = offset {
            return file.try_read(offset, buffer);
        }
        let Some((position, now)) = self.position.as_ref().and_then(|position| Some((position, position.snapshot()?)))
        else {
            return false;
        };
        // A writer's last move of the position is complete once its commit is.
        control.unfinished(control.head()).is_none()
            && file.try_read(now.offset, buffer)
            && position.advance(now, now.offset + buffer.len() as u64)
    }

    /// Fills `parts` from `offset`, or from the position. The count is less only at the end of the file.
    pub fn read(&self, base: BorrowedFd<'_>, offset: Option<u64>, parts: &mut [&mut [u8]]) -> Result<usize> {
        self.serve(base, |file| {
            let Some(file) = file else { return plain::read(base, offset, parts) };
            file.look(true)?;
            let mut read = |at: u64| {
                let mut done = 0;
                for part in parts.iter_mut() {
                    let count = file.reader.read(at + done, part)?;
                    done += count as u64;
                    if count < part.len() {
                        break;
                    }
                }
                Ok((at + done, done as usize))
            };
            match offset {
                Some(offset) => read(offset).map(|(_, count)| count),
                None => self.move_position(file, read),
            }
        })
    }

    /// Runs `work` at the position, and moves that to the offset returned, as one step.
    fn move_position<T>(&self, file: &LoggedFile, mut work: impl FnMut(u64) -> Result<(u64, T)>) -> Result<T> {
        for _ in ATTEMPTS {
            let before = file.tell(self.position()?)?;
            let (offset, outcome) = work(before.offset)?;
            if offset == before.offset || self.position()?.advance(before, offset) {
                return Ok(outcome);
            }
        }
        Err(gave_up("moving its position"))
    }

    /// Writes all of `parts` without a system call, a lock or an allocation, or returns false and does nothing.
    #[inline(always)]
    pub fn try_write(&self, at: At, parts: &[&[u8]]) -> bool {
        self.target(at).is_some_and(|target| self.file.try_write(target, parts))
    }

    /// Writes `parts` as one. Like Linux, it writes less only at the largest size that the file may have.
    pub fn write(&self, base: BorrowedFd<'_>, at: At, parts: &[&[u8]]) -> Result<usize> {
        let mut len = parts.iter().map(|part| part.len()).sum();
        self.serve(base, |file| {
            let Some(file) = file else { return plain::write(base, at, parts) };
            let target = self.target(at).ok_or(Errno::SPIPE)?;
            match file.write(target, parts) {
                Err(Error::Os(Errno::FBIG)) => {
                    let start = match target {
                        Target::At(offset) => offset,
                        Target::Current(position) => file.tell(position)?.offset,
                        Target::End(_) => file.reader.size()?,
                    };
                    let mut room = file.writer.max_size.saturating_sub(start).min(len as u64) as usize;
                    len = Some(room).filter(|&room| room > 0).ok_or(Errno::FBIG)?;
                    let cut = parts.iter().map(|part| {
                        let kept = part.len().min(room);
                        room -= kept;
                        &part[..kept]
                    });
                    file.write(target, &cut.collect::<Vec<_>>())
                }
                other => other,
            }?;
            let control = file.control();
            let is_prompt =
                self.writes.fetch_add(1, Relaxed) < control.tuning().prompt_writes && !control.area.root.is_network;
            if len > 0 && (is_prompt || control.has_notice(notice::WATCHED)) {
                self.show_time(base, true);
            }
            Ok(len)
        })
    }

    /// `SEEK_SET` and `SEEK_CUR` without a system call, a lock or an allocation, if that can be done.
    #[inline]
    pub fn try_seek(&self, to: SeekFrom) -> Option<u64> {
        let (control, position) = (self.file.control(), self.position.as_ref()?);
        let (head, now) = (control.head(), position.snapshot()?);
        let offset = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) if now.offset & PROVISIONAL == 0 => now.offset.checked_add_signed(step)?,
            _ => return None,
        };
        let is_simple = !head.has(Head::GONE) && control.unfinished(head).is_none_or(|last| !last.moves(position));
        (is_simple && offset <= control.area.root.max_size && position.advance(now, offset)).then_some(offset)
    }

    /// What `lseek` does. Without a position, it only finds the offset.
    pub fn seek(&self, base: BorrowedFd<'_>, to: SeekFrom) -> Result<u64> {
        self.serve(base, |file| {
            let Some(file) = file else { return Ok(rustix::fs::seek(base, to)?) };
            let find = |from: u64| {
                let offset = match to {
                    SeekFrom::Start(offset) => Some(offset),
                    SeekFrom::Current(step) => from.checked_add_signed(step),
                    SeekFrom::End(step) => file.size()?.checked_add_signed(step),
                    SeekFrom::Data(offset) => Some(file.look(true).and_then(|()| file.reader.next_data(offset))?),
                    SeekFrom::Hole(offset) => Some(file.look(true).and_then(|()| file.reader.next_hole(offset))?),
                };
                let offset =
                    offset.filter(|&offset| offset <= file.control().area.root.max_size).ok_or(Errno::INVAL)?;
                Ok((offset, offset))
            };
            if self.position.is_some() { self.move_position(file, find) } else { find(0).map(|(offset, _)| offset) }
        })
    }

    /// What `stat` is to show in place of the base's own attributes. `None` if those are right.
    pub fn attributes(&self, base: BorrowedFd<'_>) -> Result<Option<Attributes>> {
        self.while_logged(base, LoggedFile::attributes)
    }

    pub fn size(&self, base: BorrowedFd<'_>) -> Result<u64> {
        self.serve(base, |file| file.map_or_else(|| Ok(crate::Stat::of(base)?.size), LoggedFile::size))
    }

    pub fn resize(&self, base: BorrowedFd<'_>, size: u64) -> Result<()> {
        self.serve(base, |file| match file {
            Some(file) => file.truncate(size).map(|()| self.show_time(base, true)),
            None => plain::resize(base, size),
        })
    }

    /// What `fallocate` does. No space is set aside, because a log cannot know how much it will need.
    pub fn allocate(&self, base: BorrowedFd<'_>, mode: FallocateFlags, range: Range<u64>) -> Result<()> {
        let (kind, grows) = (mode - FallocateFlags::KEEP_SIZE, !mode.contains(FallocateFlags::KEEP_SIZE));
        let zeroes = kind == FallocateFlags::ZERO_RANGE || kind == FallocateFlags::PUNCH_HOLE && !grows;
        if !zeroes && !kind.is_empty() {
            self.flatten(base, "fallocate rearranges its blocks")?;
        }
        self.serve(base, |file| {
            let Some(file) = file else {
                return Ok(rustix::fs::fallocate(base, mode, range.start, range.end - range.start)?);
            };
            if range.end > if grows { file.writer.max_size } else { file.control().area.root.max_size } {
                return Err(Errno::FBIG.into());
            }
            file.punch_hole(if zeroes { range.clone() } else { 0..0 })?;
            if grows && range.end > file.size()? {
                file.grow(range.end)?;
            }
            file.writer.touch();
            self.show_time(base, true);
            Ok(())
        })
    }

    /// Runs `map` on a descriptor that has the file's bytes, to make a mapping that never writes to the file.
    pub fn map<T>(&self, base: BorrowedFd<'_>, is_shared: bool, map: impl FnOnce(BorrowedFd<'_>) -> T) -> Result<T> {
        let twin =
            self.while_logged(base, |file| file.look(true).and_then(|()| mapping::open(&file.reader, is_shared)))?;
        Ok(map(twin.as_ref().map_or(base, AsFd::as_fd)))
    }

    /// Has each write on this host raise an inotify event on the base, until nobody has the file open.
    pub fn watch(&self, base: BorrowedFd<'_>) -> Result<()> {
        let watch = |file: &LoggedFile| {
            let upkeep = file.pending().publisher.upkeep()?;
            file.control().set_notice(notice::WATCHED, true);
            upkeep.pause().map(|mut pause| pause.set(Head::OBSERVED, true))
        };
        self.while_logged(base, watch).map(drop)
    }

    /// Gives the base the time of the last write. That is due before its times are set, which it would hide.
    pub fn update_times(&self, base: BorrowedFd<'_>) -> Result<()> {
        let control = self.file.control();
        if control.is_gone() || control.is_private {
            Ok(())
        } else {
            self.file.base.show_time(base, control.words(), false)
        }
    }

    fn show_time(&self, base: BorrowedFd<'_>, is_now: bool) {
        let control = self.file.control();
        if !control.is_gone() && !control.is_private {
            // Failing that, the time stays pending, and `stat` still shows it.
            let _ = self.file.base.show_time(base, control.words(), is_now);
        }
    }

    /// What `fsync` does, for all that any process on this host has written.
    pub fn sync(&self, base: BorrowedFd<'_>) -> Result<()> {
        // In this order, one commit of a journal can serve both.
        self.show_time(base, false);
        self.while_logged(base, |file| file.pending().sync())?;
        Ok(rustix::fs::fsync(base)?)
    }

    /// Locks are where hosts show each other what they have written.
    pub fn lock(&self, base: BorrowedFd<'_>, locking: Locking) -> Result<()> {
        let synchronise = |file: &LoggedFile| match locking {
            Locking::Releasing if file.pending().chain().is_none() || !file.control().area.is_writable => Ok(()),
            Locking::Releasing => file.pending().flush().and_then(|()| file.pending().publisher.publish_if_need_be()),
            Locking::Acquired => file.reader.refresh(),
        };
        self.while_logged(base, synchronise).map(drop)
    }

    /// Before one of the description's descriptors is closed: puts this process's writes in the logs,
    /// and shows them to other hosts.
    pub fn flush(&self, base: BorrowedFd<'_>) -> Result<()> {
        let flushed = self.file.pending().flush().tolerate(Errno::RESTART);
        if self.file.pending().members.is_writer() || self.file.base.is_new.load(Relaxed) {
            self.show_time(base, false);
        }
        flushed.map(drop)
    }

    /// Before this process's last descriptor of the description is closed, or passed to another program:
    /// lets go of the position. `is_shared` says that other descriptors of it may be left somewhere.
    pub fn close(&self, base: BorrowedFd<'_>, is_shared: bool) -> Result<()> {
        match &self.position {
            Some(position) if is_shared => {
                self.while_logged(base, |file| file.tell(position)).and_then(|_| position.leave(base, self.is_plain()))
            }
            position => {
                position.iter().for_each(Position::free);
                Ok(())
            }
        }
    }

    /// Makes the file plain, because of `why`: something that logs cannot serve.
    pub fn flatten(&self, base: BorrowedFd<'_>, why: &str) -> Result<()> {
        match self.land(base, &mut |_| Ok(())) {
            Ok(true) => {
                environment().flattened(base, why);
                Ok(())
            }
            Ok(false) => Ok(()),
            Err(Error::Os(Errno::MFILE)) => Err(Errno::MFILE.into()),
            Err(error) => {
                Err(Error::Explained(error.errno(), format!("it must be made plain, because {why}: {error}")))
            }
        }
    }

    /// Returns false if the file was plain already.
    pub(crate) fn land(&self, base: BorrowedFd<'_>, progress: Progress<'_>) -> Result<bool> {
        let mut flatten =
            |file: &LoggedFile| landing::flatten(&file.base, base, &file.reader, file.writer.max_size, progress);
        let landed = mapping::move_during(&self.file.reader, base, || self.while_logged(base, &mut flatten))?;
        self.is_logged(base).map(|_| landed.is_some())
    }
}
