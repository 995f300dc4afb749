//! What a process knows of a store's root, its file system and the machine.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;

use once_cell::race::OnceBox;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::volume::{EXT4, OVERLAY, Sharing, Volume};
use super::{HIDDEN_NAME, LOCAL_HOST};
use crate::format::claim::is_host_name;
use crate::format::label::MAX_RING_BYTES;
use crate::format::record::MAX_RECORDS;
use crate::format::{MAX_SIZE, VERSION, check_version};
use crate::rights::Rights;
use crate::sys::Tolerate;
use crate::sys::{Dir, Fd, Stat, below, crc32c, is_local_type, read_full, read_proc, sync, write_full};
use crate::{Error, Result};

const FORMAT_FILE: &str = "format";

#[derive(Clone, Default)]
pub struct Options {
    /// Stands in for the machine's name, and makes new files fit for several hosts.
    pub host: Option<String>,
    /// This machine serves the store to others over NFS, so it is one of several hosts.
    pub is_exported: bool,
    /// Names the jobs for which the files that this process changes are noted, to be flattened at their end.
    pub jobs: Vec<String>,
    pub tuning: Tuning,
    /// Stands in for the kernel's boot id, to simulate a restart.
    pub boot: Option<u64>,
    /// Stands in for the process's limit on descriptors.
    pub max_descriptors: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// The size of a new file's rings, and so of its frames. Writes above a quarter of it bypass them.
    pub ring_bytes: u32,
    pub ring_records: u32,
    /// How many of a writer's first writes go straight to the log.
    pub direct_writes: u32,
    /// Garbage below this is left alone after a truncation, and 32 times as much while overwriting.
    pub garbage_slack: u64,
    /// How many of a handle's first writes show their time on the placeholder at once. Most files take no more.
    pub prompt_writes: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { ring_bytes: 512 << 10, ring_records: 4096, direct_writes: 8, garbage_slack: 1 << 20, prompt_writes: 8 }
    }
}

pub struct Root {
    pub path: Vec<u8>,
    pub stat: Stat,
    pub options: Options,
    pub host_name: String,
    pub boot: u64,
    pub volume: Volume,
    pub is_network: bool,
    /// The largest file that the backing file system could take back.
    pub max_size: u64,
    /// ext2 and ext3 with small blocks cannot seek beyond 16 GiB.
    pub has_small_blocks: bool,
    /// Without them, this process sees other hosts' writes to logged files only once those are closed or synced.
    pub rights: OnceBox<Arc<Rights>>,
    /// How many attached files have got a ring while they were small.
    pub early_rings: AtomicUsize,
    dir: Dir,
}

impl Root {
    pub fn open(path: &[u8], mut options: Options) -> Result<Self> {
        if !portable_atomic::AtomicU128::is_lock_free() {
            return Err(Error::explained(Errno::NOSYS, "this processor has no 16-byte compare-and-swap"));
        }
        let tuning = &mut options.tuning;
        (tuning.ring_bytes, tuning.ring_records) =
            (tuning.ring_bytes.min(MAX_RING_BYTES), tuning.ring_records.clamp(1, MAX_RECORDS as u32));
        let root = Fd::new(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?);
        let volume = rustix::fs::fstatfs(&root)?;
        let file_system = volume.f_type as u32;
        let stat = Stat::of(&root)?;
        let root = Self {
            path: path.into(),
            stat,
            host_name: host_name(options.host.as_deref()),
            boot: options.boot.map_or_else(boot_id, Ok)?,
            volume: Volume::new(file_system, stat.device),
            is_network: !is_local_type(file_system),
            max_size: if file_system == EXT4 { u64::from(u32::MAX) * volume.f_bsize as u64 } else { MAX_SIZE },
            has_small_blocks: file_system == EXT4 && volume.f_bsize < 4096,
            rights: OnceBox::new(),
            early_rings: 0.into(),
            dir: Dir::new(root.keep(), None),
            options,
        };
        root.check_format()?;
        Ok(root)
    }

    /// Whether a mapping keeps its description's locks alive. On overlayfs it holds the file underneath instead.
    pub fn maps_keep_locks(&self) -> bool {
        !self.is_network && self.volume.kind != OVERLAY
    }

