//! Beginning and ending the buffering of a descriptor, and landing what any process has pending.
//! All of this is for sections, but for the first three functions.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicBool, AtomicI32};

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags};
use rustix_futex_sync::Mutex;
use shunt_log::buffer::{Board, Buffer, Glance, Pattern, enter_as_stranger, wait_for_buffers};
use shunt_log::rights::Watch;
use shunt_log::{Error, Result, Stat, path_of};

use super::descriptors::{self, Kind};
use super::job::job;
use super::minder::Connection;
use super::per_process::PerProcess;
use super::state::{Process, explain, hold};
use super::usage::Usage;
use super::{calm, minder, private, reopened, spare, tally, usage};
use crate::library::runtime::call::{Name, borrow};
use crate::library::runtime::thread;
use crate::protocol::config::StoreConfig;
use crate::protocol::{Message, SHARED_POSITION};

const HELPED_LANDINGS: usize = 1000;

/// Held to give a descriptor a buffer, or to take it away. It exists once the process has had one.
static CHANGING: PerProcess<Mutex<()>> = PerProcess::new();
static IS_STRANGER: PerProcess<AtomicBool> = PerProcess::new();
/// No descriptor from this number on has had a buffer for appends.
static APPENDERS_END: AtomicI32 = AtomicI32::new(0);

/// The boards on which any file is buffered now.
#[inline(always)]
pub fn busy_boards() -> impl Iterator<Item = &'static (usize, Glance)> {
    job().boards.iter().filter(|(_, board)| board.is_busy())
}

#[inline]
pub fn may_have_buffers() -> bool {
    CHANGING.get().is_some() && !thread::is_vfork_child()
}

/// The inodes to which buffered descriptors other than `fd` append.
#[inline]
pub fn appended_by_others(fd: i32) -> impl Iterator<Item = u64> {
    let appended = |other| descriptors::use_buffered(other).filter(|it| it.appends).map(|it| it.inode());
    (0..APPENDERS_END.load(Acquire)).filter(move |&other| other != fd).filter_map(appended)
}

impl Process {
    /// Gives `fd` a buffer if it can have one. `why` is for `--stats`.
    pub fn begin_buffering(&self, fd: i32, usage: &Usage, pattern: Pattern, uses_position: bool, why: &str) {
        let (base, _changing) = (borrow(fd), CHANGING.get_or_default().lock());
        let Ok((stat, path)) = Stat::of(base).and_then(|stat| Ok((stat, path_of(base)?))) else {
            return usage.refuse();
        };
        let stores = job().config.stores.iter().enumerate().filter(|(_, store)| store.wants(&path));
        let Some((index, store)) = stores.max_by_key(|(_, store)| store.path.len()) else {
            return usage.refuse_for_good();
        };
        let open = || {
            let plain = |why: &str| Error::Explained(Errno::NOTSUP, why.into());
            let board = store.board.as_ref().filter(|_| !job().is_without_keeper.load(Acquire));
            board.ok_or_else(|| plain("no file is buffered in its store: `shunt doctor` says why"))?;
            let only_appends = rustix::fs::fcntl_getfl(base)?.contains(OFlags::APPEND | OFlags::WRONLY);
            if uses_position && !only_appends && !usage.has_own_position() {
                return Err(plain(SHARED_POSITION));
            }
            let board = self.board(index)?;
            let overwrites = stat.blocks * 512 >= stat.size && pattern.offset + 4 * pattern.stride < stat.size;
            let is_on_network = store.hosts.as_ref().is_some_and(|hosts| hosts.is_on_network);
            let is_urged = store.is_eager || is_on_network || board.has(stat.identity.inode);
            if pattern.len > usage::LARGEST_IN_A_ROW as u64 && overwrites && !is_urged {
                return Err(plain("it is overwritten in large writes"));
            }
            let reopened = reopened::take(fd).filter(|kept| kept.is_on(&stat)).unwrap_or_default();
            let open = || Buffer::open(&board, (base, reopened.clone()), &stat, &path, pattern);
            // The minder may not have seen yet that a stranger has ended.
            let open_later =
                |error: Error| if error.errno() == Errno::USERS && minder::catch_up() { open() } else { Err(error) };
            open().or_else(open_later).inspect_err(|_| reopened::keep(fd, &reopened))
        };
        match (descriptors::kind(fd) == Kind::Plain).then(open) {
            Some(Ok(buffer)) => {
                APPENDERS_END.fetch_max(if buffer.appends { fd + 1 } else { 0 }, AcqRel);
                descriptors::set(fd, Arc::new(buffer));
                minder::note_buffered(base, why);
            }
            Some(Err(error)) => {
                usage.refuse();
                let is_gone = error == Errno::NOENT.into();
                minder::note_plain(
                    base,
                    &if is_gone { "its store has been moved or removed".into() } else { format!("{error}") },
                );
            }
            None => {}
        }
    }

