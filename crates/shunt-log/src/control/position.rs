//! File positions that descriptors share across threads, dup, fork, exec and sockets.
//!
//! Asking the kernel costs a system call a write. So a position is a cell in a table that a
//! host's processes map, and the kernel's own position holds a token that names the cell.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use portable_atomic::AtomicU128;
use rustix::fd::AsFd;
use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use crate::format::placeholder::FileId;
use crate::sys::{Fd, Hold, Map, Stat, shared_struct};
use crate::{Error, Result};

/// Marks the offset after an append that no claim has placed yet.
pub const PROVISIONAL: u64 = 1 << 63;

const INDEX_BITS: u32 = 20;
const GENERATION_BITS: u32 = 12;
const MAX_CELLS: usize = 1 << INDEX_BITS;
const CELLS_A_STEP: usize = 256;
/// Tokens stay below 16 GiB, where even ext2 can seek.
const TOKEN: u64 = 1 << 33;
const SHARED_FILE: u64 = 1 << 32;

const IN_USE: u64 = 1;
const APPENDS: u64 = 2;
/// The kernel holds the real position again.
const HANDED_BACK: u64 = 4;
/// The descriptor was sent over a socket, where no sweep can see it.
const PINNED: u64 = 8;
/// The last sweep found no descriptor with this token.
const UNSEEN: u64 = 16;

shared_struct! {
    #[repr(align(64))]
    struct Cell {
        place: AtomicU128,
        flags: AtomicU64,
        inode: AtomicU64,
        file: [AtomicU64; 2],
        append_era: AtomicU64,
    }
}

shared_struct! {
    /// Lies where cell 0 would.
    struct Header {
        cells: AtomicU64,
        next: AtomicU64,
    }
}

/// A position's value. The version's low bits are the cell's generation; the rest count changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub offset: u64,
    pub version: u64,
}

impl Place {
    #[inline]
    fn bits(self) -> u128 {
        u128::from(self.version) << 64 | u128::from(self.offset)
    }

    #[inline]
    fn generation(self) -> u64 {
        self.version % (1 << GENERATION_BITS)
    }
}

impl Cell {
    #[inline]
    fn place(&self) -> Place {
        let bits = self.place.load(Acquire);
        Place { offset: bits as u64, version: (bits >> 64) as u64 }
    }

    #[inline]
    fn advance(&self, before: Place, offset: u64) -> bool {
        let after = Place { offset, version: before.version.wrapping_add(1 << GENERATION_BITS) };
        self.place.compare_exchange(before.bits(), after.bits(), AcqRel, Relaxed).is_ok()
    }

    fn free(&self) {
        self.place.store(Place { offset: 0, version: self.place().version.wrapping_add(1) }.bits(), Release);
        self.flags.store(0, Release);
    }
}

pub struct Positions {
    fd: Fd,
    map: Map,
    is_for_shared_files: bool,
    moving: Mutex<()>,
}

impl Positions {
    pub fn map(fd: Fd, is_for_shared_files: bool) -> Result<Self> {
        let map = Map::new(&fd, 0, MAX_CELLS * size_of::<Cell>(), false)?;
        let is_new = Stat::of(&fd)?.size == 0;
        let table = Self { fd: fd.keep(), map, is_for_shared_files, moving: Mutex::new(()) };
        if is_new || table.len() == 0 {
            table.grow(0)?;
        }
        Ok(table)
    }

    fn header(&self) -> &Header {
        self.map.get(0)
    }

    pub fn len(&self) -> usize {
        (self.header().cells.load(Acquire) as usize).min(MAX_CELLS)
    }

    #[inline]
    fn cell(&self, index: usize) -> &Cell {
        self.map.get(index * size_of::<Cell>())
    }

    fn grow(&self, from: usize) -> Result<()> {
        if from >= MAX_CELLS {
            return Err(Error::explained(Errno::NFILE, "a million logged files are open on this host"));
        }
        self.fd.allocate((from * size_of::<Cell>()) as u64, (CELLS_A_STEP * size_of::<Cell>()) as u64)?;
        self.header().cells.fetch_max((from + CELLS_A_STEP) as u64, AcqRel);
        Ok(())
    }

    pub fn advance(&self, index: usize, before: Place, offset: u64) {
        if index < self.len() {
            self.cell(index).advance(before, offset);
        }
    }

    pub fn allocate(self: &Arc<Self>, file: FileId, inode: u64) -> Result<Position> {
        loop {
            let (len, next) = (self.len(), self.header().next.load(Relaxed) as usize % MAX_CELLS);
            let take = |&index: &usize| {
                index != 0 && self.cell(index).flags.compare_exchange(0, IN_USE, AcqRel, Relaxed).is_ok()
            };
            let tries = if len == MAX_CELLS { len } else { CELLS_A_STEP };
            let Some(index) = (next..next + tries).map(|index| index % len).find(take) else {
                self.grow(len)?;
                self.header().next.store(len as u64, Relaxed);
                continue;
            };
            self.header().next.store(index as u64, Relaxed);
            let cell = self.cell(index);
            cell.inode.store(inode, Release);
            cell.file.iter().zip(file.halves()).for_each(|(word, half)| word.store(half, Release));
            return Ok(Position { table: self.clone(), index, generation: cell.place().generation() });
        }
    }

