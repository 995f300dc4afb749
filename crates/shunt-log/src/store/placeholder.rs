//! Recognising placeholders.

use alloc::format;
use alloc::string::ToString;
use core::ffi::CStr;

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Store;
use crate::error::Tolerate;
use crate::format::placeholder::{self, FileId, LEN, may_be_placeholder};
use crate::sys::{Stat, proc_path, read_full};
use crate::{Error, Result};

pub const INODES: &str = "inodes";
const SHORT_READS: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Placeholder {
    pub id: FileId,
    pub stat: Stat,
}

impl Placeholder {
    /// Reads through `fd`, whose attributes are `stat`. `None` is a plain file.
    pub fn read(fd: impl AsFd, stat: &Stat) -> Result<Option<Self>> {
        let mut stat = *stat;
        while may_be_placeholder(stat.mode, stat.size) {
            let found = Self::read_as(&fd, &stat);
            if matches!(found, Ok(Some(_))) {
                return found;
            }
            // A flattening that began after `stat` has moved the text.
            let size = core::mem::replace(&mut stat, Stat::of(&fd)?).size;
            if size == stat.size {
                return found;
            }
        }
        Ok(None)
    }

    fn read_as(fd: impl AsFd, stat: &Stat) -> Result<Option<Self>> {
        let id_at = |at| {
            let mut text = [0; LEN as usize];
            let mut len = read_full(&fd, &mut text, at)?;
            // A FUSE client may report the size that another host gave the file before its reads go that far.
            for _ in 0..SHORT_READS {
                if len == text.len() || Stat::of(&fd)?.size != stat.size {
                    return placeholder::decode(&text[..len]);
                }
                len = read_full(&fd, &mut text, at)?;
            }
            // Some files, as in /sys, are shorter than they say.
            placeholder::decode(&text[..len])
        };
        // A flattening puts the text at the end, and overwrites the start only once that is durable.
        let id = match id_at(stat.size - LEN) {
            Ok(Some(id)) => Some(id),
            Ok(None) | Err(Error::Damaged(_) | Error::Explained(..)) if stat.size > LEN => id_at(0)?,
            other => other?,
        };
        Ok(id.map(|id| Self { id, stat: *stat }))
    }

    /// Opens `path` from `dir` to read it; an empty path means `dir` itself.
    /// Closing that descriptor drops this process's `fcntl` locks on the file.
    pub fn open(dir: impl AsFd, path: &CStr) -> Result<Option<Self>> {
        let fd = open_quietly(dir, path)?;
        Self::read(&fd, &Stat::of(&fd)?)
    }
}

fn open_quietly(dir: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    let open = |flags| match path.is_empty() {
        true => rustix::fs::open(proc_path(&dir).as_str(), flags, Mode::empty()),
        false => rustix::fs::openat(&dir, path, flags, Mode::empty()),
    };
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
    Ok(open(flags | OFlags::NOATIME).or_else(|errno| if errno == Errno::PERM { open(flags) } else { Err(errno) })?)
}

impl Store {
    /// The placeholder at `path` from `dir`, whose attributes are `stat`; an empty path means `dir`
    /// itself. It works on unreadable files, and opens nothing if the file is attached here.
    pub fn identify(&self, dir: impl AsFd, path: &CStr, stat: &Stat) -> Result<Option<Placeholder>> {
        if !may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        if let Some(file) = self.attached(stat).filter(|file| !file.may_be_plain()) {
            return Ok(Some(Placeholder { id: file.id(), stat: *stat }));
        }
        match Placeholder::open(dir, path) {
            Err(Error::Os(Errno::ACCESS)) => Ok(self.find_by_inode(stat)?.map(|id| Placeholder { id, stat: *stat })),
            other => other,
        }
    }

    /// Searches the logs for those that name this placeholder, and remembers the answer.
    fn find_by_inode(&self, stat: &Stat) -> Result<Option<FileId>> {
        let Ok(area) = self.area(stat.uid) else { return Ok(None) };
        let is_it = |id: &FileId| area.owner_of(*id).is_ok_and(|owner| owner.matches(stat.identity));
        let name = format!("{:x}", stat.identity.inode);
        let remembered = area.dir.child(INODES).and_then(|inodes| inodes.get(&name)).tolerate(Errno::NOENT)?.flatten();
        if let Some(id) = remembered.as_deref().and_then(FileId::parse).filter(is_it) {
            return Ok(Some(id));
        }
        // Without births, a dead file's logs can name the same inode: the newest ones are right.
        let found =
            area.inventory()?.into_iter().filter(|(id, _)| is_it(id)).max_by_key(|(_, leftover)| leftover.changed);
        if let Some((id, _)) = &found {
            let _ = area.dir.child_or_create(INODES).and_then(|inodes| inodes.replace(&name, &id.to_string()));
        }
        Ok(found.map(|(id, _)| id))
    }
}
