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

use super::{Area, Placeholder, Store};
use crate::cluster::Chain;
use crate::error::Tolerate;
use crate::file::open_for_writing;
use crate::format::placeholder::{self, FileId};
use crate::sys::{Call, Stat, crc32c, environment, proc_path, write_full};
use crate::{Error, LoggedFile, Result};

const INTENTS: &str = "intents";

pub enum Created {
    /// The new placeholder, opened as asked, and its file.
    Logged(OwnedFd, Arc<LoggedFile>),
    /// The name is taken: open it as usual.
    Exists,
}

impl Store {
    /// Creates `name` in `dir`, a directory on the store's file system, as `openat` would with
    /// `flags` and `mode`. After an error the name is still free, unless another process took it.
    pub fn create(&self, dir: impl AsFd, name: &CStr, flags: OFlags, mode: Mode) -> Result<Created> {
        let (dir, flags) = (dir.as_fd(), flags - OFlags::CREATE - OFlags::EXCL - OFlags::TRUNC);
        environment().before(Call::Create, dir)?;
        if !self.site.is_network {
            match rustix::fs::openat(dir, c".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, mode) {
                Err(Errno::OPNOTSUPP | Errno::ISDIR) => {}
                draft => return self.link_draft(draft?, dir, name, flags),
            }
        }
        self.create_by_intent(dir, name, flags, mode)
    }

    fn link_draft(&self, draft: OwnedFd, dir: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> Result<Created> {
        let id = FileId::generate(self.site.boot);
        write_full(&draft, &[placeholder::encode(id).as_bytes()], 0)?;
        let stat = Stat::of(&draft)?;
        let area = self.area_or_create(stat.uid)?;
        let file = match self.site.is_shared() {
            true => {
                Chain::create(&area, id, stat.identity).and_then(|()| LoggedFile::attach(area.clone(), id, Some(&stat)))
            }
            false => LoggedFile::create(area.clone(), id, &stat),
        };
        let linked = file.and_then(|file| {
            // Before Linux 6.10 only root may link a descriptor directly.
            rustix::fs::linkat(&draft, c"", dir, name, AtFlags::EMPTY_PATH).or_else(|errno| match errno {
                Errno::NOENT => rustix::fs::linkat(CWD, proc_path(&draft).as_str(), dir, name, AtFlags::SYMLINK_FOLLOW),
                _ => Err(errno),
            })?;
            Ok(file)
        });
        match linked.inspect_err(|_| drop(area.free(id))).tolerate(Errno::EXIST)? {
            Some(file) => Ok(Created::Logged(reopen(draft, &stat, dir, name, flags)?, self.register(file))),
            None => Ok(Created::Exists),
        }
    }

    fn create_by_intent(&self, dir: BorrowedFd<'_>, name: &CStr, flags: OFlags, mode: Mode) -> Result<Created> {
        let area = self.area_or_create(rustix::process::geteuid().as_raw())?;
        let (intents, intent) = (area.dir.child_or_create(INTENTS)?, intent_name(dir, name)?);
        intents.put(&intent, &format!("{}", FileId::generate(self.site.boot)))?;
        let creating = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let draft = match rustix::fs::openat(dir, name, creating, mode) {
            Ok(draft) => draft,
            Err(errno) => {
                // The winner of a race still needs the intent; a file that is finished does not.
                if Stat::at(dir, name, AtFlags::SYMLINK_NOFOLLOW).map_or(true, |stat| stat.size > 0) {
                    intents.remove(&intent)?;
                }
                return if errno == Errno::EXIST { Ok(Created::Exists) } else { Err(errno.into()) };
            }
        };
        let finished = (|| {
            self.finish_intent(&area, &intent, draft.as_fd(), true)?;
            let placeholder = Placeholder::read(&draft, &Stat::of(&draft)?)?;
            placeholder.map(|placeholder| Ok::<_, Error>((self.attach(&placeholder)?, placeholder.stat))).transpose()
        })();
        match finished {
            Ok(Some((file, stat))) => Ok(Created::Logged(reopen(draft, &stat, dir, name, flags)?, file)),
            Ok(None) => Err(Error::Flattened),
            Err(error) => {
                let _ = rustix::fs::unlinkat(dir, name, AtFlags::empty());
                Err(error)
            }
        }
    }

    /// Whether an empty file in this store could be a placeholder in the making.
    pub fn has_intents(&self) -> bool {
        self.area(rustix::process::geteuid().as_raw()).is_ok_and(|area| area.dir.child(INTENTS).is_ok())
    }

    /// To be called for a file that was found empty, as `name` in `dir`: if another process is
    /// just creating it, this finishes the placeholder. The caller then looks at the file again.
    pub fn finish_creation(&self, dir: impl AsFd, name: &CStr, file: impl AsFd) -> Result<()> {
        let area = self.area(rustix::process::geteuid().as_raw())?;
        self.finish_intent(&area, &intent_name(dir.as_fd(), name)?, file.as_fd(), false)
    }

    fn finish_intent(&self, area: &Area, intent: &str, file: BorrowedFd<'_>, is_creator: bool) -> Result<()> {
        let intents = area.dir.child(INTENTS)?;
        intents.reopen()?;
        let seed = intents.get(intent)?.as_deref().and_then(FileId::parse);
        // Read in this order, the intent of a file that is still empty is the one it was created under.
        let stat = Stat::of(file)?;
        let seed = seed.or_else(|| is_creator.then(|| FileId::generate(self.site.boot)));
        let Some(seed) = seed.filter(|_| stat.size == 0) else { return Ok(()) };
        // An intent that outlives its file must not give the next file the same id.
        let id = FileId(seed.0 ^ u128::from(stat.identity.inode));
        Chain::create(&*self.area_or_create(stat.uid)?, id, stat.identity)?;
        let text = placeholder::encode(id);
        match is_creator {
            true => write_full(file, &[text.as_bytes()], 0)?,
            false => write_full(open_for_writing(file)?, &[text.as_bytes()], 0)?,
        }
        intents.remove(intent)
    }
}

fn intent_name(dir: BorrowedFd<'_>, name: &CStr) -> Result<String> {
    let (front, back) = name.to_bytes().split_at(name.count_bytes() / 2);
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
