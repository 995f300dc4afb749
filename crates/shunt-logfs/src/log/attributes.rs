//! Showing the attributes that a placeholder cannot hold.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use shunt_vfs::*;

use super::lower::{Lower, is_hidden, may_be_logged};

/// Programs size their buffers by it, and each call that they save is a request.
const PREFERRED_TRANSFER: u32 = 128 << 10;

/// What programs see in place of the lower attributes.
pub fn overlay(lower: &Lower, mut attr: Attr) -> Result<Attr> {
    if attr.ino == ROOT && attr.nlink > 2 {
        attr.nlink -= 1;
    }
    if !may_be_logged(&attr) {
        return Ok(attr);
    }
    let logged =
        lower.stores.attributes(lower.mirror.descriptor(attr.ino)?.as_fd()).map_err(lower.explain(attr.ino))?;
    // A close or a flattening may have moved the time, or everything, to the lower file.
    let now = lower.mirror.getattr(&lower.mirror.daemon(), attr.ino, None)?;
    let Some(logged) = logged else { return Ok(now) };
    let modified = logged.modified.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time.0));
    Ok(Attr {
        size: logged.size,
        blocks: logged.blocks,
        block_size: PREFERRED_TRANSFER,
        nlink: now.nlink.saturating_sub(logged.is_unlinked.into()),
        mtime: modified.unwrap_or(now.mtime),
        ctime: now.ctime.max(modified.unwrap_or(now.ctime)),
        ..now
    })
}

/// The name of a damaged file must still be found, or it could not be removed.
pub fn overlay_entry(lower: &Lower, entry: Entry) -> Entry {
    Entry { attr: overlay(lower, entry.attr).unwrap_or_else(|_| unknown(entry.attr)), ..entry }
}

/// Attributes that the kernel must not use: it asks again, and gets the error.
pub fn unknown(lower: Attr) -> Attr {
    Attr { ttl: Some(Duration::ZERO), ..lower }
}

/// A listing without `.shunt`, and with the attributes that programs see.
pub struct Overlaid<'a> {
    pub lower: &'a Lower,
    pub directory: Ino,
    pub listing: &'a mut dyn Listing,
}

impl Listing for Overlaid<'_> {
    fn wants_entries(&self) -> bool {
        self.listing.wants_entries()
    }

    fn has_room(&self, name: &OsStr) -> bool {
        self.listing.has_room(name)
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        if !is_hidden(self.directory, name) {
            self.listing.add(name, next, ino, kind);
        }
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        if is_hidden(self.directory, name) {
            return self.lower.mirror.forget(entry.attr.ino, 1);
        }
        self.listing.add_entry(name, next, &overlay_entry(self.lower, *entry));
    }
}
