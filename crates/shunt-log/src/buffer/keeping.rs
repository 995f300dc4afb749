//! The keeper's part in buffering: it makes the board, and lands what idle and dead writers left.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::LazyCell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use rustix::fd::AsFd;
use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::board::Board;
use super::glance::{BOARD, Glance};
use super::orphans::{Search, Since};
use super::outlet::{ABSENT, Reopened};
use crate::format::board::{MAGIC, Words, lock};
use crate::layout::{Area, BUFFERS, RING_PREFIX};
use crate::rights::Rights;
use crate::sys::{Dir, LockMode, Stat, Tolerate, read_full, warn};
use crate::{Error, Result};

/// A file that gets no write during so many visits is made plain.
const IDLE_VISITS: u32 = 4;
/// On a network a ring costs much more to land alone than with the other writers' next laps, so it is left longer.
const SLOWER_ON_NETWORK: u32 = 6;
const VISITS_A_SWEEP: u64 = 40;

pub struct Keeping {
    board: Arc<Board>,
    path: Vec<u8>,
    boot: u64,
    /// For each file, what the last visit saw.
    seen: BTreeMap<u64, Seen>,
    visits: u64,
}

#[derive(Default)]
struct Seen {
    lanes: Vec<SeenLane>,
    idle_visits: u32,
}

struct SeenLane {
    number: usize,
    fill: u64,
    /// The first of its pending records, and how many earlier visits found that one.
    first: Option<u64>,
    age: u32,
}

/// Makes the board in `dir`, unless it is there. Returns false for that of another store, of which this is a copy by hard links.
fn make_board(dir: &Dir) -> Result<bool> {
    let file = dir.open_or_create(BOARD)?;
    let (stat, mut home) = (Stat::of(&file)?, [0; 8]);
    if stat.size < size_of::<Words>() as u64 {
        file.allocate(0, size_of::<Words>() as u64)?;
    }
    if stat.links == 1 {
        return Ok(true);
    }
    read_full(&file, &mut home, offset_of!(Words, home) as u64)?;
    Ok(u64::from_ne_bytes(home) == Stat::of(dir)?.identity.inode)
}

fn board_name(host: Option<&str>) -> String {
    host.map_or(BUFFERS.into(), |host| alloc::format!("{BUFFERS}@{host}"))
}

fn own_host(area: &Area) -> Option<&str> {
    area.root.is_shared().then_some(&area.root.host_name)
}

impl Keeping {
    pub(crate) fn may_have(area: &Area, inode: u64) -> bool {
        let board = area.dir.child(&board_name(own_host(area))).and_then(|dir| Glance::within(&dir));
        board.map_or(true, |board| board.has(inode))
    }

    /// The board of one of the hosts that share the store, or else the store's only one.
    pub(crate) fn open(area: &Area, host: Option<&str>, rights: Option<Arc<Rights>>) -> Result<Self> {
        let path = area.path_of(&board_name(host));
        let board = Board::open(&path, rights, area.root.is_network)?;
        Ok(Self { board, path, boot: area.root.boot, seen: BTreeMap::new(), visits: 0 })
    }

    /// Joins the jobs of this host's board, which is made if need be. The first one completes the files that killed jobs left.
    pub(crate) fn join(area: &Area, search: Search<'_>) -> Result<Self> {
        let complete_if_deserted = |host| {
            let board = Self::open(area, host, None).ok().filter(|board| board.is_deserted() == Ok(true));
            board.inspect(|board| board.complete(search, false, &|_| Since::Unknown));
        };
        let host = own_host(area);
        // The killed job may have taken the store for one host's.
        if host.is_some() {
            complete_if_deserted(None);
        }
        let dir = area.dir.child_or_create(&board_name(host))?;
        if !make_board(&dir)? {
            let alone = dir.reopen()?;
            rustix::fs::flock(&alone, FlockOperation::LockExclusive)?;
            if !make_board(&dir)? {
                complete_if_deserted(host);
                dir.list()?
                    .iter()
                    .filter(|name| name.starts_with(RING_PREFIX))
                    .try_for_each(|name| dir.remove(name))?;
                dir.remove(BOARD).and_then(|()| make_board(&dir))?;
            }
        }
        let keeping = Self::open(area, host, area.root.rights.get().cloned())?;
        // Nobody can tell whether another user has logs.
        if host.is_none() && area.root.areas().map_or(true, |areas| areas.len() > 1) {
            keeping.board.expect_logs();
        }
        if keeping.is_deserted()? {
            keeping.complete(search, false, &|_| Since::Unknown);
            keeping.begin_anew()?;
        }
        keeping.board.locks.lock(lock::RUNS, LockMode::Shared).map(|()| keeping)
    }

