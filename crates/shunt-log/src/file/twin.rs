//! The twin: a plain copy of a logged file, which serves its read-only mappings.
//!
//! A lock on the mapped description says for how long writers must keep it up to date.

use core::sync::atomic::Ordering::Release;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::Result;
use crate::format::control::notice;
use crate::format::head::Head;
use crate::layout::twin_name;
use crate::order::Control;
use crate::sys::{Fd, Tolerate};

/// Bytes of the twin that stand for locks: any mapping, and a shared one.
pub const MAPPED: u64 = 0;
pub const MAPPED_SHARED: u64 = 2;

/// The twin, if it is mapped.
pub fn open(control: &Control) -> Result<Option<Fd>> {
    if !control.has_notice(notice::TWINNED) {
        return Ok(None);
    }
    match control.host.live().open(&twin_name(control.id()), OFlags::RDWR).tolerate(Errno::NOENT)? {
        Some(twin) if twin.is_locked(MAPPED)? => Ok(Some(twin)),
        _ => Ok(None),
    }
}

pub fn is_mapped_shared(control: &Control) -> Result<bool> {
    open(control)?.map_or(Ok(false), |twin| twin.is_locked(MAPPED_SHARED))
}

pub fn remove(control: &Control) -> Result<()> {
    control.host.live().remove(&twin_name(control.id())).map(|()| _ = control.set_notice(notice::TWINNED, false))
}

/// For the last user: ends watches, and removes the twin. Returns whether that is still mapped.
pub fn drop_observers(control: &Control) -> Result<bool> {
    if !control.head().has(Head::OBSERVED) {
        return Ok(false);
    }
    control.words().seal.store(0, Release);
    control.set_notice(notice::WATCHED, false);
    if open(control)?.is_some() {
        return Ok(true);
    }
    remove(control)?;
    control.alter(control.host.positions()?, |head| (head.size, head.flags() & !Head::OBSERVED));
    Ok(false)
}
