//! A store: an ordinary directory, with the logs of its files under `.shunt`.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::recent::Recent;
use crate::buffer::announce_logs;
use crate::file::{LoggedFile, Placeholder};
use crate::layout::{Area, Options, Root};
use crate::order::Chain;
use crate::rights::Rights;
use crate::sys::{Dir, LockMode, Stat, Tolerate, ancestors};
use crate::{Error, Result};

/// The byte of the root directory that [`Store::enter_without_rights`] locks.
const WITHOUT_RIGHTS: u64 = 1;

pub struct Store {
    pub(crate) root: Arc<Root>,
    areas: Mutex<Vec<Arc<Area>>>,
    /// By the placeholder's inode, so that a file is attached once in a process.
    attached: Mutex<BTreeMap<u64, Weak<LoggedFile>>>,
    pub(super) recent: Arc<Recent>,
}

impl Store {
    /// Opens the directory at `path`, which is absolute and free of links. Nothing is created.
    pub fn open(path: &[u8], options: Options) -> Result<Arc<Self>> {
        let root = Arc::new(Root::open(path, options)?);
        Ok(Arc::new(Self {
            recent: Recent::new(root.options.max_descriptors),
            root,
            areas: Mutex::default(),
            attached: Mutex::default(),
        }))
    }

    /// The paths of the stores that hold `path`, which is absolute and free of links, from the nearest outward.
    pub fn roots_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        ancestors(path).filter(|root| Root::is_store(rustix::fs::CWD, root))
    }

    /// From now on this process sees what other hosts have written to logged files, closed or not.
    pub fn use_rights(&self, rights: Arc<Rights>) {
        let _ = self.root.rights.set(Box::new(rights));
    }

    /// The same by the rights that `other`, which is this store too, has been given.
    pub fn use_rights_of(&self, other: &Self) {
        other.root.rights.get().into_iter().for_each(|rights| self.use_rights(rights.clone()));
    }

    /// While the result is open, somebody is at work who would not see a named host's logged writes in time.
    pub fn enter_without_rights(&self) -> Option<OwnedFd> {
        let root = (!self.root.is_shared()).then(|| self.root.dir().reopen())?.ok()?;
        root.try_lock(WITHOUT_RIGHTS, LockMode::Shared).ok().map(|_| root.into_owned())
    }

    /// Whether new files must be plain for that reason.
    pub fn is_used_without_rights(&self) -> bool {
        self.root.is_shared()
            && !self.root.is_network
            && self.root.dir().reopen().and_then(|root| root.is_locked(WITHOUT_RIGHTS)) == Ok(true)
    }

    pub fn path(&self) -> &[u8] {
        &self.root.path
    }

    /// Whether a file or directory is on the store's file system.
    pub fn is_beside(&self, stat: &Stat) -> bool {
        stat.device == self.root.stat.device
    }

    /// Makes the area of `uid`, which is all that plain files need.
    pub fn make_area(&self, uid: u32) -> Result<()> {
        self.find_area(uid, true)?.check_writable()
    }

    /// Makes the directories that `uid` needs in order to log files here.
    pub fn prepare(&self, uid: u32) -> Result<()> {
        let area = self.find_area(uid, true)?;
        area.host_for_new_files()?;
        // A job that makes the board after this finds those directories.
        announce_logs(&area);
        Ok(())
    }

    /// Whether any logged file may be here that this process could open.
    pub fn may_have_logs(&self) -> bool {
        let has_any = |dir: Result<Dir>| {
            dir.and_then(|dir| dir.is_empty()).tolerate(Errno::NOENT).map(|found| found == Some(false))
        };
        let has_logs = |uid: u32| {
            let area = self.area(uid)?;
            let is_any = area.host_names()?.iter().any(|host| has_any(area.files_of(host)) != Ok(false));
            Ok::<_, Error>(is_any || !Chain::all(&area)?.is_empty())
        };
        let me = rustix::process::geteuid().as_raw();
        let users = self.root.areas().unwrap_or_default().into_iter().map(|(_, stat)| stat.uid);
        users.filter(|&uid| me == 0 || uid == me).any(|uid| has_logs(uid) != Ok(false))
    }

    /// Whether a part of `.shunt` is closed to this process.
    pub(crate) fn has_other_users(&self) -> bool {
        let me = rustix::process::geteuid().as_raw();
        me != 0 && self.root.areas().map_or(true, |areas| areas.iter().any(|(_, stat)| stat.uid != me))
    }

    /// A quick guess at [`may_have_logs`](Self::may_have_logs): whether this user has ever prepared for logs here.
    pub fn has_had_logs(&self) -> bool {
        self.own_area().map_or(true, |area| area.has_hosts())
    }

    /// What `sync` does before the kernel's own: that covers the files at rest, which have no rings.
    pub fn sync(&self) -> Result<()> {
        let area = self.own_area()?;
        area.live_ids()?
            .into_iter()
            .map(|id| LoggedFile::attach(&area, id, None)?.pending().sync())
            .fold(Ok(()), Result::and)
    }

    /// The file that `placeholder` stands for. This is a synchronisation point between hosts.
    pub(crate) fn attach(&self, Placeholder { id, stat }: &Placeholder) -> Result<Arc<LoggedFile>> {
        let file = match self.attached(stat).filter(|file| file.control().id() == *id) {
            Some(file) => file,
            None => self
                .area(stat.uid)
                .and_then(|area| area.with_reserve(|| LoggedFile::attach(&area, *id, Some(stat))))
                .map(|file| self.register(file, stat))?,
        };
        file.reader.refresh().map(|()| file)
    }

    /// The logged file with this base, if this process has it attached. It opens nothing.
    pub(crate) fn attached(&self, base: &Stat) -> Option<Arc<LoggedFile>> {
        let file = self.attached.lock().get(&base.identity.inode)?.upgrade();
        file.filter(|file| {
            !file.base.is_plain.load(Acquire) && file.base.stat.is_some_and(|own| own.is_same_file(base))
        })
    }

    pub(super) fn register(&self, file: LoggedFile, base: &Stat) -> Arc<LoggedFile> {
        let (file, mut attached) = (Arc::new(file), self.attached.lock());
        if attached.len().is_power_of_two() {
            attached.retain(|_, each| each.strong_count() > 0);
        }
        attached.insert(base.identity.inode, Arc::downgrade(&file));
        file
    }

    pub(crate) fn area(&self, uid: u32) -> Result<Arc<Area>> {
        self.find_area(uid, false)
    }

    pub(super) fn own_area(&self) -> Result<Arc<Area>> {
        self.area(rustix::process::geteuid().as_raw())
    }

    pub(super) fn find_area(&self, uid: u32, create: bool) -> Result<Arc<Area>> {
        let user = rustix::process::geteuid().as_raw();
        if user != uid && user != 0 {
            let why = format_args!("the logs belong to user {uid}, who can share the file with `shunt flatten`");
            return Err(Error::explained(Errno::ACCESS, why));
        }
        let mut areas = self.areas.lock();
        if let Some(area) = areas.iter().find(|area| area.uid == uid) {
            return Ok(area.clone());
        }
        let area = Arc::new(Area::open(self.root.clone(), uid, user != uid, create)?);
        areas.push(area.clone());
        Ok(area)
    }
}