    /// Whether `path`, from `dir`, is a store's root.
    pub fn is_store(dir: impl AsFd, path: &[u8]) -> bool {
        let path = [path, b"/", HIDDEN_NAME.as_bytes(), b"/", FORMAT_FILE.as_bytes()].concat();
        Stat::at(dir, path.as_slice(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// A way to the absolute `path` that starts from the store's root, if it lies there. A mount may cover that root.
    pub fn way_to<'a>(&'a self, path: &'a [u8]) -> (BorrowedFd<'a>, &'a [u8]) {
        below(&self.path, path)
            .map_or((CWD, path), |rest| (self.dir.as_fd(), if rest.is_empty() { b"." } else { rest }))
    }

    pub fn is_ext4(&self) -> bool {
        self.volume.kind == EXT4
    }

    pub fn is_shared(&self) -> bool {
        self.is_network || self.options.host.is_some() || self.options.is_exported
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    pub fn hidden(&self) -> Result<Dir> {
        self.child_of_any_host(&self.dir, HIDDEN_NAME)
    }

    /// A directory that another host may just have made.
    pub fn child_of_any_host(&self, parent: &Dir, name: &str) -> Result<Dir> {
        let may_be_cached = || self.is_network && matches!(self.volume.sharing(), Sharing::Cached | Sharing::Unknown);
        parent.child(name).or_else(|error| if may_be_cached() { parent.child_afresh(name, true) } else { Err(error) })
    }

    /// The areas under `.shunt`: each one's name, and its attributes.
    pub fn areas(&self) -> Result<Vec<(String, Stat)>> {
        let Some(hidden) = self.hidden().tolerate(Errno::NOENT)? else { return Ok(Vec::new()) };
        let names = hidden.list()?.into_iter().filter(|name| name.parse::<u32>().is_ok());
        Ok(names.filter_map(|name| Some((name.clone(), hidden.stat(&name).ok()??))).collect())
    }

    /// A user has another number inside a container, and the same area.
    pub fn area_name(&self, uid: u32) -> String {
        let is_own = |stat: &Stat| stat.uid == uid && stat.kind().is_dir() && stat.mode & 0o077 == 0;
        let name = uid.to_string();
        if self.hidden().and_then(|hidden| hidden.stat(&name)).is_ok_and(|stat| stat.as_ref().is_some_and(is_own)) {
            return name;
        }
        let found = self.areas().unwrap_or_default().into_iter().find(|(_, stat)| is_own(stat));
        found.map_or_else(|| outer_user(uid).unwrap_or(uid).to_string(), |(name, _)| name)
    }

    /// Whoever may write the store's root may make an area in it.
    pub fn hidden_or_create(&self) -> Result<Dir> {
        if Self::is_store(&self.dir, b".") {
            return self.hidden();
        }
        // A container's root cannot give files to whoever owns the directory outside.
        let is_root = rustix::process::geteuid().is_root() && outer_user(0).is_none();
        let owner = Some(self.stat.uid).filter(|&uid| uid != 0 && is_root);
        let root = self.dir.child(".")?.owned_by(owner);
        root.make_dir(HIDDEN_NAME, Mode::from_raw_mode(self.stat.mode & 0o777 | 0o1700))?;
        let hidden = self.hidden()?;
        if let Some((file, _)) = hidden.create(FORMAT_FILE).tolerate(Errno::EXIST)? {
            rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
            write_full(&file, &[format!("{VERSION}\n").as_bytes()], 0)
                .inspect_err(|_| drop(hidden.remove(FORMAT_FILE)))?;
        }
        Ok(hidden)
    }

    /// Before the store has logs, which must outlast a crash. Plain files need nothing under `.shunt` to do so.
    pub fn make_durable(&self) -> Result<()> {
        let hidden = self.hidden()?;
        sync(hidden.open(FORMAT_FILE, OFlags::RDONLY)?)?;
        // A user who may only pass through the root has not made anything there.
        hidden.sync().and_then(|()| self.dir.sync()).tolerate(Errno::ACCESS).map(drop)
    }

    fn check_format(&self) -> Result<()> {
        let file = self.hidden().and_then(|hidden| hidden.open(FORMAT_FILE, OFlags::RDONLY));
        let Some(file) = file.tolerate(Errno::NOENT)? else { return Ok(()) };
        let mut text = [0; 24];
        let len = read_full(&file, &mut text, 0)?;
        match core::str::from_utf8(text[..len].trim_ascii()).map(str::parse) {
            Ok(Ok(version)) => check_version(version),
            // Another process is just making the store, or a crash came soon after that.
            _ if text == [0; 24] => Ok(()),
            _ => Err(Error::damaged(format_args!("{HIDDEN_NAME}/{FORMAT_FILE} holds no version number"))),
        }
    }

    /// How to open a log that another host may be extending. Through the page cache, ceph-fuse can
    /// show its synced end as zeros, or not at all.
    pub fn access_to_growing_log(&self) -> OFlags {
        if self.volume.is_ceph_fuse() { OFlags::RDONLY | OFlags::DIRECT } else { OFlags::RDONLY }
    }
}

/// The user's number outside this process's user namespace. `None` if there is no outside.
pub fn outer_user(uid: u32) -> Option<u32> {
    read_proc("/proc/self/uid_map").ok()?.lines().find_map(|line| {
        let mut numbers = line.split_ascii_whitespace().map(|number| number.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        uid.checked_sub(inner).filter(|&step| step < count && count != u32::MAX).map(|step| outer + step)
    })
}

fn boot_id() -> Result<u64> {
    let text = read_proc("/proc/sys/kernel/random/boot_id").map_err(|errno| match errno {
        Errno::MFILE => Error::Os(errno),
        _ => Error::Os(errno).during("Shunt needs /proc"),
    })?;
    Ok(text.chars().filter_map(|digit| digit.to_digit(16)).fold(0, |id, digit| id.rotate_left(4) ^ u64::from(digit)))
}

/// A name that is safe in a path and a claim, and differs if the given one does.
fn host_name(given: Option<&str>) -> String {
    let name =
        given.map_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned(), ToString::to_string);
    if is_host_name(&name) && name != LOCAL_HOST {
        return name;
    }
    let readable: String = name.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    format!("{readable}-{:08x}", crc32c(name.as_bytes()))
}
