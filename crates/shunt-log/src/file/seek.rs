//! Positions, and the search for data and holes.

use rustix::fd::AsFd;
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::LoggedFile;
use crate::control::{PROVISIONAL, Place, Position};
use crate::format::item::BLOCK;
use crate::view::BlobReader;
use crate::{Error, Result};

const STRETCH: u64 = 4 << 20;

impl LoggedFile {
    /// A position at 0, for a new open file description.
    pub fn new_position(&self) -> Result<Position> {
        self.positions()?.allocate(self.id(), self.placeholder.map_or(0, |stat| stat.identity.inode))
    }

    /// The position of a description that was opened outside Shunt, which other processes may be
    /// taking over too.
    pub fn adopt(&self, fd: impl AsFd) -> Result<Position> {
        self.positions()?.adopt(fd, self.id(), self.placeholder.map_or(0, |stat| stat.identity.inode))
    }

    /// Moves a position as `lseek` does.
    pub fn seek(&self, position: &Position, to: SeekFrom) -> Result<u64> {
        loop {
            let place = self.settled_place(position)?;
            let offset = match to {
                SeekFrom::Start(offset) => Some(offset),
                SeekFrom::Current(step) => place.offset.checked_add_signed(step),
                SeekFrom::End(step) => self.size()?.checked_add_signed(step),
                SeekFrom::Data(offset) => Some(self.next_data(offset)?),
                SeekFrom::Hole(offset) => Some(self.next_hole(offset)?),
            };
            let offset = offset.filter(|&offset| offset <= self.area.site.max_size).ok_or(Errno::INVAL)?;
            if offset == place.offset || position.advance(place, offset) {
                return Ok(offset);
            }
        }
    }

    /// The same for `SEEK_SET` and `SEEK_CUR`, without a system call, a lock or an allocation.
    #[inline]
    pub fn try_seek(&self, position: &Position, to: SeekFrom) -> Option<u64> {
        let (head, place) = (self.control.head(), position.place());
        let offset = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) if place.offset & PROVISIONAL == 0 => place.offset.checked_add_signed(step)?,
            _ => return None,
        };
        let is_simple = !head.has(crate::control::Head::GONE)
            && self.control.unsettled(head).is_none_or(|last| !last.moves(position));
        (is_simple && offset <= self.area.site.max_size && position.advance(place, offset)).then_some(offset)
    }

    pub(crate) fn tell(&self, position: &Position) -> Result<u64> {
        Ok(self.settled_place(position)?.offset)
    }

    /// The position, after any write that moved it, and with a real offset.
    pub(super) fn settled_place(&self, position: &Position) -> Result<Place> {
        loop {
            if self.may_be_plain() {
                return Err(Error::Flattened);
            }
            if !position.is_valid() {
                return Err(Error::explained(Errno::STALE, "the descriptor's position has been lost"));
            }
            if !self.control.is_private {
                self.control.settle(self.control.head(), self.positions()?);
            }
            let (place, era) = (position.place(), position.append_era());
            if place.offset & PROVISIONAL == 0 {
                return Ok(place);
            }
            position.advance(place, (place.offset & !PROVISIONAL).wrapping_add(self.shift_of(era)?) & !PROVISIONAL);
        }
    }

    /// What `SEEK_DATA` gives. Like a disk, it counts in blocks.
    pub fn next_data(&self, offset: u64) -> Result<u64> {
        let (mut reader, mut at) = (BlobReader::default(), offset / BLOCK * BLOCK);
        if offset < self.size()? {
            while let Some((ranges, end)) = self.data_from(&mut reader, at, STRETCH / 16, false)? {
                match ranges.first() {
                    Some(&(start, _)) => return Ok(offset.max(start / BLOCK * BLOCK)),
                    None => at = end,
                }
            }
        }
        Err(Errno::NXIO.into())
    }

    /// What `SEEK_HOLE` gives.
    pub fn next_hole(&self, offset: u64) -> Result<u64> {
        let size = self.size()?;
        if offset >= size {
            return Err(Errno::NXIO.into());
        }
        let (mut reader, mut hole) = (BlobReader::default(), offset / BLOCK * BLOCK);
        loop {
            let before = hole;
            for (start, end) in
                self.data_from(&mut reader, hole, STRETCH, false)?.into_iter().flat_map(|(ranges, _)| ranges)
            {
                if start < hole + BLOCK {
                    hole = hole.max(end.next_multiple_of(BLOCK));
                }
            }
            if hole == before {
                return Ok(hole.clamp(offset, size));
            }
        }
    }
}
