//! What a handle does once its file is plain: the kernel's own calls, on the base.

use alloc::vec::Vec;

use rustix::fd::BorrowedFd;
use rustix::fs::OFlags;
use rustix::io::{Errno, IoSlice, IoSliceMut, ReadWriteFlags};

use crate::Result;
use crate::sys::reopen;

/// Where a write goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    Offset(u64),
    /// At the descriptor's position, which then moves past the write.
    Position,
    /// At the end of the file. The position follows if it `moves`.
    End {
        moves: bool,
    },
}

/// The offset that stands for the descriptor's position.
const POSITION: u64 = u64::MAX;

pub fn read(base: BorrowedFd<'_>, offset: Option<u64>, parts: &mut [&mut [u8]]) -> Result<usize> {
    let mut parts: Vec<_> = parts.iter_mut().map(|part| IoSliceMut::new(part)).collect();
    Ok(rustix::io::preadv2(base, &mut parts, offset.unwrap_or(POSITION), ReadWriteFlags::empty())?)
}

pub fn write(base: BorrowedFd<'_>, at: At, parts: &[&[u8]]) -> Result<usize> {
    let appends = rustix::fs::fcntl_getfl(base)?.contains(OFlags::APPEND);
    let no_append = if appends { libc::RWF_NOAPPEND } else { 0 };
    let (offset, flags) = match at {
        At::Offset(offset) => (offset, no_append),
        At::Position => (POSITION, no_append),
        At::End { moves } => (if moves { POSITION } else { 0 }, libc::RWF_APPEND),
    };
    let parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
    Ok(rustix::io::pwritev2(base, &parts, offset, ReadWriteFlags::from_bits_retain(flags as u32))?)
}

pub fn resize(base: BorrowedFd<'_>, size: u64) -> Result<()> {
    match rustix::fs::ftruncate(base, size) {
        // It is an `O_PATH` descriptor, or only for reading.
        Err(Errno::BADF | Errno::INVAL) => Ok(rustix::fs::ftruncate(reopen(base, OFlags::WRONLY)?, size)?),
        other => Ok(other?),
    }
}
