//! A store: an ordinary directory, with the logs of its files under `.shunt`.

mod area;
mod create;
mod inventory;
mod keep;
mod placeholder;
mod plain;
mod probe;
mod relay;
mod remove;
mod reserve;
mod site;

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use rustix::fd::AsFd;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

pub(crate) use area::{Area, Host, LOCAL_HOST, log_name};
pub use create::Created;
pub use inventory::Leftover;
pub use placeholder::Placeholder;
pub use probe::Abilities;
pub(crate) use site::Site;
pub use site::{HIDDEN_NAME, Options, Tuning};

use crate::control::Position;
use crate::format::placeholder::FileId;
use crate::sys::{Fd, Stat};
use crate::{Attributes, Error, LoggedFile, Result};

pub struct Store {
    site: Arc<Site>,
    areas: Mutex<Vec<Arc<Area>>>,
    /// By the placeholder's inode, so that a file is attached once in a process.
    attached: Mutex<BTreeMap<u64, Weak<LoggedFile>>>,
    /// For the keeper: by user, each busy file's sequence number at the last look.
    last_seen: Mutex<BTreeMap<u32, BTreeMap<FileId, u64>>>,
    plain_writers: Mutex<Option<Fd>>,
}

impl Store {
    /// Opens the directory at `path`, which is absolute and free of links. Nothing is created.
    pub fn open(path: &[u8], options: Options) -> Result<Self> {
        let site = Arc::new(Site::open(path, options)?);
        Ok(Self {
            site,
            areas: Mutex::default(),
            attached: Mutex::default(),
            last_seen: Mutex::default(),
            plain_writers: Mutex::default(),
        })
    }

    /// The path of the nearest store that holds `path`, which is absolute and free of links.
    pub fn root_of(path: &[u8]) -> Option<&[u8]> {
        let ancestors = (0..=path.len()).rev().filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
        ancestors.map(|end| &path[..end.max(1)]).find(|root| Site::is_store(root))
    }

    pub fn path(&self) -> &[u8] {
        &self.site.path
    }

    /// The attributes of the store's root when it was opened.
    pub fn root(&self) -> &Stat {
        &self.site.stat
    }

    /// The name under which this process takes part in files that several hosts use.
    pub fn host_name(&self) -> &str {
        &self.site.host_name
    }

    /// Whether new files are made for several hosts: on a network file system, or under a host name.
    pub fn is_shared(&self) -> bool {
        self.site.is_shared()
    }

    pub fn is_on_network(&self) -> bool {
        self.site.is_network
    }

    /// Whether a lock that one host holds is seen by the others, so that a free lock proves a death.
    pub fn locks_span_hosts(&self) -> bool {
        self.site.locks_span_hosts()
    }

    /// Makes the directories that `uid` needs in order to log files here.
    pub fn prepare(&self, uid: u32) -> Result<()> {
        self.area_or_create(uid)?.host_for_new_files().map(drop)
    }

    /// The file that `placeholder` stands for. This is a synchronisation point between hosts.
    pub fn attach(&self, placeholder: &Placeholder) -> Result<Arc<LoggedFile>> {
        let file = match self.attached(&placeholder.stat).filter(|file| file.id() == placeholder.id) {
            Some(file) => file,
            None => {
                let (area, Placeholder { id, stat }) = (self.area(placeholder.stat.uid)?, placeholder);
                self.register(area.with_reserve(|| LoggedFile::attach(area.clone(), *id, Some(stat)))?)
            }
        };
        file.refresh()?;
        Ok(file)
    }

    /// The file with this placeholder, if this process has it attached. It opens nothing.
    pub fn attached(&self, placeholder: &Stat) -> Option<Arc<LoggedFile>> {
        let file = self.attached.lock().get(&placeholder.identity.inode)?.upgrade();
        file.filter(|file| file.placeholder().is_some_and(|own| own.is_same_file(placeholder)))
    }

    /// All files that this process has attached.
    pub fn all_attached(&self) -> Vec<Arc<LoggedFile>> {
        self.attached.lock().values().filter_map(Weak::upgrade).collect()
    }

    fn register(&self, file: LoggedFile) -> Arc<LoggedFile> {
        let file = Arc::new(file);
        let mut attached = self.attached.lock();
        if attached.len().is_power_of_two() {
            attached.retain(|_, each| each.strong_count() > 0);
        }
        attached.insert(file.placeholder().map_or(0, |stat| stat.identity.inode), Arc::downgrade(&file));
        file
    }

    /// What `stat` shows in place of the placeholder's own attributes.
    pub fn attributes(&self, placeholder: &Placeholder) -> Result<Attributes> {
        match LoggedFile::glance(&*self.area(placeholder.stat.uid)?, placeholder.id)? {
            Some(attributes) => Ok(attributes),
            None => self.attach(placeholder)?.attributes_of_placeholder(),
        }
    }

    /// The position whose token `fd` holds, if it is one of this store's.
    /// Its file may have been flattened since; then [`Position::hand_back`] is due.
    pub fn position_of(&self, fd: impl AsFd, stat: &Stat) -> Result<Option<Position>> {
        let Some(token) = rustix::fs::tell(fd).ok().filter(|&offset| Position::may_be_token(offset)) else {
            return Ok(None);
        };
        let host = self.area(stat.uid)?.host(Position::is_token_of_shared_file(token))?;
        Ok(host.positions()?.find(token, stat.identity.inode))
    }

    pub(crate) fn area(&self, uid: u32) -> Result<Arc<Area>> {
        self.find_area(uid, false)
    }

    fn area_or_create(&self, uid: u32) -> Result<Arc<Area>> {
        self.find_area(uid, true)
    }

    fn find_area(&self, uid: u32, create: bool) -> Result<Arc<Area>> {
        let user = rustix::process::geteuid().as_raw();
        if user != uid && user != 0 {
            let why = format_args!("the logs belong to user {uid}, who can share the file with `shunt flatten`");
            return Err(Error::explained(Errno::ACCESS, why));
        }
        let mut areas = self.areas.lock();
        if let Some(area) = areas.iter().find(|area| area.uid == uid) {
            return Ok(area.clone());
        }
        let area = Arc::new(Area::open(self.site.clone(), uid, user != uid, create)?);
        areas.push(area.clone());
        Ok(area)
    }
}
