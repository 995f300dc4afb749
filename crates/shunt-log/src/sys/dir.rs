//! Directories under `.shunt`. Every step is one name long and follows no link.

use alloc::string::String;
use alloc::vec::Vec;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{AtFlags, Mode, OFlags, Uid};
use rustix::io::{Errno, retry_on_intr};

use super::{ATTEMPTS, Call, Fd, Stat, Tolerate, environment, gave_up, random, sync};
use crate::{Error, Result};

const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

pub(crate) struct Dir {
    fd: Fd,
    /// Set when root works in another user's area, which that user can change at any time.
    foreign_owner: Option<u32>,
}

impl Dir {
    pub fn new(fd: Fd, foreign_owner: Option<u32>) -> Self {
        Self { fd, foreign_owner }
    }

    pub fn keep(self) -> Self {
        Self { fd: self.fd.keep(), ..self }
    }

    pub fn owned_by(self, foreign_owner: Option<u32>) -> Self {
        Self { foreign_owner, ..self }
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(Self::new(self.open(name, OFlags::PATH | OFlags::DIRECTORY)?, self.foreign_owner))
    }

    /// For one that another host may just have made, if `is_shared`: NFS may remember that the name was missing.
    pub fn child_afresh(&self, name: &str, is_shared: bool) -> Result<Self> {
        self.child(name).or_else(|error| if is_shared && self.reopen().is_ok() { self.child(name) } else { Err(error) })
    }

    pub fn child_or_create(&self, name: &str) -> Result<Self> {
        if let Some(child) = self.child(name).tolerate(Errno::NOENT)? {
            return Ok(child);
        }
        self.child_afresh(name, !self.make_dir(name, Mode::RWXU)?)
    }

    /// Returns false if the name exists already.
    pub fn make_dir(&self, name: &str, mode: Mode) -> Result<bool> {
        environment().before(Call::Create, self.as_fd())?;
        if rustix::fs::mkdirat(self, name, mode).tolerate(Errno::EXIST)?.is_none() {
            return Ok(false);
        }
        let made = rustix::fs::openat(self, name, ALWAYS | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        if Stat::of(&made)?.mode & 0o1777 != mode.bits() {
            rustix::fs::chmod(super::proc_path(&made).as_str(), mode)?;
        }
        self.hand_over(name)?;
        Ok(true)
    }

    pub fn open(&self, name: &str, flags: OFlags) -> Result<Fd> {
        environment().before(Call::Open, self.as_fd())?;
        let fd = retry_on_intr(|| rustix::fs::openat(self, name, flags | ALWAYS, Mode::empty()))?;
        if let Some(owner) = self.foreign_owner
            && Stat::of(&fd)?.uid != owner
        {
            return Err(Error::explained(Errno::ACCESS, format_args!("{name} under .shunt has the wrong owner")));
        }
        Ok(Fd::new(fd))
    }

    /// Opens a file that has been removed from here, for reading, if `process` has it open.
    pub fn open_removed(&self, name: &str, process: u32) -> Option<Fd> {
        const REMOVED: &[u8] = b" (deleted)";
        let here = super::path_of(self).ok()?;
        let link = [here.strip_suffix(REMOVED).unwrap_or(&here), b"/", name.as_bytes(), REMOVED].concat();
        let open_dir = |path| rustix::fs::open(path, ALWAYS | OFlags::PATH, Mode::empty()).ok().map(Fd::new);
        let search = |thread: &String| {
            let table = Self::new(open_dir(alloc::format!("/proc/{process}/task/{thread}/fd"))?, None);
            let leads_there = |number: &String| {
                rustix::fs::readlinkat(&table, number, Vec::new()).is_ok_and(|it| it.as_bytes() == link)
            };
            let open =
                |number| rustix::fs::openat(&table, number, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()).ok();
            // The number may have gone to another file meanwhile.
            let is_it = |fd: &Fd| super::path_of(fd).is_ok_and(|path| path == link);
            table.list().ok()?.into_iter().filter(leads_there).filter_map(open).map(Fd::new).find(is_it)
        };
        // Once the first thread has ended, /proc shows the descriptors only under the others.
        let threads = Self::new(open_dir(alloc::format!("/proc/{process}/task"))?, None).list().ok()?;
        threads.iter().take(2).find_map(search)
    }

    /// Creates a file that must not exist.
    pub fn create(&self, name: &str) -> Result<(Fd, Stat)> {
        environment().before(Call::Create, self.as_fd())?;
        let (flags, mode) = (ALWAYS | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR);
        let fd = retry_on_intr(|| rustix::fs::openat(self, name, flags, mode))?;
        let stat = Stat::of(&fd)?;
        // The program's umask is for its own files.
        if stat.mode & mode.bits() != mode.bits() {
            rustix::fs::fchmod(&fd, mode)?;
        }
        if let Some(owner) = self.foreign_owner {
            rustix::fs::fchown(&fd, Some(Uid::from_raw(owner)), None)?;
        }
        Ok((Fd::new(fd), stat))
    }

    pub fn open_or_create(&self, name: &str) -> Result<Fd> {
        for _ in ATTEMPTS {
            if let Some(fd) = self.open(name, OFlags::RDWR).tolerate(Errno::NOENT)? {
                return Ok(fd);
            }
            if let Some((fd, _)) = self.create(name).tolerate(Errno::EXIST)? {
                return Ok(fd);
            }
            self.reopen()?;
        }
        Err(gave_up("opening"))
    }

    pub fn stat(&self, name: &str) -> Result<Option<Stat>> {
        Stat::at(self, name, AtFlags::SYMLINK_NOFOLLOW).tolerate(Errno::NOENT)
    }

    /// Removes a file or link, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        environment().before(Call::Remove, self.as_fd())?;
        rustix::fs::unlinkat(self, name, AtFlags::empty()).tolerate(Errno::NOENT).map(drop)
    }

