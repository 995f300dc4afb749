//! Kernel locks, which die with their holder: that is how the living tell the dead.
#![allow(unsafe_code)]

use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::time::Timespec;
use syscalls::{Sysno, syscall};

use super::proc::reopen;
use super::{Fd, Tolerate, monotonic_millis, sleep_millis};
use crate::Result;

/// In nanoseconds.
const FIRST_PAUSE: i64 = 200_000;
const LONGEST_PAUSE: i64 = 8_000_000;

const TMPFS: u32 = 0x0102_1994;

/// Whether a type of file system is ext4, XFS, Btrfs, tmpfs, ramfs, F2FS, ZFS, overlayfs or bcachefs. All else may span hosts.
pub(crate) fn is_local_type(kind: u32) -> bool {
    [0xef53, 0x5846_5342, 0x9123_683e, TMPFS, 0x8584_58f6, 0xf2f5_2010, 0x2fc1_2fc1, 0x794c_7630, 0xca45_1a4e]
        .contains(&kind)
}

pub(crate) fn is_on_tmpfs(fd: impl AsFd) -> bool {
    rustix::fs::fstatfs(fd).is_ok_and(|volume| volume.f_type as u32 == TMPFS)
}

pub(crate) fn is_on_nfs(fd: impl AsFd) -> bool {
    rustix::fs::fstatfs(fd).is_ok_and(|volume| volume.f_type == rustix::fs::NFS_SUPER_MAGIC)
}

#[derive(Clone, Copy)]
pub(crate) enum LockMode {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    None = libc::F_UNLCK as isize,
}

/// # Safety
/// `argument` must be what `command` expects.
unsafe fn fcntl(fd: BorrowedFd<'_>, command: i32, argument: usize) -> core::result::Result<usize, Errno> {
    // SAFETY: the caller vouches for the argument.
    unsafe { syscall!(Sysno::fcntl, fd.as_raw_fd(), command, argument) }
        .map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
}

/// Locks on single bytes, owned by the open file description.
impl Fd {
    fn lock_command(
        &self,
        command: i32,
        (start, len): (u64, i64),
        hold: LockMode,
    ) -> core::result::Result<libc::flock, Errno> {
        let mut range = libc::flock { l_type: hold as i16, l_whence: 0, l_start: start as i64, l_len: len, l_pid: 0 };
        // SAFETY: the OFD commands take a pointer to a `flock`, which outlives the call.
        retry_on_intr(|| unsafe { fcntl(self.as_fd(), command, &raw mut range as usize) })?;
        Ok(range)
    }

    /// On a network it polls. NFS 4 would do so itself, up to 30 s apart, and a server may grant
    /// the lock to a waiter that has just been killed.
    pub fn lock(&self, byte: u64, hold: LockMode) -> Result<()> {
        for pause in core::iter::successors(Some(FIRST_PAUSE), |pause| Some(LONGEST_PAUSE.min(pause * 2))) {
            if self.try_lock(byte, hold)? {
                return Ok(());
            }
            if pause == FIRST_PAUSE && is_local_type(rustix::fs::fstatfs(self)?.f_type as u32) {
                break;
            }
            let tv_nsec = pause / 2 + (super::random() % pause as u128) as i64;
            let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec });
        }
        self.lock_command(libc::F_OFD_SETLKW, (byte, 1), hold).map(drop).map_err(explain)
    }

    pub fn try_lock(&self, byte: u64, hold: LockMode) -> Result<bool> {
        match self.lock_command(libc::F_OFD_SETLK, (byte, 1), hold) {
            Ok(_) => Ok(true),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
            Err(errno) => Err(explain(errno)),
        }
    }

    pub fn unlock(&self, byte: u64) {
        // Closing the descriptor makes up for a failure.
        let _ = self.lock_command(libc::F_OFD_SETLK, (byte, 1), LockMode::None);
    }

    pub fn unlock_all(&self) {
        let _ = self.lock_command(libc::F_OFD_SETLK, (0, 0), LockMode::None);
    }

    /// Whether another open file description holds the byte.
    pub fn is_locked(&self, byte: u64) -> Result<bool> {
        self.would_wait(byte, LockMode::Exclusive)
    }

    /// The same for a byte that another host may hold shared, which NFS 3 does not report. There it tries to take
    /// the byte, under `turn`, which all hold who try that.
    pub fn is_locked_on_any_host(&self, byte: u64, turn: u64) -> Result<bool> {
        const TURN_MILLIS: u64 = 2000;
        let is_reported = self.is_locked(byte)?;
        if is_reported || !is_on_nfs(self) {
            return Ok(is_reported);
        }
        // Whoever cannot write the store can neither recover nor free anything.
        let Some(own) = reopen(self, OFlags::RDWR).tolerate(Errno::ROFS)?.map(Self::new) else { return Ok(false) };
        let deadline = monotonic_millis() + TURN_MILLIS;
        while !own.try_lock(turn, LockMode::Exclusive)? {
            if monotonic_millis() > deadline {
                return Ok(true);
            }
            sleep_millis(10);
        }
        own.try_lock(byte, LockMode::Exclusive).map(|is_taken| !is_taken)
    }

    /// The same for any byte but `own`, from `first` on.
    pub fn is_any_locked_but(&self, first: u64, own: u64) -> Result<bool> {
        let is_locked = |range| self.lock_command(libc::F_OFD_GETLK, range, LockMode::Exclusive).map_err(explain);
        let found = [is_locked((first, (own - first) as i64))?, is_locked((own + 1, 0))?];
        Ok(found.iter().any(|found| found.l_type != LockMode::None as i16))
    }

    /// Whether another open file description keeps this one from holding the byte so.
    pub fn would_wait(&self, byte: u64, hold: LockMode) -> Result<bool> {
        let found = self.lock_command(libc::F_OFD_GETLK, (byte, 1), hold).map_err(explain)?;
        Ok(found.l_type != LockMode::None as i16)
    }
}

fn explain(errno: Errno) -> crate::Error {
    match errno {
        // Another host has removed the file, as a flattening does, and callers look for that.
        Errno::STALE => errno.into(),
        _ => crate::Error::Os(errno).during("the store's file system must support fcntl locks"),
    }
}

/// Takes a write lease, which succeeds only if `fd` is the file's one open description.
/// Until `fd` is closed, others who open the file wait.
pub(crate) fn take_lease(fd: impl AsFd) -> core::result::Result<(), Errno> {
    const F_SETSIG: i32 = 10;
    // SAFETY: both commands take a plain integer.
    unsafe {
        // Such an open signals the holder, and the default SIGIO would end it.
        fcntl(fd.as_fd(), F_SETSIG, libc::SIGURG as usize)?;
        fcntl(fd.as_fd(), libc::F_SETLEASE, libc::F_WRLCK as usize).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_another_host_has_removed_is_not_blamed_on_locks() {
        assert_eq!(Err::<(), _>(explain(Errno::STALE)).tolerate(Errno::STALE), Ok(None));
        assert!(explain(Errno::NOLCK).needs_message());
    }
}
