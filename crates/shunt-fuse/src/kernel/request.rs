//! Reads a request, field by field, in the order of `<linux/fuse.h>`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use shunt_vfs::{Errno, Ino, Lock, LockKind, OFlags, Result, SetAttr, SetTime};

pub(crate) struct Request<'a> {
    pub(crate) opcode: u32,
    pub(crate) id: u64,
    pub(crate) ino: Ino,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) pid: u32,
    pub(crate) fields: Fields<'a>,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Fields(bytes);
        let (opcode, id, ino) = (fields.skip(4)?.u32()?, fields.u64()?, fields.u64()?);
        let (uid, gid, pid) = (fields.u32()?, fields.u32()?, fields.u32()?);
        fields.skip(4)?;
        Ok(Self { opcode, id, ino, uid, gid, pid, fields })
    }
}

/// What is left of a request. One that ends early is `EIO`.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Errno::IO)?;
        self.0 = rest;
        Ok(*first)
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Errno::IO)
    }

    pub(crate) fn skip(&mut self, length: usize) -> Result<&mut Self> {
        self.bytes(length)?;
        Ok(self)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    pub(crate) fn name(&mut self) -> Result<&'a OsStr> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or(Errno::IO)?;
        Ok(OsStr::from_bytes(&self.bytes(length + 1)?[..length]))
    }

    pub(crate) fn open_flags(&mut self) -> Result<OFlags> {
        self.u32().map(OFlags::from_bits_retain)
    }

    /// The changes of a `setattr`, and the handle that came with them.
    pub(crate) fn changes(&mut self) -> Result<(SetAttr, Option<u64>)> {
        let (valid, handle, size) = (self.u32()?, self.skip(4)?.u64()?, self.u64()?);
        let seconds = (self.skip(8)?.u64()?, self.u64()?);
        let nanoseconds = (self.skip(8)?.u32()?, self.u32()?);
        let (mode, uid, gid) = (self.skip(4)?.u32()?, self.skip(4)?.u32()?, self.u32()?);
        let has = |bit: u32| valid & 1 << bit != 0;
        let time = |now, seconds, nanoseconds| if now { SetTime::Now } else { SetTime::At(time(seconds, nanoseconds)) };
        let changes = SetAttr {
            perm: has(0).then_some(permissions(mode)),
            uid: has(1).then_some(uid),
            gid: has(2).then_some(gid),
            size: has(3).then_some(size),
            atime: has(4).then(|| time(has(7), seconds.0 as i64, nanoseconds.0)),
            mtime: has(5).then(|| time(has(8), seconds.1 as i64, nanoseconds.1)),
            clear_set_id: has(11),
        };
        Ok((changes, has(6).then_some(handle)))
    }

    /// A lock, and whether it is `flock`'s.
    pub(crate) fn lock(&mut self) -> Result<(Lock, bool)> {
        let (owner, start, end) = (self.u64()?, self.u64()?, self.u64()?);
        let kind = match self.u32()? as i32 {
            libc::F_RDLCK => LockKind::Shared,
            libc::F_WRLCK => LockKind::Exclusive,
            _ => LockKind::Unlock,
        };
        Ok((Lock { kind, start, end, owner, pid: self.u32()? }, self.u32()? & 1 != 0))
    }
}

pub(crate) fn permissions(mode: u32) -> u16 {
    (mode & 0o7777) as u16
}

fn time(seconds: i64, nanoseconds: u32) -> SystemTime {
    let (epoch, distance) = (SystemTime::UNIX_EPOCH, Duration::from_secs(seconds.unsigned_abs()));
    let whole = if seconds < 0 { epoch.checked_sub(distance) } else { epoch.checked_add(distance) };
    whole.and_then(|whole| whole.checked_add(Duration::from_nanos(nanoseconds.into()))).unwrap_or(epoch)
}
