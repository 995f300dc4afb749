//! Reads.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::{CURSORS, LoggedFile};
use crate::Result;
use crate::control::{Head, Position};
use crate::sys::thread_hint;
use crate::view::{BlobReader, Cursor, Origin, Pattern, Source};

/// The most that read-ahead takes from each log at a time: what stays in the processor's cache,
/// or what makes up for a round trip.
const LOCAL_READ_AHEAD: u64 = 128 << 10;
const NETWORK_READ_AHEAD: u64 = 4 << 20;
/// Bounds a plan's memory, which grows with the writes that it covers.
const MAX_PLAN: usize = 8 << 20;

/// The ranges that hold data, and where the search for them ended.
type Stretch = (Vec<(u64, u64)>, u64);

impl LoggedFile {
    /// Reads without a system call, a lock or an allocation, if read-ahead has all of `buffer`.
    #[inline]
    pub fn try_read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let Some(mut cursor) = self.cursors[thread_hint() % CURSORS].take() else { return false };
        self.is_quiet() && cursor.as_mut().is_some_and(|cursor| cursor.serve(self.control.head(), offset, buffer))
    }

    /// Like [`try_read`](Self::try_read), at a shared position.
    #[inline]
    pub fn try_read_on(&self, position: &Position, buffer: &mut [u8]) -> bool {
        let place = position.place();
        // A writer's last move of the position is complete once the head is settled.
        self.control.unsettled(self.control.head()).is_none()
            && self.try_read(place.offset, buffer)
            && position.advance(place, place.offset + buffer.len() as u64)
    }

    /// Fills `buffer` from `offset`; less only at the end of the file.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.hear_other_hosts()?;
        match self.cursors[thread_hint() % CURSORS].take() {
            Some(mut cursor) => self.read_with(cursor.get_or_insert_with(Box::default), offset, buffer),
            None => self.read_with(&mut Cursor::default(), offset, buffer),
        }
    }

    /// Runs `read` at a shared position, and moves that by the count returned, as one step.
    pub fn read_on(&self, position: &Position, mut read: impl FnMut(u64) -> Result<usize>) -> Result<usize> {
        loop {
            let place = self.settled_place(position)?;
            let count = read(place.offset)?;
            if position.advance(place, place.offset + count as u64) {
                return Ok(count);
            }
        }
    }

    fn read_with(&self, cursor: &mut Cursor, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let head = self.readable_head()?;
        let len = (buffer.len() as u64).min(head.size.saturating_sub(offset));
        let wanted = &mut buffer[..len as usize];
        if wanted.is_empty() || cursor.serve(head, offset, wanted) {
            return Ok(wanted.len());
        }

        let per_log = if self.area.site.is_network { NETWORK_READ_AHEAD } else { LOCAL_READ_AHEAD };
        if let Some(pattern) = cursor.guess(head, offset, len, per_log) {
            cursor.set_held(None);
            cursor.window.resize(cursor.window.len().max(pattern.bytes() as usize), 0);
            // Damage further on is no reason to fail this read.
            if let Ok((seen, logs)) =
                self.fill(&mut cursor.reader, &pattern, &mut cursor.window[..pattern.bytes() as usize], false)
                && seen.size >= pattern.end()
            {
                cursor.set_held(Some((seen, pattern)));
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
    pub(crate) fn fill(
        &self,
        reader: &mut BlobReader,
        pattern: &Pattern,
        buffer: &mut [u8],
        is_held: bool,
    ) -> Result<(Head, usize)> {
        let own = Origin::unpublished(&self.host.name);
        self.with_view(is_held, |mut view, head| {
            let plan = view.plan(pattern, &own, self, reader)?;
            if plan.covered() < pattern.bytes() {
                buffer.fill(0);
            }
            for (source, copies) in &plan.copies {
                if let Source::Ring(slot) = &plan.sources[*source] {
                    copies.perform(buffer, &view.overlay.rings[slot].data, 0);
                }
            }
            drop(view);
            reader.fetch(self, &plan, buffer)?;
            let log_of = |source: &Source| if let Source::Blob(_, blob) = source { blob.log } else { 0 };
            Ok((head, plan.sources.chunk_by(|left, right| log_of(left) == log_of(right)).count()))
        })
    }

    /// The first stretch from `start` on that may have data. `None` means that only holes follow.
    pub(crate) fn data_from(
        &self,
        reader: &mut BlobReader,
        start: u64,
        len: u64,
        is_held: bool,
    ) -> Result<Option<Stretch>> {
        let own = Origin::unpublished(&self.host.name);
        self.with_view(is_held, |mut view, head| {
            let Some(start) = view.first_data_from(start).filter(|&first| first < head.size) else { return Ok(None) };
            let pattern = Pattern::range(start, len.min(head.size - start));
            let ranges = view.plan(&pattern, &own, self, reader)?.ranges();
            Ok(Some((ranges.into_iter().map(|(from, to)| (start + from, start + to)).collect(), pattern.end())))
        })
    }

    /// Hands `take` all of the file's data in order, without its holes. Holes shorter than
    /// `bridge` come along as zeros.
    pub(crate) fn copy_out(
        &self,
        is_held: bool,
        bridge: u64,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        const STRETCH: u64 = 1 << 20;
        let (mut reader, mut buffer, mut at) = (BlobReader::default(), Vec::new(), 0);
        while let Some((ranges, end)) = self.data_from(&mut reader, at, STRETCH, is_held)? {
            at = end;
            let (Some(&(first, _)), Some(&(_, last))) = (ranges.first(), ranges.last()) else { continue };
            buffer.resize((last - first) as usize, 0);
            self.fill(&mut reader, &Pattern::range(first, last - first), &mut buffer, is_held)?;
            for close in ranges.chunk_by(|left, right| right.0 - left.1 < bridge) {
                let (from, to) = (close[0].0, close[close.len() - 1].1);
                take(from, &buffer[(from - first) as usize..(to - first) as usize])?;
            }
        }
        Ok(())
    }
}
