//! Counts what reaches user space.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! opcodes {
    ($($opcode:ident $name:literal)*) => {
        /// A kind of request.
        #[derive(Clone, Copy)]
        pub(crate) enum Opcode { $($opcode),* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

opcodes! {
    Lookup "lookup" Forget "forget" GetAttr "getattr" SetAttr "setattr" ReadLink "readlink"
    MkNod "mknod" MkDir "mkdir" Symlink "symlink" Create "create" TmpFile "tmpfile" Link "link"
    Unlink "unlink" RmDir "rmdir" Rename "rename" Open "open" Read "read" Write "write"
    Flush "flush" Release "release" Fsync "fsync" Fallocate "fallocate" Lseek "lseek"
    CopyFileRange "copy_file_range" GetLk "getlk" SetLk "setlk" Flock "flock" OpenDir "opendir"
    ReadDir "readdir" ReadDirPlus "readdirplus" ReleaseDir "releasedir" FsyncDir "fsyncdir"
    StatFs "statfs" GetXattr "getxattr" ListXattr "listxattr" SetXattr "setxattr"
    RemoveXattr "removexattr" Access "access" Ioctl "ioctl" Interrupt "interrupt"
}

pub(crate) struct Requests([AtomicU64; NAMES.len()]);

impl Requests {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU64::new(0) }; NAMES.len()])
    }

    pub(crate) fn count(&self, opcode: Opcode) {
        self.0[opcode as usize].fetch_add(1, Relaxed);
    }

    /// Takes back a request that was only made to read the counts.
    pub(crate) fn discount(&self, opcode: Opcode) {
        self.0[opcode as usize].fetch_sub(1, Relaxed);
    }

    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, u64> {
        let counts = self.0.iter().map(|count| count.load(Relaxed));
        NAMES.iter().copied().zip(counts).collect()
    }
}
