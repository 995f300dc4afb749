//! File positions that descriptors share across threads, dup, fork, exec and sockets.
//!
//! Asking the kernel costs a system call a write. So while a process uses a descriptor, its position
//! is a cell in a table that the host's processes map, and the kernel's own holds a token that names
//! the cell. The cell counts its holders, and the last to leave gives the position back to the kernel.
//! Nothing else frees a cell: that of a killed holder stays, for whoever still has the descriptor.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use portable_atomic::AtomicU128;
use rustix::fd::BorrowedFd;
use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use crate::format::placeholder::FileId;
use crate::sys::{Fd, LockMode, Map, Stat, shared_struct};
use crate::{Error, Result};

/// Marks the offset after an append that no claim has placed yet.
pub const PROVISIONAL: u64 = 1 << 63;

const INDEX_BITS: u32 = 20;
const GENERATIONS: u64 = 1 << 12;
const MAX_CELLS: usize = 1 << INDEX_BITS;
const CELLS_A_STEP: usize = 256;
const SHARED_FILE: u64 = 1 << 32;
/// Tokens fill 8 GiB of offsets, where few real positions lie: from 512 GiB, or from 8 GiB with small blocks.
const TOKENS: u64 = 1 << 33;
const FIRST_TOKEN: u64 = 1 << 39;

const IN_USE: u64 = 1;
const APPENDS: u64 = 2;

/// Whether a descriptor whose kernel position is `offset` could be holding a token.
pub fn may_be_token(offset: u64) -> bool {
    [FIRST_TOKEN, TOKENS].contains(&(offset / TOKENS * TOKENS))
}

