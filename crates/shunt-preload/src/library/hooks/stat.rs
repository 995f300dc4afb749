//! `stat` and its kin: the kernel answers, and a placeholder's size has the answer corrected.

use rustix::fd::AsRawFd;
use rustix::io::Errno;
use shunt_log::{Attributes, Stat, Time, may_be_placeholder};

use super::classify::{on_base, on_logged};
use super::landing::look;
use crate::library::process::descriptors::{self, Kind};
use crate::library::runtime::call::{Call, Name, Reply, borrow};

/// How often a name may lead to another file while it is being looked at.
const MAX_CHANGES: u32 = 1 << 16;

pub fn fstat(call: &Call) -> Reply {
    correct_stat(call, || Ok(Name::of(borrow(call.int(0)))), Some(call.int(0)), call.word(1))
}

#[inline(always)]
pub fn fstatat(call: &Call) -> Reply {
    correct_stat(call, || Name::at(call, 0, call.int(3)), descriptor_meant(call, call.int(3)), call.word(2))
}

/// libc's `fstat` is such a call with an empty path.
#[inline(always)]
fn descriptor_meant(call: &Call, flags: i32) -> Option<i32> {
    let has_no_path = || call.word(1) == 0 || call.load::<u8>(call.word(1), 0) == Ok(0);
    (flags & libc::AT_EMPTY_PATH != 0 && call.int(0) >= 0 && has_no_path()).then(|| call.int(0))
}

#[inline(always)]
fn correct_stat<'a>(
    call: &Call,
    name: impl Fn() -> Result<Name<'a>, Errno>,
    descriptor: Option<i32>,
    answer: usize,
) -> Reply {
    if descriptors::kind(call.int(0)) == Kind::Private {
        return Err(Errno::BADF);
    }
    let gist =
        |stat: libc::stat| Gist { mode: stat.st_mode, size: stat.st_size as u64, file: (stat.st_dev, stat.st_ino) };
    let ask = || call.perform().and_then(|_| call.load(answer, 0).map(gist));
    for _ in 0..MAX_CHANGES {
        if !look(&name, descriptor, ask, Gist::regular_file)?.may_be_placeholder() {
            return Ok(Some(0));
        }
        let mut stat = call.load::<libc::stat>(answer, 0)?;
        let attributes = match attributes(name()?, stat.st_ino, stat.st_size as u64)? {
            Finding::Logged(attributes) => attributes,
            Finding::Plain => return Ok(Some(0)),
            Finding::Changed => continue,
        };
        (stat.st_size, stat.st_blocks) = (attributes.size as i64, attributes.blocks as i64);
        stat.st_nlink -= libc::nlink_t::from(attributes.is_unlinked && stat.st_nlink > 0);
        if let Some(time) = attributes.modified {
            let changed = time.max(Time::new(stat.st_ctime, stat.st_ctime_nsec as u32));
            (stat.st_mtime, stat.st_mtime_nsec) = (time.seconds(), time.nanos().into());
            (stat.st_ctime, stat.st_ctime_nsec) = (changed.seconds(), changed.nanos().into());
        }
        return call.store(answer, stat).map(|()| Some(0));
    }
    Err(Errno::STALE)
}

pub fn statx(call: &Call) -> Reply {
    // What was not asked for may be stale, and a placeholder is known by its type and size.
    let call = call.with(3, call.word(3) | (libc::STATX_TYPE | libc::STATX_INO) as usize);
    let is_of_interest = call.word(3) as u32
        & (libc::STATX_SIZE | libc::STATX_BLOCKS | libc::STATX_MTIME | libc::STATX_CTIME | libc::STATX_NLINK)
        != 0;
    let (name, descriptor) = (|| Name::at(&call, 0, call.int(2)), descriptor_meant(&call, call.int(2)));
    let gist = |stat: libc::statx| Gist {
        mode: stat.stx_mode.into(),
        size: stat.stx_size,
        file: (rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino),
    };
    let ask = || call.perform().and_then(|_| call.load(call.word(4), 0).map(gist));
    for _ in 0..MAX_CHANGES {
        if !look(name, descriptor, ask, Gist::regular_file)?.may_be_placeholder() {
            return Ok(Some(0));
        }
        let mut stat = call.load::<libc::statx>(call.word(4), 0)?;
        let attributes = match attributes(name()?, stat.stx_ino, stat.stx_size) {
            Ok(Finding::Logged(attributes)) => attributes,
            Ok(Finding::Plain) => return Ok(Some(0)),
            Ok(Finding::Changed) => continue,
            Err(errno) if is_of_interest => return Err(errno),
            Err(_) => {
                stat.stx_mask &= !(libc::STATX_SIZE | libc::STATX_BLOCKS);
                return call.store(call.word(4), stat).map(|()| Some(0));
            }
        };
        (stat.stx_size, stat.stx_blocks) = (attributes.size, attributes.blocks);
        stat.stx_nlink -= u32::from(attributes.is_unlinked && stat.stx_nlink > 0);
        if let Some(time) = attributes.modified {
            let changed = time.max(Time::new(stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec));
            (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec) = (time.seconds(), time.nanos());
            (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec) = (changed.seconds(), changed.nanos());
        }
        return call.store(call.word(4), stat).map(|()| Some(0));
    }
    Err(Errno::STALE)
}

/// All that is needed of most answers. Passing the whole around would be much of what the hook costs.
struct Gist {
    mode: u32,
    size: u64,
    file: (u64, u64),
}

impl Gist {
    #[inline]
    fn regular_file(&self) -> Option<(u64, u64)> {
        (self.mode & libc::S_IFMT == libc::S_IFREG).then_some(self.file)
    }

    #[inline]
    fn may_be_placeholder(&self) -> bool {
        may_be_placeholder(self.mode, self.size)
    }
}

enum Finding {
    Logged(Attributes),
    Plain,
    /// The name has led to another file since the kernel answered, or the file was flattened.
    Changed,
}

#[cold]
fn attributes(name: Name<'_>, inode: u64, size: u64) -> Result<Finding, Errno> {
    let fd = name.dir.as_raw_fd();
    let found = match name.path.is_empty() && descriptors::kind(fd) == Kind::Logged {
        true => on_logged(fd, |file, base| file.attributes(base))?.flatten().map(|attributes| (inode, attributes)),
        false => on_base(name, |process, base| {
            let held = Stat::of(base)?.identity.inode;
            Ok(process.stores.attributes(base)?.map(|attributes| (held, attributes)))
        })?,
    };
    Ok(match found {
        Some((found, attributes)) if found == inode => Finding::Logged(attributes),
        None if name.stat().is_ok_and(|now| (now.identity.inode, now.size) == (inode, size)) => Finding::Plain,
        _ => Finding::Changed,
    })
}
