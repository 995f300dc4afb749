//! Logs that no sound placeholder owns, and what became of theirs.
//!
//! A placeholder that `mv` took out of the store, outside Shunt, leaves the same logs as one that
//! `rm` removed. So finding none proves nothing; only learning what became of its inode does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use rustix::io::Errno;
use shunt_log::admin::{Stored, UserArea, inode_exists, open_base};
use shunt_log::{Error, FileId, Identity, PLACEHOLDER_LEN, Placeholder, Stat, Store};
use shunt_logfs::stores;
use walkdir::DirEntryExt;

use super::altered::{self, Change};
use super::job::shown;

/// In a part of a store most logs belong elsewhere, so only files up to this size are read for an id.
const SMALL: u64 = 512;
/// Long enough for a program to finish removing or renaming a file.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);

pub struct Stray {
    pub id: FileId,
    pub uid: u32,
    pub stored: Stored,
    pub fate: Fate,
    /// A program has the logs open.
    pub is_open: bool,
}

pub enum Fate {
    /// The placeholder is here, and was written to.
    Altered(PathBuf, Change),
    /// Its inode is here without a trace of the text. That may have been meant for only a part of the file.
    Overwritten(PathBuf),
    MovedOut,
    /// Removed or moved away.
    Unknown,
    /// Its inode is free, or another file's. `mv` to another file system does that too.
    Removed,
    /// Its inode holds the bytes that replace the logs, or they were being freed.
    Superseded,
    /// Logs without a control file or claims, from which no file can be read.
    Debris,
}

impl Stray {
    pub fn name(&self) -> PathBuf {
        format!("orphan {} ({})", self.id, HumanBytes(self.stored.bytes)).into()
    }

    pub fn why_orphaned(&self) -> String {
        match &self.fate {
            Fate::Overwritten(path) => format!("its placeholder {} was overwritten outside Shunt", shown(path)),
            Fate::MovedOut => "its placeholder has left the store".into(),
            _ => "its placeholder was removed or moved away outside Shunt".into(),
        }
    }
}

/// What a walk has found of the placeholders that some logs name.
#[derive(Default)]
struct Traces {
    by_inode: BTreeMap<u64, PathBuf>,
    /// An editor saves the text in a new inode.
    by_id: BTreeMap<FileId, PathBuf>,
    is_incomplete: bool,
}

/// The logs in `store` that are wanted, and whether all of `top` could be searched for their
/// placeholders. If `top` is only a part of the store, just those whose placeholder is there.
pub fn find(store: &Store, top: &Path, is_wanted: &dyn Fn(FileId) -> bool) -> Result<(Vec<Stray>, bool)> {
    let (first, is_complete) = look(store, top, is_wanted)?;
    if !first.iter().any(|stray| !stray.is_open && matches!(stray.fate, Fate::MovedOut | Fate::Unknown)) {
        return Ok((first, is_complete));
    }
    // A file's name goes before its logs do, and a walk can miss one that is being renamed.
    std::thread::sleep(SECOND_LOOK_AFTER);
    let ids: BTreeSet<FileId> = first.iter().map(|stray| stray.id).collect();
    look(store, top, &|id| ids.contains(&id))
}

fn look(store: &Store, top: &Path, is_wanted: &dyn Fn(FileId) -> bool) -> Result<(Vec<Stray>, bool)> {
    let is_whole = top.canonicalize()? == stores::path_of(store);
    let mut logs = inventory(store)?;
    logs.retain(|&id, (_, stored)| is_wanted(id) && !stored.is_doomed);
    let owners: BTreeMap<FileId, Identity> =
        logs.iter().filter_map(|(&id, (uid, _))| Some((id, stores::owner_of(store, *uid, id).ok()?))).collect();
    // Asked before the search, because a new file has no name until its creator has it open.
    let is_open = |id, uid| UserArea::open(store, uid).and_then(|area| area.is_in_use(id)) != Ok(false);
    let were_open: BTreeSet<FileId> =
        logs.iter().filter(|&(&id, &(uid, _))| is_whole && is_open(id, uid)).map(|(&id, _)| id).collect();
    let traces = trace(top, &owners, if is_whole { u64::MAX } else { SMALL });

    let mut strays = Vec::new();
    for (id, (uid, stored)) in logs {
        let owner = owners.get(&id).copied();
        let at_inode = match owner.and_then(|owner| Some((owner, traces.by_inode.get(&owner.inode)?))) {
            Some((owner, path)) => match fate_at(store, id, owner, path)? {
                None => continue,
                fate => fate,
            },
            None => None,
        };
        let rewritten = traces.by_id.get(&id).and_then(|path| altered_at(path, id));
        let fate = match (at_inode, rewritten) {
            _ if stored.is_condemned && is_whole => Fate::Superseded,
            (Some(fate @ Fate::Altered(..)), _) | (_, Some(fate)) | (Some(fate), None) => fate,
            _ if !is_whole => continue,
            _ => match owner.map(|owner| inode_exists(store, owner)) {
                Some(Some(true)) => Fate::MovedOut,
                Some(Some(false)) => Fate::Removed,
                None if stored.bytes == 0 => Fate::Removed,
                None if stores::owner_of(store, uid, id) != Err(Errno::NOENT.into()) => Fate::Unknown,
                None if stored.is_only_live() => Fate::Superseded,
                None => Fate::Debris,
                Some(None) => Fate::Unknown,
            },
        };
        strays.push(Stray { id, uid, stored, fate, is_open: were_open.contains(&id) || is_open(id, uid) });
    }
    if !strays.is_empty() {
        // A running job frees logs too.
        let left = inventory(store)?;
        strays.retain(|stray| left.get(&stray.id).is_some_and(|(_, stored)| !stored.is_doomed));
    }
    Ok((strays, !traces.is_incomplete))
}

