//! Reads: the pending writes, laid over the base. A placeholder counts as empty, so the rest is zeros.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rustix::io::Errno;
use rustix_futex_sync::{Mutex, MutexGuard};

use super::neighbours::Neighbours;
use super::pending::Pending;
use super::refresh::Follower;
use super::view::{Cursor, Origin, Pattern, Sorter, Source};
use crate::format::head::Head;
use crate::format::item::BLOCK;
use crate::layout::BlobReader;
use crate::sys::{ATTEMPTS, TryCell, gave_up, random, thread_hint};
use crate::{Error, Result};

const CURSORS: usize = 13;
/// The most that read-ahead takes from each log at a time: what stays in the processor's cache,
/// or what makes up for a round trip.
const LOCAL_READ_AHEAD: u64 = 128 << 10;
const NETWORK_READ_AHEAD: u64 = 4 << 20;
/// Bounds a plan's memory, which grows with the writes that it covers.
const MAX_PLAN: usize = 8 << 20;
/// Scattered writes leave many short holes, which would make the index of a sorted copy as long again.
const SORTED_BRIDGE: u64 = 1024;

/// The ranges that hold data, and where the search for them ended.
type Stretch = (Vec<(u64, u64)>, u64);

/// Told of each stretch of bytes that long work gets through. An error stops the work safely.
pub type Progress<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

pub struct Reader {
    pub pending: Pending,
    neighbours: Neighbours,
    follower: Mutex<Follower>,
    cursors: [TryCell<Option<Box<Cursor>>>; CURSORS],
}

impl Reader {
    pub fn new(pending: Pending) -> Self {
        Self { pending, neighbours: Neighbours::default(), follower: Mutex::default(), cursors: Default::default() }
    }

    /// A synchronisation point between hosts.
    pub fn refresh(&self) -> Result<()> {
        self.neighbours.refresh(&self.pending)
    }

    pub fn call_roll_if_due(&self) -> Result<()> {
        self.neighbours.call_roll_if_due(&self.pending)
    }

    pub fn size(&self) -> Result<u64> {
        self.call_roll_if_due()?;
        Ok(self.pending.publisher.readable_head()?.size)
    }

    /// How many writes and holes of this host the reads so far have had to index.
    pub fn indexed_items(&self) -> u64 {
        self.follower.lock().indexed_items(&self.pending.control)
    }

