//! Flattening in place: the placeholder's inode becomes the plain file.
//!
//! First the placeholder's text is repeated beyond the file's end, where it is still recognised.
//! Then the body is written, and one `ftruncate` cuts the text off. Until that call the file is
//! logged, and after it plain; nobody ever sees anything between, and a crash needs no repair.

use core::num::NonZero;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Advice, AtFlags, Mode, OFlags, Statx, StatxFlags, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;

use super::{Held, LoggedFile, Progress};
use crate::control::{Head, notice};
use crate::format::item::BLOCK;
use crate::format::placeholder::{self, LEN, PERIOD};
use crate::sys::{Stat, proc_path, start_writeback, sync, truncate, write_full};
use crate::{Error, Result};

/// The disk is set to work after each stretch this long, so that the sync has little left to do.
const WRITEBACK: u64 = 8 << 20;

/// A large copy that filled the page cache would push out the job's data, and new pages cost more
/// than used ones. This drops those that the disk has had time to take.
fn forget_written_pages(out: &OwnedFd, offset: u64) {
    let (start, end) = (offset.saturating_sub(8 * WRITEBACK), offset.saturating_sub(2 * WRITEBACK));
    if let Some(len) = NonZero::new(end - start) {
        let _ = rustix::fs::fadvise(out, start, Some(len), Advice::DontNeed);
    }
}

