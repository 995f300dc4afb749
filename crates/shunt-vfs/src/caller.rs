//! Who is asking.

use std::sync::atomic::{AtomicBool, Ordering};

static NEVER: AtomicBool = AtomicBool::new(false);

/// The process behind an operation.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// Its file system user id.
    pub uid: u32,
    /// Its file system group id.
    pub gid: u32,
    /// Its thread id; zero if it is the kernel, or in another pid namespace.
    pub pid: u32,
    /// Its umask, where it makes an inode under [`Policy::applies_umask`](crate::Policy); else 0.
    pub umask: u16,
    /// A layer above has decided that the operation is allowed: `uid` and `gid` only say who is to
    /// own what it makes.
    pub vouched_for: bool,
    /// A layer above has turned the operation to another inode than the one that the kernel checked.
    pub is_unchecked: bool,
    interrupted: &'a AtomicBool,
}

impl<'a> Caller<'a> {
    /// A caller that is never interrupted.
    pub fn new(uid: u32, gid: u32, pid: u32) -> Self {
        Self { uid, gid, pid, umask: 0, vouched_for: false, is_unchecked: false, interrupted: &NEVER }
    }

    /// The same caller, interrupted once `flag` is set.
    pub fn interrupted_by(self, flag: &'a AtomicBool) -> Self {
        Self { interrupted: flag, ..self }
    }

    /// The same caller for work that may outlast the operation, and so is never interrupted.
    pub fn detached(&self) -> Caller<'static> {
        let Self { uid, gid, pid, umask, vouched_for, is_unchecked, .. } = *self;
        Caller { uid, gid, pid, umask, vouched_for, is_unchecked, interrupted: &NEVER }
    }

    /// Whether a signal has reached the caller since the operation began. An operation that takes
    /// long should look now and then, and give up with `EINTR`.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
