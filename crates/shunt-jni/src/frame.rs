//! How arguments and results cross to Java; `shunt.Call` is the other end.
//!
//! A frame starts with the caller's uid, gid and pid. Arguments follow, and results are written
//! over them: numbers as 64 bits, byte strings after their length, all in the machine's order.

use std::cell::Cell;
use std::ffi::OsStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::{getegid, geteuid};
use shunt_vfs::{Attr, Caller, FileKind, SetTime};

/// The largest extended attribute, 64 KiB, and room for what comes with it.
const SIZE: usize = 72 * 1024;
const CALLER_SIZE: usize = 12;

/// In the order of `shunt.Bridge.Op`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Lookup,
    Forget,
    GetAttributes,
    SetAttributes,
    ReadLink,
    Make,
    Link,
    Unlink,
    RemoveDirectory,
    Rename,
    Create,
    Open,
    Read,
    Write,
    Flush,
    Sync,
    Allocate,
    Release,
    OpenDirectory,
    ListName,
    ListEntry,
    SyncDirectory,
    ReleaseDirectory,
    Access,
    Space,
    GetXattr,
    ListXattrs,
    SetXattr,
    RemoveXattr,
    Unmounted,
}

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The thread's frame, borrowed for one call.
pub(crate) struct Frame {
    bytes: Vec<u8>,
    position: usize,
}

impl Frame {
    pub(crate) fn new(caller: &Caller) -> Self {
        let mut bytes = SPARE.take();
        bytes.resize(SIZE, 0);
        let mut frame = Self { bytes, position: 0 };
        for id in [caller.uid, caller.gid, caller.pid] {
            frame.advance(4).copy_from_slice(&id.to_ne_bytes());
        }
        frame
    }

    /// For what the kernel does on nobody's behalf.
    pub(crate) fn anonymous() -> Self {
        Self::new(&Caller::new(0, 0, 0))
    }

    /// Where Java finds the frame. The next thing to be read is its first result.
    pub(crate) fn hand_over(&mut self) -> *mut u8 {
        self.position = CALLER_SIZE;
        self.bytes.as_mut_ptr()
    }

    fn advance(&mut self, length: usize) -> &mut [u8] {
        self.position += length;
        &mut self.bytes[self.position - length..self.position]
    }

    pub(crate) fn put(mut self, number: impl Into<u64>) -> Self {
        self.advance(8).copy_from_slice(&number.into().to_ne_bytes());
        self
    }

    /// Java reads a missing number as -1.
    pub(crate) fn put_optional(self, number: Option<impl Into<u64>>) -> Self {
        self.put(number.map_or(u64::MAX, Into::into))
    }

    pub(crate) fn put_bytes(self, bytes: &[u8]) -> Self {
        let mut frame = self.put(bytes.len() as u64);
        frame.advance(bytes.len()).copy_from_slice(bytes);
        frame
    }

    pub(crate) fn put_name(self, name: &OsStr) -> Self {
        self.put_bytes(name.as_encoded_bytes())
    }

    /// Lends memory to Java, which uses it in place until the call returns.
    pub(crate) fn lend(self, memory: *const u8, length: usize) -> Self {
        self.put(memory.expose_provenance() as u64).put(length as u64)
    }

    pub(crate) fn put_time_change(self, change: Option<SetTime>) -> Self {
        let time = match change {
            None => return self.put(0u64),
            Some(SetTime::Now) => return self.put(1u64),
            Some(SetTime::At(time)) => time,
        };
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        self.put(2u64).put(nanos.div_euclid(1_000_000_000) as u64).put(nanos.rem_euclid(1_000_000_000) as u64)
    }

    pub(crate) fn number(&mut self) -> u64 {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(self.advance(8));
        u64::from_ne_bytes(bytes)
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.number() != 0
    }

    pub(crate) fn bytes(&mut self) -> Vec<u8> {
        let length = self.number() as usize;
        self.advance(length).to_vec()
    }

    pub(crate) fn attributes(&mut self) -> Attr {
        let ino = self.number();
        let mode = self.number() as u32;
        Attr {
            ino,
            kind: FileKind::from_mode(mode),
            perm: (mode & 0o7777) as u16,
            nlink: self.number() as u32,
            uid: self.id().unwrap_or_else(|| geteuid().as_raw()),
            gid: self.id().unwrap_or_else(|| getegid().as_raw()),
            size: self.number(),
            blocks: self.number().div_ceil(512),
            // Programs size their buffers by this, and each buffer may be a request.
            block_size: 128 * 1024,
            rdev: self.number() as u32,
            atime: self.time(),
            mtime: self.time(),
            ctime: self.time(),
            birth: None,
            ttl: None,
        }
    }

    /// None stands for the user or group who has mounted.
    fn id(&mut self) -> Option<u32> {
        Some(self.number() as u32).filter(|&id| id != u32::MAX)
    }

    fn time(&mut self) -> SystemTime {
        let seconds = self.number() as i64;
        let whole = Duration::from_secs(seconds.unsigned_abs());
        let start = if seconds < 0 { UNIX_EPOCH - whole } else { UNIX_EPOCH + whole };
        start + Duration::from_nanos(self.number())
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.bytes));
    }
}
