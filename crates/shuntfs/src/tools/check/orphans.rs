//! Logs that no placeholder in the store owns.
//!
//! A placeholder that `mv` took out of the store, outside Shunt, leaves the same logs as one that
//! `rm` removed. So finding none proves nothing; only learning what became of its inode does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use indicatif::HumanBytes;
use shunt_log::{Error, FileId, Identity, Leftover, PLACEHOLDER_LEN, Placeholder, Stat, Store};
use shunt_logfs::stores;
use walkdir::DirEntryExt;

use super::Check;
use crate::tools::files::Found;

pub struct Survey {
    store: Arc<Store>,
    logs: BTreeMap<FileId, (u32, Leftover)>,
}

#[derive(Default)]
pub struct Tally {
    pub orphans: usize,
    pub damaged: usize,
    /// The damaged placeholders that have been dealt with.
    pub garbled: Vec<PathBuf>,
}

enum Fate {
    /// A program is creating, renaming or removing it.
    InUse,
    /// Its text differs, but the inode is the same and nothing else has been written to it.
    Garbled(PathBuf),
    /// It has been edited outside Shunt, and still holds the id.
    Edited(PathBuf),
    Gone,
    MovedOut,
    Unknown,
}

impl Survey {
    pub(super) fn begin(check: &Check<'_>, store: Arc<Store>) -> Result<Self> {
        let mut logs = BTreeMap::new();
        for uid in stores::own_users(&store)? {
            if check.repair {
                // What fails here is found again, by name, when the files are checked.
                store.tidy(uid)?;
            }
            logs.extend(store.inventory(uid)?.into_iter().map(|(id, leftover)| (id, (uid, leftover))));
        }
        Ok(Self { store, logs })
    }

    pub(super) fn finish(mut self, check: &Check<'_>, top: &Path, files: &[Found], is_complete: bool) -> Result<Tally> {
        self.settle_copies(check, files, is_complete);
        for found in files {
            self.logs.remove(&found.placeholder.id);
        }
        let owners: BTreeMap<FileId, Identity> =
            self.logs.iter().filter_map(|(&id, (uid, _))| Some((id, self.store.owner_of(*uid, id).ok()?))).collect();
        // Asked before the search, because a new file has no name until its creator has it open.
        let in_use = self.logs.iter().filter(|&(&id, (uid, _))| self.store.is_in_use(*uid, id) != Ok(false));
        let in_use: BTreeSet<FileId> = in_use.map(|(&id, _)| id).collect();
        let (paths, is_also_complete) = search_inodes(top, owners.values().map(|owner| owner.inode).collect());

        // A running job frees logs too.
        for uid in self.logs.values().map(|(uid, _)| *uid).collect::<BTreeSet<_>>() {
            let left = self.store.inventory(uid)?;
            self.logs.retain(|id, (owner, _)| *owner != uid || left.contains_key(id));
        }

        let mut tally = Tally::default();
        for (&id, (uid, leftover)) in &self.logs {
            let name = PathBuf::from(format!("orphan {id} ({})", HumanBytes(leftover.bytes)));
            check.job.attempt(&name, || {
                let fate = match owners.get(&id) {
                    _ if leftover.is_doomed => Fate::InUse,
                    // Logs begin empty, before their file has a name or their creator a lock.
                    _ if leftover.bytes == 0 && !check.drop_orphans => Fate::InUse,
                    Some(&owner) => self.fate(id, owner, paths.get(&owner.inode), leftover)?,
                    None if leftover.bytes == 0 => Fate::Gone,
                    None => Fate::Unknown,
                };
                let why_kept = match fate {
                    Fate::InUse => return Ok(()),
                    Fate::Garbled(path) => return restore(check, &path, id, &mut tally),
                    Fate::Edited(path) => {
                        tally.damaged += 1;
                        let advice = format_args!("cut it back to its first {PLACEHOLDER_LEN} bytes to read the file");
                        check.report(&path, format_args!("the placeholder was edited outside Shunt; {advice}"));
                        return Ok(());
                    }
                    _ if in_use.contains(&id) => "kept: a program has it open",
                    _ if !is_complete || !is_also_complete => "kept: part of the store could not be searched",
                    Fate::MovedOut if !check.drop_orphans => {
                        "kept: its placeholder has left the store; move that back, or use --repair --drop-orphans"
                    }
                    Fate::Unknown if !check.drop_orphans => {
                        "kept: its placeholder was removed or moved away outside Shunt; \
                         if it was removed, --repair --drop-orphans frees the logs"
                    }
                    _ if !check.repair => "its file is gone; --repair frees the logs",
                    _ if !self.store.discard(*uid, id, leftover)? => "kept: a program has it open",
                    _ => {
                        check.report(&name, "freed");
                        return Ok(());
                    }
                };
                tally.orphans += 1;
                check.report(&name, why_kept);
                Ok(())
            });
        }
        Ok(tally)
    }

