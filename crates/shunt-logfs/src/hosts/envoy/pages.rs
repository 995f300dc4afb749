//! What this host's kernel has cached of files that other hosts write.
//!
//! An old page gives a read old bytes. On NFS it also loses data: a write of one byte sends all of a cached page.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags};
use shunt_log::rights::Watch;
use shunt_log::{Stat, evict_nfs_pages, reopen};

#[derive(Default)]
pub struct Pages {
    is_nfs: bool,
    /// The buckets of the files that may be open for writing here. Of any other, NFS itself drops all pages at a change.
    written: Mutex<BTreeSet<u16>>,
    /// By inode. The kernel passes over a page that another thread is just dropping.
    dropping: [Mutex<()>; 16],
}

impl Pages {
    pub fn new(is_nfs: bool) -> Self {
        Self { is_nfs, ..Self::default() }
    }

    /// Leaves those that a program is reading at this moment.
    pub fn drop_unused(&self, inode: u64, file: impl AsFd) {
        let _alone = self.dropping[inode as usize % self.dropping.len()].lock();
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
    }

    /// Makes the kernel forget the size and the pages of a file, for a process that reads it or `is_to_write` it.
    pub fn refresh(&self, inode: u64, file: impl AsFd, is_to_write: bool) {
        let (file, flags) = (file.as_fd(), rustix::fs::fcntl_getfl(&file).unwrap_or(OFlags::PATH));
        // NFS ignores an answer if one to an earlier question has come meanwhile. After the first, it takes no older one.
        if self.is_nfs {
            let _ = Stat::fresh(file);
        }
        let Ok(stat) = Stat::refresh(file) else { return };
        let opened =
            flags.contains(OFlags::PATH).then(|| reopen(file, OFlags::RDONLY | OFlags::NONBLOCK).ok()).flatten();
        let file = opened.as_ref().map_or(file, AsFd::as_fd);
        self.drop_unused(inode, file);

        // Nobody can run a program while it is open for writing.
        let (is_written, is_program) =
            (is_to_write || flags & OFlags::RWMODE != OFlags::RDONLY, stat.mode & 0o111 != 0);
        if self.is_nfs && self.note_use(inode, is_written) && (is_written || !is_program) {
            evict_nfs_pages(file, stat.size);
        }
    }

    /// Returns whether the file may be open for writing here.
    fn note_use(&self, inode: u64, is_written: bool) -> bool {
        let (bucket, mut written) = (Watch::Writes.bit_of(inode), self.written.lock());
        written.extend(is_written.then_some(bucket));
        written.contains(&bucket)
    }
}
