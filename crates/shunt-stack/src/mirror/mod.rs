//! A directory, served as it is.

mod attributes;
mod cached;
mod directories;
mod files;
mod flags;
mod identity;
mod links;
mod locks;
mod names;
mod nodes;
mod permission;
mod recent;
mod resolve;
mod roots;
mod status;
mod thread;
mod volumes;
mod warm;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, SeekFrom};
use shunt_vfs::*;

pub(crate) use attributes::is_acl;
pub use directories::MirrorDir;
pub(crate) use directories::cached_listing;
pub(crate) use files::FOR_EXEC;
pub use files::MirrorFile;
pub(crate) use flags::changes_flags;
pub use identity::Acting;
use identity::Identity;
pub use links::LinkRemoval;
use nodes::Nodes;
pub(crate) use nodes::Place;
use recent::{Bounds, Recent};
use resolve::{Covered, open_directory_path};
pub(crate) use status::Status;
pub(crate) use thread::Thread;
pub(crate) use volumes::stable_hash;
use warm::WarmFile;

use crate::mount_table::has_mounts_below;
use crate::text::about;

/// How long a descriptor that no operation uses is kept, at least; at most twice as long.
const KEPT_OPEN: Duration = Duration::from_millis(250);

/// How long the kernel may keep answers, where not as long as the [`CacheMode`] says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Lifetimes {
    pub attributes: Option<Duration>,
    pub names: Option<Duration>,
    pub missing_names: Option<Duration>,
}

impl Lifetimes {
    pub(crate) fn apply(&self, policy: &mut Policy) {
        policy.attr_ttl = self.attributes.unwrap_or(policy.attr_ttl);
        policy.name_ttl = self.names.unwrap_or(policy.name_ttl);
        policy.missing_ttl = self.missing_names.unwrap_or(policy.missing_ttl);
        if policy.attr_ttl.is_zero() || policy.name_ttl.is_zero() {
            policy.listing_attributes = ListingAttributes::Never;
        }
    }
}

/// How a [`Mirror`] will be mounted.
#[derive(Clone, Debug, Default)]
pub struct MirrorOptions {
    /// Whether the source changes behind the mount.
    pub cache: CacheMode,
    /// Nothing will be changed through the mount.
    pub read_only: bool,
    /// Other users will call.
    pub allow_other: bool,
    /// Take locks on the lower files, so that they also exclude programs behind the mount.
    pub forward_locks: bool,
    /// Needed if it may lie inside the source: the mirror then shows what the mount covers.
    pub mountpoint: Option<PathBuf>,
    /// Exceptions to `cache`.
    pub lifetimes: Lifetimes,
    /// Remember every inode that has been seen, for its file handle, however many there are.
    pub never_forget: bool,
    /// The kernel checks permissions, and for its own threads, such as an NFS server's, and for callers in
    /// outer pid namespaces, that is enough.
    pub trusts_kernel_threads: bool,
    /// Show symbolic links as what they lead to, remove them by this rule, and make none.
    pub resolve_links: Option<LinkRemoval>,
}

/// Serves a directory as it is, and is what the other file systems here are layers on.
///
/// It keeps no descriptor for long that is not in use. Run by root it does each operation as the
/// caller. A thread that makes a file through it gets a umask and a working directory of its own.
pub struct Mirror {
    options: MirrorOptions,
    identity: Identity,
    nodes: Mutex<Nodes>,
    directories: Recent<Arc<OwnedFd>>,
    just_found: Recent<Arc<OwnedFd>>,
    warm: Recent<WarmFile>,
    started: Instant,
    last_stale: Mutex<Option<Instant>>,
    locks: locks::Locks,
    covered: Option<Covered>,
    /// /proc/self/fd
    own_descriptors: OwnedFd,
    kernel: OnceLock<Arc<dyn Invalidator>>,
}

impl Mirror {
    /// Opens `source`. Call it before mounting, which may cover the source.
    pub fn new(source: &Path, options: MirrorOptions) -> io::Result<Self> {
        let directory = open_directory_path(source).map_err(|error| about(source, error))?;
        let (status, file_system) = (Status::of(&directory)?, rustix::fs::fstatfs(&directory)?.f_type);
        let mut mirror = Self::without_source(options, KEPT_OPEN)?;
        let nodes = mirror.nodes.get_mut();
        let root = nodes.add_root(0, None);
        nodes.attach(root, &status, file_system, Some(directory))?;
        Ok(mirror)
    }

