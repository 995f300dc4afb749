//! One user's part of a store, and one host's part of that.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use once_cell::race::OnceBox;
use rustix::fs::{Access, AtFlags, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{DOOMED, HIDDEN_NAME, LOCAL_HOST, Positions, Root, WRITTEN, id_in, log_name};
use crate::format::placeholder::FileId;
use crate::sys::Tolerate;
use crate::sys::{Dir, Fd, Stat, truncate, write_full};
use crate::{Error, Result};

const HOSTS: &str = "hosts";
const FILES: &str = "files";
const LIVE: &str = "live";
const RESERVE: &str = "reserve";
const RESERVE_LEN: u64 = 64 << 10;

pub struct Area {
    pub root: Arc<Root>,
    pub uid: u32,
    /// Under `.shunt`.
    name: String,
    pub dir: Dir,
    pub is_writable: bool,
    /// The local host, and this process's named one.
    hosts: [OnceBox<Arc<HostDir>>; 2],
}

impl Area {
    pub fn open(root: Arc<Root>, uid: u32, is_foreign: bool, create: bool) -> Result<Self> {
        let (name, owner) = (root.area_name(uid), is_foreign.then_some(uid));
        let dir =
            match root.hidden().and_then(|hidden| root.child_of_any_host(&hidden, &name)).tolerate(Errno::NOENT)? {
                Some(dir) => dir,
                None if create => {
                    let hidden = root.hidden_or_create()?.owned_by(owner);
                    hidden.make_dir(&name, Mode::RWXU)?;
                    root.child_of_any_host(&hidden, &name)?
                }
                None => {
                    return Err(Error::damaged(format_args!("the logs are missing: this store has no .shunt/{name}")));
                }
            };
        if Stat::of(&dir)?.uid != uid {
            return Err(Error::explained(Errno::ACCESS, format_args!(".shunt/{name} belongs to another user")));
        }
        let is_writable = rustix::fs::accessat(&dir, ".", Access::WRITE_OK, AtFlags::empty()).is_ok();
        Ok(Self { root, uid, name, dir: dir.owned_by(owner).keep(), is_writable, hosts: Default::default() })
    }

    /// This process's host, for files that several hosts use or for the others.
    pub fn host(&self, is_shared: bool) -> Result<Arc<HostDir>> {
        let name = if is_shared { &self.root.host_name } else { LOCAL_HOST };
        self.hosts[usize::from(is_shared)]
            .get_or_try_init(|| HostDir::open(self, name).map(|host| Box::new(Arc::new(host))))
            .cloned()
    }

    /// Fails with the reason why the area cannot be written.
    pub fn check_writable(&self) -> Result<()> {
        if self.is_writable {
            Ok(())
        } else {
            Ok(rustix::fs::accessat(&self.dir, ".", Access::WRITE_OK, AtFlags::empty())?)
        }
    }

    pub fn host_for_new_files(&self) -> Result<Arc<HostDir>> {
        self.check_writable().and_then(|()| self.host(self.root.is_shared()))
    }

    /// True also if that cannot be told, so that the error comes from the next step.
    pub fn has_host(&self, name: &str) -> bool {
        let is_open =
            self.hosts.iter().filter_map(OnceBox::get).any(|host| *host.name == *name && host.files.is_some());
        is_open || !matches!(self.host_dir(name), Err(Error::Os(Errno::NOENT)))
    }

    pub fn has_hosts(&self) -> bool {
        !matches!(self.dir.stat(HOSTS), Ok(None))
    }

    pub fn host_names(&self) -> Result<Vec<String>> {
        Ok(self.dir.child(HOSTS).and_then(|hosts| hosts.list()).tolerate(Errno::NOENT)?.unwrap_or_default())
    }

    fn host_dir(&self, name: &str) -> Result<Dir> {
        let is_shared = self.is_made_elsewhere(name);
        self.dir.child_afresh(HOSTS, is_shared)?.child_afresh(name, is_shared)
    }

    /// Where a host keeps its logs.
    pub fn files_of(&self, host: &str) -> Result<Dir> {
        self.host_dir(host)?.child_afresh(FILES, self.is_made_elsewhere(host))
    }

    /// Where a host keeps what belongs to files in use.
    pub fn live_of(&self, host: &str) -> Result<Dir> {
        self.host_dir(host)?.child_afresh(LIVE, self.is_made_elsewhere(host))
    }

    fn is_made_elsewhere(&self, host: &str) -> bool {
        self.root.is_network && host != LOCAL_HOST && host != self.root.host_name
    }

    pub fn remove_log(&self, host: &str, id: FileId, number: u64) -> Result<()> {
        self.files_of(host).and_then(|files| files.remove(&log_name(id, number))).tolerate(Errno::NOENT).map(drop)
    }

    /// The files that a directory of the area has names for.
    pub fn ids_in(dir: Result<Dir>) -> Result<Vec<FileId>> {
        let names = dir.and_then(|dir| dir.list()).tolerate(Errno::NOENT)?;
        Ok(names.iter().flatten().filter_map(|name| FileId::parse(name)).collect())
    }

    /// This machine's directories, for both kinds of file.
    pub fn own_hosts(&self) -> Result<Vec<Arc<HostDir>>> {
        let names = [(false, LOCAL_HOST), (true, &self.root.host_name)];
        names.into_iter().filter(|(_, name)| self.has_host(name)).map(|(is_shared, _)| self.host(is_shared)).collect()
    }

    /// The files that are busy on this host, or were when their writers died.
    pub fn live_ids(&self) -> Result<BTreeSet<FileId>> {
        Self::live_ids_on(&self.own_hosts()?)
    }

    pub fn live_ids_on(hosts: &[Arc<HostDir>]) -> Result<BTreeSet<FileId>> {
        let names = hosts.iter().map(|host| host.live().list()).collect::<Result<Vec<_>>>()?;
        Ok(names.iter().flatten().filter_map(|name| id_in(name)).collect())
    }

    /// Notes for each of the process's jobs that it has changed the file.
    pub fn note_written(&self, id: FileId) -> Result<()> {
        let note = |job: &String| self.dir.child_or_create(WRITTEN)?.child_or_create(job)?.put(&id.to_string(), "-");
        self.root.options.jobs.iter().try_for_each(|job| self.with_reserve(|| note(job)).map(drop))
    }

    /// Sets a little space aside, if there is room: opening a file and freeing its space both need some first.
    pub fn make_reserve(&self) {
        if matches!(self.dir.stat(RESERVE), Ok(None)) {
            let _ = self.dir.child_or_create(DOOMED).and_then(|_| self.dir.create(RESERVE));
        }
        self.refill_reserve();
    }

    /// If `work` finds the disk full, runs it again with the reserve's space.
    pub fn with_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let release = || self.dir.open(RESERVE, OFlags::RDWR).and_then(|reserve| truncate(reserve, 0));
        match work() {
            Err(error) if error.is_full() && release().is_ok() => work().inspect(|_| self.refill_reserve()),
            other => other,
        }
    }

    pub fn refill_reserve(&self) {
        let is_used = |stat: Stat| stat.size.max(stat.blocks * 512) < RESERVE_LEN;
        if self.dir.stat(RESERVE).is_ok_and(|stat| stat.is_some_and(is_used))
            && let Ok(reserve) = self.dir.open(RESERVE, OFlags::RDWR)
            // Without a length, it adds nothing to a copy of the store.
            && rustix::fs::fallocate(&reserve, FallocateFlags::KEEP_SIZE, 0, RESERVE_LEN) == Err(Errno::OPNOTSUPP)
        {
            let _ = write_full(&reserve, &[&alloc::vec![0; RESERVE_LEN as usize]], 0);
        }
    }

    /// A directory of this machine, for words that the store cannot hold. Nothing there is the only copy.
    fn outside_dir(&self, host: &str) -> Result<Dir> {
        let Stat { device, identity, .. } = Stat::of(&self.dir)?;
        machine_dir()?.child_or_create(&format!("{device:x}-{:x}-{:x}-{host}", identity.inode, identity.birth))
    }

    /// The path of `name` in the area.
    pub fn path_of(&self, name: &str) -> Vec<u8> {
        let (root, own) = (&self.root.path, &self.name);
        [root.strip_suffix(b"/").unwrap_or(root), HIDDEN_NAME.as_bytes(), own.as_bytes(), name.as_bytes()].join(&b'/')
    }
}

