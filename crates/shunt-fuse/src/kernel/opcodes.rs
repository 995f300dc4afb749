//! The kinds of request, and how many of each have reached user space.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::stripes::{Striped, own_stripe};

macro_rules! opcodes {
    ($($number:literal $opcode:ident $name:literal,)*) => {
        /// A kind of request. Those with one name are counted together.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Opcode { $($opcode),* }
        const NAMES: &[&str] = &[$($name),*];

        impl Opcode {
            pub(crate) fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$opcode),)*
                    _ => None,
                }
            }
        }
    };
}

opcodes! {
    1 Lookup "lookup", 2 Forget "forget", 3 GetAttr "getattr", 4 SetAttr "setattr", 5 ReadLink "readlink",
    6 Symlink "symlink", 8 MkNod "mknod", 9 MkDir "mkdir", 10 Unlink "unlink", 11 RmDir "rmdir",
    12 Rename "rename", 13 Link "link", 14 Open "open", 15 Read "read", 16 Write "write", 17 StatFs "statfs",
    18 Release "release", 20 Fsync "fsync", 21 SetXattr "setxattr", 22 GetXattr "getxattr",
    23 ListXattr "listxattr", 24 RemoveXattr "removexattr", 25 Flush "flush", 27 OpenDir "opendir",
    28 ReadDir "readdir", 29 ReleaseDir "releasedir", 30 FsyncDir "fsyncdir", 31 GetLk "getlk",
    32 SetLk "setlk", 33 SetLkWait "setlk", 34 Access "access", 35 Create "create", 36 Interrupt "interrupt",
    39 Ioctl "ioctl", 42 BatchForget "forget", 43 Fallocate "fallocate", 44 ReadDirPlus "readdirplus",
    45 RenameWithFlags "rename", 46 Lseek "lseek", 47 CopyFileRange "copy_file_range", 51 TmpFile "tmpfile",
    52 Statx "getattr",
    // Never sent: it is a flag on a lock request.
    0 Flock "flock",
}

pub(crate) struct Counts(Striped<[AtomicI64; NAMES.len()]>);

impl Counts {
    pub(crate) fn new() -> Self {
        Self(Striped::new(|| [const { AtomicI64::new(0) }; NAMES.len()]))
    }

    pub(crate) fn count(&self, opcode: Opcode) {
        self.0.get(own_stripe())[opcode as usize].fetch_add(1, Relaxed);
    }

    /// Takes back a request that was only made to talk to the daemon.
    pub(crate) fn discount(&self, opcode: Opcode) {
        self.0.get(own_stripe())[opcode as usize].fetch_sub(1, Relaxed);
    }

    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::new();
        for (index, name) in NAMES.iter().enumerate() {
            let count: i64 = self.0.iter().map(|stripe| stripe[index].load(Relaxed)).sum();
            *counts.entry(*name).or_default() += count.max(0) as u64;
        }
        counts
    }
}