    fn fate(&self, id: FileId, owner: Identity, path: Option<&PathBuf>, leftover: &Leftover) -> Result<Fate> {
        let Some(path) = path else {
            return Ok(match self.store.inode_exists(owner) {
                Some(true) => Fate::MovedOut,
                Some(false) => Fate::Gone,
                None => Fate::Unknown,
            });
        };
        let (file, mut head) = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Fate::InUse),
            opened => (opened?, Vec::new()),
        };
        let stat = Stat::of(&file)?;
        if stat.identity.inode != owner.inode {
            return Ok(Fate::InUse);
        }
        if !stat.identity.matches(owner) {
            return Ok(Fate::Gone);
        }
        (&file).take(PLACEHOLDER_LEN).read_to_end(&mut head)?;
        let text = id.placeholder_text();
        let same_bytes = head.iter().zip(text.as_bytes()).filter(|(found, written)| found == written).count();
        let is_zeroed = stat.size == PLACEHOLDER_LEN && head.iter().all(|&byte| byte == 0);
        Ok(match Placeholder::read(&file, &stat) {
            Ok(Some(placeholder)) if placeholder.id == id => Fate::InUse,
            Ok(Some(_)) => Fate::Gone,
            Err(error) if !matches!(error, Error::Damaged(_)) => return Err(error.into()),
            // Another host may be just creating it, and no clock can say for how long.
            _ if stat.size == 0 && leftover.bytes == 0 && self.store.is_on_network() => Fate::InUse,
            _ if stat.size > PLACEHOLDER_LEN && same_bytes == text.len() => Fate::Edited(path.clone()),
            _ if stat.size <= PLACEHOLDER_LEN && 2 * same_bytes > text.len() => Fate::Garbled(path.clone()),
            _ if is_zeroed || 2 * same_bytes > text.len() => Fate::Unknown,
            _ => Fate::Gone,
        })
    }

    /// Placeholders that were copied outside Shunt depend on logs that are not theirs.
    fn settle_copies(&self, check: &Check<'_>, files: &[Found], is_complete: bool) {
        let originals: BTreeSet<_> =
            files.iter().filter(|found| !found.is_copy()).map(|found| found.placeholder.id).collect();
        // One that fails to open has been reported, and must not be given the logs.
        for copy in files.iter().filter(|found| found.is_copy() && found.open().is_ok()) {
            check.job.attempt(&copy.path, || {
                let (id, uid) = (copy.placeholder.id, copy.placeholder.stat.uid);
                if !self.store.is_writable(uid) {
                    return Ok(());
                }
                let is_heir = is_complete
                    && !originals.contains(&id)
                    && self.store.inode_exists(copy.store.owner_of(uid, id)?) == Some(false);
                let action = match copy.open()?.filter(|_| check.repair) {
                    None => "--repair gives it bytes of its own",
                    Some(_) if is_heir => {
                        copy.store.rebind(&copy.placeholder).map(|()| "it has taken over the logs")?
                    }
                    Some(opened) => {
                        opened.file.flatten(&opened.descriptor, &mut |_| Ok(())).map(|_| "it is plain now")?
                    }
                };
                check.report(&copy.path, format_args!("a placeholder that was copied outside Shunt; {action}"));
                Ok(())
            });
        }
    }
}

fn restore(check: &Check<'_>, path: &Path, id: FileId, tally: &mut Tally) -> Result<()> {
    tally.garbled.push(path.into());
    if !check.repair {
        tally.damaged += 1;
        check.report(path, "the placeholder's text is damaged; --repair writes it again");
        return Ok(());
    }
    let file = OpenOptions::new().write(true).open(path)?;
    let modified = file.metadata()?.modified()?;
    file.write_all_at(id.placeholder_text().as_bytes(), 0)?;
    file.set_modified(modified)?;
    file.sync_all()?;
    check.report(path, "repaired (the placeholder's text was damaged)");
    Ok(())
}

/// The files under `top` that have these inode numbers, and whether all of it could be searched.
fn search_inodes(top: &Path, wanted: BTreeSet<u64>) -> (BTreeMap<u64, PathBuf>, bool) {
    let (mut paths, mut is_complete) = (BTreeMap::new(), true);
    for entry in stores::walk(top).take_while(|_| !wanted.is_empty()) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                // A listing's inode numbers are not to be trusted on FUSE and overlays.
                let inode = entry.metadata().map_or(entry.ino(), |stat| stat.ino());
                if wanted.contains(&inode) {
                    paths.insert(inode, entry.into_path());
                }
            }
            other => is_complete &= other.is_ok(),
        }
    }
    (paths, is_complete)
}
