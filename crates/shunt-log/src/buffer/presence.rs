//! Who is at work in a store. Buffering is right only among processes that share a board, so it stops
//! while anyone else is there: another user's job, a job that takes the store for one host's, a mount, a program without hooks, or
//! a job on a store inside or around this one.
//!
//! Each holds a lock on the one file that all can open, `.shunt/format`. A directory around a store may become one
//! too, so until then the lock is on the directory.

use alloc::vec::Vec;
use core::mem::offset_of;

use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::glance::board_in;
use crate::Result;
use crate::format::board::{Words, lock, state};
use crate::layout::HIDDEN_NAME;
use crate::sys::{Fd, LockMode, Stat, ancestors, read_full, sleep_millis};

/// Held by each process that has buffered a file.
const BUFFERING: u64 = 0;
const STRANGERS: u64 = 2;
/// Held by the jobs of stores further in, and by those whose own store was here.
const INNER: u64 = 3;
/// In hundredths of a second: time for a keeper's next visit, and for its work.
const LONGEST_WAIT: u64 = 60;

pub(super) struct Presence {
    format: Fd,
    /// The byte that stands for this process's board.
    own: u64,
    is_on_network: bool,
}

fn format_path(root: &[u8]) -> Vec<u8> {
    [root, b"/", HIDDEN_NAME.as_bytes(), b"/format"].concat()
}

fn open(path: &[u8]) -> Result<Fd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    Ok(Fd::new(rustix::fs::open(path, flags, Mode::empty())?))
}

fn open_format(root: &[u8]) -> Result<Fd> {
    open(&format_path(root))
}

/// Nothing begins to be buffered in the stores around `root` while the descriptors are open.
/// On a network a directory's lock would reach no other host, so those that are made later are left out.
/// `on_store` hears of each that there is.
pub fn enter_stores_around(root: &[u8], is_on_network: bool, on_store: impl Fn(&[u8])) -> Vec<OwnedFd> {
    let wait = |outer| wait_for_buffers(outer).map(|()| on_store(outer));
    let enter = |outer| enter_ahead(outer, is_on_network).inspect(|_| drop(wait(outer)));
    ancestors(root).skip(1).filter_map(enter).collect()
}

/// The same for the store at `root`, or for one that is made there later.
pub fn enter_ahead(root: &[u8], is_on_network: bool) -> Option<OwnedFd> {
    let lock = open_format(root).ok().or_else(|| (!is_on_network).then(|| open(root).ok())?)?;
    lock.try_lock(INNER, LockMode::Shared).ok().map(|_| lock.into_owned())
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

/// The board in `dir`, if any file is buffered on it. This needs no right to write there.
fn busy_board(dir: &[u8]) -> Option<Fd> {
    let (board, mut word) = (open(&board_in(dir)).ok()?, [0; 8]);
    read_full(&board, &mut word, offset_of!(Words, state) as u64).ok()?;
    Some(board).filter(|_| u64::from_ne_bytes(word) & state::BUSY != 0)
}

/// The same as [`wait_for_buffers`] for the one board in `dir`.
pub fn wait_until_plain(dir: &[u8]) {
    (0..LONGEST_WAIT).take_while(|_| busy_board(dir).is_some()).for_each(|_| sleep_millis(10));
}

/// Whether the jobs of the board in `dir` were killed while they buffered files.
pub fn has_unfinished_files(dir: &[u8]) -> bool {
    busy_board(dir).is_some_and(|board| board.is_locked(lock::RUNS) == Ok(false))
}

impl Presence {
    pub fn open(root: &[u8], board_inode: u64, is_on_network: bool) -> Result<Self> {
        Ok(Self { format: open_format(root)?.keep(), own: STRANGERS + 2 + (board_inode << 3 >> 2), is_on_network })
    }

    /// New processes find the board by the store's path, so with another store there it is `ENOENT` too.
    pub fn check_place(&self, root: &[u8]) -> Result<()> {
        let (found, own) = (Stat::at(CWD, format_path(root).as_slice(), AtFlags::empty())?, Stat::of(&self.format)?);
        if found.is_same_file(&own) { Ok(()) } else { Err(Errno::NOENT.into()) }
    }

    /// Gives the keepers of other boards the time to make their files plain.
    pub fn enter(&self, root: &[u8]) -> Result<()> {
        self.format.try_lock(self.own, LockMode::Shared)?;
        let has_company = self.format.is_any_locked_but(STRANGERS, self.own)?;
        if has_company && self.format.is_locked(INNER)? || self.is_made_around_a_job(root) {
            // Nothing here shows whether they buffer.
            sleep_millis(10 * LONGEST_WAIT);
        } else if has_company {
            wait_for_buffers(root)?;
        }
        Ok(())
    }

    fn is_made_around_a_job(&self, root: &[u8]) -> bool {
        !self.is_on_network && open(root).and_then(|directory| directory.is_locked(INNER)) == Ok(true)
    }

    pub fn begin_buffering(&self) -> Result<()> {
        self.format.try_lock(BUFFERING, LockMode::Shared).map(drop)
    }

    pub fn has_strangers(&self, root: &[u8]) -> Result<bool> {
        let has_job = |outer| open_format(outer).and_then(|it| it.is_any_locked_but(STRANGERS, INNER)) == Ok(true);
        Ok(self.format.is_any_locked_but(STRANGERS, self.own)?
            || self.is_made_around_a_job(root)
            || ancestors(root).skip(1).any(has_job))
    }
}
