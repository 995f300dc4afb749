//! Reading any writer's slot: the writes in its ring, and its note.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::file::view::Staged;
use crate::format::control::notice;
use crate::format::item::Item;
use crate::layout::rings_name;
use crate::order::Control;
use crate::sys::{Fd, Tolerate};
use crate::{Error, Result};

/// The file of rings is also how the keeper finds a file that needs it.
pub fn rings_or_create(control: &Control) -> Result<Fd> {
    control.set_notice(notice::RINGS, true);
    control.host.live().open_or_create(&rings_name(control.id()))
}

pub fn open_rings(control: &Control) -> Result<Fd> {
    let name = rings_name(control.id());
    match control.area.is_writable {
        true => control.host.live().open(&name, OFlags::RDONLY),
        false => control.area.live_of(&control.host.name)?.open(&name, OFlags::RDONLY),
    }
}

pub fn ring_damage(control: &Control) -> Error {
    Error::damaged(format_args!("writes in {} fail their checksums", rings_name(control.id())))
}

/// Copies a slot's ring up to `fill`. Returns false if it has been drained meanwhile.
pub fn copy_ring(
    control: &Control,
    index: usize,
    fill: u64,
    rings: &mut Option<Fd>,
    staged: &mut Staged,
) -> Result<bool> {
    let copied = match rings {
        Some(rings) => Ok(rings),
        None => open_rings(control).map(|opened| rings.insert(opened)),
    }
    .and_then(|rings| staged.extend(rings, &control.label, index, fill));
    core::sync::atomic::fence(Acquire);
    if control.row(index).slot.drained.load(Acquire) >= fill {
        return Ok(false);
    }
    copied.tolerate(Errno::NOENT)?;
    (staged.fill == fill).then_some(true).ok_or_else(|| ring_damage(control))
}

/// The slot's committed note `seq`, unless it is in a log by now.
pub fn unlogged_note(control: &Control, index: usize, seq: u64) -> Result<Option<Item>> {
    let slot = &control.row(index).slot;
    match slot.note(seq) {
        _ if slot.note_logged.load(Acquire) >= seq => Ok(None),
        None => Err(Error::damaged(format_args!("a note in control file {} fails its checksum", control.id()))),
        note => Ok(note),
    }
}

/// The slots with something that is in no log yet.
pub fn undrained(control: &Control) -> Result<Vec<usize>> {
    control.finish_last()?;
    let rows = control.rows().filter(|(_, row)| row.slot.is_undrained());
    Ok(rows.map(|(index, _)| index).collect())
}