/// Reopens `file` to write at any offset, which its owner may whatever its mode.
pub fn open_for_writing(file: impl AsFd) -> Result<OwnedFd> {
    let path = proc_path(&file);
    let open = || rustix::fs::open(path.as_str(), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    match open() {
        Err(Errno::ACCESS) => {
            let mode = Mode::from_raw_mode(Stat::of(&file)?.mode);
            rustix::fs::chmod(path.as_str(), mode | Mode::WUSR)?;
            let opened = open();
            rustix::fs::chmod(path.as_str(), mode)?;
            Ok(opened?)
        }
        other => Ok(other?),
    }
}

/// Writing changes the time, and clears the set-id bits.
fn restore_attributes(out: &OwnedFd, before: &Statx) {
    let last_modification = Timespec { tv_sec: before.stx_mtime.tv_sec, tv_nsec: before.stx_mtime.tv_nsec.into() };
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let _ = rustix::fs::futimens(out, &Timestamps { last_access, last_modification });
    if u32::from(before.stx_mode) & (libc::S_ISUID | libc::S_ISGID) != 0 {
        let _ = rustix::fs::fchmod(out, Mode::from_raw_mode(before.stx_mode.into()));
    }
}

impl LoggedFile {
    /// Makes the file plain. `placeholder` is any descriptor on it, `O_PATH` too.
    ///
    /// Returns the descriptor that it wrote through, because closing that drops this process's
    /// `fcntl` locks on the file. `None` means that the file was plain already.
    pub fn flatten(&self, placeholder: impl AsFd, progress: Progress<'_>) -> Result<Option<OwnedFd>> {
        loop {
            match self.try_flatten(&placeholder, progress) {
                Err(Error::Flattened) if self.is_plain_now(&placeholder)? => return Ok(None),
                Err(Error::Flattened) => {}
                other => return other.map(Some),
            }
        }
    }

    fn try_flatten(&self, placeholder: impl AsFd, progress: Progress<'_>) -> Result<OwnedFd> {
        let admin = self.admin()?;
        if self.may_be_plain() || !crate::may_be_placeholder(libc::S_IFREG, Stat::of(&placeholder)?.size) {
            return Err(Error::Flattened);
        }
        let is_duplicate = self.is_duplicate();
        let _alone = if is_duplicate { None } else { self.exclude_other_hosts(&admin)? };
        let mut held = self.hold_published(&admin)?;
        if !is_duplicate && self.is_mapped_shared()? {
            return Err(Error::explained(Errno::BUSY, "cannot flatten it while another program has it mapped"));
        }
        self.stamp(&placeholder)?;
        let before = rustix::fs::statx(&placeholder, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
        let out = open_for_writing(&placeholder)?;

        let written = self.write_body(&out, &held, before.stx_size, progress).and_then(|padded_len| {
            if !is_duplicate {
                self.words().padded_len.store(padded_len, Release);
                held.set(Head::GONE, true);
            }
            truncate(&out, held.size).inspect_err(|_| held.set(Head::GONE, false))
        });
        if written.is_err() {
            // This only gives the space back: a padded placeholder is as good as a short one.
            let _ = self.restore_placeholder(&out);
        }
        restore_attributes(&out, &before);
        written?;

        if !is_duplicate {
            self.words().notices.fetch_or(notice::PLAIN, AcqRel);
            // The file is plain either way; logs that stay are found by `shunt check`.
            let _ = sync(&out).and_then(|()| self.free_after_flattening());
        }
        Ok(out)
    }

    fn free_after_flattening(&self) -> Result<()> {
        for (_, log) in self.control.logs().filter(|(_, log)| log.number != crate::control::INLINE_LOG) {
            // Idle writers still have their logs open, and would keep the blocks.
            let _ = self.open_own_log(log.number, OFlags::RDWR).and_then(|log| truncate(&*log, 0));
        }
        self.area.free(self.id())
    }

    /// Returns the length that the placeholder then has.
    fn write_body(&self, out: &OwnedFd, held: &Held<'_>, len: u64, progress: Progress<'_>) -> Result<u64> {
        // An interrupted flattening may have left bytes where the file now has holes.
        if len != LEN {
            self.restore_placeholder(out)?;
        }
        if held.size == 0 {
            return Ok(LEN);
        }
        let text_at = held.size.next_multiple_of(PERIOD);
        if text_at + LEN > self.max_size {
            return Err(Errno::FBIG.into());
        }
        write_full(out, &[placeholder::encode(self.id()).as_bytes()], text_at)?;
        sync(out)?;
        write_full(out, &[&[0; LEN as usize]], 0)?;
        let mut unsent = 0;
        self.copy_out(true, BLOCK, |offset, bytes| {
            write_full(out, &[bytes], offset)?;
            if offset - unsent >= WRITEBACK {
                start_writeback(out, unsent, offset - unsent);
                forget_written_pages(out, offset);
                unsent = offset;
            }
            progress(bytes.len() as u64)
        })?;
        sync(out).map(|()| text_at + LEN)
    }

    /// Frees the space that a killed flattening has left in the placeholder.
    pub fn discard_partial_flattening(&self, placeholder: impl AsFd) -> Result<()> {
        let admin = self.admin()?;
        let _alone = self.exclude_other_hosts(&admin)?;
        let before = rustix::fs::statx(&placeholder, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
        if self.may_be_plain() || before.stx_size == LEN || !self.is_named_by(&placeholder)? {
            return Ok(());
        }
        let out = open_for_writing(&placeholder)?;
        self.restore_placeholder(&out).map(|()| restore_attributes(&out, &before))
    }

    fn is_named_by(&self, placeholder: impl AsFd) -> Result<bool> {
        let found = crate::Placeholder::read(&placeholder, &Stat::of(&placeholder)?)?;
        Ok(found.is_some_and(|found| found.id == self.id()))
    }

    fn restore_placeholder(&self, out: &OwnedFd) -> Result<()> {
        write_full(out, &[placeholder::encode(self.id()).as_bytes()], 0)?;
        sync(out)?;
        truncate(out, LEN)
    }

    /// After [`Error::Flattened`]: true if the file is plain, false if it goes on as a logged file.
    pub fn is_plain_now(&self, placeholder: impl AsFd) -> Result<bool> {
        let _admin = if self.control.is_private { None } else { Some(self.admin()?) };
        let size = Stat::of(&placeholder)?.size;
        if self.has_notice(notice::PLAIN) || !crate::may_be_placeholder(libc::S_IFREG, size) {
            return Ok(true);
        }
        if let Some(chain) = &self.chain
            && !chain.exists()?
        {
            return Err(Error::explained(Errno::STALE, "another host has deleted the file"));
        }
        // Its flattener died before the last step, or just after.
        if self.may_be_plain() && size != self.words().padded_len.load(Acquire) {
            return Ok(true);
        }
        if self.may_be_plain() {
            self.control.alter(self.positions()?, |head| (head.size, head.flags() & !Head::GONE));
        }
        Ok(false)
    }
}
