//! Buffering the writes of one descriptor.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Access, AtFlags, CWD, IFlags, OFlags, SeekFrom, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::process::Resource;
use rustix_futex_sync::Mutex;

use super::board::Board;
use super::lane::{Lane, Pattern, Place};
use super::laps::is_poor;
use super::outlet::{LARGE_RUN, Reopened};
use crate::format::board::{NO_POSITION, Slot, fill};
use crate::rights::Want;
use crate::sys::{Stat, Taken, TryCell, below, is_on_tmpfs, monotonic_millis, proc_path, split, thread_hint};
use crate::{Error, Result};

/// Larger writes gain less than their second copy costs.
pub const MAX_BUFFERED_WRITE: usize = 48 << 10;
/// Why a file that has been shunned stays plain.
pub const SHUNNED: &str = "it is mapped, locked, or used by the kernel";
const STRANGERS: &str = "the store has users that the hooks do not reach";
/// With less free space, files stay plain, so that each write meets a full disk itself.
const LEAST_FREE: u64 = 32 << 20;
/// A further ring needs this much more for each that is in use, so that they take only a small share of the disk.
const FREE_A_RING: u64 = 16 << 20;
/// A server is asked for its free space no more often than this. Its figures lag by more.
const ROOM_MILLIS: u64 = 250;
const MAX_LANES: usize = 4;
const NO_LANE: usize = usize::MAX;
/// How often a thread yields for a busy lane. Its holder may be under the signal handler that asks.
const PATIENCE: u32 = 64;
const MOST_DECLINES: u32 = 64;
/// Buffering does not pay if so many rings in a row are poor.
const POOR_RINGS: u32 = 2;
/// What beginning and ending cost, in writes.
const COST: usize = 64;
const COST_ON_NETWORK: usize = 16;

/// What has become of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Taking {
    Accepted,
    /// It is for the kernel, after [`Buffer::catch_up`].
    Declined,
    /// The same, and so are all later ones: the buffer is to be closed.
    Ended,
    /// The host lacks the right to buffer it.
    Forbidden,
}

pub struct Buffer {
    board: Arc<Board>,
    stat: Stat,
    path: Vec<u8>,
    /// The descriptor has `O_APPEND`.
    pub appends: bool,
    /// Threads that write at once get one each. The first also keeps the position.
    lanes: [TryCell<Option<Lane>>; MAX_LANES],
    numbers: [AtomicUsize; MAX_LANES],
    count: AtomicUsize,
    ring_addresses: Mutex<Vec<Range<usize>>>,
    /// Held to move the position between the kernel and the first lane. True once the buffer is closed.
    is_closed: Mutex<bool>,
    has_appended: AtomicBool,
    has_filled_a_ring: AtomicBool,
    poor_rings: AtomicU32,
    /// The writes in a row that have found no lane free.
    declines: AtomicU32,
    company: AtomicU16,
    calls_saved: AtomicUsize,
    had_room_at: AtomicU64,
    pub reopened: Arc<Reopened>,
}

