//! Landing all pending writes in the base, which flattens the file in place.
//!
//! First the placeholder's text is repeated beyond the file's end, where it is still recognised.
//! Then the body is written, and one `ftruncate` cuts the text off. Until that call the file is
//! logged, and after it plain; nobody ever sees anything between, and a crash needs no repair.

use core::num::NonZero;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{Advice, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::base::{Base, Placeholder, set_modified};
use super::freeing::Condemned;
use super::neighbours::recover_the_dead;
use super::pending::Pending;
use super::permission::Permission;
use super::reader::{Progress, Reader};
use super::twin;
use crate::format::control::{INLINE_LOG, notice};
use crate::format::head::Head;
use crate::format::item::BLOCK;
use crate::format::placeholder::{self, FileId, LEN, PERIOD};
use crate::rights::Need;
use crate::sys::{Stat, Tolerate, environment, reopen_as_owner, start_writeback, sync, truncate, write_full};
use crate::{Error, Result};

/// The disk is set to work after each stretch this long, so that the sync has little left to do.
const WRITEBACK: u64 = 8 << 20;
const WORTH_A_THREAD: u64 = 16 << 20;

/// Makes the file of `fd` plain. A duplicate gets bytes of its own, and leaves the logs to its original.
pub fn flatten(base: &Base, fd: BorrowedFd<'_>, reader: &Reader, max_size: u64, progress: Progress<'_>) -> Result<()> {
    let Pending { control, logs, publisher, members, .. } = &reader.pending;
    let (permission, owns_logs) = (Permission::new(reader), !base.is_duplicate);
    // Readers on other hosts would go on with the logs. They ask again, and are answered when the upkeep lock is free.
    if owns_logs {
        permission.obtain(Need::Whole, false)?;
    }
    let upkeep = publisher.upkeep()?;
    drop(permission);
    if control.is_gone() || !Placeholder::is_at(fd, control.id())? {
        return Err(Error::OVERTAKEN);
    }
    let alone = || recover_the_dead(&reader.pending, true).and_then(|()| members.exclude_other_hosts(&upkeep));
    let (_alone, mut pause) = (owns_logs.then(alone).transpose()?, publisher.pause(&upkeep)?);
    if owns_logs && twin::is_mapped_shared(control)? {
        return Err(Error::explained(Errno::BUSY, "cannot flatten it while another program has it mapped"));
    }
    base.show_time(fd, control.words(), false)?;
    let size = pause.size;
    rewrite(
        fd,
        |out| {
            let landed = write_body(reader, out, size, max_size, progress).and_then(|()| {
                pause.set(Head::GONE, owns_logs);
                truncate(out, size).inspect_err(|_| pause.set(Head::GONE, false))
            });
            // This only gives the space back: a padded placeholder is as good as a short one.
            landed.inspect_err(|_| drop(restore_placeholder(out, control.id())))
        },
        |out| {
            base.is_plain.store(true, Release);
            // The file is plain either way; logs that stay are found by `shunt check`.
            if owns_logs {
                control.set_notice(notice::PLAIN, true);
                let _ = sync(out).and_then(|()| {
                    let condemned = Condemned::new(&control.area, control.id())?;
                    let empty = |half| {
                        let own = control.logs().filter(|(_, log)| log.number != INLINE_LOG);
                        own.skip(half).step_by(2).for_each(|(_, log)| _ = logs.empty(log.number));
                    };
                    match size {
                        ..WORTH_A_THREAD => (0..2).for_each(empty),
                        _ => environment().side_by_side(&mut || empty(0), &|| empty(1)),
                    }
                    condemned.free()
                });
            }
        },
    )
}

/// Runs `write` on the file of `fd`, and gives it back its time and set-id bits. If that has succeeded, `finish` follows.
fn rewrite(
    fd: BorrowedFd<'_>,
    write: impl FnOnce(&OwnedFd) -> Result<()>,
    finish: impl FnOnce(&OwnedFd),
) -> Result<()> {
    let before = rustix::fs::statx(fd, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
    let out = reopen_as_owner(fd, OFlags::WRONLY)?;
    let written = write(&out);
    let _ = set_modified(out.as_fd(), before.stx_mtime.tv_sec, before.stx_mtime.tv_nsec.into());
    if u32::from(before.stx_mode) & (libc::S_ISUID | libc::S_ISGID) != 0 {
        let _ = rustix::fs::fchmod(&out, Mode::from_raw_mode(before.stx_mode.into()));
    }
    let written = written.map(|()| finish(&out));
    environment().close(out);
    written
}

fn write_body(reader: &Reader, out: &OwnedFd, size: u64, max_size: u64, progress: Progress<'_>) -> Result<()> {
    let (id, text_at) = (reader.pending.control.id(), size.next_multiple_of(PERIOD));
    // An interrupted flattening may have left bytes where the file now has holes.
    if Stat::of(out)?.size != LEN {
        restore_placeholder(out, id)?;
    }
    if size == 0 {
        return Ok(());
    }
    if text_at + LEN > max_size {
        let why =
            format_args!("flattening needs a size of {} bytes, above `ulimit -f` or the largest file", text_at + LEN);
        return Err(Error::explained(Errno::FBIG, why));
    }
    write_full(out, &[placeholder::encode(id).as_bytes()], text_at)?;
    sync(out)?;
    write_full(out, &[&[0; LEN as usize]], 0)?;
    copy_data(reader, out, size, progress).and_then(|()| sync(out))
}

fn copy_data(reader: &Reader, out: &OwnedFd, size: u64, progress: Progress<'_>) -> Result<()> {
    let (mut unsent, unreported) = (0, AtomicU64::new(0));
    let put = |offset, bytes: &[u8]| {
        unreported.fetch_add(bytes.len() as u64, Relaxed);
        write_full(out, &[bytes], offset)
    };
    let mut put_and_report = |offset, bytes: &[u8]| {
        put(offset, bytes)?;
        if offset - unsent >= WRITEBACK {
            start_writeback(out, unsent, offset - unsent);
            forget_written_pages(out, offset);
            unsent = offset;
        }
        progress(unreported.swap(0, Relaxed))
    };
    if size < WORTH_A_THREAD || reader.is_worth_sorting(true)? {
        return reader.copy_out(true, BLOCK, put_and_report);
    }
    // One thread reads and checks while the other writes.
    let (next, mut first, second) = (Mutex::new(Some(0)), Ok(()), Mutex::new(Ok(())));
    environment().side_by_side(&mut || first = reader.copy_share(&next, true, BLOCK, &mut put_and_report), &|| {
        *second.lock() = reader.copy_share(&next, true, BLOCK, put);
    });
    first.and(second.into_inner()).and_then(|()| progress(unreported.into_inner()))
}

/// A large copy that filled the page cache would push out the job's data, and new pages cost more
/// than used ones. This drops those that the disk has had time to take.
fn forget_written_pages(out: &OwnedFd, offset: u64) {
    let (start, end) = (offset.saturating_sub(8 * WRITEBACK), offset.saturating_sub(2 * WRITEBACK));
    if let Some(len) = NonZero::new(end - start) {
        let _ = rustix::fs::fadvise(out, start, Some(len), Advice::DontNeed);
    }
}

fn restore_placeholder(out: &OwnedFd, id: FileId) -> Result<()> {
    write_full(out, &[placeholder::encode(id).as_bytes()], 0)?;
    sync(out)?;
    truncate(out, LEN)
}

/// Frees the space that a killed flattening has left in the placeholder.
pub fn discard_partial(fd: BorrowedFd<'_>, pending: &Pending) -> Result<()> {
    let (upkeep, id) = (pending.publisher.upkeep()?, pending.control.id());
    let _alone = recover_the_dead(pending, true).and_then(|()| pending.members.exclude_other_hosts(&upkeep))?;
    let is_partial = !pending.control.is_gone() && Stat::of(fd)?.size != LEN && Placeholder::is_at(fd, id)?;
    if is_partial { rewrite(fd, |out| restore_placeholder(out, id), |_| {}) } else { Ok(()) }
}

/// Waits for a flattening that is under way. Returns true if the file is plain, and false if it goes on as a logged file.
pub fn has_landed(base: &Base, fd: BorrowedFd<'_>, pending: &Pending) -> Result<bool> {
    let control = &pending.control;
    // A flattening that has removed the control file is over.
    let _upkeep = (!control.is_private).then(|| pending.publisher.lock.take()).transpose().tolerate(Errno::RESTART);
    let _upkeep = _upkeep.tolerate(Errno::STALE)?;
    let has_lost_logs = control.has_notice(notice::PLAIN);
    if base.is_plain.load(Acquire) || has_lost_logs && !base.is_duplicate || !Placeholder::is_at(fd, control.id())? {
        base.is_plain.store(true, Release);
        return Ok(true);
    }
    if has_lost_logs {
        return Err(Error::damaged(
            "this is a placeholder that was copied outside Shunt, and its original is plain now",
        ));
    }
    if !pending.chain().map_or(Ok(true), |chain| chain.exists())? {
        return Err(Error::explained(Errno::STALE, "another host has deleted the file"));
    }
    // Its flattener died just before the last step. Only the original can tell that.
    if control.is_gone() && !base.is_duplicate {
        control.alter(control.host.positions()?, |head| (head.size, head.flags() & !Head::GONE));
    }
    if control.is_gone() {
        Err(Error::explained(Errno::STALE, "the flattening of its original was cut short"))
    } else {
        Ok(false)
    }
}
