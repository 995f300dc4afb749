//! What `shunt check` says and does about stray logs, and placeholders that are not their logs' own.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use shunt_log::Store;
use shunt_log::admin::{UserArea, inode_exists, locks_span_hosts};
use shunt_logfs::stores;

use super::Check;
use crate::tools::altered::Change;
use crate::tools::files::Found;
use crate::tools::job::shown;
use crate::tools::rescue;
use crate::tools::strays::{Fate, Stray};

impl Check<'_> {
    /// Returns whether the placeholder is sound in the end. Only a search of the whole store shows that
    /// a file with another inode is no mere copy.
    pub(super) fn altered(
        &self,
        store: &Store,
        stray: &Stray,
        path: &Path,
        change: Change,
        is_whole: bool,
    ) -> Result<bool> {
        let finding = change.finding();
        let inode = shunt_log::Stat::at(rustix::fs::CWD, path, rustix::fs::AtFlags::empty())?.identity;
        if !is_whole && !stores::owner_of(store, stray.uid, stray.id)?.matches(inode) {
            self.report(path, change.error());
        } else if !self.repair {
            self.report(path, format_args!("{finding}; --repair brings the bytes back"));
        } else if stray.is_open && change != Change::Garbled && locks_span_hosts(store) {
            self.report(path, format_args!("{finding}; repair it when no program has it open"));
        } else {
            let aside = rescue::restore(store, path, stray.id, change)?;
            let aside = aside.map(|aside| format!("; what it held is in {}", shown(&aside))).unwrap_or_default();
            self.report(path, format_args!("repaired ({finding}){aside}"));
            return Ok(true);
        }
        Ok(false)
    }

    /// Returns whether it is still an orphan in the end.
    pub(super) fn orphan(&self, store: &Store, top: &Path, stray: &Stray, is_complete: bool) -> Result<bool> {
        let (is_gone, name) =
            (self.drop_orphans || matches!(stray.fate, Fate::Removed | Fate::Superseded), stray.name());
        let why_kept = match stray.why_orphaned() {
            // Logs begin empty, before their file has a name or their creator a lock.
            _ if stray.stored.bytes == 0 && !self.drop_orphans => return Ok(false),
            _ if stray.is_open => "kept: a program has it open".into(),
            _ if !is_complete => "kept: part of the store could not be searched".into(),
            _ if !is_gone && matches!(stray.fate, Fate::Debris) => {
                "kept: only a part of a file's logs is left; --repair --drop-orphans frees it".into()
            }
            _ if is_gone && !self.repair => "its file is gone; --repair frees the logs".into(),
            why if !self.repair => format!("{why}; --repair brings the bytes back, and with --drop-orphans frees them"),
            why if !is_gone => {
                rescue::recover(store, stray.uid, stray.id)?;
                let recovered = shown(&top.join(rescue::recovered_name(stray.id)));
                self.report(&name, format_args!("{why}; its bytes are now in {recovered}"));
                return Ok(false);
            }
            _ if !UserArea::open(store, stray.uid)?.discard(stray.id, &stray.stored)? => {
                "kept: a program has it open".into()
            }
            _ => {
                self.report(&name, "freed");
                return Ok(false);
            }
        };
        self.report(&name, why_kept);
        Ok(true)
    }

    /// Placeholders that were copied outside Shunt depend on logs that are not theirs.
    pub(super) fn copies(&self, files: &[Found], is_complete: bool) {
        let originals: BTreeSet<_> =
            files.iter().filter(|found| !found.is_copy()).map(|found| found.placeholder.id).collect();
        // One that fails to open has been reported, and must not be given the logs.
        for copy in files.iter().filter(|found| found.is_copy() && found.open().is_ok()) {
            self.job.attempt(&copy.path, || {
                let (id, area) = (copy.placeholder.id, copy.area()?);
                // A recovery that was killed leaves such a copy, and goes on with it.
                if !area.is_writable() || copy.path.ends_with(rescue::recovered_name(id)) {
                    return Ok(());
                }
                let is_heir = is_complete
                    && !originals.contains(&id)
                    && inode_exists(&copy.store, area.owner_of(id)?) == Some(false);
                let action = match copy.open()?.filter(|_| self.repair) {
                    None => "--repair gives it bytes of its own",
                    Some(_) if is_heir => area.rebind(&copy.placeholder).map(|()| "it has taken over the logs")?,
                    Some(opened) => opened.flatten(&mut |_| Ok(())).map(|()| "it is plain now")?,
                };
                self.report(&copy.path, format_args!("a placeholder that was copied outside Shunt; {action}"));
                Ok(())
            });
        }
    }
}