impl Buffer {
    /// Begins to buffer the writes through `base`, which is at `path`. An error says why the file stays plain;
    /// it is `EUSERS` if strangers are the reason.
    pub fn open(
        board: &Arc<Board>,
        (base, reopened): (BorrowedFd<'_>, Arc<Reopened>),
        stat: &Stat,
        path: &[u8],
        pattern: Pattern,
    ) -> Result<Self> {
        let (flags, plain) = (rustix::fs::fcntl_getfl(base)?, |why: &str| Error::explained(Errno::NOTSUP, why));
        let path = below(&board.root, path).filter(|_| stat.device == board.device);
        let path = path.ok_or_else(|| plain("it is on another file system"))?;
        why_unfit(base, stat, path, flags).map_or(Ok(()), |why| Err(plain(why)))?;
        if (LARGE_RUN as u64..pattern.stride).contains(&pattern.len) && !board.is_on_network && is_on_tmpfs(base) {
            return Err(plain("tmpfs takes strides this large sooner by itself"));
        }
        let check = || match () {
            _ if board.is_shunned(stat.identity) => Err(plain(SHUNNED)),
            _ if board.presence.has_strangers(&board.root)? => Err(Error::explained(Errno::USERS, STRANGERS)),
            _ => Ok(()),
        };
        board.presence.check_place(&board.root)?;
        check().and_then(|()| board.presence.begin_buffering())?;
        let buffer = Self {
            board: board.clone(),
            stat: *stat,
            path: path.into(),
            appends: flags.contains(OFlags::APPEND),
            lanes: Default::default(),
            numbers: [NO_LANE; MAX_LANES].map(AtomicUsize::new),
            count: 1.into(),
            ring_addresses: Mutex::default(),
            is_closed: Mutex::default(),
            has_appended: false.into(),
            has_filled_a_ring: false.into(),
            poor_rings: 0.into(),
            declines: 0.into(),
            company: 1.into(),
            calls_saved: 0.into(),
            had_room_at: 0.into(),
            reopened,
        };
        buffer.join(0, &mut buffer.lanes[0].take().expect("nobody else has the buffer"), base, pattern)?;
        // Each side marks first and looks second, so at least one of them sees the other.
        check().inspect_err(|_| drop(buffer.close(base))).map(|()| buffer)
    }

    fn join(&self, index: usize, place: &mut Option<Lane>, base: BorrowedFd<'_>, pattern: Pattern) -> Result<()> {
        if !has_room(base, self.board.lanes_in_use() as u64 * FREE_A_RING) {
            return Err(Error::explained(Errno::NOTSUP, "the disk is nearly full"));
        }
        let lane = place.insert(Lane::join(&self.board, base, &self.stat, &self.path, pattern)?);
        self.numbers[index].store(lane.owned.lane, SeqCst);
        self.ring_addresses.lock().push(lane.owned.ring.addresses());
        Ok(())
    }

    pub fn inode(&self) -> u64 {
        self.stat.identity.inode
    }

    pub fn has_paid(&self) -> bool {
        self.has_filled_a_ring.load(Relaxed) && self.poor_rings.load(Relaxed) == 0
    }

    /// Whether it has saved too few calls to make up for its beginning and its end.
    pub fn was_wasted(&self) -> bool {
        self.calls_saved.load(Relaxed) < if self.board.is_on_network { COST_ON_NETWORK } else { COST }
    }

    /// Whether its rings landed no faster than their writes would have.
    pub fn has_not_paid(&self) -> bool {
        self.poor_rings.load(Relaxed) >= POOR_RINGS
    }

    /// How many lanes the file had when a ring was last full, that ring's included.
    pub fn company(&self) -> u16 {
        self.company.load(Relaxed)
    }

    #[inline(always)]
    fn take(&self, place: Place) -> Option<(usize, Taken<'_, Option<Lane>>)> {
        match self.count.load(Relaxed) {
            count @ 2.. if place != Place::Position => {
                let first = thread_hint() % count;
                (first..count).chain(0..first).find_map(|index| Some((index, self.lanes[index].take()?)))
            }
            _ => Some((0, self.lanes[0].take()?)),
        }
    }

    /// Whoever takes a right back closes the lanes afterwards.
    #[inline(always)]
    fn lacks_right(&self, lane: &Lane, place: Place, len: usize) -> bool {
        self.board.rights.as_ref().is_some_and(|rights| {
            lane.need(place, len)
                .is_none_or(|need| !rights.holds(self.inode(), Want { to_buffer: true, ..Want::only(need) }))
        })
    }

    #[inline(always)]
    fn accept(&self, lane: &mut Lane, place: Place, parts: &[&[u8]], len: usize) -> bool {
        let is_accepted = !self.lacks_right(lane, place, len)
            && lane.try_write(&self.board.slots[lane.owned.lane], place, parts, len);
        if is_accepted && place == Place::End {
            self.has_appended.store(true, Relaxed);
        }
        is_accepted
    }

    /// Accepts all `len` bytes of `parts` without a system call, a lock or an allocation, or returns false.
    #[inline(always)]
    pub fn try_write(&self, place: Place, parts: &[&[u8]], len: usize) -> bool {
        debug_assert!((1..=MAX_BUFFERED_WRITE).contains(&len));
        let Some((_, mut lane)) = self.take(place) else { return false };
        let Some(lane) = &mut *lane else { return false };
        !lane.ends_lap_with(place, len) && self.accept(lane, place, parts, len)
    }

    /// The same by any means. The buffer takes the position over from the kernel only if it `may_keep_position`:
    /// no other descriptor has it, and no call that uses it has been under way since it first asked.
    pub fn write(
        &self,
        base: BorrowedFd<'_>,
        place: Place,
        parts: &[&[u8]],
        mut may_keep_position: impl FnMut() -> bool,
    ) -> Result<Taking> {
        let take = |_| {
            self.take(place).or_else(|| {
                let add = |count| (count < MAX_LANES && place != Place::Position).then_some(count + 1);
                if self.count.fetch_update(AcqRel, Acquire, add).is_err() {
                    rustix::thread::sched_yield();
                }
                None
            })
        };
        let Some((index, mut lane)) = (0..PATIENCE).find_map(take) else {
            // A `longjmp` from a signal handler has left the lane taken for good.
            let is_lost = self.declines.fetch_add(1, Relaxed) >= MOST_DECLINES;
            return Ok(if is_lost { Taking::Ended } else { Taking::Declined });
        };
        self.declines.store(0, Relaxed);
        if lane.is_none() {
            let is_closed = self.is_closed.lock();
            if *is_closed || self.has_ended() || self.join(index, &mut lane, base, Pattern::default()).is_err() {
                self.count.fetch_min(index, AcqRel);
                return Ok(Taking::Declined);
            }
        }
        let (lane, len) = (lane.as_mut().expect("it has joined"), parts.iter().map(|part| part.len()).sum());
        let slot = &self.board.slots[lane.owned.lane];
        for is_last_try in [false, true] {
            lane.look(slot);
            if lane.is_closed() {
                return Ok(Taking::Ended);
            }
            if place == Place::Position && lane.position().is_none() {
                let _moving = self.is_closed.lock();
                if !may_keep_position() || !lane.set_position(slot, rustix::fs::tell(base)?) {
                    return Ok(Taking::Declined);
                }
                if !may_keep_position() {
                    slot.word.fetch_or(u128::from(NO_POSITION) << 64, SeqCst);
                    return Ok(Taking::Declined);
                }
            }
            if !self.board.is_shared
                && lane.is_at_header(place)
                && lane.write_header(&self.board, self.inode(), &self.board.outlet(base, &self.reopened)?, place, parts)
            {
                return Ok(Taking::Accepted);
            }
            lane.find_order(&self.board, self.inode(), place, len)?;
            let ends_lap = lane.ends_lap_with(place, len);
            if self.accept(lane, place, parts, len) {
                // A next write may never come, while the others wait. After a failure, the next call tells the cause.
                let _ = ends_lap.then(|| self.end_lap(lane, base));
                return Ok(Taking::Accepted);
            }
            if self.lacks_right(lane, place, len) {
                return Ok(Taking::Forbidden);
            }
            if !is_last_try && !lane.is_empty() && !self.land_ring(lane, base)? {
                return Ok(Taking::Ended);
            }
        }
        Ok(Taking::Declined)
    }

    fn end_lap(&self, lane: &mut Lane, base: BorrowedFd<'_>) -> Result<()> {
        if !self.land_ring(lane, base)? {
            self.board.close_lane(lane.owned.lane);
            lane.look(&self.board.slots[lane.owned.lane]);
        }
        Ok(())
    }

    /// Between hosts, before a write that leaves the writers with whom the last ones are to land.
    pub fn leave_partners(&self, base: BorrowedFd<'_>) -> Result<()> {
        self.for_lanes_in_use(|lane| self.end_lap(lane, base))
    }

    fn for_lanes_in_use(&self, mut work: impl FnMut(&mut Lane) -> Result<()>) -> Result<()> {
        let mut lanes = self.lanes.iter().filter_map(TryCell::take);
        lanes.try_for_each(|mut lane| lane.iter_mut().filter(|lane| !lane.is_empty()).try_for_each(&mut work))
    }

    /// Returns whether buffering is to go on.
    fn land_ring(&self, lane: &mut Lane, base: BorrowedFd<'_>) -> Result<bool> {
        self.company.store(self.board.lane_count(self.inode()).max(1) as u16, Relaxed);
        let (writes, calls) = self.land_lane(lane, base, false)?;
        self.has_filled_a_ring.store(true, Relaxed);
        self.poor_rings.store(if is_poor(writes, calls) { self.poor_rings.load(Relaxed) + 1 } else { 0 }, Relaxed);
        Ok(!self.has_not_paid() && self.has_room_still(base))
    }

    fn has_room_still(&self, base: BorrowedFd<'_>) -> bool {
        let is_known = self.board.is_on_network && monotonic_millis() < self.had_room_at.load(Relaxed) + ROOM_MILLIS;
        is_known || has_room(base, 0).then(|| self.had_room_at.store(monotonic_millis(), Relaxed)).is_some()
    }

    fn land_lane(&self, lane: &mut Lane, base: BorrowedFd<'_>, is_final: bool) -> Result<(usize, usize)> {
        let (outlet, slot) =
            (self.board.outlet(base, &self.reopened)?.patient(lane.is_in_step()), &self.board.slots[lane.owned.lane]);
        // What others have landed of this lap has saved calls only if it had no gaps.
        if self.appends || slot.stride.load(Relaxed) <= slot.len.load(Relaxed) {
            self.calls_saved.fetch_add(slot.pending().start, Relaxed);
        }
        self.board
            .by_leave(|| {
                // This keeps the host's turn at the file.
                let rights = self.board.rights.as_ref().filter(|_| self.appends);
                let _under_way = rights.map(|rights| rights.hold_calls(self.inode(), false));
                rights.inspect(|rights| rights.count_use(self.inode()));
                lane.land(&self.board, self.inode(), &outlet, is_final)
            })
            .inspect(|(writes, calls)| _ = self.calls_saved.fetch_add(writes.saturating_sub(*calls), Relaxed))
    }

    /// Lands this descriptor's own writes. Between hosts, that gives other writers the time to fill their gaps.
    pub fn land_own(&self, base: BorrowedFd<'_>) -> Result<()> {
        self.for_lanes_in_use(|lane| self.land_lane(lane, base, true).map(drop))
    }

    /// Whether a write leaves its stride for one that other writers have had, as at the next array of an HDF5 file.
    pub fn shifts_stride(&self, offset: u64, len: usize) -> bool {
        let shifts = |lane: &Lane| lane.shifts_stride(&self.board.slots[lane.owned.lane], offset, len as u64);
        self.lanes[0].take().is_some_and(|lane| lane.as_ref().is_some_and(shifts))
    }

    /// The position, if the buffer has it.
    pub fn position(&self) -> Option<u64> {
        self.slots()
            .next()
            .map(|first| (first.word.load(SeqCst) >> 64) as u64)
            .filter(|&position| position != NO_POSITION)
    }

    /// `SEEK_SET` and `SEEK_CUR` without a system call, a lock or an allocation, if the buffer has the position.
    #[inline]
    pub fn try_seek(&self, to: SeekFrom) -> Option<u64> {
        let mut lane = self.lanes[0].take()?;
        let lane = lane.as_mut()?;
        let offset = match (lane.position()?, to) {
            (_, SeekFrom::Start(offset)) => offset,
            (now, SeekFrom::Current(step)) => now.checked_add_signed(step)?,
            _ => return None,
        };
        lane.set_position(&self.board.slots[lane.owned.lane], offset).then_some(offset)
    }

    fn numbers(&self) -> impl Iterator<Item = usize> {
        self.numbers.iter().map(|number| number.load(SeqCst)).filter(|&lane| lane != NO_LANE)
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.numbers().map(|lane| &self.board.slots[lane])
    }

    /// Whether [`catch_up`](Self::catch_up) has nothing to do. This makes no system call.
    pub fn is_caught_up(&self) -> bool {
        self.position().is_none() && !self.has_appended.load(Acquire) && !self.board.has_pending(self.inode())
    }

    /// Where the last append that has landed ends, or 0.
    pub fn append_end(&self) -> u64 {
        self.slots().map(|slot| slot.append_end.load(Acquire)).max().unwrap_or(0)
    }

    /// The addresses of its rings, which a forked child does not get.
    pub fn ring_addresses(&self) -> Vec<Range<usize>> {
        self.ring_addresses.lock().clone()
    }

    /// Whether the file has been made plain.
    pub fn has_ended(&self) -> bool {
        self.slots().next().is_none_or(|first| first.fill() & fill::CLOSED != 0)
    }

    /// Before the kernel gets a call through `base`: lands all of the file's writes, and gives it the position.
    pub fn catch_up(&self, base: BorrowedFd<'_>) -> Result<()> {
        let has_appended = self.has_appended.swap(false, AcqRel);
        let (board, inode) = (&self.board, self.inode());
        let landed = board.by_leave(|| {
            let landing = board.has_pending(inode).then(|| board.landing(inode, true)).transpose()?.flatten();
            landing.map_or(Ok(()), |landing| landing.on_demand(&board.outlet(base, &self.reopened)?, false))
        });
        self.has_appended.fetch_or(has_appended && landed.is_err(), Release);
        let _moving = self.is_closed.lock();
        self.give_position_back(base, has_appended).and(landed)
    }

    fn give_position_back(&self, base: BorrowedFd<'_>, has_appended: bool) -> Result<()> {
        let kept =
            self.slots().next().map(|first| (first.word.fetch_or(u128::from(NO_POSITION) << 64, SeqCst) >> 64) as u64);
        let appended = Some(self.append_end()).filter(|&end| has_appended && end > 0);
        let position = kept.filter(|&position| position != NO_POSITION).or(appended);
        Ok(position.map_or(Ok(()), |position| rustix::fs::seek(base, SeekFrom::Start(position)).map(drop))?)
    }

    /// Lands the descriptor's writes, and leaves it to the kernel. What cannot land stays pending, for others to land.
    pub fn close(&self, base: BorrowedFd<'_>) -> Result<()> {
        let (board, inode, mut is_closed) = (&self.board, self.inode(), self.is_closed.lock());
        *is_closed = true;
        self.numbers().for_each(|lane| board.close_lane(lane));
        let is_pending = || {
            self.numbers()
                .any(|lane| board.files[lane].load(SeqCst) == inode && !board.slots[lane].pending().is_empty())
        };
        let land = || {
            self.land_own(base)?;
            // A thread may have been interrupted with a lane in its hands.
            let landing = is_pending().then(|| board.landing(inode, true)).transpose()?.flatten();
            landing.map(|landing| landing.land(&board.outlet(base, &self.reopened)?)).transpose()?;
            // A lander has the file open for writing during its turn, and so would make an exec of it fail.
            let (_turn, members) = (board.shared_turn(inode)?, board.members(inode)?);
            board.remove_lanes(inode, &self.numbers().collect::<Vec<_>>(), &members);
            Ok(())
        };
        let landed = board.by_leave(land);
        self.give_position_back(base, self.has_appended.swap(false, AcqRel)).and(landed)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.numbers().for_each(|lane| self.board.close_lane(lane));
        self.lanes.iter().filter_map(|lane| lane.take()?.take()).for_each(|lane| self.board.give_back(lane.owned));
        if !has_room(self.board.locks.as_fd(), 0) {
            self.board.drop_spare_rings();
        }
    }
}

fn has_room(file: BorrowedFd<'_>, extra: u64) -> bool {
    // A tmpfs without a limit has no blocks.
    rustix::fs::fstatvfs(file)
        .is_ok_and(|volume| volume.f_blocks == 0 || volume.f_bavail * volume.f_frsize >= LEAST_FREE + extra)
}

fn why_unfit(base: BorrowedFd<'_>, stat: &Stat, path: &[u8], flags: OFlags) -> Option<&'static str> {
    let is_synchronous = || {
        rustix::fs::fstatvfs(base).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::SYNCHRONOUS))
            || rustix::fs::ioctl_getflags(base).is_ok_and(|flags| flags.contains(IFlags::SYNC))
    };
    let may_reopen =
        || rustix::fs::accessat(CWD, proc_path(base).as_str(), Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS);
    Some(match () {
        _ if !flags.intersects(OFlags::WRONLY | OFlags::RDWR) || !stat.is_regular() => "it is not open for writing",
        _ if flags.bits() & (libc::O_DSYNC | libc::O_DIRECT) as u32 != 0 || is_synchronous() => {
            "each write must reach the disk"
        }
        _ if stat.links == 0 => "it has no name",
        _ if split(path).1.split(|&byte| byte == b'.').skip(1).any(|part| part == b"so") => {
            "it is a library, which the loader reads before there are hooks"
        }
        _ if stat.mode & (libc::S_ISUID | libc::S_ISGID) != 0 => "it has set-id bits",
        _ if stat.is_append_only || may_reopen().is_err() => "no other process could write it",
        _ if rustix::process::getrlimit(Resource::Fsize).current.is_some() => "the size of files is limited",
        _ => return None,
    })
}