    /// Whether no job has the board. Then none can join it while this lives.
    pub fn is_deserted(&self) -> Result<bool> {
        self.board.locks.try_lock(lock::RUNS, LockMode::Exclusive)
    }

    /// Whether the store has neither buffered nor logged files.
    pub fn is_calm(&self) -> bool {
        self.board.calm_state().is_some()
    }

    /// The inodes of the buffered files.
    pub fn inodes(&self) -> Vec<u64> {
        self.board.inodes()
    }

    /// Makes a file plain. It waits for whoever else is landing it.
    pub fn end(&self, inode: u64, search: Search<'_>) -> core::result::Result<(), String> {
        let land = || self.land(inode, true, true, search);
        match self.board.has(inode).then(land) {
            None | Some(Ok(()) | Err(ABSENT)) => Ok(()),
            Some(Err(error)) => Err(self.explain(inode, &error)),
        }
    }

    /// Those of the buffered files that nobody has changed since this board's last landing.
    pub fn files_as_left(&self, search: Search<'_>) -> Vec<u64> {
        let is_as_left = |inode: u64| {
            let landing = self.board.landing(inode, false).ok()??;
            let file = landing.entry.identity();
            let base = self.board.reach(file).or_else(|| search(file))?;
            let stat = Stat::fresh(&base).ok()?;
            Some(landing.is_as_left(&stat) || landing.is_as_a_landing_left_it(&base, &stat).ok()?)
        };
        self.inodes().into_iter().filter(|&inode| is_as_left(inode) == Some(true)).collect()
    }

    /// The board's directory, for [`Glance::open`](super::Glance::open) and [`Board::open`].
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// Before a job's first program starts.
    pub fn enter(&self) -> Result<()> {
        self.board.presence.enter(&self.board.root)
    }

    /// False once the store has been moved or removed.
    pub fn is_in_place(&self) -> bool {
        self.board.presence.check_place(&self.board.root).is_ok()
    }

    /// Lands what dead writers left, and also what living ones have if it `takes_all`. Where
    /// they could cover what has happened to their file `since`, they are set aside.
    pub fn complete(&self, search: Search<'_>, takes_all: bool, since: &dyn Fn(u64) -> Since) {
        let board = &self.board;
        let is_stale = board.boot.load(Acquire) != self.boot;
        let inodes = board.inodes();
        for &inode in &inodes {
            let recover = || {
                let Some(landing) = board.landing(inode, false)? else { return self.forget(inode) };
                if !takes_all && board.lanes_of(inode).any(|lane| board.is_owned(lane) != Ok(false)) {
                    return Ok(());
                }
                board.lanes_of(inode).for_each(|lane| board.close_lane(lane));
                if let lost @ 1.. = landing.drop_torn_writes() {
                    warn(format_args!(
                        "{}: {lost} writes that were never synced did not survive a crash",
                        landing.name()
                    ));
                }
                let file = landing.entry.identity();
                match board.has_pending(inode).then(|| board.reach(file).or_else(|| search(file))) {
                    None => landing.end_with(|| Ok(())),
                    Some(None) => match board.copy_of(inode) {
                        Some(copy) => landing.recover_copy(&copy, is_stale, since(inode)),
                        None => landing.set_aside("it has been removed or moved away"),
                    },
                    Some(Some(base)) => landing.recover(&base, is_stale, since(inode)),
                }
            };
            // A lander that has been stopped keeps its turn.
            if let Err(error) = recover().tolerate(Errno::AGAIN) {
                warn(format_args!("{}", self.explain(inode, &error)));
            }
        }
        if !inodes.is_empty() {
            let _ = board.sync();
        }
    }

    fn begin_anew(&self) -> Result<()> {
        let (board, home) = (&self.board, Stat::of(&self.board.dir)?.identity.inode);
        if board.home.load(Acquire) != home {
            board.home.store(home, Release);
        }
        if board.inodes().is_empty() {
            // Stores would make the page dirty for nothing.
            let words = board.shunned.iter().chain(board.entries.iter().map(|entry| &entry.inode));
            let is_alone = LazyCell::new(|| board.used().all(|lane| board.is_owned(lane) == Ok(false)));
            words.filter(|word| word.load(Acquire) != 0 && *is_alone).for_each(|word| word.store(0, SeqCst));
        }
        if board.boot.load(Acquire) != self.boot {
            board.magic.store(MAGIC, Release);
            board.boot.store(self.boot, Release);
        }
        if board.is_busy() {
            board.announce();
        }
        Ok(())
    }

    /// Removes lanes whose entry did not reach the disk.
    fn forget(&self, inode: u64) -> Result<()> {
        let (members, lanes) = (self.board.members(inode)?, self.board.lanes_of(inode).collect::<Vec<_>>());
        if self.board.entry(inode).is_none() {
            lanes.iter().for_each(|&lane| self.board.close_lane(lane));
            self.board.remove_lanes(inode, &lanes, &members);
        }
        Ok(())
    }

