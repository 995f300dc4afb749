//! Answers the kernel's requests by calling a [`FileSystem`]. This module holds the state, and sends
//! each request to the module for its subject.

mod attributes;
mod directories;
mod files;
mod names;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use shunt_vfs::{Caller, Errno, FileSystem, Ino, Policy, ROOT, Result};

use crate::handles::{Numbered, OpenDir, OpenFile, Purpose, Recent};
use crate::invalidator::Kernel;
use crate::kernel::device::{Device, LateReply};
use crate::kernel::opcodes::{Counts, Opcode};
use crate::kernel::reply::Reply;
use crate::kernel::request::{Fields, Request};
use crate::listing::Habits;
use crate::lock_waiters::{LockRequest, LockWaiters, Wanted};
use crate::mapped::Mapped;
use crate::negotiate::{Feature, Features};
use crate::passthrough::Passthrough;
use crate::presenter::Presenter;
use crate::root_acl::RootAcl;
use crate::serving::desk::{Answer, Service};
use crate::serving::interrupts::Interrupts;
use crate::{MountOptions, Status};

/// The part of a door that its [`Mount`](crate::Mount) sees too.
pub(crate) struct Shared {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) counts: Counts,
    granted: Features,
    pub(crate) has_escorts: OnceLock<bool>,
}

impl Shared {
    pub(crate) fn status(&self) -> Status {
        let mut features = self.granted.names();
        features.extend((self.has_escorts.get() == Some(&true)).then(|| "escorts".into()));
        let requests = self.counts.snapshot().into_iter().map(|(name, count)| (name.into(), count)).collect();
        Status { pid: std::process::id(), features, requests }
    }
}

pub(crate) struct Door<F: FileSystem> {
    fs: Arc<F>,
    policy: Policy,
    direct_io: bool,
    /// Who has mounted it.
    owner: u32,
    /// `allow_root`: the kernel lets everybody in, and we keep out all but the owner and root.
    refuses_strangers: bool,
    sync: AtomicBool,
    dir_sync: AtomicBool,
    pub(crate) shared: Arc<Shared>,
    interrupts: Interrupts,
    files: Numbered<OpenFile<F>>,
    dirs: Numbered<OpenDir<F>>,
    /// Those that have a handle which [caches](OpenDir::caches).
    caching_dirs: Mutex<FxHashSet<Ino>>,
    unopened_files: Recent<OpenFile<F>>,
    unopened_dirs: Recent<OpenDir<F>>,
    passthrough: Passthrough,
    mapped: Mapped,
    habits: Habits,
    root_acl: RootAcl,
    lock_waiters: Arc<LockWaiters<F>>,
}

/// A request that is being answered.
struct Call<'a, 'b> {
    caller: &'a Caller<'a>,
    ino: Ino,
    fields: Fields<'a>,
    reply: &'a mut Reply<'b>,
}

impl<F: FileSystem> Door<F> {
    pub(crate) fn new(
        fs: Arc<F>,
        policy: Policy,
        options: &MountOptions,
        granted: Features,
        device: &Arc<Device>,
    ) -> Self {
        let kernel = Arc::new(Kernel::new(device.clone()));
        Self {
            policy,
            direct_io: options.direct_io,
            owner: rustix::process::geteuid().as_raw(),
            refuses_strangers: options.allow_root && !options.allow_other,
            sync: options.sync.into(),
            dir_sync: options.dir_sync.into(),
            shared: Arc::new(Shared { kernel, counts: Counts::new(), granted, has_escorts: OnceLock::new() }),
            interrupts: Interrupts::default(),
            files: Numbered::new(),
            dirs: Numbered::new(),
            caching_dirs: Mutex::default(),
            unopened_files: Recent::new(),
            unopened_dirs: Recent::new(),
            mapped: Mapped::new(options.workers),
            habits: Habits::default(),
            root_acl: RootAcl::default(),
            passthrough: Passthrough::new(device.clone(), options.allow_other),
            lock_waiters: LockWaiters::new(fs.clone()),
            fs,
        }
    }

    /// After the last request. An unmount discards the releases that were still on their way.
    pub(crate) fn close(&self) {
        self.lock_waiters.end();
        self.files.clear();
        self.dirs.clear();
        self.unopened_files.close(|_| true);
        self.unopened_dirs.close(|_| true);
        self.shared.kernel.disconnect();
    }

    fn has(&self, feature: Feature) -> bool {
        self.shared.granted.has(feature)
    }

    fn is_owner_or_root(&self, caller: &Caller) -> bool {
        [0, self.owner].contains(&caller.uid)
    }

    fn purpose(&self, ino: Ino, writing: bool) -> Purpose {
        Purpose { ino, writing, epoch: self.shared.kernel.contents_epoch() }
    }

