//! Who is at work in a store. Buffering is right only among processes that share a board, so it stops
//! while anyone else is there: another user's job, a job that takes the store for one host's, a mount, or a program without hooks.
//!
//! Each holds a lock on the one file that all can open, `.shunt/format`.

use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::Result;
use crate::layout::HIDDEN_NAME;
use crate::sys::{Fd, LockMode, Stat, sleep_millis};

/// Held by each process that has buffered a file.
const BUFFERING: u64 = 0;
const STRANGERS: u64 = 2;
/// In hundredths of a second: time for a keeper's next visit, and for its work.
const LONGEST_WAIT: u32 = 60;

pub(super) struct Presence {
    format: Fd,
    /// The byte that stands for this process's board.
    own: u64,
}

fn format_path(root: &[u8]) -> Vec<u8> {
    [root, b"/", HIDDEN_NAME.as_bytes(), b"/format"].concat()
}

fn open_format(root: &[u8]) -> Result<Fd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    Ok(Fd::new(rustix::fs::open(format_path(root).as_slice(), flags, Mode::empty())?))
}

/// Nothing begins to be buffered in the store at `root` while the descriptor is open.
pub fn enter_as_stranger(root: &[u8]) -> Result<OwnedFd> {
    let format = open_format(root)?;
    format.try_lock(STRANGERS, LockMode::Shared).map(|_| format.into_owned())
}

/// After entering: gives the keepers of other boards the time to make their files plain.
pub fn wait_for_buffers(root: &[u8]) -> Result<()> {
    let format = open_format(root)?;
    (0..LONGEST_WAIT).take_while(|_| format.is_locked(BUFFERING) == Ok(true)).for_each(|_| sleep_millis(10));
    Ok(())
}

impl Presence {
    pub fn open(root: &[u8], board_inode: u64) -> Result<Self> {
        Ok(Self { format: open_format(root)?.keep(), own: STRANGERS + 2 + (board_inode << 3 >> 2) })
    }

    /// New processes find the board by the store's path, so with another store there it is `ENOENT` too.
    pub fn check_place(&self, root: &[u8]) -> Result<()> {
        let (found, own) = (Stat::at(CWD, format_path(root).as_slice(), AtFlags::empty())?, Stat::of(&self.format)?);
        if found.is_same_file(&own) { Ok(()) } else { Err(Errno::NOENT.into()) }
    }

    pub fn enter(&self) -> Result<()> {
        self.format.try_lock(self.own, LockMode::Shared).map(drop)
    }

    pub fn begin_buffering(&self) -> Result<()> {
        self.format.try_lock(BUFFERING, LockMode::Shared).map(drop)
    }

    pub fn has_strangers(&self) -> Result<bool> {
        self.format.is_any_locked_but(STRANGERS, self.own)
    }
}