/// A directory of this machine that is this user's alone.
pub fn machine_dir() -> Result<Dir> {
    let user = rustix::process::geteuid().as_raw();
    let under = |base: &str| {
        let base = rustix::fs::open(base, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let own = Dir::new(Fd::new(base), None).child_or_create(&format!("shunt-words-{user}"))?;
        let stat = Stat::of(&own)?;
        if stat.uid == user && stat.mode & 0o077 == 0 { Ok(own) } else { Err(Errno::ACCESS.into()) }
    };
    under("/tmp").or_else(|_| under("/dev/shm")).map_err(|error: Error| error.during("cannot use /tmp or /dev/shm"))
}

pub struct HostDir {
    pub name: Arc<str>,
    pub is_shared: bool,
    /// Absent only in a store that cannot be written.
    files: Option<Dir>,
    /// Rings, twins and the control files of shared files.
    live: Dir,
    /// The store refuses shared mappings, or all writes, so `live` is elsewhere and rings are not used.
    pub is_unmappable: bool,
    positions_name: String,
    has_small_blocks: bool,
    positions: OnceBox<Arc<Positions>>,
}

impl HostDir {
    pub fn open(area: &Area, name: &str) -> Result<Self> {
        let mut dirs = area.files_of(name).and_then(|files| Ok((files, area.live_of(name)?))).tolerate(Errno::NOENT)?;
        if dirs.is_none() && area.is_writable {
            let hosts = area.dir.child_or_create(HOSTS)?;
            let own = hosts.child_or_create(name)?;
            dirs = Some((own.child_or_create(FILES)?, own.child_or_create(LIVE)?));
            [&own, &hosts, &area.dir].into_iter().try_for_each(Dir::sync)?;
            area.root.make_durable()?;
        }
        let (files, live) = dirs.unzip();
        let live = live.filter(|_| area.is_writable).map_or_else(|| area.outside_dir(name), Ok)?;
        let mut host = Self {
            name: name.into(),
            is_shared: name != LOCAL_HOST,
            files: files.map(Dir::keep),
            live: live.keep(),
            is_unmappable: !area.is_writable,
            positions_name: format!("positions.{:x}", area.root.boot),
            has_small_blocks: area.root.has_small_blocks,
            positions: OnceBox::new(),
        };
        if area.root.is_network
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
            let table = self.live.open_or_create(&self.positions_name)?;
            Ok(Box::new(Arc::new(Positions::map(table, self.is_shared, self.has_small_blocks)?)))
        })
    }

    #[inline]
    pub fn positions_if_mapped(&self) -> Option<&Positions> {
        self.positions.get().map(|positions| &**positions)
    }

    /// Removes the tables of positions from earlier boots.
    pub fn remove_stale_positions(&self) -> Result<()> {
        let is_stale = |name: &&String| name.starts_with("positions.") && **name != self.positions_name;
        self.live.list()?.iter().filter(is_stale).try_for_each(|name| self.live.remove(name))
    }
}
