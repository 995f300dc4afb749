//! Answers the kernel's requests by calling a [`FileSystem`]. This module holds the state and the
//! steps that several requests share; `dispatch` has one method for each request.

mod dispatch;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use fuser::{BackingId, FileHandle, FopenFlags, Generation, INodeNo, InitFlags, Request};
use fuser::{ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyWrite, ReplyXattr};
use shunt_vfs::{Attr, Caller, Entry, Errno, FileSystem, Ino, Listing, OFlags, Opened, Policy, ROOT, Result};

use crate::convert::{errno, file_attr};
use crate::handles::{Numbered, OpenDir, OpenFile, Purpose, Recent};
use crate::invalidator::Kernel;
use crate::listing::Habits;
use crate::lock_waiters::{LockRequest, LockWaiters, Wanted};
use crate::negotiate::Granted;
use crate::passthrough::Passthrough;
use crate::requests::{Opcode, Requests};
use crate::workers::Workers;
use crate::{MountOptions, Status};

/// The part of a door that its [`Mount`](crate::Mount) sees too.
pub(crate) struct Shared {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) requests: Requests,
    granted: OnceLock<Granted>,
    /// The thread whose `statfs` calls only greet the workers, or zero.
    pub(crate) greeter: AtomicU32,
}

impl Shared {
    pub(crate) fn status(&self) -> Status {
        let counts = self.requests.snapshot().into_iter();
        Status {
            pid: std::process::id(),
            features: self.granted.get().map(|granted| granted.names()).unwrap_or_default(),
            requests: counts.map(|(name, count)| (name.into(), count)).collect(),
        }
    }
}

pub(crate) struct Door<F: FileSystem> {
    fs: Arc<F>,
    pub(crate) policy: Policy,
    options: MountOptions,
    pub(crate) shared: Arc<Shared>,
    pub(crate) workers: Arc<Workers>,
    files: Numbered<OpenFile<F>>,
    dirs: Numbered<OpenDir<F>>,
    unopened_files: Recent<OpenFile<F>>,
    unopened_dirs: Recent<OpenDir<F>>,
    passthrough: Passthrough,
    habits: Habits,
    lock_waiters: Arc<LockWaiters<F>>,
}

/// What the reply to an open carries.
struct OpenReply {
    number: FileHandle,
    flags: FopenFlags,
    backing: Option<Arc<BackingId>>,
}

impl<F: FileSystem> Door<F> {
    pub(crate) fn new(fs: Arc<F>, options: &MountOptions) -> Self {
        Self {
            policy: fs.policy(),
            options: options.clone(),
            shared: Arc::new(Shared {
                kernel: Arc::default(),
                requests: Requests::new(),
                granted: OnceLock::new(),
                greeter: AtomicU32::new(0),
            }),
            workers: Arc::default(),
            files: Numbered::new(),
            dirs: Numbered::new(),
            unopened_files: Recent::new(),
            unopened_dirs: Recent::new(),
            habits: Habits::default(),
            passthrough: Passthrough::new(options.allow_other),
            lock_waiters: LockWaiters::new(fs.clone()),
            fs,
        }
    }

    fn has(&self, feature: InitFlags) -> bool {
        self.shared.granted.get().is_some_and(|granted| granted.has(feature))
    }

    /// Counts a request and has this worker answer it.
    fn serve(&self, opcode: Opcode, request: &Request, answer: impl FnOnce(&Caller)) {
        self.shared.requests.count(opcode);
        self.serve_uncounted(request, answer);
    }

    fn serve_uncounted(&self, request: &Request, answer: impl FnOnce(&Caller)) {
        self.workers.serve(request, |worker| {
            answer(&caller(request).interrupted_by(worker.interrupted()));
        });
    }

    /// The same for a request that makes an inode.
    fn serve_creation(&self, opcode: Opcode, request: &Request, umask: u32, answer: impl FnOnce(&Caller)) {
        self.serve(opcode, request, |caller| {
            let mut caller = *caller;
            if self.has(InitFlags::FUSE_DONT_MASK) {
                caller.umask = (umask & 0o777) as u16;
            }
            answer(&caller);
        });
    }

    /// The handle with this number, or one opened now if the kernel has opened none.
    fn file(&self, caller: &Caller, ino: INodeNo, number: FileHandle, writing: bool) -> Result<Arc<OpenFile<F>>> {
        if number.0 != 0 {
            return self.files.get(number.0).ok_or(Errno::BADF);
        }
        self.unopened_files.get_or_open(self.purpose(ino, writing), || {
            let flags = if writing { OFlags::RDWR } else { OFlags::RDONLY };
            let opened = self.fs.open(caller, ino.0, flags)?;
            Ok(OpenFile::new(&self.fs, ino.0, opened.handle))
        })
    }

    /// After a direct write with `O_SYNC` or `O_DSYNC` the kernel sends no `fsync`.
    fn sync_direct_write(&self, caller: &Caller, file: &OpenFile<F>, flags: i32) -> Result<()> {
        if !file.direct || flags & libc::O_DSYNC == 0 {
            return Ok(());
        }
        match self.fs.sync(caller, file.ino, &file.handle, flags & libc::O_SYNC != libc::O_SYNC) {
            Err(Errno::NOSYS) => Ok(()),
            outcome => outcome,
        }
    }

    fn purpose(&self, ino: INodeNo, writing: bool) -> Purpose {
        Purpose { ino: ino.0, writing, epoch: self.shared.kernel.contents_epoch() }
    }