    /// Removes a directory and the files in it, if it is there. CephFS can take five seconds to remove one from a
    /// directory that other hosts use, so it is first moved to this host's `own`.
    pub fn remove_dir(&self, name: &str, own: Option<&Dir>) -> Result<()> {
        let Some(child) = self.child(name).tolerate(Errno::NOENT)? else { return Ok(()) };
        child.list()?.iter().try_for_each(|entry| child.remove(entry))?;
        let spent = alloc::format!("spent.{:x}", random());
        let moved = own.filter(|own| rustix::fs::renameat(self, name, own, spent.as_str()).is_ok());
        let (parent, name) = moved.map_or((self, name), |own| (own, &spent));
        rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR).tolerate(Errno::NOENT).map(drop)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        environment().before(Call::Create, self.as_fd())?;
        Ok(rustix::fs::renameat(self, from, self, to)?)
    }

    /// Stores `text` under `name` in one atomic step. Returns false if the name is taken.
    pub fn put(&self, name: &str, text: &str) -> Result<bool> {
        environment().before(Call::Create, self.as_fd())?;
        let made = rustix::fs::symlinkat(text, self, name).tolerate(Errno::EXIST)?.is_some();
        if made {
            self.hand_over(name)?;
        }
        Ok(made)
    }

    /// Like [`put`](Self::put), but takes the place of what is there.
    pub fn replace(&self, name: &str, text: &str) -> Result<()> {
        let draft = alloc::format!("{name}.new");
        self.remove(&draft)?;
        self.put(&draft, text)?;
        self.rename(&draft, name)
    }

    /// The text that [`put`](Self::put) stored.
    pub fn get(&self, name: &str) -> Result<Option<String>> {
        environment().before(Call::Read, self.as_fd())?;
        let text = rustix::fs::readlinkat(self, name, Vec::new()).tolerate(Errno::NOENT)?;
        Ok(text.map(|text| text.to_string_lossy().into_owned()))
    }

    /// Opens the directory for real, which also makes NFS drop what it remembers of missing names.
    pub fn reopen(&self) -> Result<Fd> {
        self.open(".", OFlags::RDONLY | OFlags::DIRECTORY)
    }

    fn entries(&self) -> Result<rustix::fs::Dir> {
        Ok(rustix::fs::Dir::new(self.reopen()?.into_owned())?)
    }

    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.entries()? {
            if let Ok(name) = entry?.file_name().to_str()
                && name != "."
                && name != ".."
            {
                names.push(name.into());
            }
        }
        Ok(names)
    }

    /// Its first few names, whatever bytes they have.
    pub fn list_some(&self, most: usize) -> Result<Vec<Vec<u8>>> {
        let names = self.entries()?.map(|entry| Ok(Vec::from(entry?.file_name().to_bytes())));
        names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))).take(most).collect()
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.list_some(1)?.is_empty())
    }

    pub fn sync(&self) -> Result<()> {
        sync(self.reopen()?).tolerate(Errno::INVAL).map(drop)
    }

    fn hand_over(&self, name: &str) -> Result<()> {
        let Some(owner) = self.foreign_owner else { return Ok(()) };
        let flags = ALWAYS | OFlags::PATH;
        let made = rustix::fs::openat(self, name, flags, Mode::empty())?;
        // The owner could have swapped in a hard link to someone else's file.
        if !Stat::of(&made)?.is_regular() {
            rustix::fs::chownat(&made, "", Some(Uid::from_raw(owner)), None, AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