    fn presenter(&self) -> Presenter<'_, F> {
        Presenter { file_system: &self.fs, policy: &self.policy, passthrough: &self.passthrough }
    }

    fn forget(&self, ino: Ino, count: u64) {
        if ino == ROOT {
            return;
        }
        if self.has(Feature::NoOpen) {
            self.unopened_files.close(|open| open == ino);
        }
        if self.has(Feature::NoOpenDir) {
            self.unopened_dirs.close(|open| open == ino);
        }
        self.fs.forget(ino, count);
    }

    /// The requests that get no reply.
    fn take_note(&self, opcode: Opcode, Call { ino, mut fields, .. }: Call) -> Result<()> {
        match opcode {
            Opcode::Forget => self.forget(ino, fields.u64()?),
            Opcode::BatchForget => {
                let count = fields.u32()?;
                fields.skip(4)?;
                for _ in 0..count {
                    self.forget(fields.u64()?, fields.u64()?);
                }
            }
            _ => {
                let target = fields.u64()?;
                self.interrupts.interrupt(target);
                self.lock_waiters.interrupt(target);
            }
        }
        Ok(())
    }

    fn lock(
        &self,
        opcode: Opcode,
        Call { caller, mut fields, .. }: Call,
        reply: impl FnOnce() -> LateReply,
    ) -> Result<()> {
        let (handle, (lock, is_flock)) = (fields.u64()?, fields.lock()?);
        if is_flock {
            self.shared.counts.discount(opcode);
            self.shared.counts.count(Opcode::Flock);
        }
        let file = self.files.get(handle).ok_or(Errno::BADF)?;
        file.has_locked.store(true, Relaxed);
        let wanted = if is_flock { Wanted::Whole(lock.kind) } else { Wanted::Range(lock) };
        self.lock_waiters
            .submit(caller, LockRequest { file, wanted, wait: opcode == Opcode::SetLkWait, reply: reply() });
        Ok(())
    }
}

impl<F: FileSystem> Service for Door<F> {
    fn interrupts(&self) -> &Interrupts {
        &self.interrupts
    }

    fn answer(&self, device: &Arc<Device>, caller: &Caller, request: Request, reply: &mut Reply) -> Result<Answer> {
        use Opcode::*;

        let opcode = Opcode::from_number(request.opcode).ok_or(Errno::NOSYS)?;
        // That one is counted once it is known to have been more than a word with the daemon.
        if opcode != ReleaseDir {
            self.shared.counts.count(opcode);
        }
        // A descriptor that was passed to a stranger works as anywhere else.
        let has_handle = matches!(opcode, Read | Write | Flush | Fsync | Fallocate | Lseek | ReadDir | ReadDirPlus);
        if self.refuses_strangers && !has_handle && !self.is_owner_or_root(caller) {
            return Err(Errno::ACCESS);
        }
        let call = Call { caller, ino: request.ino, fields: request.fields, reply };
        let outcome = match opcode {
            Forget | BatchForget | Interrupt => return self.take_note(opcode, call).map(|()| Answer::NotHere),
            SetLk | SetLkWait | Flock => {
                return self.lock(opcode, call, || LateReply::new(device, request.id)).map(|()| Answer::NotHere);
            }
            Lookup => self.lookup(call),
            MkNod | MkDir | Symlink => self.make(opcode, call),
            Create | TmpFile => self.create(opcode, call),
            Link => self.link(call),
            Unlink | RmDir => self.remove(opcode, call),
            Rename | RenameWithFlags => self.rename(opcode, call),
            Statx if !self.policy.birth_times => Err(Errno::NOSYS),
            GetAttr | Statx => self.getattr(opcode, call),
            SetAttr => self.setattr(call),
            Access => self.access(call),
            ReadLink => self.read_link(call),
            StatFs => self.statfs(call),
            GetXattr | ListXattr => self.read_xattr(opcode, call),
            SetXattr => self.set_xattr(call),
            RemoveXattr => self.remove_xattr(call),
            Ioctl => self.ioctl(call),
            Open => self.open(call),
            Read => self.read(call),
            Write => self.write(call),
            Flush => self.flush(call),
            Release => self.release(call),
            Fsync => self.fsync(call),
            Fallocate => self.allocate(call),
            Lseek => self.seek(call),
            CopyFileRange => self.copy_range(call),
            GetLk => self.test_lock(call),
            OpenDir => self.open_dir(call),
            ReadDir | ReadDirPlus => self.read_dir(opcode, call),
            ReleaseDir => self.release_dir(call),
            FsyncDir => self.fs.sync_dir(caller, call.ino),
        };
        if request.ino == ROOT && matches!(opcode, GetAttr | Statx | SetAttr | SetXattr | RemoveXattr) {
            self.root_acl.forget();
        }
        outcome.map(|()| Answer::Now)
    }
}

/// A file system that cannot make things durable has nothing to wait for.
fn unless_unsupported(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error == Errno::NOSYS { Ok(()) } else { Err(error) })
}

/// The kernel would take `ENOSYS` to mean that all opens succeed.
fn refused_open(error: Errno) -> Errno {
    if error == Errno::NOSYS { Errno::OPNOTSUPP } else { error }
}
