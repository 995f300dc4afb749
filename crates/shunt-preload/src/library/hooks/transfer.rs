//! Calls that move bytes between two descriptors inside the kernel.
//!
//! With a logged file at either end they become reads and writes, made through the hooks and
//! outside any section, since the other end may be a pipe or a socket that waits.

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::Errno;
use shunt_log::Stat;
use syscalls::Sysno;

use super::classify::{may_be_logged, on_logged};
use super::{read, write};
use crate::library::runtime::call::{Call, Hook, MAX_TRANSFER, Reply, borrow};
use crate::library::runtime::heap::Pages;

const CHUNK: usize = 1 << 20;

/// One side of a transfer.
struct End<'a> {
    call: &'a Call,
    fd: i32,
    stat: Stat,
    /// Where the program keeps the offset, or 0 for the descriptor's position.
    offset_at: usize,
}

pub fn sendfile(call: &Call) -> Reply {
    let Some((from, to)) = ends(call, (call.int(1), call.word(2)), (call.int(0), 0))? else { return Ok(None) };
    // Moving nothing, the kernel still checks the descriptors.
    call.with(2, 0).with(3, 0).perform()?;
    if from.stat.kind().is_fifo() || from.stat.kind().is_socket() {
        return Err(Errno::INVAL);
    }
    transfer(&from, &to, call.word(3))
}

pub fn copy_file_range(call: &Call) -> Reply {
    let Some((from, to)) = ends(call, (call.int(0), call.word(1)), (call.int(2), call.word(3)))? else {
        return Ok(None);
    };
    call.with(1, 0).with(3, 0).with(4, 0).perform()?;
    let (start, size) = (from.offset()?, from.size()?);
    let len = (call.word(4) as u64).min(size.saturating_sub(start));
    if from.stat.is_same_file(&to.stat) && start.abs_diff(to.offset()?) < len {
        return Err(Errno::INVAL);
    }
    transfer(&from, &to, len as usize)
}

pub fn splice(call: &Call) -> Reply {
    let Some((from, to)) = ends(call, (call.int(0), call.word(1)), (call.int(2), call.word(3)))? else {
        return Ok(None);
    };
    let (len, flags) = (call.word(4), call.int(5) as u32);
    let (pipe, ready) = if from.stat.kind().is_fifo() { (&from, PollFlags::IN) } else { (&to, PollFlags::OUT) };
    let (reading, writing) = (rustix::fs::fcntl_getfl(borrow(from.fd))?, rustix::fs::fcntl_getfl(borrow(to.fd))?);
    match () {
        _ if len == 0 => Ok(Some(0)),
        _ if flags > 0xf => Err(Errno::INVAL),
        _ if reading & OFlags::ACCMODE == OFlags::WRONLY || writing & OFlags::ACCMODE == OFlags::RDONLY => {
            Err(Errno::BADF)
        }
        _ if !pipe.stat.kind().is_fifo() || to.stat.is_regular() && writing.contains(OFlags::APPEND) => {
            Err(Errno::INVAL)
        }
        _ if pipe.offset_at != 0 => Err(Errno::SPIPE),
        _ if flags & libc::SPLICE_F_NONBLOCK != 0
            && rustix::event::poll(&mut [PollFd::new(&borrow(pipe.fd), ready)], Some(&Timespec::default()))? == 0 =>
        {
            Err(Errno::AGAIN)
        }
        _ => transfer(&from, &to, len),
    }
}

/// `None` if neither is logged.
fn ends(call: &Call, from: (i32, usize), to: (i32, usize)) -> Result<Option<(End<'_>, End<'_>)>, Errno> {
    if !may_be_logged(from.0)? && !may_be_logged(to.0)? {
        return Ok(None);
    }
    for offset_at in [from.1, to.1].into_iter().filter(|&address| address != 0) {
        call.bytes_mut(offset_at, size_of::<i64>())?;
    }
    let end = |(fd, offset_at)| Stat::of(borrow(fd)).map(|stat| End { call, fd, stat, offset_at });
    Ok(Some((end(from)?, end(to)?)))
}

fn transfer(from: &End<'_>, to: &End<'_>, len: usize) -> Reply {
    // A pipe gives what it has and takes what fits, once.
    let is_once = from.stat.kind().is_fifo() || to.stat.kind().is_fifo();
    let len = len.min(MAX_TRANSFER).min(to.room());
    let buffer = Pages::new(len.clamp(1, CHUNK))?;
    let mut done = 0;
    while done < len {
        let wanted = (len - done).min(CHUNK);
        match move_once(from, to, buffer.address(), wanted) {
            Ok(count) => {
                done += count;
                if count < wanted || is_once {
                    break;
                }
            }
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(Some(done))
}

fn move_once(from: &End<'_>, to: &End<'_>, buffer: usize, len: usize) -> Result<usize, Errno> {
    // The source moves on only by what the target has taken.
    let start = if from.stat.kind().is_fifo() { None } else { Some(from.offset()?) };
    let count = match start {
        Some(start) => from.hooked(read::pread, Sysno::pread64, [buffer, len, start as usize])?,
        None => from.hooked(read::read, Sysno::read, [buffer, len, 0])?,
    };
    if count == 0 {
        return Ok(0);
    }
    let written = match to.offset_at {
        0 => to.hooked(write::write, Sysno::write, [buffer, count, 0])?,
        _ => {
            let offset = to.offset()?;
            let written = to.hooked(write::pwrite, Sysno::pwrite64, [buffer, count, offset as usize])?;
            to.set_offset(offset + written as u64).map(|()| written)?
        }
    };
    start.map_or(Ok(()), |start| from.set_offset(start + written as u64)).map(|()| written)
}

impl End<'_> {
    /// Makes a call on this descriptor as the program would.
    fn hooked(&self, hook: Hook, number: Sysno, [first, second, third]: [usize; 3]) -> Result<usize, Errno> {
        let call = self.call.instead(number, [self.fd as usize, first, second, third]);
        hook(&call)?.map_or_else(|| call.wait(), Ok)
    }

    fn offset(&self) -> Result<u64, Errno> {
        match self.offset_at {
            0 => self.hooked(read::lseek, Sysno::lseek, [0, libc::SEEK_CUR as usize, 0]).map(|offset| offset as u64),
            address => self.call.load::<i64>(address, 0)?.try_into().map_err(|_| Errno::INVAL),
        }
    }

    fn set_offset(&self, offset: u64) -> Result<(), Errno> {
        match self.offset_at {
            0 => self.hooked(read::lseek, Sysno::lseek, [offset as usize, libc::SEEK_SET as usize, 0]).map(drop),
            address => self.call.store(address, offset),
        }
    }

    fn size(&self) -> Result<u64, Errno> {
        Ok(on_logged(self.fd, |file, base| file.size(base))?.unwrap_or(self.stat.size))
    }

    /// How much can be written without waiting for more than the first free page.
    fn room(&self) -> usize {
        let pipe = Some(borrow(self.fd)).filter(|_| self.stat.kind().is_fifo());
        let free = |pipe| {
            let (capacity, used) =
                (rustix::pipe::fcntl_getpipe_size(pipe).ok()?, rustix::io::ioctl_fionread(pipe).ok()?);
            // Pages that are partly read or partly filled count whole.
            let used = if used == 0 { 0 } else { used as usize + 2 * libc::PIPE_BUF };
            Some(capacity.saturating_sub(used).max(libc::PIPE_BUF))
        };
        pipe.and_then(free).unwrap_or(usize::MAX)
    }
}
