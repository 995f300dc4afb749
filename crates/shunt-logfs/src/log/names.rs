//! Finding, removing and moving names. The logs go with a file's last one.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use shunt_vfs::*;

use super::Log;
use super::attributes::unknown;

pub(super) fn c_name(name: &OsStr) -> Result<CString> {
    CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)
}

impl Log {
    pub(super) fn find(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        loop {
            let entry = self.mirror.lookup(caller, parent, name)?;
            let attr = self.finish_creation(parent, name, entry.attr).and_then(|attr| self.overlay(attr));
            match attr {
                // It was replaced or removed just now.
                Err(Errno::STALE) if self.with_lower(parent, name, |now| Ok(now.ino)) != Ok(entry.attr.ino) => {
                    self.mirror.forget(entry.attr.ino, 1);
                }
                _ => return Ok(Entry { attr: attr.unwrap_or(unknown(entry.attr)), ..entry }),
            }
        }
    }

    /// On a network file system, a placeholder is empty for a moment.
    fn finish_creation(&self, parent: Ino, name: &OsStr, lower: Attr) -> Result<Attr> {
        if lower.kind != FileKind::File || lower.size > 0 || !self.store.has_intents() {
            return Ok(lower);
        }
        let (directory, file) = (self.mirror.descriptor(parent)?, self.mirror.descriptor(lower.ino)?);
        self.store.finish_creation(directory, &c_name(name)?, file).map_err(|error| self.explain(lower.ino, error))?;
        self.mirror.getattr(&self.mirror.daemon(), lower.ino, None)
    }

    /// Does `work` with the lower attributes of a name.
    fn with_lower<T>(&self, parent: Ino, name: &OsStr, work: impl FnOnce(&Attr) -> Result<T>) -> Result<T> {
        let lower = self.mirror.lookup(&self.mirror.daemon(), parent, name)?.attr;
        let outcome = work(&lower);
        self.mirror.forget(lower.ino, 1);
        outcome
    }

    /// Runs `unlink`, which removes or replaces a name. A damaged file can be removed too.
    pub(super) fn remove(&self, parent: Ino, name: &OsStr, unlink: impl FnOnce() -> Result<()>) -> Result<()> {
        let found = self.with_lower(parent, name, |lower| {
            let found = self.placeholder(lower)?;
            Ok(found.map(|(placeholder, file)| (self.other_store_of(&placeholder, file), placeholder)))
        });
        let Ok(Some((other, placeholder))) = found else { return unlink() };
        other.as_ref().unwrap_or(&self.store).remove(
            &placeholder,
            self.mirror.descriptor(parent)?,
            &c_name(name)?,
            unlink,
        )
    }

    pub(super) fn move_name(
        &self,
        caller: &Caller,
        from: (Ino, &OsStr),
        to: (Ino, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        for (from, to) in [(from, to), (to, from)].into_iter().take(if exchange { 2 } else { 1 }) {
            if from.0 != to.0 {
                self.with_lower(from.0, from.1, |lower| self.prepare_move(lower, to.0))?;
            }
        }
        let rename = || self.mirror.rename(caller, from, to, flags);
        if exchange { rename() } else { self.remove(to.0, to.1, rename) }
    }
}
