//! Creating a logged file so that nobody ever takes it for an empty plain one.
//!
//! On a local file system the placeholder is written while it has no name, and then linked.
//! Elsewhere an intent comes first, and whoever finds the file empty finishes it the same way.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::{Handle, Store};
use crate::file::{LoggedFile, Placeholder, freeing};
use crate::format::placeholder::{self, FileId};
use crate::layout::{Area, INTENTS, Sharing};
use crate::order::Chain;
use crate::sys::{Call, Stat, Tolerate, crc32c, environment, proc_path, reopen_as_owner, split, sync_data, write_full};
use crate::{Error, Result};

/// A new file's base, open to read and write, with its attributes and the file.
type Draft = (OwnedFd, Stat, Arc<LoggedFile>);

impl Store {
    /// Creates `name` in `dir`, a directory on the store's file system, as `openat` would with
    /// `O_EXCL`, `flags` and `mode`. After an error the name is still free, unless another process took it.
    pub fn create(&self, dir: impl AsFd, name: &CStr, flags: OFlags, mode: Mode) -> Result<(OwnedFd, Handle)> {
        let (dir, flags) = (dir.as_fd(), flags - OFlags::CREATE - OFlags::EXCL - OFlags::TRUNC);
        environment().before(Call::Create, dir)?;
        let unnamed = || rustix::fs::openat(dir, c".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, mode);
        let (draft, stat, file) = match (!self.root.is_network).then(unnamed) {
            None | Some(Err(Errno::OPNOTSUPP | Errno::ISDIR)) => self.create_by_intent(dir, name, mode)?,
            Some(draft) => self.link_draft(draft?, dir, name)?,
        };
        Ok((reopen(draft, &stat, dir, name, flags)?, Handle::new(self, file)))
    }

    fn link_draft(&self, draft: OwnedFd, dir: BorrowedFd<'_>, name: &CStr) -> Result<Draft> {
        let id = FileId::generate(self.root.boot);
        write_full(&draft, &[placeholder::encode(id).as_bytes()], 0)?;
        let stat = Stat::of(&draft)?;
        let area = self.find_area(stat.uid, true)?;
        let linked = LoggedFile::create(&area, id, &stat).and_then(|file| {
            area.note_written(id)?;
            // Before Linux 6.10 only root may link a descriptor directly.
            rustix::fs::linkat(&draft, c"", dir, name, AtFlags::EMPTY_PATH).or_else(|errno| match errno {
                Errno::NOENT => rustix::fs::linkat(CWD, proc_path(&draft).as_str(), dir, name, AtFlags::SYMLINK_FOLLOW),
                _ => Err(errno),
            })?;
            Ok(file)
        });
        Ok((draft, stat, self.register(linked.inspect_err(|_| drop(freeing::free(&area, id)))?, &stat)))
    }

    fn create_by_intent(&self, dir: BorrowedFd<'_>, name: &CStr, mode: Mode) -> Result<Draft> {
        let area = self.find_area(rustix::process::geteuid().as_raw(), true)?;
        self.root.rights.get().map_or(Ok(()), |rights| rights.announce_intents())?;
        let (intents, intent) = (area.dir.child_or_create(INTENTS)?, intent_name(dir, name.to_bytes())?);
        intents.put(&intent, &format!("{}", FileId::generate(self.root.boot)))?;
        let draft = rustix::fs::openat(dir, name, OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC, mode);
        // The winner of a race still needs the intent; a file that is finished does not.
        if draft.is_err() && settled_stat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map_or(true, |stat| stat.size > 0) {
            intents.remove(&intent)?;
        }
        let draft = draft?;
        let finish = || {
            self.finish_intent(&area, &intent, draft.as_fd(), true)?;
            let Some(placeholder) = Placeholder::read(&draft, &Stat::of(&draft)?)? else { return Ok(None) };
            area.note_written(placeholder.id)?;
            Ok::<_, Error>(Some((placeholder.stat, self.attach(&placeholder)?)))
        };
        // If another process has filled or flattened it already, that one was faster.
        let (stat, file) =
            finish().inspect_err(|_| _ = rustix::fs::unlinkat(dir, name, AtFlags::empty()))?.ok_or(Errno::EXIST)?;
        Ok((draft, stat, file))
    }

    /// If another process is just creating the empty file at `path`, which `base` is on, finishes its placeholder.
    pub(super) fn finish_creation(&self, base: BorrowedFd<'_>, path: &[u8]) -> Result<()> {
        let has_intents = |area: &Arc<Area>| {
            let is_there = || area.dir.stat(INTENTS).is_ok_and(|stat| stat.is_some());
            is_there() || self.root.is_network && area.dir.reopen().is_ok() && is_there()
        };
        let Some(area) = self.own_area().ok().filter(has_intents) else { return Ok(()) };
        let (parent, name) = split(path);
        let (from, parent) = self.root.way_to(parent);
        let dir = rustix::fs::openat(from, parent, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        dir.tolerate(Errno::NOENT)?
            .map_or(Ok(()), |dir| self.finish_intent(&area, &intent_name(dir.as_fd(), name)?, base, false))
    }

    fn finish_intent(&self, area: &Area, intent: &str, file: BorrowedFd<'_>, is_creator: bool) -> Result<()> {
        let intents = area.dir.child(INTENTS)?;
        intents.reopen()?;
        let seed = intents.get(intent)?.as_deref().and_then(FileId::parse);
        // Read in this order, the intent of a file that is still empty is the one it was created under.
        let stat = settled_stat(file, c"", AtFlags::EMPTY_PATH)?;
        let seed = seed.or_else(|| is_creator.then(|| FileId::generate(self.root.boot)));
        let Some(seed) = seed.filter(|_| stat.size == 0) else { return Ok(()) };
        // An intent that outlives its file must not give the next file the same id.
        let id = FileId(seed.0 ^ u128::from(stat.identity.inode));
        Chain::create(&*self.find_area(stat.uid, true)?, id, stat.identity)?;
        let reopened = (!is_creator).then(|| reopen_as_owner(file, OFlags::WRONLY)).transpose()?;
        let out = reopened.as_ref().map_or(file, AsFd::as_fd);
        write_full(out, &[placeholder::encode(id).as_bytes()], 0)?;
        // Without the intent, a host that finds the file empty takes it for a plain one.
        if self.root.volume.sharing() != Sharing::LosesAppends && self.root.is_network {
            sync_data(out)?;
        }
        drop(reopened);
        intents.remove(intent)
    }
}

/// Asks the server, then takes what the kernel has kept, as the next `stat` will. While a write is under way, FUSE
/// passes the server's new size on but keeps the old one.
fn settled_stat(dir: BorrowedFd<'_>, name: &CStr, flags: AtFlags) -> Result<Stat> {
    Stat::at(dir, name, flags | AtFlags::STATX_FORCE_SYNC)?;
    Ok(Stat::at(dir, name, flags | AtFlags::STATX_DONT_SYNC)?)
}

fn intent_name(dir: BorrowedFd<'_>, name: &[u8]) -> Result<String> {
    let (front, back) = name.split_at(name.len() / 2);
    Ok(format!("{:x}-{:08x}{:08x}", Stat::of(dir)?.identity.inode, crc32c(front), crc32c(back)))
}

/// Opens the new file as the program asked, which a file's creator may whatever its mode.
fn reopen(draft: OwnedFd, stat: &Stat, dir: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    let by_name = || {
        let fd = rustix::fs::openat(dir, name, flags, Mode::empty()).ok()?;
        Stat::of(&fd).is_ok_and(|found| found.is_same_file(stat)).then_some(fd)
    };
    if let Some(fd) = by_name() {
        return Ok(fd);
    }
    let mode = Mode::from_raw_mode(stat.mode);
    rustix::fs::fchmod(&draft, mode | Mode::RUSR | Mode::WUSR)?;
    let opened = by_name()
        .map_or_else(|| rustix::fs::open(proc_path(&draft).as_str(), flags - OFlags::NOFOLLOW, Mode::empty()), Ok);
    rustix::fs::fchmod(&draft, mode)?;
    Ok(opened?)
}
