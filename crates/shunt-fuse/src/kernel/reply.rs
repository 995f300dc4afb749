//! Writes a reply or a notification, field by field, in the order of `<linux/fuse.h>`.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use shunt_vfs::{Attr, FileKind, Lock, LockKind, Result, StatFs};

pub(crate) const HEADER_SIZE: usize = 16;
pub(crate) const ENTRY_SIZE: usize = 128;

/// Attributes, with what programs see as `st_ino`, and how long the kernel may keep them.
#[derive(Clone, Copy)]
pub(crate) struct Shown<'a> {
    pub(crate) attr: &'a Attr,
    pub(crate) number: u64,
    pub(crate) ttl: Duration,
}

/// A message in a buffer that has room for it.
pub(crate) struct Reply<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Reply<'a> {
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: HEADER_SIZE }
    }

    /// The whole message. After an error it has no fields.
    pub(crate) fn finish(mut self, id: u64, outcome: Result<()>) -> &'a [u8] {
        if outcome.is_err() {
            self.length = HEADER_SIZE;
        }
        self.with_header(outcome.map_or_else(|error| -error.raw_os_error(), |()| 0), id)
    }

    pub(crate) fn into_notification(self, code: i32) -> &'a [u8] {
        self.with_header(code, 0)
    }

    fn with_header(mut self, code: i32, id: u64) -> &'a [u8] {
        let length = std::mem::take(&mut self.length);
        self.u32(length as u32).u32(code as u32).u64(id);
        &self.buffer[..length]
    }

    /// How many bytes of fields it has.
    pub(crate) fn size(&self) -> usize {
        self.length - HEADER_SIZE
    }

    /// Lets `fill` write up to `room` bytes in place, and say how many it wrote.
    pub(crate) fn fill(&mut self, room: usize, fill: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<()> {
        self.length += fill(&mut self.buffer[self.length..][..room])?.min(room);
        Ok(())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
        self
    }

    pub(crate) fn zeros(&mut self, count: usize) -> &mut Self {
        self.buffer[self.length..][..count].fill(0);
        self.length += count;
        self
    }

    pub(crate) fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub(crate) fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub(crate) fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub(crate) fn entry(
        &mut self,
        Shown { attr, number, ttl }: Shown,
        generation: u64,
        name_ttl: Duration,
    ) -> &mut Self {
        self.u64(attr.ino).u64(generation).u64(name_ttl.as_secs()).u64(ttl.as_secs());
        self.u32(name_ttl.subsec_nanos()).u32(ttl.subsec_nanos()).stat(attr, number)
    }

    /// An entry that says for `ttl` that there is none.
    pub(crate) fn no_entry(&mut self, ttl: Duration) -> &mut Self {
        self.zeros(16).u64(ttl.as_secs()).zeros(8).u32(ttl.subsec_nanos()).zeros(ENTRY_SIZE - 36)
    }

    pub(crate) fn attr(&mut self, Shown { attr, number, ttl }: Shown) -> &mut Self {
        self.u64(ttl.as_secs()).u32(ttl.subsec_nanos()).zeros(4).stat(attr, number)
    }

    /// The same, with the time of birth.
    pub(crate) fn statx(&mut self, Shown { attr, number, ttl }: Shown) -> &mut Self {
        let known = libc::STATX_BASIC_STATS | attr.birth.map_or(0, |_| libc::STATX_BTIME);
        self.u64(ttl.as_secs()).u32(ttl.subsec_nanos()).zeros(20).u32(known).u32(attr.block_size).zeros(8);
        self.u32(attr.nlink).u32(attr.uid).u32(attr.gid).u16(mode_of(attr) as u16).zeros(2);
        self.u64(number).u64(attr.size).u64(attr.blocks).zeros(8);
        for time in [attr.atime, attr.birth.unwrap_or(SystemTime::UNIX_EPOCH), attr.ctime, attr.mtime] {
            let (seconds, nanoseconds) = since_epoch(time);
            self.u64(seconds as u64).u32(nanoseconds).zeros(4);
        }
        self.u32(libc::major(attr.rdev.into())).u32(libc::minor(attr.rdev.into())).zeros(120)
    }

    fn stat(&mut self, attr: &Attr, number: u64) -> &mut Self {
        let [atime, mtime, ctime] = [attr.atime, attr.mtime, attr.ctime].map(since_epoch);
        self.u64(number).u64(attr.size).u64(attr.blocks);
        self.u64(atime.0 as u64).u64(mtime.0 as u64).u64(ctime.0 as u64).u32(atime.1).u32(mtime.1).u32(ctime.1);
        self.u32(mode_of(attr)).u32(attr.nlink).u32(attr.uid).u32(attr.gid);
        self.u32(attr.rdev).u32(attr.block_size).zeros(4)
    }

    pub(crate) fn listed_name(&mut self, name: &OsStr, next: u64, number: u64, kind: FileKind) -> &mut Self {
        self.u64(number).u64(next).u32(name.len() as u32).u32(kind.mode_bits() >> 12);
        self.bytes(name.as_encoded_bytes()).zeros(name.len().next_multiple_of(8) - name.len())
    }

    pub(crate) fn space(&mut self, space: &StatFs) -> &mut Self {
        self.u64(space.blocks).u64(space.blocks_free).u64(space.blocks_available);
        self.u64(space.files).u64(space.files_free);
        self.u32(space.block_size).u32(space.name_max).u32(space.block_size).zeros(28)
    }

    pub(crate) fn lock(&mut self, held: Option<Lock>) -> &mut Self {
        let held = held.unwrap_or(Lock { kind: LockKind::Unlock, start: 0, end: 0, owner: 0, pid: 0 });
        let kind = match held.kind {
            LockKind::Shared => libc::F_RDLCK,
            LockKind::Exclusive => libc::F_WRLCK,
            LockKind::Unlock => libc::F_UNLCK,
        };
        self.u64(held.start).u64(held.end).u32(kind as u32).u32(held.pid)
    }
}

fn mode_of(attr: &Attr) -> u32 {
    attr.kind.mode_bits() | u32::from(attr.perm & 0o7777)
}

/// The room that [`Reply::listed_name`] takes.
pub(crate) fn listed_size(name: &OsStr) -> usize {
    24 + name.len().next_multiple_of(8)
}

/// Seconds, which may be negative, and the nanoseconds after them.
fn since_epoch(time: SystemTime) -> (i64, u32) {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => (after.as_secs() as i64, after.subsec_nanos()),
        Err(before) => {
            let nanoseconds = -(before.duration().as_nanos() as i128);
            (nanoseconds.div_euclid(1_000_000_000) as i64, nanoseconds.rem_euclid(1_000_000_000) as u32)
        }
    }
}
