//! Showing and changing the attributes that a placeholder cannot hold.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use shunt_log::{Error, LoggedFile, Placeholder, Stat, may_be_placeholder};
use shunt_vfs::*;

use super::files::{Bytes, LogFile};
use super::{Log, is_hidden};

/// Programs size their buffers by it, and each call that they save is a request.
const PREFERRED_TRANSFER: u32 = 128 << 10;

impl Log {
    /// The placeholder that has these lower attributes, if it is one, and a descriptor that names it.
    pub(super) fn placeholder(&self, lower: &Attr) -> Result<Option<(Placeholder, Arc<OwnedFd>)>> {
        if !may_be_placeholder(lower.kind.mode_bits(), lower.size) {
            return Ok(None);
        }
        let descriptor = self.mirror.descriptor(lower.ino)?;
        Ok(self.identify(lower.ino, &descriptor)?.map(|placeholder| (placeholder, descriptor)))
    }

    pub(super) fn identify(&self, ino: Ino, file: impl AsFd) -> Result<Option<Placeholder>> {
        self.store.identify(&file, c"", &Stat::of(&file)?).map_err(|error| self.explain(ino, error))
    }

    /// What programs see in place of the lower attributes.
    pub(super) fn overlay(&self, mut attr: Attr) -> Result<Attr> {
        if attr.ino == ROOT && attr.nlink > 2 {
            attr.nlink -= 1;
        }
        while may_be_placeholder(attr.kind.mode_bits(), attr.size) {
            let logged = match self.placeholder(&attr)? {
                Some((placeholder, file)) => {
                    self.ask_store(attr.ino, &placeholder, &file, |store| store.attributes(&placeholder))?
                }
                None => None,
            };
            // A close or a flattening may have moved the time, or everything, to the lower file.
            let lower = self.mirror.getattr(&self.mirror.daemon(), attr.ino, None)?;
            let Some((_, logged)) = logged else {
                if std::mem::replace(&mut attr, lower).size == lower.size {
                    break;
                }
                continue;
            };
            let modified = logged.modified.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time.0));
            return Ok(Attr {
                size: logged.size,
                blocks: logged.blocks,
                block_size: PREFERRED_TRANSFER,
                nlink: lower.nlink.saturating_sub(logged.is_unlinked.into()),
                mtime: modified.unwrap_or(lower.mtime),
                ctime: lower.ctime.max(modified.unwrap_or(lower.ctime)),
                ..lower
            });
        }
        Ok(attr)
    }

    /// The name of a damaged file must still be found, or it could not be removed.
    pub(super) fn overlay_entry(&self, entry: Entry) -> Entry {
        Entry { attr: self.overlay(entry.attr).unwrap_or_else(|_| unknown(entry.attr)), ..entry }
    }

    pub(super) fn change(&self, caller: &Caller, ino: Ino, file: Option<&LogFile>, changes: &SetAttr) -> Result<Attr> {
        let (lower_file, mut rest) = (file.map(|file| &file.lower), *changes);
        let lower = self.mirror.getattr(caller, ino, lower_file)?;
        // Logs lie in their owner's part of the store. Only root gives files away.
        if caller.uid == 0 && changes.uid.is_some_and(|uid| uid != lower.uid) {
            self.flatten(&lower)?;
        }
        if let Some(size) = changes.size
            && may_be_placeholder(lower.kind.mode_bits(), lower.size)
        {
            let opened;
            let file = match file {
                Some(file) => file,
                None => {
                    opened = self.open_file(caller, ino, OFlags::WRONLY)?;
                    &opened.handle
                }
            };
            let truncate =
                |logged: &LoggedFile| logged.truncate(size).and_then(|()| self.stamp(ino, logged, &file.lower));
            if let Bytes::Logged(()) = self.change_logs(ino, file, changes.clear_set_id, truncate)? {
                (rest.size, rest.mtime) = (None, rest.mtime.filter(|time| *time != SetTime::Now));
                if rest.is_empty() {
                    return self.getattr(caller, ino, Some(file));
                }
            }
        }
        // A time that is still pending would hide the new one.
        if rest.mtime.is_some()
            && let Some((attached, placeholder)) = self.attach_lower(&lower)?
        {
            attached.file.stamp(placeholder).map_err(|error| self.explain(ino, error))?;
        }
        self.overlay(self.mirror.setattr(caller, ino, lower_file, &rest)?)
    }

    /// Gives the placeholder the time of the last write, which changes its ctime.
    pub(super) fn stamp(&self, ino: Ino, logged: &LoggedFile, placeholder: impl AsFd) -> shunt_log::Result<()> {
        logged.stamp(placeholder)?;
        if self.is_exclusive() {
            self.mirror.attributes_changed(ino);
        }
        Ok(())
    }

    /// Makes a file plain, if it is logged.
    pub(super) fn flatten(&self, lower: &Attr) -> Result<()> {
        if let Some((attached, placeholder)) = self.attach_lower(lower)? {
            flatten(&attached.file, placeholder).map_err(|error| self.explain(lower.ino, error))?;
        }
        Ok(())
    }
}

pub(super) fn flatten(logged: &LoggedFile, placeholder: impl AsFd) -> std::result::Result<(), Error> {
    logged.flatten(placeholder, &mut |_| Ok(())).map(drop)
}

/// Attributes that the kernel must not use: it asks again, and gets the error.
pub(super) fn unknown(lower: Attr) -> Attr {
    Attr { ttl: Some(Duration::ZERO), ..lower }
}

/// A listing without `.shunt`, and with the attributes that programs see.
pub(super) struct Overlaid<'a> {
    pub(super) log: &'a Log,
    pub(super) directory: Ino,
    pub(super) listing: &'a mut dyn Listing,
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
            return self.log.forget(entry.attr.ino, 1);
        }
        self.listing.add_entry(name, next, &self.log.overlay_entry(*entry));
    }
}