    /// For a layer that adds roots of its own. Their directories are kept open for about `kept_open`.
    pub(crate) fn without_source(options: MirrorOptions, kept_open: Duration) -> io::Result<Self> {
        let open = |path: &Path| open_directory_path(path).map_err(|error| about(path, error));
        let mut covered = None;
        if let Some(mountpoint) = &options.mountpoint
            && let (Some(parent), Some(name)) = (mountpoint.parent(), mountpoint.file_name())
        {
            covered = Some(Covered {
                parent: Status::of(open(parent)?)?.key(),
                name: name.into(),
                directory: open(mountpoint)?,
            });
        }
        let few_for = |time| Bounds { idle: time, age: time, count: 64 };
        Ok(Self {
            identity: Identity::current(options.trusts_kernel_threads)?,
            nodes: Mutex::new(Nodes::new(options.never_forget)),
            directories: Recent::new(few_for(kept_open))?,
            just_found: Recent::new(few_for(KEPT_OPEN))?,
            warm: Recent::new(warm::bounds(kept_open))?,
            started: Instant::now(),
            last_stale: Mutex::default(),
            locks: locks::Locks::default(),
            covered,
            own_descriptors: open(Path::new("/proc/self/fd"))?,
            kernel: OnceLock::new(),
            options,
        })
    }

    /// What it was made with.
    pub fn options(&self) -> &MirrorOptions {
        &self.options
    }

    /// The path below the source, with a leading slash, by which `ino` was last reached.
    pub fn path(&self, ino: Ino) -> PathBuf {
        self.nodes.lock().path(ino)
    }

    /// A caller for what a layer does on its own authority.
    pub fn daemon(&self) -> Caller<'static> {
        let mut daemon = Caller::new(self.identity.uid, self.identity.gid, 0);
        daemon.vouched_for = true;
        daemon
    }

    /// Makes this thread `caller` to the lower file system, if the daemon has the privilege.
    pub fn act_as(&self, caller: &Caller) -> Result<Acting<'_>> {
        self.identity.act_as(caller, &[])
    }

    /// The same without the caller's groups: enough for a file that is open already, and cheaper.
    pub fn act_without_groups(&self, caller: &Caller) -> Result<Acting<'_>> {
        self.identity.act_without_groups(caller)
    }

    /// Whether the lower file system's own checks can be about any caller.
    pub fn can_act_as_others(&self) -> bool {
        self.identity.can_switch()
    }

    /// The check that opening the lower directory would make, for a layer that does not open it yet.
    pub(crate) fn may_list(&self, caller: &Caller, ino: Ino) -> Result<()> {
        let descriptor = self.descriptor(ino)?;
        if self.open_to_read(caller, ino, &descriptor).is_some() {
            return Ok(());
        }
        let _acting = self.identity.act_as(caller, &[&descriptor])?;
        self.check_access(&descriptor, Access::READ_OK)
    }

    /// The kernel's caches, once mounted.
    pub fn kernel(&self) -> Option<&dyn Invalidator> {
        self.kernel.get().map(Arc::as_ref)
    }

    /// Has the kernel forget all names, unless something is mounted on one: that would be detached.
    pub(crate) fn all_names_changed(&self) {
        if let Some(kernel) =
            self.kernel().filter(|_| !self.options.mountpoint.as_deref().is_some_and(has_mounts_below))
        {
            kernel.all_names();
        }
    }

    /// Has the kernel forget the attributes of `ino`.
    pub fn attributes_changed(&self, ino: Ino) {
        if let Some(kernel) = self.kernel() {
            kernel.attributes(ino);
        }
    }
}

pub(crate) fn space_of(space: &rustix::fs::StatVfs) -> StatFs {
    StatFs {
        block_size: space.f_frsize as u32,
        blocks: space.f_blocks,
        blocks_free: space.f_bfree,
        blocks_available: space.f_bavail,
        files: space.f_files,
        files_free: space.f_ffree,
        name_max: space.f_namemax as u32,
    }
}

impl FileSystem for Mirror {
    type File = MirrorFile;
    type Dir = MirrorDir;

    fn policy(&self) -> Policy {
        let MirrorOptions { cache, read_only, allow_other, forward_locks, .. } = self.options;
        let mut policy = Policy::new(cache);
        policy.cache_symlinks = cache != CacheMode::None;
        policy.listing_attributes = match cache {
            CacheMode::Auto => ListingAttributes::Adaptive,
            CacheMode::Exclusive => ListingAttributes::Always,
            CacheMode::None => ListingAttributes::Never,
        };
        policy.no_open = cache == CacheMode::Exclusive && read_only && !forward_locks;
        policy.no_open_dir = cache == CacheMode::Exclusive && read_only;
        policy.backing_files = true;
        policy.clears_set_id = true;
        // Root alone passes every ACL, and the kernel would still ask for each.
        policy.acls = allow_other || self.identity.uid != 0;
        policy.applies_umask = true;
        policy.locks = forward_locks;
        policy.exports = true;
        self.options.lifetimes.apply(&mut policy);
        policy
    }

    fn mounted(&self, kernel: Arc<dyn Invalidator>) {
        self.kernel.get_or_init(|| kernel);
    }

    fn lookup(&self, _: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        match name.as_encoded_bytes() {
            b"." => self.recall(parent),
            b".." => self.recall(self.parent_of(parent)?),
            _ => self.enter_firmly(parent, &*self.descriptor(parent)?, name),
        }
    }