    /// Reads without a system call, a lock or an allocation, if read-ahead has all of `buffer`.
    #[inline]
    pub fn try_read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let Some(mut cursor) = self.cursors[thread_hint() % CURSORS].take() else { return false };
        self.neighbours.are_quiet(&self.pending)
            && cursor.as_mut().is_some_and(|cursor| cursor.serve(self.pending.control.head(), offset, buffer))
    }

    /// Fills `buffer` from `offset`; less only at the end of the file.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.call_roll_if_due()?;
        match self.cursors[thread_hint() % CURSORS].take() {
            Some(mut cursor) => self.read_with(cursor.get_or_insert_with(Box::default), offset, buffer),
            None => self.read_with(&mut Cursor::default(), offset, buffer),
        }
    }

    /// Runs `work` on a view that is complete, again if a compaction pulls logs from under it.
    /// `is_paused` says that the caller has paused the writers itself.
    pub fn with_view<T>(
        &self,
        is_paused: bool,
        mut work: impl FnMut(MutexGuard<'_, Follower>, Head) -> Result<T>,
    ) -> Result<T> {
        let Pending { control, publisher, logs, .. } = &self.pending;
        for _ in ATTEMPTS {
            if !is_paused {
                publisher.readable_head()?;
            }
            let (basis, mut follower) = (control.basis(), self.follower.lock());
            let outcome = match follower.update(&self.pending) {
                Ok(Some(head)) if is_paused || publisher.is_readable(head) => work(follower, head),
                Ok(_) => continue,
                Err(error) => {
                    drop(follower);
                    Err(error)
                }
            };
            if matches!(outcome, Err(Error::Damaged(_) | Error::Os(Errno::STALE))) && !is_paused {
                logs.close_all();
                self.refresh()?;
                if control.is_gone() || control.basis() != basis {
                    continue;
                }
            }
            return outcome;
        }
        Err(gave_up("reading"))
    }

    fn read_with(&self, cursor: &mut Cursor, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let head = self.pending.publisher.readable_head()?;
        let len = (buffer.len() as u64).min(head.size.saturating_sub(offset));
        let wanted = &mut buffer[..len as usize];
        if wanted.is_empty() || cursor.serve(head, offset, wanted) {
            return Ok(wanted.len());
        }

        let per_log = if self.pending.control.area.root.is_network { NETWORK_READ_AHEAD } else { LOCAL_READ_AHEAD };
        if let Some(pattern) = cursor.guess(head, offset, len, per_log) {
            cursor.set_window(None);
            cursor.window.resize(cursor.window.len().max(pattern.bytes() as usize), 0);
            // Damage further on is no reason to fail this read.
            if let Ok((seen, logs)) =
                self.fill(&mut cursor.reader, &pattern, &mut cursor.window[..pattern.bytes() as usize], false)
                && seen.size >= pattern.end()
            {
                cursor.set_window(Some((seen, pattern)));
                cursor.set_breadth(logs);
                if cursor.serve(seen, offset, wanted) {
                    return Ok(wanted.len());
                }
            }
        }

        let mut done = 0;
        for part in wanted.chunks_mut(MAX_PLAN) {
            let (seen, logs) =
                self.fill(&mut cursor.reader, &Pattern::range(offset + done, part.len() as u64), part, false)?;
            cursor.set_breadth(logs);
            done = (done + part.len() as u64).min(seen.size.saturating_sub(offset));
        }
        cursor.note(offset, len);
        Ok(done as usize)
    }

    /// Fills `buffer` with `pattern`. Returns the head that it shows, and how many logs it drew on.
    pub fn fill(
        &self,
        reader: &mut BlobReader,
        pattern: &Pattern,
        buffer: &mut [u8],
        is_paused: bool,
    ) -> Result<(Head, usize)> {
        let own = Origin::unpublished(&self.pending.control.host.name);
        self.with_view(is_paused, |mut follower, head| {
            let plan = follower.view.plan(pattern, &own, &*self.pending.logs, reader)?;
            if plan.covered() < pattern.bytes() {
                buffer.fill(0);
            }
            for (source, copies) in &plan.copies {
                if let Source::Ring(slot) = &plan.sources[*source] {
                    copies.perform(buffer, &follower.view.rings[slot].data, 0);
                }
            }
            drop(follower);
            plan.fetch(reader, &*self.pending.logs, buffer)?;
            let log_of = |source: &Source| if let Source::Blob(_, blob) = source { blob.log } else { 0 };
            Ok((head, plan.sources.chunk_by(|left, right| log_of(left) == log_of(right)).count()))
        })
    }

    /// The first stretch from `start` on that may have data. `None` means that only holes follow.
    fn data_from(&self, reader: &mut BlobReader, start: u64, len: u64, is_paused: bool) -> Result<Option<Stretch>> {
        let own = Origin::unpublished(&self.pending.control.host.name);
        self.with_view(is_paused, |mut follower, head| {
            let Some(start) = follower.view.first_data_from(start).filter(|&first| first < head.size) else {
                return Ok(None);
            };
            let pattern = Pattern::range(start, len.min(head.size - start));
            let ranges = follower.view.plan(&pattern, &own, &*self.pending.logs, reader)?.ranges();
            Ok(Some((ranges.into_iter().map(|(from, to)| (start + from, start + to)).collect(), pattern.end())))
        })
    }

    /// Hands `take` all of the file's data in order, without its holes. Holes shorter than
    /// `bridge` come along as zeros.
    pub fn copy_out(&self, is_paused: bool, bridge: u64, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if is_paused && self.is_worth_sorting(true)? {
            return self.copy_out_sorted(bridge, &mut take);
        }
        self.copy_share(&Mutex::new(Some(0)), is_paused, bridge, take)
    }

    /// The same from `next` on, which threads may share. Each takes other stretches, and all stop when one fails.
    pub fn copy_share(
        &self,
        next: &Mutex<Option<u64>>,
        is_paused: bool,
        bridge: u64,
        take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.copy_stretches(next, is_paused, bridge, take).inspect_err(|_| *next.lock() = None)
    }

    fn copy_stretches(
        &self,
        next: &Mutex<Option<u64>>,
        is_paused: bool,
        bridge: u64,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        const STRETCH: u64 = 1 << 20;
        let (mut reader, mut buffer) = (BlobReader::default(), Vec::new());
        let claim = |reader: &mut BlobReader| {
            let mut at = next.lock();
            let stretch = at.map_or(Ok(None), |at| self.data_from(reader, at, STRETCH, is_paused));
            stretch.inspect(|stretch| *at = stretch.as_ref().map(|&(_, end)| end))
        };
        while let Some((ranges, _)) = claim(&mut reader)? {
            let (Some(&(first, _)), Some(&(_, last))) = (ranges.first(), ranges.last()) else { continue };
            buffer.resize((last - first) as usize, 0);
            self.fill(&mut reader, &Pattern::range(first, last - first), &mut buffer, is_paused)?;
            for close in ranges.chunk_by(|left, right| right.0 - left.1 < bridge) {
                let (from, to) = (close[0].0, close[close.len() - 1].1);
                take(from, &buffer[(from - first) as usize..(to - first) as usize])?;
            }
        }
        Ok(())
    }

    /// Whether the writes are too scattered to be read by plans, and the disk has room for a scratch file and a copy.
    pub fn is_worth_sorting(&self, is_paused: bool) -> Result<bool> {
        let (control, least) = (&self.pending.control, self.pending.control.tuning().garbage_slack / 4);
        let look = |follower: MutexGuard<'_, Follower>, head: Head| {
            Ok(follower.view.data_if_scattered(least).map(|data| 2 * data + head.size.min(8 * data)))
        };
        let room = || rustix::fs::fstatvfs(control.host.live()).map_or(0, |it| it.f_bavail * it.f_frsize);
        Ok(self.with_view(is_paused, look)?.is_some_and(|needed| control.area.is_writable && needed < room()))
    }

    fn copy_out_sorted(&self, bridge: u64, take: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let Pending { control, logs, .. } = &self.pending;
        let (own, name) = (Origin::unpublished(&control.host.name), alloc::format!("scratch.{:x}", random()));
        let (size, history) =
            self.with_view(true, |follower, head| Ok((head.size, follower.view.history(&own, head.size))))?;
        let (scratch, _) = control.host.live().create(&name)?;
        control.host.live().remove(&name)?;
        let (memory, bridge) = (4 * control.tuning().garbage_slack, bridge.max(SORTED_BRIDGE));
        Sorter { scratch: &scratch, memory, bridge, take }.sort(0..size, |sink| history.replay(&**logs, sink))
    }

    /// The bytes that are neither overwritten nor holes.
    pub fn live_bytes(&self) -> Result<u64> {
        let (mut reader, mut at, mut live) = (BlobReader::default(), 0, 0);
        while let Some((ranges, end)) = self.data_from(&mut reader, at, 8 << 20, false)? {
            live += ranges.iter().map(|(start, end)| end - start).sum::<u64>();
            at = end;
        }
        Ok(live)
    }

    /// What `SEEK_DATA` gives. Like a disk, it counts in blocks.
    pub fn next_data(&self, offset: u64) -> Result<u64> {
        let (mut reader, mut at, size) = (BlobReader::default(), offset / BLOCK * BLOCK, self.size()?);
        while offset < size
            && let Some((ranges, end)) = self.data_from(&mut reader, at, 256 << 10, false)?
        {
            match ranges.first() {
                Some(&(start, _)) => return Ok(offset.max(start / BLOCK * BLOCK)),
                None => at = end,
            }
        }
        Err(Errno::NXIO.into())
    }

    /// What `SEEK_HOLE` gives.
    pub fn next_hole(&self, offset: u64) -> Result<u64> {
        let size = Some(self.size()?).filter(|&size| offset < size).ok_or(Errno::NXIO)?;
        let (mut reader, mut hole, mut before) = (BlobReader::default(), offset / BLOCK * BLOCK, None);
        while hole < size && before.replace(hole) != Some(hole) {
            for (start, end) in
                self.data_from(&mut reader, hole, 4 << 20, false)?.into_iter().flat_map(|(ranges, _)| ranges)
            {
                if start < hole + BLOCK {
                    hole = hole.max(end.next_multiple_of(BLOCK));
                }
            }
        }
        Ok(hole.clamp(offset, size))
    }
}