shared_struct! {
    #[repr(align(64))]
    struct Cell {
        value: AtomicU128,
        flags: AtomicU64,
        inode: AtomicU64,
        file: [AtomicU64; 2],
        append_era: AtomicU64,
        holders: AtomicU64,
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
pub struct Snapshot {
    pub offset: u64,
    pub version: u64,
}

impl Snapshot {
    #[inline]
    fn bits(self) -> u128 {
        u128::from(self.version) << 64 | u128::from(self.offset)
    }
}

impl Cell {
    #[inline]
    fn snapshot(&self) -> Snapshot {
        let bits = self.value.load(Acquire);
        Snapshot { offset: bits as u64, version: (bits >> 64) as u64 }
    }

    #[inline]
    fn advance(&self, before: Snapshot, offset: u64) -> bool {
        let after = Snapshot { offset, version: before.version.wrapping_add(GENERATIONS) };
        self.value.compare_exchange(before.bits(), after.bits(), AcqRel, Relaxed).is_ok()
    }
}

pub struct Positions {
    fd: Fd,
    map: Map,
    /// The token of cell 0 in generation 0.
    first_token: u64,
    threads: Mutex<()>,
}

impl Positions {
    pub fn map(fd: Fd, is_for_shared_files: bool, has_small_blocks: bool) -> Result<Self> {
        let map = Map::new(&fd, 0, MAX_CELLS * size_of::<Cell>(), false)?;
        let is_new = Stat::of(&fd)?.size == 0;
        let first_token =
            if has_small_blocks { TOKENS } else { FIRST_TOKEN } + u64::from(is_for_shared_files) * SHARED_FILE;
        let table = Self { fd: fd.keep(), map, first_token, threads: Mutex::new(()) };
        if is_new || table.len() == 0 {
            table.grow(0)?;
        }
        Ok(table)
    }

    pub fn is_of_shared_file(token: u64) -> bool {
        token & SHARED_FILE != 0
    }

    fn is_token(&self, offset: u64) -> bool {
        offset / TOKENS == self.first_token / TOKENS
    }

    fn header(&self) -> &Header {
        self.map.get(0)
    }

    fn len(&self) -> usize {
        (self.header().cells.load(Acquire) as usize).min(MAX_CELLS)
    }

    #[inline]
    fn cell(&self, index: usize) -> &Cell {
        self.map.get(index * size_of::<Cell>())
    }

    fn grow(&self, from: usize) -> Result<()> {
        self.fd.allocate((from * size_of::<Cell>()) as u64, (CELLS_A_STEP * size_of::<Cell>()) as u64)?;
        self.header().cells.fetch_max((from + CELLS_A_STEP) as u64, AcqRel);
        self.header().next.store(from as u64, Relaxed);
        Ok(())
    }

    pub fn advance(&self, index: usize, before: Snapshot, offset: u64) {
        if index < self.len() {
            self.cell(index).advance(before, offset);
        }
    }

    fn take_cell(&self) -> Result<usize> {
        let take =
            |&index: &usize| index != 0 && self.cell(index).flags.compare_exchange(0, IN_USE, AcqRel, Relaxed).is_ok();
        // Each turn but the last makes the table longer.
        for _ in 0..=MAX_CELLS / CELLS_A_STEP {
            let (len, next) = (self.len(), self.header().next.load(Relaxed) as usize % MAX_CELLS);
            let tries = if len == MAX_CELLS { len } else { CELLS_A_STEP };
            match (next..next + tries).map(|index| index % len).find(take) {
                Some(index) => {
                    self.header().next.store(index as u64, Relaxed);
                    return Ok(index);
                }
                None if len == MAX_CELLS => break,
                None => self.grow(len)?,
            }
        }
        Err(Error::explained(Errno::NFILE, "a million logged files are open on this host, or were when killed"))
    }

    /// Moves a position into a cell. Nobody else may be using `fd`, whose `offset` and `flags` these are.
    pub fn take(
        self: &Arc<Self>,
        fd: BorrowedFd<'_>,
        (file, inode): (FileId, u64),
        offset: u64,
        flags: OFlags,
    ) -> Result<Position> {
        let index = self.take_cell()?;
        let (cell, value) = (self.cell(index), self.cell(index).snapshot());
        cell.inode.store(inode, Release);
        cell.file.iter().zip(file.halves()).for_each(|(word, half)| word.store(half, Release));
        cell.holders.store(0, Release);
        cell.advance(value, offset);
        let position = self.hold(index, value.version % GENERATIONS);
        position.set_flags(flags);
        rustix::fs::seek(fd, SeekFrom::Start(position.token())).inspect_err(|_| position.free())?;
        Ok(position)
    }

    /// The position of a descriptor that other processes may have too: the cell that it names, or a new one.
    pub fn adopt(self: &Arc<Self>, fd: BorrowedFd<'_>, (file, inode): (FileId, u64)) -> Result<Position> {
        let lost = || Error::explained(Errno::STALE, "the descriptor was opened under another host name");
        self.exclusively(inode, || match rustix::fs::tell(fd)? {
            token if self.is_token(token) => self.find(token, inode).ok_or_else(lost),
            offset => self.take(fd, (file, inode), offset, rustix::fs::fcntl_getfl(fd)?),
        })
    }

    /// The cell that `fd` names, if it is in this table and belongs to `inode`.
    pub fn join(self: &Arc<Self>, fd: BorrowedFd<'_>, inode: u64) -> Result<Option<Position>> {
        self.exclusively(inode, || Ok(self.find(rustix::fs::tell(fd)?, inode)))
    }

    fn find(self: &Arc<Self>, token: u64, inode: u64) -> Option<Position> {
        let index = token as usize % MAX_CELLS;
        let cell = (1..self.len()).contains(&index).then(|| self.cell(index))?;
        let generation = cell.snapshot().version % GENERATIONS;
        let is_live = cell.flags.load(Acquire) & IN_USE != 0 && cell.inode.load(Acquire) == inode;
        (is_live && token == self.token(index, generation)).then(|| self.hold(index, generation))
    }

    fn token(&self, index: usize, generation: u64) -> u64 {
        self.first_token | generation << INDEX_BITS | index as u64
    }

    fn hold(self: &Arc<Self>, index: usize, generation: u64) -> Position {
        self.cell(index).holders.fetch_add(1, AcqRel);
        Position { table: self.clone(), index, generation, has_left: false.into() }
    }

    /// For moving a position of `inode` between the kernel and its cell.
    fn exclusively<T>(&self, inode: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // Even bytes only: the kernel would merge and split locks that touch.
        let (_in_this_process, byte) = (self.threads.lock(), u64::from(inode as u32) * 2);
        self.fd.lock(byte, LockMode::Exclusive)?;
        let outcome = work();
        self.fd.unlock(byte);
        outcome
    }
}

/// One holder's share in the position and append flag of an open file description.
/// Dropping it without [`leave`](Self::leave) keeps the cell for the next holder.
pub struct Position {
    table: Arc<Positions>,
    index: usize,
    generation: u64,
    has_left: AtomicBool,
}

impl Position {
    fn token(&self) -> u64 {
        self.table.token(self.index, self.generation)
    }

    pub fn file(&self) -> FileId {
        let [low, high] = self.cell().file.each_ref().map(|word| u128::from(word.load(Acquire)));
        FileId(high << 64 | low)
    }

    #[inline]
    pub fn appends(&self) -> bool {
        self.cell().flags.load(Relaxed) & APPENDS != 0
    }

    /// Takes over `O_APPEND` from the description's flags.
    pub fn set_flags(&self, flags: OFlags) {
        if self.snapshot().is_some() {
            self.cell().flags.store(if flags.contains(OFlags::APPEND) { IN_USE | APPENDS } else { IN_USE }, Release);
        }
    }

    /// For a holder who knows that the description's last descriptor is going.
    pub fn free(&self) {
        self.has_left.store(true, Release);
        if let Some(value) = self.snapshot() {
            self.cell().value.store(Snapshot { offset: 0, version: value.version.wrapping_add(1) }.bits(), Release);
            self.cell().flags.store(0, Release);
        }
    }

    /// Ends this share. The last holder gives the position back to the kernel, and so does any once the file `is_plain`.
    pub fn leave(&self, fd: BorrowedFd<'_>, is_plain: bool) -> Result<()> {
        self.table.exclusively(self.cell().inode.load(Acquire), || {
            let Some(Snapshot { offset, .. }) = self.snapshot().filter(|_| !self.has_left.load(Acquire)) else {
                return Ok(());
            };
            let is_last = self.cell().holders.load(Acquire) == 1;
            // The next process to adopt the descriptor must not take the offset for a token.
            let is_due = is_plain || is_last && offset & PROVISIONAL == 0 && !self.table.is_token(offset);
            let has_token = is_due && rustix::fs::tell(fd) == Ok(self.token());
            if has_token {
                rustix::fs::seek(
                    fd,
                    if offset & PROVISIONAL == 0 { SeekFrom::Start(offset) } else { SeekFrom::End(0) },
                )?;
            }
            // Without the token, `fd` has been given its position already, or is another file's by now.
            if is_last && (has_token || is_plain) {
                self.free()
            } else {
                self.let_go()
            }
            Ok(())
        })
    }

    fn let_go(&self) {
        if !self.has_left.swap(true, AcqRel) && self.snapshot().is_some() {
            self.cell().holders.fetch_sub(1, AcqRel);
        }
    }

    #[inline]
    fn cell(&self) -> &Cell {
        self.table.cell(self.index)
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// `None` once the cell has been freed. Every use of a position starts here.
    #[inline]
    pub fn snapshot(&self) -> Option<Snapshot> {
        Some(self.cell().snapshot()).filter(|value| value.version % GENERATIONS == self.generation)
    }

    /// Moves to `offset`, unless someone has moved the position since `before`.
    #[inline]
    pub fn advance(&self, before: Snapshot, offset: u64) -> bool {
        self.cell().advance(before, offset)
    }

    /// The era of the last provisional offset, with its session in the high half.
    pub fn append_era(&self) -> &AtomicU64 {
        &self.cell().append_era
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        self.let_go();
    }
}