    fn forget(&self, ino: Ino, count: u64) {
        self.warm.remove(ino);
        let forgotten = self.nodes.lock().forget(ino, count);
        drop(forgotten);
    }

    fn inode_number(&self, ino: Ino) -> u64 {
        if nodes::ALIASES.contains(&ino) { self.nodes.lock().shown(ino) } else { ino }
    }

    fn getattr(&self, _: &Caller, ino: Ino, file: Option<&MirrorFile>) -> Result<Attr> {
        Ok(file.map_or_else(|| self.status(ino), Status::of)?.attr(ino))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>, changes: &SetAttr) -> Result<Attr> {
        self.change(caller, ino, file, changes)
    }

    fn access(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        let descriptor = self.descriptor(ino)?;
        let _acting = self.identity.act_strictly_as(caller, &descriptor)?;
        self.check_access(&descriptor, wanted)
    }

    fn read_link(&self, _: &Caller, ino: Ino) -> Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.descriptor(ino)?, "", Vec::new())?.into_bytes())
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        self.make_node(caller, parent, name, node)
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        self.create_file(caller, parent, Some(name), perm, flags)
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        self.create_file(caller, parent, None, perm, flags)
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.link_node(caller, ino, parent, name)
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.remove(caller, parent, name, AtFlags::empty())
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.remove(caller, parent, name, AtFlags::REMOVEDIR)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        self.move_name(caller, from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        self.open_file(caller, ino, flags)
    }

    fn backing_file<'a>(&self, file: &'a MirrorFile) -> Option<BorrowedFd<'a>> {
        file.may_pass_through.then(|| file.as_fd())
    }

    fn read(&self, _: &Caller, _: Ino, file: &MirrorFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        files::read_fully(file, offset, buffer)
    }

    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &MirrorFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        self.write_file(caller, ino, file, offset, data, flags)
    }

    fn flush(&self, _: &Caller, ino: Ino, file: &MirrorFile, lock_owner: u64) -> Result<()> {
        // Whoever gets the locks next must find the bytes.
        let flushed = self.flush_file(ino, file);
        self.locks.drop_owner(ino, lock_owner);
        flushed
    }

    fn release(&self, ino: Ino, file: &MirrorFile) {
        if self.options.forward_locks {
            self.locks.drop_handle(ino, file);
        }
    }

    fn sync(&self, _: &Caller, _: Ino, file: &MirrorFile, data_only: bool) -> Result<()> {
        if data_only { rustix::fs::fdatasync(file) } else { rustix::fs::fsync(file) }
    }

    fn allocate(
        &self,
        caller: &Caller,
        _: Ino,
        file: &MirrorFile,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        let _acting = self.identity.act_without_groups(caller)?;
        rustix::fs::fallocate(file, mode, offset, length)
    }

    fn seek(&self, _: &Caller, _: Ino, file: &MirrorFile, offset: u64, what: Seek) -> Result<u64> {
        match what {
            Seek::Data => rustix::fs::seek(file, SeekFrom::Data(offset)),
            Seek::Hole => rustix::fs::seek(file, SeekFrom::Hole(offset)),
        }
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &MirrorFile, u64),
        to: (Ino, &MirrorFile, u64),
        length: usize,
    ) -> Result<usize> {
        let _acting = self.identity.act_without_groups(caller)?;
        let (mut from_offset, mut to_offset) = (from.2, to.2);
        rustix::fs::copy_file_range(from.1, Some(&mut from_offset), to.1, Some(&mut to_offset), length)
    }

    fn test_lock(&self, ino: Ino, file: &MirrorFile, lock: &Lock) -> Result<Option<Lock>> {
        self.conflicting_lock(ino, file, lock)
    }

    fn try_lock(&self, ino: Ino, file: &MirrorFile, lock: &Lock) -> Result<()> {
        self.lock_range(ino, file, lock)
    }

    fn try_flock(&self, _: Ino, file: &MirrorFile, kind: LockKind) -> Result<()> {
        locks::lock_whole(file, kind)
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
        self.open_directory(caller, ino)
    }

    fn read_dir(
        &self,
        _: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        self.list(ino, dir, offset, listing)
    }

    fn sync_dir(&self, _: &Caller, ino: Ino) -> Result<()> {
        rustix::fs::fsync(self.reopen(self.descriptor(ino)?, OFlags::RDONLY)?)
    }

    fn statfs(&self, _: &Caller, ino: Ino) -> Result<StatFs> {
        Ok(space_of(&rustix::fs::fstatvfs(self.descriptor(ino)?)?))
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        self.read_xattr(caller, ino, name)
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.read_xattr_names(caller, ino)
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        self.write_xattr(caller, ino, name, Some((value, flags)))
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.write_xattr(caller, ino, name, None)
    }
}
