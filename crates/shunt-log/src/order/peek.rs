//! Looking at a control file without attaching it.

use alloc::vec::Vec;
use core::mem::offset_of;

use crate::Result;
use crate::format::control::{LogEntry, MAX_ROWS, Row, WORDS_AT, Words, row_at, rows_within};
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::format::wire;
use crate::layout::Area;
use crate::sys::{Fd, Map, Stat, read_full};

/// What may have happened to bytes that were never synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// They are all there; only the control words are in doubt.
    Nothing,
    /// The file system was mounted anew: they are there, or they are zeros.
    Unwritten,
    /// The machine was restarted.
    Anything,
}

/// The start of a control file.
pub struct Peek([u8; 1024], usize);

impl Peek {
    pub fn read(fd: &Fd) -> Result<Self> {
        let mut bytes = [0; 1024];
        read_full(fd, &mut bytes, 0).map(|len| Self(bytes, len))
    }

    pub fn label(&self, id: FileId) -> Result<Label> {
        Label::decode(&self.0[..self.1], id)
    }

    /// The word at `offset` in [`Words`].
    pub fn word(&self, offset: usize) -> u64 {
        wire::words::<1>(&self.0[WORDS_AT + offset..])[0]
    }

    fn is_sealed(&self) -> bool {
        self.word(offset_of!(Words, seal)) != 0
    }

    /// What may have been lost since the words were last exact, if anything.
    pub fn loss(&self, area: &Area, control: &Stat) -> Option<Loss> {
        if self.word(offset_of!(Words, boot)) != area.root.boot {
            Some(Loss::Anything)
        } else {
            (self.word(offset_of!(Words, mount)) != control.mount).then_some(Loss::Unwritten)
        }
    }

    /// The same for a copy, whose original may have been through a crash and not been opened since.
    pub fn loss_before_copying(&self, area: &Area) -> Option<Loss> {
        (!self.is_sealed() && self.word(offset_of!(Words, boot)) != area.root.boot).then_some(Loss::Unwritten)
    }
}

/// The numbers of the logs that a control file lists, dead ones too.
pub fn log_numbers(control: &Fd) -> Result<Vec<u64>> {
    let peek = Peek::read(control)?;
    let mut numbers = Vec::new();
    for index in 0..(peek.word(offset_of!(Words, rows)) as usize).min(MAX_ROWS) {
        let mut word = [0; 8];
        read_full(control, &mut word, (row_at(index) + offset_of!(Row, log) + offset_of!(LogEntry, number)) as u64)?;
        numbers.push(u64::from_le_bytes(word));
    }
    numbers.retain(|&number| number != 0);
    Ok(numbers)
}

/// Whether a host's control file shows writes that no claim has.
pub fn has_unpublished(control: &Fd) -> Result<bool> {
    let (len, listed) = (Stat::of(control)?.size, Peek::read(control)?.word(offset_of!(Words, rows)) as usize);
    let map = Map::new(control, 0, row_at(MAX_ROWS), true)?;
    Ok((0..listed.min(rows_within(len)))
        .map(|index| map.get(row_at(index)))
        .any(|Row { slot, log }| slot.is_undrained() || log.state().is_some_and(|log| log.published < log.length)))
}
