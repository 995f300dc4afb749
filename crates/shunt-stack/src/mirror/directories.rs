//! Listing directories. Offsets are the lower file system's own, so they hold across handles.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use rustix::fs::{FileType, Mode, OFlags, RawDir, SeekFrom};
use shunt_vfs::{CacheMode, Caller, Errno, FileKind, FileSystem, Ino, Listing, OpenedDir, Result};

use super::Mirror;
use super::status::Status;
use crate::listing::is_dot;

/// An open lower directory.
pub struct MirrorDir {
    descriptor: OwnedFd,
    /// The offset of the first of `unsent`; none before the first read.
    offset: Option<u64>,
    unsent: VecDeque<LowerName>,
    at_end: bool,
}

struct LowerName {
    name: OsString,
    ino: u64,
    kind: FileType,
    next: u64,
}

impl MirrorDir {
    fn seek(&mut self, offset: u64) -> Result<()> {
        let continues = match self.offset {
            None => offset == 0,
            Some(current) => current == offset && offset != 0,
        };
        if !continues {
            rustix::fs::seek(&self.descriptor, SeekFrom::Start(offset))?;
            self.unsent.clear();
            self.at_end = false;
        }
        self.offset = Some(offset);
        Ok(())
    }

    fn peek(&mut self) -> Result<Option<&LowerName>> {
        if self.unsent.is_empty() && !self.at_end {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut names = RawDir::new(&self.descriptor, &mut buffer);
            while let Some(name) = names.next() {
                let name = name?;
                self.unsent.push_back(LowerName {
                    name: OsStr::from_bytes(name.file_name().to_bytes()).into(),
                    ino: name.ino(),
                    kind: name.file_type(),
                    next: name.next_entry_cookie(),
                });
                if names.is_buffer_empty() {
                    break;
                }
            }
            self.at_end = self.unsent.is_empty();
        }
        Ok(self.unsent.front())
    }
}

impl Mirror {
    pub(super) fn open_directory(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
        let inode = self.descriptor(ino)?;
        let descriptor = self.open_to_list(caller, ino, &inode)?;
        let handle = MirrorDir { descriptor, offset: None, unsent: VecDeque::new(), at_end: false };
        let mut nodes = self.nodes.lock();
        Ok(cached_listing(handle, self.options.cache, nodes.listed_at.entry(ino).or_default()))
    }

    fn open_to_list(&self, caller: &Caller, ino: Ino, inode: &OwnedFd) -> Result<OwnedFd> {
        if let Some(directory) = self.open_to_read(caller, ino, inode) {
            return Ok(directory);
        }
        // Where the kernel opens directories by itself, it has done all the checking.
        let _acting = (!self.policy().no_open_dir).then(|| self.identity.act_as(caller, &[inode])).transpose()?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match rustix::fs::openat(inode, ".", flags, Mode::empty()) {
            // It may be readable without being searchable.
            Err(Errno::ACCESS) => self.reopen(inode, flags),
            outcome => outcome,
        }
    }

    pub(super) fn list(&self, ino: Ino, dir: &mut MirrorDir, offset: u64, listing: &mut dyn Listing) -> Result<()> {
        dir.seek(offset)?;
        while dir.peek()?.is_some_and(|lower| listing.has_room(&lower.name))
            && let Some(lower) = dir.unsent.pop_front()
        {
            dir.offset = Some(lower.next);
            if listing.wants_entries() && !is_dot(&lower.name) {
                match self.enter(ino, &dir.descriptor, &lower.name) {
                    Ok(entry) => listing.add_entry(&lower.name, lower.next, &entry),
                    Err(Errno::NOENT) => {}
                    Err(_) => self.list_name(ino, dir, &lower, listing),
                }
            } else {
                self.list_name(ino, dir, &lower, listing);
            }
        }
        Ok(())
    }

    fn list_name(&self, parent: Ino, dir: &MirrorDir, lower: &LowerName, listing: &mut dyn Listing) {
        let kind = match lower.kind {
            FileType::Unknown if is_dot(&lower.name) => FileKind::Directory,
            FileType::Unknown => {
                Status::at(&dir.descriptor, &lower.name).map_or(FileKind::File, |status| status.kind())
            }
            FileType::Symlink if self.options.resolve_links.is_some() => {
                self.child_status(dir.descriptor.as_fd(), &lower.name).map_or(FileKind::Symlink, |status| status.kind())
            }
            known => FileKind::from_mode(known.as_raw_mode()),
        };
        let ino = self.nodes.lock().listed_number(parent, lower.ino);
        listing.add(&lower.name, lower.next, ino, kind);
    }
}

/// Lets the kernel keep a listing for as long as it keeps the attributes that came with it, so
/// that one request renews both. Keeping one slows it by a quarter, so that is only for a directory that was listed lately.
pub(crate) fn cached_listing<H>(handle: H, cache: CacheMode, listed_at: &mut Option<Instant>) -> OpenedDir<H> {
    let age = listed_at.map(|at| at.elapsed());
    let (keep_cache, is_repeated) =
        (age.is_some_and(|age| age < cache.ttl()), age.is_some_and(|age| age / 2 < cache.ttl()));
    if !keep_cache {
        *listed_at = Some(Instant::now());
    }
    OpenedDir { handle, cache: is_repeated || cache == CacheMode::Exclusive, keep_cache }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_that_was_listed_lately_has_its_listing_kept() {
        let open = |cache: CacheMode, lifetimes_ago: Option<f64>| {
            let mut listed_at = lifetimes_ago.map(|ago| Instant::now() - CacheMode::Auto.ttl().mul_f64(ago));
            let opened = cached_listing((), cache, &mut listed_at);
            (opened.cache, opened.keep_cache)
        };
        let auto = [None, Some(0.0), Some(1.0), Some(2.0)].map(|ago| open(CacheMode::Auto, ago));
        assert_eq!(auto, [(false, false), (true, true), (true, false), (false, false)]);
        assert_eq!(
            (open(CacheMode::Exclusive, None), open(CacheMode::None, Some(0.0))),
            ((true, false), (false, false))
        );
    }
}