    /// Moves the kernel's position of `fd` into a cell, unless another process has.
    pub fn adopt(self: &Arc<Self>, fd: impl AsFd, file: FileId, inode: u64) -> Result<Position> {
        self.exclusively(|| {
            let offset = rustix::fs::tell(&fd)?;
            if Position::may_be_token(offset) {
                let lost = || Error::explained(Errno::STALE, "the descriptor was opened under another host name");
                return self.find(offset, inode).ok_or_else(lost);
            }
            let position = self.allocate(file, inode)?;
            position.advance(position.place(), offset);
            position.set_flags(rustix::fs::fcntl_getfl(&fd)?);
            rustix::fs::seek(&fd, SeekFrom::Start(position.token()))?;
            Ok(position)
        })
    }

    /// For moving a position between the kernel and its cell.
    fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _in_this_process = self.moving.lock();
        self.fd.lock(0, Hold::Exclusive)?;
        let outcome = work();
        self.fd.unlock(0);
        outcome
    }

    /// The position that `token` names, if it belongs to `inode`.
    pub fn find(self: &Arc<Self>, token: u64, inode: u64) -> Option<Position> {
        let index = token as usize % MAX_CELLS;
        let position =
            Position { table: self.clone(), index, generation: (token >> INDEX_BITS) % (1 << GENERATION_BITS) };
        let is_live = (1..self.len()).contains(&index) && self.cell(index).flags.load(Acquire) & IN_USE != 0;
        (is_live && position.is_valid() && self.cell(index).inode.load(Acquire) == inode).then_some(position)
    }

    /// Frees the cells that two sweeps in a row have found no descriptor for.
    pub fn sweep(self: &Arc<Self>, is_held: &dyn Fn(u64) -> bool) {
        for index in 1..self.len() {
            let cell = self.cell(index);
            let flags = cell.flags.load(Acquire);
            let token = Position { table: self.clone(), index, generation: cell.place().generation() }.token();
            if flags & IN_USE == 0 || flags & PINNED != 0 {
                continue;
            } else if is_held(token) {
                cell.flags.fetch_and(!UNSEEN, AcqRel);
            } else if cell.flags.compare_exchange(flags, flags | UNSEEN, AcqRel, Relaxed).is_ok() && flags & UNSEEN != 0
            {
                cell.free();
            }
        }
    }

    pub fn in_use(&self) -> usize {
        (1..self.len()).filter(|&index| self.cell(index).flags.load(Relaxed) & (IN_USE | PINNED) == IN_USE).count()
    }
}

/// The position and append flag of one open file description.
pub struct Position {
    table: Arc<Positions>,
    index: usize,
    generation: u64,
}

impl Position {
    /// Whether a descriptor whose kernel position is `offset` could be holding a token.
    pub fn may_be_token(offset: u64) -> bool {
        offset / TOKEN == 1
    }

    pub(crate) fn is_token_of_shared_file(token: u64) -> bool {
        token & SHARED_FILE != 0
    }

    /// What to seek the real descriptor to.
    pub fn token(&self) -> u64 {
        let kind = if self.table.is_for_shared_files { SHARED_FILE } else { 0 };
        TOKEN | kind | self.generation << INDEX_BITS | self.index as u64
    }

    pub fn file(&self) -> FileId {
        let [low, high] = self.cell().file.each_ref().map(|word| u128::from(word.load(Acquire)));
        FileId(high << 64 | low)
    }

    /// False once the cell has been freed behind this holder's back.
    #[inline]
    pub fn is_valid(&self) -> bool {
        self.place().generation() == self.generation
    }

    #[inline]
    pub fn appends(&self) -> bool {
        self.cell().flags.load(Relaxed) & APPENDS != 0
    }

    /// Takes over `O_APPEND` from the description's flags.
    pub fn set_flags(&self, flags: OFlags) {
        match flags.contains(OFlags::APPEND) {
            true => self.cell().flags.fetch_or(APPENDS, AcqRel),
            false => self.cell().flags.fetch_and(!APPENDS, AcqRel),
        };
    }

    /// Keeps the cell for a descriptor that is on its way through a socket.
    pub fn pin(&self) {
        self.cell().flags.fetch_or(PINNED, AcqRel);
    }

    /// For a holder who knows that the description's last descriptor is gone.
    pub fn free(&self) {
        if self.is_valid() {
            self.cell().free();
        }
    }

    /// Gives the position back to the kernel, once only, after the file has become plain.
    pub fn hand_back(&self, fd: impl AsFd) -> Result<()> {
        self.table.exclusively(|| {
            if self.is_valid() && self.cell().flags.load(Acquire) & HANDED_BACK == 0 {
                let offset = self.place().offset;
                let to = if offset & PROVISIONAL == 0 { SeekFrom::Start(offset) } else { SeekFrom::End(0) };
                // An earlier try may have been killed between the seek and the flag.
                if rustix::fs::tell(&fd) == Ok(self.token()) {
                    rustix::fs::seek(&fd, to)?;
                }
                self.cell().flags.fetch_or(HANDED_BACK, AcqRel);
            }
            Ok(())
        })
    }

    #[inline]
    fn cell(&self) -> &Cell {
        self.table.cell(self.index)
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        self.cell().place()
    }

    /// Moves to `offset`, unless someone has moved the position since `before`.
    #[inline]
    pub(crate) fn advance(&self, before: Place, offset: u64) -> bool {
        self.cell().advance(before, offset)
    }

    pub(crate) fn append_era(&self) -> u64 {
        self.cell().append_era.load(Acquire)
    }

    pub(crate) fn set_append_era(&self, era: u64) {
        self.cell().append_era.store(era, Release);
    }
}