    fn list(
        &self,
        caller: &Caller,
        ino: INodeNo,
        number: FileHandle,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let dir = match number.0 {
            0 => self
                .unopened_dirs
                .get_or_open(self.purpose(ino, false), || Ok(OpenDir::new(self.fs.open_dir(caller, ino.0)?.handle)))?,
            number => self.dirs.get(number).ok_or(Errno::BADF)?,
        };
        let mut handle = dir.handle.lock();
        self.fs.read_dir(caller, ino.0, &mut handle, offset, listing)
    }

    fn give_back(&self, ino: Ino, count: u64) {
        if ino == ROOT {
            return;
        }
        if self.has(InitFlags::FUSE_NO_OPEN_SUPPORT) {
            self.unopened_files.close(|open| open == ino);
        }
        if self.has(InitFlags::FUSE_NO_OPENDIR_SUPPORT) {
            self.unopened_dirs.close(|open| open == ino);
        }
        self.fs.forget(ino, count);
    }

    /// Numbers a new handle and chooses how the kernel is to use it.
    fn adopt(
        &self,
        ino: Ino,
        opened: Opened<F::File>,
        register: impl FnOnce(BorrowedFd) -> io::Result<BackingId>,
    ) -> OpenReply {
        let mut direct = opened.direct_io || self.options.direct_io;
        let mut backing = None;
        if self.has(InitFlags::FUSE_PASSTHROUGH) {
            let backing_file = self.fs.backing_file(&opened.handle);
            backing = self.passthrough.open(ino, backing_file, register);
            if backing.is_some() {
                // Direct I/O is how a handle that must name its inode's backing file avoids using it.
                direct = backing_file.is_none();
            }
        }
        // A close is the only word that the kernel gives of an fcntl lock's end.
        let flush = opened.flush || self.policy.locks;

        let mut flags = FopenFlags::empty();
        flags.set(FopenFlags::FOPEN_DIRECT_IO, direct);
        flags.set(FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES, direct && opened.parallel_writes);
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keep_cache && backing.is_none());
        flags.set(FopenFlags::FOPEN_NOFLUSH, !flush);
        let mut file = OpenFile::new(&self.fs, ino, opened.handle);
        (file.flush, file.direct) = (flush, direct);
        OpenReply { number: FileHandle(self.files.insert(file)), flags, backing }
    }

    fn lock(
        &self,
        opcode: Opcode,
        request: &Request,
        number: FileHandle,
        wanted: Wanted,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        self.serve(opcode, request, |_| {
            let Some(file) = self.files.get(number.0) else {
                return reply.error(errno(Errno::BADF));
            };
            file.has_locked.store(true, Ordering::Relaxed);
            let id = request.request_id().0;
            self.lock_waiters.submit(LockRequest { id, file, wanted, wait, reply });
        });
    }

    fn reply_entry(&self, outcome: Result<Entry>, reply: ReplyEntry) {
        match outcome {
            Ok(entry) => reply.entry_with_ttls(
                &entry.attr.ttl.unwrap_or(self.policy.attr_ttl),
                &entry.ttl.unwrap_or(self.policy.name_ttl),
                &file_attr(&entry.attr),
                Generation(entry.generation),
            ),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn reply_attr(&self, outcome: Result<Attr>, reply: ReplyAttr) {
        match outcome {
            Ok(attr) => reply.attr(&attr.ttl.unwrap_or(self.policy.attr_ttl), &file_attr(&attr)),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn reply_created(&self, outcome: Result<(Entry, Opened<F::File>)>, reply: ReplyCreate) {
        let (entry, opened) = match outcome {
            Ok(created) => created,
            Err(error) => return reply.error(errno(error)),
        };
        let attr_ttl = entry.attr.ttl.unwrap_or(self.policy.attr_ttl);
        let name_ttl = entry.ttl.unwrap_or(self.policy.name_ttl);
        let (attr, generation) = (file_attr(&entry.attr), Generation(entry.generation));
        let OpenReply { number, flags, backing } = self.adopt(entry.attr.ino, opened, |file| reply.open_backing(file));
        match backing {
            Some(backing) => {
                reply.created_passthrough(&attr_ttl.min(name_ttl), &attr, generation, number, flags, &backing)
            }
            None => reply.created_with_ttls(&attr_ttl, &name_ttl, &attr, generation, number, flags),
        }
    }
}

fn caller(request: &Request) -> Caller<'static> {
    // The ids are absent only on an idmapped mount, which is never negotiated.
    const NOBODY: u32 = 65534;
    Caller::new(request.uid().unwrap_or(NOBODY), request.gid().unwrap_or(NOBODY), request.pid())
}

fn reply_empty(outcome: Result<()>, reply: ReplyEmpty) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(errno(error)),
    }
}

fn reply_written(outcome: Result<usize>, reply: ReplyWrite) {
    match outcome {
        Ok(length) => reply.written(length as u32),
        Err(error) => reply.error(errno(error)),
    }
}

/// A `room` of zero asks for the size.
fn reply_xattr(outcome: Result<Vec<u8>>, room: u32, reply: ReplyXattr) {
    match outcome {
        Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
        Ok(bytes) if bytes.len() <= room as usize => reply.data(&bytes),
        Ok(_) => reply.error(errno(Errno::RANGE)),
        Err(error) => reply.error(errno(error)),
    }
}
