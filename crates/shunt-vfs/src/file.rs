//! Open files and directories, and what is done with them.

/// A handle on a file, and how the kernel is to use it.
#[derive(Debug)]
pub struct Opened<H> {
    /// Passed to each operation on the open file.
    pub handle: H,
    /// Bypass the page cache: each `read` and `write` call comes to the file system as it is,
    /// unless the kernel has taken the handle's [backing file](crate::FileSystem::backing_file).
    pub direct_io: bool,
    /// The bytes cached by earlier opens are still good.
    pub keep_cache: bool,
    /// Call [`flush`](crate::FileSystem::flush) at each `close`, which costs a request.
    pub flush: bool,
    /// With `direct_io`: writes that do not extend the file may arrive at the same time.
    pub parallel_writes: bool,
    /// Leave the backing file unused, unless another handle uses it. That suits a small file which is read often:
    /// after each read of a backing file, the kernel asks for the access time again.
    pub prefers_cache: bool,
}

impl<H> Opened<H> {
    /// Through the page cache, which is emptied first, and with no flush.
    pub fn new(handle: H) -> Self {
        Self { handle, direct_io: false, keep_cache: false, flush: false, parallel_writes: false, prefers_cache: false }
    }

    /// The same choices for another handle.
    pub fn map<T>(self, wrap: impl FnOnce(H) -> T) -> Opened<T> {
        Opened {
            handle: wrap(self.handle),
            direct_io: self.direct_io,
            keep_cache: self.keep_cache,
            flush: self.flush,
            parallel_writes: self.parallel_writes,
            prefers_cache: self.prefers_cache,
        }
    }
}

/// A handle on a directory, and how the kernel is to use it.
#[derive(Debug)]
pub struct OpenedDir<H> {
    /// Passed to each [`read_dir`](crate::FileSystem::read_dir).
    pub handle: H,
    /// The kernel may keep the listing, until the directory is changed through the mount.
    pub cache: bool,
    /// The listing cached by earlier opens is still good.
    pub keep_cache: bool,
}

impl<H> OpenedDir<H> {
    /// With no caching.
    pub fn new(handle: H) -> Self {
        Self { handle, cache: false, keep_cache: false }
    }

    /// The same choices for another handle.
    pub fn map<T>(self, wrap: impl FnOnce(H) -> T) -> OpenedDir<T> {
        OpenedDir { handle: wrap(self.handle), cache: self.cache, keep_cache: self.keep_cache }
    }
}

/// The circumstances of a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteFlags {
    /// The descriptor has `O_APPEND`. The offset is the end of the file as the kernel knows it,
    /// which is stale if others write behind the mount.
    pub append: bool,
    /// Clear the set-id bits: see [`Policy::clears_set_id`](crate::Policy).
    pub clear_set_id: bool,
}

/// What `lseek` looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Seek {
    Data,
    Hole,
}

/// What a lock request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LockKind {
    Shared,
    Exclusive,
    Unlock,
}

/// An `fcntl` lock on a range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    /// What is asked for, or held.
    pub kind: LockKind,
    /// The first byte.
    pub start: u64,
    /// The last byte; `i64::MAX` reaches to any end of file.
    pub end: u64,
    /// Locks of one owner never conflict. It is a process, or an open file description.
    pub owner: u64,
    /// The process to name in answer to `F_GETLK`, or zero.
    pub pid: u32,
}
