//! The base: the real file at the path. While the file is logged, it holds a placeholder.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Advice, AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;

use crate::format::control::{Words, notice};
use crate::format::item::BLOCK;
use crate::format::placeholder::{self, FileId, LEN, may_be_placeholder};
use crate::sys::{
    ATTEMPTS, Identity, Stat, Time, environment, gave_up, is_on_nfs, proc_path, read_full, reopen_as_owner,
};
use crate::{Error, Result};

const SHORT_READS: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Placeholder {
    pub id: FileId,
    pub stat: Stat,
}

impl Placeholder {
    /// Reads through `fd`, whose attributes are `stat`. `None` is a plain file.
    pub fn read(fd: impl AsFd, stat: &Stat) -> Result<Option<Self>> {
        let mut stat = *stat;
        for _ in ATTEMPTS {
            if !may_be_placeholder(stat.mode, stat.size) {
                return Ok(None);
            }
            let found = Self::read_as(fd.as_fd(), &stat);
            // While a file is open for writing, NFS 3 keeps its pages, even once another host has flattened it.
            if matches!(found, Ok(Some(_))) && rustix::fs::major(stat.device) == 0 && is_on_nfs(&fd) {
                let _ = rustix::fs::fadvise(&fd, 0, None, Advice::DontNeed);
            }
            // A flattening that began after `stat` has moved the text.
            if matches!(found, Ok(Some(_))) || core::mem::replace(&mut stat, Stat::of(&fd)?).size == stat.size {
                return found;
            }
        }
        Err(gave_up("reading the placeholder"))
    }

    fn read_as(fd: BorrowedFd<'_>, stat: &Stat) -> Result<Option<Self>> {
        let id_at = |at| {
            let mut text = [0; LEN as usize];
            let mut len = read_full(fd, &mut text, at)?;
            // A FUSE client may report the size that another host gave the file before its reads go that far.
            // Some files, as in /sys, are shorter than they say for good.
            for _ in 0..SHORT_READS {
                if len == text.len() || Stat::of(fd)?.size != stat.size {
                    break;
                }
                len = read_full(fd, &mut text, at)?;
            }
            placeholder::decode(&text[..len])
        };
        // A flattening puts the text at the end, and overwrites the start only once that is durable.
        let id = match id_at(stat.size - LEN) {
            Ok(None) | Err(Error::Damaged(_) | Error::Explained(..)) if stat.size > LEN => match id_at(0)? {
                // Whole MiB appended give it a flattening's size. But that leaves the text at the end, or a hole.
                Some(_) if has_more_than_text(fd, stat)? => {
                    return Err(Error::damaged("the placeholder was appended to outside Shunt"));
                }
                id => id,
            },
            other => other?,
        };
        Ok(id.map(|id| Self { id, stat: *stat }))
    }

    /// Whether the file of `fd` holds the placeholder of `id` now. Its size alone cannot tell.
    pub(crate) fn is_at(fd: BorrowedFd<'_>, id: FileId) -> Result<bool> {
        if !may_be_placeholder(libc::S_IFREG, Stat::fresh(fd)?.size) {
            return Ok(false);
        }
        // Opening it anew also makes a network file system drop what it has cached.
        let fresh = reopen_as_owner(fd, OFlags::RDONLY)?;
        let found = Stat::of(&fresh).map_err(Error::from).and_then(|stat| Self::read(&fresh, &stat));
        environment().close(fresh);
        Ok(found?.is_some_and(|found| found.id == id))
    }
}

fn has_more_than_text(fd: BorrowedFd<'_>, stat: &Stat) -> Result<bool> {
    let mut next = [0; 256];
    read_full(fd, &mut next, LEN)?;
    Ok(stat.blocks * 512 >= placeholder::PERIOD || next.iter().any(|&byte| byte != 0))
}

/// What `stat` shows in place of the placeholder's own attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attributes {
    pub size: u64,
    /// In units of 512 bytes: what the file would take if it were plain, roughly.
    pub blocks: u64,
    /// Takes the place of the placeholder's mtime, and of its ctime if that is earlier.
    pub modified: Option<Time>,
    /// The placeholder has one link that programs must not count.
    pub is_unlinked: bool,
}

impl Attributes {
    pub(crate) fn new(size: u64, stored: u64, modified: u64, notices: u64) -> Self {
        let (blocks, modified) =
            (size.min(stored).div_ceil(BLOCK) * (BLOCK / 512), (modified != 0).then_some(Time(modified)));
        Self { size, blocks, modified, is_unlinked: notices & notice::DOOMED != 0 }
    }
}

/// What a process knows of a file's base. The descriptors on it are the doors'.
pub struct Base {
    /// Its attributes when the file was attached. The keeper works without a base.
    pub stat: Option<Stat>,
    /// It is a copy that was made outside Shunt, and reads the bytes of its original.
    pub is_duplicate: bool,
    /// It has been seen to hold the file's own bytes.
    pub is_plain: AtomicBool,
    /// It is as new as the file, and shows the right time for writes in the same tick.
    pub is_new: AtomicBool,
}

impl Base {
    /// `owner` is the one placeholder that may change the logs.
    pub fn new(stat: Option<Stat>, owner: Identity) -> Self {
        let is_duplicate = stat.is_some_and(|stat| !stat.identity.matches(owner));
        Self { stat, is_duplicate, is_plain: false.into(), is_new: false.into() }
    }

    /// Gives the base the time of the last change, so that it is right outside Shunt too.
    ///
    /// Right after a change, `is_now` takes the kernel's own time. That equals the ctime, and keeps
    /// its order among other files' times, which may be finer than any clock that is cheap to read.
    pub fn show_time(&self, fd: BorrowedFd<'_>, words: &Words, is_now: bool) -> Result<()> {
        let (modified, is_new) = (Time(words.modified.load(Acquire)), self.is_new.swap(false, Relaxed));
        if modified.0 == 0 || self.is_duplicate {
            return Ok(());
        }
        // A new placeholder may have the time already, unless it was given another within the same tick.
        if !is_new || !Stat::of(fd).is_ok_and(|stat| stat.modified == modified) {
            set_modified(fd, modified.seconds(), if is_now { UTIME_NOW } else { modified.nanos().into() })?;
        }
        words.shown.store(modified.0, Release);
        let _ = words.modified.compare_exchange(modified.0, 0, AcqRel, Relaxed);
        Ok(())
    }
}

/// `fd` may be an `O_PATH` descriptor.
pub fn set_modified(fd: BorrowedFd<'_>, tv_sec: i64, tv_nsec: i64) -> Result<()> {
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec } };
    match rustix::fs::futimens(fd, &times) {
        Err(Errno::BADF) => Ok(rustix::fs::utimensat(CWD, proc_path(fd).as_str(), &times, AtFlags::empty())?),
        other => Ok(other?),
    }
}