/// What was done to `file` in `store`, if it is an altered placeholder.
pub fn change_of(store: &Store, file: &File) -> Result<Option<Change>> {
    let stat = Stat::of(file)?;
    let named =
        altered::id_in(&altered::read_head(file, 0)?).filter(|&id| stores::owner_of(store, stat.uid, id).is_ok());
    let is_its = |id: &FileId| stores::owner_of(store, stat.uid, *id).is_ok_and(|owner| owner.matches(stat.identity));
    let Some(id) = named.or_else(|| UserArea::open(store, stat.uid).ok()?.inventory().ok()?.into_keys().find(is_its))
    else {
        return Ok(None);
    };
    Ok(change_unless_flattened(store, file, &Placeholder { id, stat })?)
}

fn change_unless_flattened(store: &Store, file: &File, as_if: &Placeholder) -> std::io::Result<Option<Change>> {
    Ok(Change::of(file, as_if.id)?.filter(|_| size_in_logs(store, as_if) != Ok(None)))
}

/// `None` if the file has been flattened.
fn size_in_logs(store: &Store, Placeholder { id, stat }: &Placeholder) -> shunt_log::Result<Option<u64>> {
    UserArea::open(store, stat.uid)?.size_of(*id)
}

fn inventory(store: &Store) -> Result<BTreeMap<FileId, (u32, Stored)>> {
    let mut logs = BTreeMap::new();
    for uid in UserArea::users(store)? {
        logs.extend(UserArea::open(store, uid)?.inventory()?.into_iter().map(|(id, stored)| (id, (uid, stored))));
    }
    Ok(logs)
}

/// `path` had the inode number of `owner`. `None` if all is well, or a program is at work on it.
fn fate_at(store: &Store, id: FileId, owner: Identity, path: &Path) -> Result<Option<Fate>> {
    let file = match open_base(path) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened?),
    };
    let stat = Stat::of(&file)?;
    if !stat.identity.matches(owner) {
        return Ok((stat.identity.inode == owner.inode).then_some(Fate::Removed));
    }
    match Placeholder::read(&file, &stat) {
        Ok(Some(placeholder)) if placeholder.id != id => return Ok(Some(Fate::Superseded)),
        Ok(Some(_)) => return Ok(None),
        Err(error) if !matches!(error, Error::Damaged(_)) => return Err(error.into()),
        _ => {}
    }
    let as_if = Placeholder { id, stat };
    if let Some(change) = change_unless_flattened(store, &file, &as_if)? {
        return Ok(Some(Fate::Altered(path.into(), change)));
    }
    // Only a truncation makes it shorter than the text, and a longer write than the file leaves nothing of that.
    let is_replaced = stat.size < PLACEHOLDER_LEN
        || size_in_logs(store, &as_if)
            .is_ok_and(|size| size.is_none_or(|size| size <= stat.size && stat.size != PLACEHOLDER_LEN));
    Ok(Some(if is_replaced { Fate::Superseded } else { Fate::Overwritten(path.into()) }))
}

fn altered_at(path: &Path, id: FileId) -> Option<Fate> {
    let file = File::from(open_base(path).ok()?);
    let sound = Placeholder::read(&file, &Stat::of(&file).ok()?).ok().flatten();
    if sound.is_some() {
        return None;
    }
    Some(Fate::Altered(path.into(), Change::of(&file, id).ok()??))
}

fn trace(top: &Path, owners: &BTreeMap<FileId, Identity>, longest_read: u64) -> Traces {
    let (mut traces, inodes) = (Traces::default(), owners.values().map(|owner| owner.inode).collect::<BTreeSet<_>>());
    let id_at = |path: &Path| altered::id_in(&altered::read_head(&File::open(path).ok()?, 0).ok()?);
    for entry in stores::walk(top).take_while(|_| !owners.is_empty()) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                // A listing's inode numbers are not to be trusted on FUSE and overlays.
                let (inode, size) = entry.metadata().map_or((entry.ino(), 0), |stat| (stat.ino(), stat.len()));
                if inodes.contains(&inode) {
                    traces.by_inode.insert(inode, entry.path().into());
                }
                let id = (1..=longest_read).contains(&size).then(|| id_at(entry.path())).flatten();
                if let Some(id) = id.filter(|id| owners.contains_key(id) && altered_at(entry.path(), *id).is_some()) {
                    traces.by_id.entry(id).or_insert(entry.into_path());
                }
            }
            other => traces.is_incomplete |= other.is_err(),
        }
    }
    traces
}