    /// Lands the pending writes of the file that `name` leads to. If it `ends`, the file is plain afterwards.
    pub fn land(&self, name: Name<'_>, ends: bool) -> Result<()> {
        let held = (!name.path.is_empty()).then(|| hold(name)).transpose();
        let held = match held {
            Err(errno) if errno != Errno::MFILE => return Ok(()),
            held => held?,
        };
        let base = held.as_ref().map_or(name.dir, AsFd::as_fd);
        let stat = Stat::of(base)?;
        let mut boards =
            busy_boards().filter(|(_, board)| board.device == stat.device && board.has(stat.identity.inode));
        let land = |(index, glance): &(usize, Glance)| match self.board_if_there(*index)? {
            Some(board) => board.land(base, ends),
            None if glance.have_others_land(stat.identity.inode) => Ok(()),
            None => Err(Error::Explained(Errno::IO, "nobody lands its pending writes, and .shunt has gone".into())),
        };
        boards.try_for_each(|board| tally::time_landing(base, || land(board)))
    }

    /// The same for every buffered file in the job's stores.
    pub fn land_everything(&self, ends: bool) -> Result<()> {
        busy_boards().try_for_each(|(index, glance)| match self.board_if_there(*index)? {
            Some(board) => board.land_all(ends),
            None => {
                glance.shun_all();
                Ok(())
            }
        })
    }

    /// `None` if `.shunt` went before this process had opened it. Only those that had can land what is still pending.
    fn board_if_there(&self, index: usize) -> Result<Option<Arc<Board>>> {
        self.board(index).map(Some).or_else(|error| if error.errno() == Errno::NOENT { Ok(None) } else { Err(error) })
    }

    /// Closes all that buffering keeps open, and returns whether there was anything. No other thread may be in a section.
    pub fn give_up_descriptors(&self) -> bool {
        close_all();
        reopened::close_all();
        self.close_boards()
    }

    /// Before calls that no hook will see: makes all files plain, for as long as the descriptors returned are open.
    /// A program that is started meanwhile inherits them.
    pub fn make_way_for_stranger(&self) -> Vec<OwnedFd> {
        let enter = |(index, store): (usize, &StoreConfig)| {
            let shun = || job().boards.iter().filter(|it| it.0 == index).for_each(|(_, board)| board.shun_all());
            let lock = store.board.as_ref().map(|_| enter_as_stranger(&store.path))?.inspect_err(|_| shun()).ok()?;
            let lock = private::duplicate_high(lock.as_fd()).unwrap_or(lock);
            // The program may close what it has not opened.
            let _ = Connection::open().and_then(|minder| minder.send(Message::Hold, &[], &[lock.as_fd()]));
            rustix::io::fcntl_setfd(&lock, FdFlags::empty()).ok().map(|()| lock)
        };
        close_all();
        let locks = job().config.stores.iter().enumerate().filter_map(enter).collect();
        if let Err(error) = self.land_everything(true)
            && error != Errno::NOENT.into()
        {
            minder::tell(Message::Warning, format_args!("some writes cannot land: {error}"));
        }
        for store in job().shared.iter().filter(|store| !store.rights.are_all_free(Watch::Pending)) {
            let _ = wait_for_buffers(&job().config.stores[store.index].path);
        }
        locks
    }

    /// The same for the rest of this process's life, and that of the programs that it starts.
    pub fn become_stranger(&self) {
        calm::end();
        if thread::is_vfork_child() || !IS_STRANGER.get_or_default().swap(true, AcqRel) {
            self.make_way_for_stranger().into_iter().for_each(|lock| _ = lock.into_raw_fd());
        }
    }
}

/// Before an exec: the next program would see nothing of what is pending on a board that it cannot find.
pub fn end_on_lost_boards() {
    let is_lost = |(index, glance): &&(usize, Glance)| {
        !job().config.stores[*index].board.as_deref().is_some_and(|dir| glance.is_in(dir))
    };
    for (_, glance) in busy_boards().filter(is_lost) {
        close_all();
        glance.shun_all();
    }
}