    fn explain(&self, inode: u64, error: &Error) -> String {
        let path = self.board.lanes_of(inode).find_map(|lane| self.board.path_of(lane).ok());
        let path = path.unwrap_or_else(|| alloc::format!("the file with inode {inode}").into_bytes());
        alloc::format!("{}: its last writes cannot land: {error}", String::from_utf8_lossy(&path).escape_debug())
    }

    /// Lands the writes that were pending at earlier visits too, or all if this `is_last`. Files that are idle
    /// become plain. Returns what failed.
    pub fn visit(&mut self, is_last: bool, search: Search<'_>) -> Vec<String> {
        let (board, mut before, mut failures) = (self.board.clone(), core::mem::take(&mut self.seen), Vec::new());
        let inodes = board.inodes();
        // A process that starts after the store has gone does not find the board.
        let has_strangers =
            !inodes.is_empty() && (board.presence.has_strangers(&board.root) != Ok(false) || !self.is_in_place());
        let patience = if board.is_on_network { SLOWER_ON_NETWORK } else { 1 };
        let looks_for_the_dead = self.visits.is_multiple_of(patience.into());
        let mut sweeps = is_last || (self.visits + 1).is_multiple_of(VISITS_A_SWEEP);
        for inode in inodes {
            let before = before.remove(&inode).unwrap_or_default();
            let look = |number: usize| {
                let (fill, pending) = (board.slots[number].fill(), board.slots[number].pending());
                let first = (!pending.is_empty()).then_some(fill >> 32 << 32 | pending.start as u64);
                let earlier = before.lanes.iter().find(|seen| (seen.number, seen.first) == (number, first));
                SeenLane { number, fill, first, age: earlier.map_or(0, |seen| seen.age.saturating_add(1)) }
            };
            let lanes: Vec<_> = board.lanes_of(inode).map(look).collect();
            let is_idle = lanes.iter().map(|lane| lane.fill).eq(before.lanes.iter().map(|lane| lane.fill));
            let idle_visits = if is_idle { before.idle_visits + 1 } else { 0 };
            let is_late = |lane: &SeenLane| lane.first.is_some() && (is_last || lane.age >= patience);
            let is_deserted = || lanes.iter().all(|lane| board.is_owned(lane.number) == Ok(false));
            let is_quiet = idle_visits >= IDLE_VISITS + patience - 1;
            let ends = has_strangers || is_quiet || (is_idle || is_last) && is_deserted();
            let is_still =
                |lane: &&SeenLane| before.lanes.iter().any(|it| (it.number, it.fill) == (lane.number, lane.fill));
            let has_dead = looks_for_the_dead
                && lanes.iter().filter(is_still).any(|lane| board.is_owned(lane.number) == Ok(false));
            sweeps |= has_dead;
            if ends || has_dead || lanes.iter().any(is_late) {
                // A job that ends waits for nobody but its own dead.
                let is_left =
                    |lane: usize| board.is_owned(lane) == Ok(false) && !board.slots[lane].pending().is_empty();
                match self.land(inode, ends, is_last && board.lanes_of(inode).any(is_left), search) {
                    // Another lander is slow, or has been stopped.
                    Ok(()) | Err(Error::Os(Errno::AGAIN) | ABSENT) => {}
                    Err(error) => failures.push(self.explain(inode, &error)),
                }
            }
            self.seen.insert(inode, Seen { lanes, idle_visits });
        }
        self.visits += 1;
        if sweeps {
            board.sweep();
        }
        failures
    }

    fn land(&self, inode: u64, ends: bool, waits: bool, search: Search<'_>) -> Result<()> {
        let board = &self.board;
        let is_deserted = |lane: usize| board.is_owned(lane) == Ok(false);
        let Some(landing) = board.landing(inode, waits)? else { return Ok(()) };
        let file = landing.entry.identity();
        let land = || {
            let Some(base) = board.has_pending(inode).then(|| board.reach(file).or_else(|| search(file))) else {
                return Ok(());
            };
            landing.land(&landing.visitors_outlet(base.ok_or(Errno::NOENT)?.as_fd(), &Reopened::default())?).map(drop)
        };
        match if ends { landing.end_with(land) } else { landing.drop_dead_lanes_after(land) } {
            Err(Error::Os(Errno::NOENT)) if board.lanes_of(inode).all(is_deserted) => {
                landing.set_aside("it has been removed or moved away")
            }
            // Its writer has a descriptor.
            Err(Error::Os(Errno::NOENT)) => Ok(()),
            outcome => outcome,
        }
    }
}
