//! One user's part of a store, and one host's part of that.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use once_cell::race::OnceBox;
use rustix::fs::{Access, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Site;
use crate::control::{INLINE_LOG, Positions};
use crate::error::Tolerate;
use crate::format::placeholder::FileId;
use crate::sys::{Dir, Fd, Stat};
use crate::{Error, Result};

/// The host of all files that only one machine uses, whatever that machine is called.
pub const LOCAL_HOST: &str = "local";
const HOSTS: &str = "hosts";
const FILES: &str = "files";
const LIVE: &str = "live";

pub fn log_name(file: FileId, number: u64) -> String {
    if number == INLINE_LOG { file.to_string() } else { format!("{file}.{number:x}") }
}

pub struct Area {
    pub site: Arc<Site>,
    pub uid: u32,
    pub dir: Dir,
    pub is_writable: bool,
    /// The local host, and this process's named one.
    hosts: [OnceBox<Arc<Host>>; 2],
}

impl Area {
    pub fn open(site: Arc<Site>, uid: u32, is_foreign: bool, create: bool) -> Result<Self> {
        let (name, owner) = (site.area_name(uid), is_foreign.then_some(uid));
        let dir = match site.hidden().and_then(|hidden| hidden.child(&name)).tolerate(Errno::NOENT)? {
            Some(dir) => dir,
            None if create => {
                let hidden = site.hidden_or_create()?.owned_by(owner);
                hidden.make_dir(&name, Mode::RWXU)?;
                let dir = hidden.child(&name)?;
                hidden.owned_by(None).sync()?;
                dir
            }
            None => return Err(Error::damaged(format_args!("the logs are missing: this store has no .shunt/{name}"))),
        };
        if Stat::of(&dir)?.uid != uid {
            return Err(Error::explained(Errno::ACCESS, format_args!(".shunt/{name} belongs to another user")));
        }
        let is_writable = rustix::fs::accessat(&dir, ".", Access::WRITE_OK, AtFlags::empty()).is_ok();
        Ok(Self { site, uid, dir: dir.owned_by(owner).keep(), is_writable, hosts: Default::default() })
    }

    /// This process's host, for files that several hosts use or for the others.
    pub fn host(&self, is_shared: bool) -> Result<Arc<Host>> {
        let name = if is_shared { &self.site.host_name } else { LOCAL_HOST };
        self.hosts[usize::from(is_shared)]
            .get_or_try_init(|| Host::open(self, name).map(|host| Box::new(Arc::new(host))))
            .cloned()
    }

    pub fn host_for_new_files(&self) -> Result<Arc<Host>> {
        if !self.is_writable {
            rustix::fs::accessat(&self.dir, ".", Access::WRITE_OK, AtFlags::empty())?;
        }
        self.host(self.site.is_shared())
    }

    /// True also if that cannot be told, so that the error comes from the next step.
    pub fn has_host(&self, name: &str) -> bool {
        let is_open =
            self.hosts.iter().filter_map(OnceBox::get).any(|host| *host.name == *name && host.files.is_some());
        is_open || !matches!(self.host_dir(name), Err(Error::Os(Errno::NOENT)))
    }

    pub fn host_names(&self) -> Result<Vec<String>> {
        Ok(self.dir.child(HOSTS).and_then(|hosts| hosts.list()).tolerate(Errno::NOENT)?.unwrap_or_default())
    }

    fn host_dir(&self, name: &str) -> Result<Dir> {
        self.dir.child(HOSTS)?.child(name)
    }

    /// Where a host keeps its logs.
    pub fn files_of(&self, host: &str) -> Result<Dir> {
        self.host_dir(host)?.child(FILES)
    }

    /// Where a host keeps what belongs to files in use.
    pub fn live_of(&self, host: &str) -> Result<Dir> {
        self.host_dir(host)?.child(LIVE)
    }

    /// A directory of this machine, for words that the store cannot hold. Nothing there is the only copy.
    fn outside_dir(&self, host: &str) -> Result<Dir> {
        let user = rustix::process::geteuid().as_raw();
        let under = |base: &str| {
            let base = rustix::fs::open(base, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            let own = Dir::new(Fd::new(base), None).child_or_create(&format!("shunt-words-{user}"))?;
            let Stat { device, identity, .. } = Stat::of(&self.dir)?;
            match Stat::of(&own)? {
                stat if stat.uid == user && stat.mode & 0o077 == 0 => {
                    own.child_or_create(&format!("{device:x}-{:x}-{:x}-{host}", identity.inode, identity.birth))
                }
                _ => Err(Errno::ACCESS.into()),
            }
        };
        under("/tmp").or_else(|_| under("/dev/shm")).map_err(|error: Error| error.during("cannot use /tmp or /dev/shm"))
    }
}

pub struct Host {
    pub name: Arc<str>,
    pub is_shared: bool,
    /// Absent only in a store that cannot be written.
    files: Option<Dir>,
    /// Rings, mirrors and the control files of shared files.
    live: Dir,
    /// The store refuses shared mappings, or all writes, so `live` is elsewhere and rings are not used.
    pub is_unmappable: bool,
    positions_name: String,
    positions: OnceBox<Arc<Positions>>,
}

impl Host {
    pub fn open(area: &Area, name: &str) -> Result<Self> {
        let mut dirs = area.files_of(name).and_then(|files| Ok((files, area.live_of(name)?))).tolerate(Errno::NOENT)?;
        if dirs.is_none() && area.is_writable {
            let hosts = area.dir.child_or_create(HOSTS)?;
            let own = hosts.child_or_create(name)?;
            dirs = Some((own.child_or_create(FILES)?, own.child_or_create(LIVE)?));
            [&own, &hosts, &area.dir].into_iter().try_for_each(Dir::sync)?;
        }
        let (files, live) = dirs.unzip();
        let live = live.filter(|_| area.is_writable).map_or_else(|| area.outside_dir(name), Ok)?;
        let mut host = Self {
            name: name.into(),
            is_shared: name != LOCAL_HOST,
            files: files.map(Dir::keep),
            live: live.keep(),
            is_unmappable: !area.is_writable,
            positions_name: format!("positions.{:x}", area.site.boot),
            positions: OnceBox::new(),
        };
        if area.site.is_network
            && matches!(host.positions(), Err(Error::Os(Errno::NODEV | Errno::INVAL | Errno::NOSYS)))
        {
            (host.live, host.is_unmappable) = (area.outside_dir(name)?.keep(), true);
        }
        Ok(host)
    }

    pub fn files(&self) -> Result<&Dir> {
        self.files.as_ref().ok_or(Errno::NOENT.into())
    }

    pub fn live(&self) -> &Dir {
        &self.live
    }

    pub fn positions(&self) -> Result<&Arc<Positions>> {
        self.positions.get_or_try_init(|| {
            Ok(Box::new(Arc::new(Positions::map(self.live.open_or_create(&self.positions_name)?, self.is_shared)?)))
        })
    }

    #[inline]
    pub fn positions_if_mapped(&self) -> Option<&Positions> {
        self.positions.get().map(|positions| &**positions)
    }

    /// Whether `name` in the live directory is a table of positions from an earlier boot.
    pub fn is_stale_positions(&self, name: &str) -> bool {
        name.starts_with("positions.") && name != self.positions_name
    }
}