/// Runs `work`, which lands the writes of a buffer, with the help of a child if no descriptor is free.
fn with_landing(fd: i32, work: impl Fn() -> Result<()>) -> core::result::Result<(), Errno> {
    let name = Name::of(borrow(fd));
    let mut done = tally::time_landing(borrow(fd), &work);
    // Other threads may write more before the work has its turn again.
    for _ in 0..HELPED_LANDINGS {
        let Err(Error::Os(Errno::MFILE)) = done else { break };
        done = spare::in_child(&[name], |child| child.land(name, false)).map(|()| work())?;
    }
    done.map_err(|error| explain(name, &error))
}

/// Before the kernel gets a call on a buffered descriptor.
pub fn catch_up(fd: i32) -> core::result::Result<(), Errno> {
    let Some(buffer) = descriptors::use_buffered(fd).map(|buffer| buffer.share()) else { return Ok(()) };
    let caught_up = with_landing(fd, || buffer.catch_up(borrow(fd)));
    if buffer.has_ended() { close(fd).and(caught_up) } else { caught_up }
}

/// Runs `land` on the buffer of `fd`, if it has one.
pub fn land_by(fd: i32, land: fn(&Buffer, BorrowedFd<'_>) -> Result<()>) -> core::result::Result<(), Errno> {
    let buffer = descriptors::use_buffered(fd).map(|buffer| buffer.share());
    buffer.map_or(Ok(()), |buffer| with_landing(fd, || land(&buffer, borrow(fd))))
}

/// Lands what has been written through `fd`, and leaves the descriptor to the kernel.
pub fn close(fd: i32) -> core::result::Result<(), Errno> {
    let Some(_changing) = (descriptors::kind(fd) == Kind::Buffered).then(|| CHANGING.get_or_default().lock()) else {
        return Ok(());
    };
    let Some(buffer) = descriptors::use_buffered(fd).map(|buffer| buffer.share()) else { return Ok(()) };
    if buffer.appends && appended_by_others(fd).any(|inode| inode == buffer.inode()) {
        // Its failure comes again below.
        let _ = catch_up_with_appenders(fd, buffer.inode());
    }
    let closed = with_landing(fd, || buffer.close(borrow(fd)));
    reopened::keep(fd, &buffer.reopened);
    descriptors::take(fd);
    descriptors::mark(fd, Kind::Plain);
    usage::note_outcome(buffer.was_wasted());
    match usage::of(fd) {
        Some(usage) if closed.is_err() => usage.refuse(),
        Some(usage) if buffer.has_not_paid() => usage.refuse_among(buffer.company()),
        Some(usage) if buffer.has_paid() => usage.forget_refusals(),
        _ => {}
    }
    closed
}

fn all() -> impl Iterator<Item = (i32, Arc<Buffer>)> {
    let buffered = (0..descriptors::end()).filter(|&fd| may_have_buffers() && descriptors::kind(fd) == Kind::Buffered);
    buffered.filter_map(|fd| Some((fd, descriptors::use_buffered(fd)?.share())))
}

/// Before a call that uses the position of `fd`, which may be a duplicate of descriptors that append to `inode`.
pub fn catch_up_with_appenders(fd: i32, inode: u64) -> core::result::Result<(), Errno> {
    let mut appenders: Vec<_> = all().filter(|(_, buffer)| buffer.appends && buffer.inode() == inode).collect();
    with_landing(fd, || Process::current().land(Name::of(borrow(fd)), false))?;
    appenders.sort_by_key(|(_, buffer)| buffer.append_end());
    appenders.into_iter().try_for_each(|(each, buffer)| with_landing(each, || buffer.catch_up(borrow(each))))
}

/// Before other processes get this one's descriptors, or it ends. Returns the rings that a hook is still using.
pub fn close_all() -> Vec<Range<usize>> {
    let close = |(fd, buffer): (i32, Arc<Buffer>)| {
        if let Err(errno) = close(fd) {
            minder::warn_about(borrow(fd), format_args!("its last writes have not landed: {}", Error::Os(errno)));
        }
        if Arc::strong_count(&buffer) > 1 { buffer.ring_addresses() } else { Vec::new() }
    };
    all().flat_map(close).collect()
}
