//! The trait.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use crate::{
    Access, Attr, Caller, Entry, Errno, FallocateFlags, Ino, Invalidator, Listing, Lock, LockKind, NewNode, OFlags,
    Opened, OpenedDir, Policy, RenameFlags, Result, Seek, SetAttr, StatFs, WriteFlags, XattrFlags,
};

/// A file system. Six methods make a read-only one; the others refuse, or do nothing.
///
/// Methods are called from many long-lived threads at once and may block. The kernel has checked
/// the caller's permission against [`Attr`] before it calls. A name is one component, and `.` or
/// `..` only under [`Policy::exports`]. A panic is logged, and is `EIO` to the caller.
///
/// `ENOSYS` means "never ask again": the kernel then does without the operation, or emulates it.
#[allow(unused_variables)]
pub trait FileSystem: Send + Sync + 'static {
    /// The state of an open file.
    type File: Send + Sync + 'static;
    /// The state of an open directory. It is dropped when the directory is closed.
    type Dir: Send + 'static;

    /// What the kernel may do without asking.
    fn policy(&self) -> Policy {
        Policy::default()
    }

    /// Called once, before any operation.
    fn mounted(&self, kernel: Arc<dyn Invalidator>) {}

    /// Called once, after the last operation and the release of every file.
    fn unmounted(&self) {}

    /// Finds a name in a directory.
    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry>;

    /// Gives back `count` of the references that [`Entry`]s were. When none is left the kernel no
    /// longer uses the number. References that remain at unmount are not given back.
    fn forget(&self, ino: Ino, count: u64) {}

    /// Reads attributes. `fstat` comes without a `file`, even for an unlinked one.
    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&Self::File>) -> Result<Attr>;

    /// What programs see as `st_ino`, if not the inode's own number. [`Listing::add`] takes the same.
    fn inode_number(&self, ino: Ino) -> u64 {
        ino
    }

    /// Changes attributes, and returns them all. `file` is there for `ftruncate`.
    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&Self::File>, changes: &SetAttr) -> Result<Attr> {
        Err(Errno::ROFS)
    }

    /// Answers `access` and `chdir`, when [`Policy::check_permissions`] is off.
    fn access(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Reads the target of a symbolic link.
    fn read_link(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        Err(Errno::INVAL)
    }

    /// Makes a directory, a symbolic link or a special file.
    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        Err(Errno::ROFS)
    }

    /// Makes a regular file and opens it. The default has the kernel call `make`, then `open`.
    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<Self::File>)> {
        Err(Errno::NOSYS)
    }

    /// Makes a regular file with no name, for `O_TMPFILE`.
    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<Self::File>)> {
        Err(Errno::NOSYS)
    }

    /// Gives an inode another name.
    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        Err(Errno::PERM)
    }

    /// Removes a name that is not a directory's. The inode lives until it is forgotten.
    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        Err(Errno::ROFS)
    }

    /// Removes an empty directory.
    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        Err(Errno::ROFS)
    }

    /// Moves a name, each given as a directory and a name in it. Unknown flags are `EINVAL`.
    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        Err(Errno::ROFS)
    }

    /// Opens a regular file.
    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<Self::File>>;

    /// A file that holds the same bytes at the same offsets, for the kernel to read, write and map
    /// by itself. It must be the same file for all handles of an inode. `read` and `write` must
    /// work all the same: the kernel may lack the feature, or this process the privilege.
    fn backing_file<'a>(&self, file: &'a Self::File) -> Option<BorrowedFd<'a>> {
        None
    }

    /// Fills `buffer`, and returns how many bytes that took. Short means end of file, unless the
    /// file was opened with `direct_io`.
    fn read(&self, caller: &Caller, ino: Ino, file: &Self::File, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Writes `data`, and returns how many bytes were taken.
    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &Self::File,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        Err(Errno::ROFS)
    }

    /// Called at each `close` of a file opened with [`Opened::flush`]; `close` waits for it and
    /// returns its error. With [`Policy::locks`] it must drop the locks of `lock_owner`.
    fn flush(&self, caller: &Caller, ino: Ino, file: &Self::File, lock_owner: u64) -> Result<()> {
        Ok(())
    }

    /// Called once for each handle, some time after its last `close` has returned.
    fn release(&self, ino: Ino, file: &Self::File) {}

    /// Makes a file durable.
    fn sync(&self, caller: &Caller, ino: Ino, file: &Self::File, data_only: bool) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Reserves, zeroes or frees a range.
    fn allocate(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &Self::File,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Finds the next data or hole at or after `offset`.
    fn seek(&self, caller: &Caller, ino: Ino, file: &Self::File, offset: u64, what: Seek) -> Result<u64> {
        Err(Errno::NOSYS)
    }

    /// Copies up to `length` bytes between two places, each an inode, its handle and an offset.
    /// `EOPNOTSUPP` has the kernel read and write instead.
    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &Self::File, u64),
        to: (Ino, &Self::File, u64),
        length: usize,
    ) -> Result<usize> {
        Err(Errno::NOSYS)
    }

    /// Answers an `ioctl` on a file or a directory. `data` comes with the caller's bytes, and what it
    /// holds afterwards goes back; the number of `command` says how many there are of each.
    fn ioctl(&self, caller: &Caller, ino: Ino, command: u32, data: &mut [u8]) -> Result<()> {
        Err(Errno::NOTTY)
    }

    /// Returns a lock that stands in the way of `lock`, if there is one.
    fn test_lock(&self, ino: Ino, file: &Self::File, lock: &Lock) -> Result<Option<Lock>> {
        Err(Errno::NOLCK)
    }

    /// Takes or drops an `fcntl` lock, or fails at once with `EAGAIN`. For a caller that waits it
    /// is tried again, until it succeeds or the caller is interrupted.
    fn try_lock(&self, ino: Ino, file: &Self::File, lock: &Lock) -> Result<()> {
        Err(Errno::NOLCK)
    }

    /// The same for a `flock` lock, which belongs to the handle and ends with its release.
    fn try_flock(&self, ino: Ino, file: &Self::File, kind: LockKind) -> Result<()> {
        Err(Errno::NOLCK)
    }

    /// Opens a directory.
    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<Self::Dir>>;

    /// Adds the names from `offset` on to `listing`; none means the end. Offset zero is the start,
    /// and asks for a fresh view (`rewinddir`). An error after some names only ends that batch.
    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut Self::Dir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()>;

    /// Makes a directory durable.
    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Reports the space of the file system that holds `ino`.
    fn statfs(&self, caller: &Caller, ino: Ino) -> Result<StatFs> {
        Ok(StatFs::default())
    }

    /// Reads an extended attribute; `ENODATA` if there is none.
    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        Err(Errno::NOSYS)
    }

    /// Lists the names of the extended attributes, each followed by a zero byte.
    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        Err(Errno::NOSYS)
    }

    /// Sets an extended attribute.
    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Removes an extended attribute.
    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        Err(Errno::NOSYS)
    }
}
