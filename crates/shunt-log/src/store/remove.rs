//! Freeing the logs of a file whose last name goes.
//!
//! A write lease proves that nobody has the placeholder open. If somebody has, the placeholder
//! gets a name under `doomed` first, so that the test can be made again by anyone, at any time.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::placeholder::INODES;
use super::site::NFS;
use super::{Area, LOCAL_HOST, Placeholder, Store, log_name};
use crate::cluster::Chain;
use crate::control::{INLINE_LOG, lock};
use crate::error::Tolerate;
use crate::file::{log_numbers, mirror_name, rings_name};
use crate::format::placeholder::FileId;
use crate::sys::{Stat, Time, take_lease};
use crate::{Error, Result};

pub const DOOMED: &str = "doomed";
/// A doomed placeholder that has another name for this long was never unlinked.
const UNLINK_SECONDS: i64 = 60;
/// By now the name may be a link or a pipe.
const ONLY_THAT_FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

impl Store {
    /// Runs `unlink`, which removes or replaces `name` in `dir`, and frees the logs of that
    /// placeholder as soon as nobody needs them. Whatever goes wrong with that only leaves them.
    pub fn remove<T, E>(
        &self,
        placeholder: &Placeholder,
        dir: impl AsFd,
        name: &CStr,
        unlink: impl FnOnce() -> core::result::Result<T, E>,
    ) -> core::result::Result<T, E> {
        let Placeholder { id, stat } = *placeholder;
        let is_last_name =
            |area: &Area| stat.links == 1 && area.owner_of(id).is_ok_and(|owner| owner.matches(stat.identity));
        let Some(area) = self.area(stat.uid).ok().filter(|area| is_last_name(area)) else { return unlink() };

        let is_attached = self.attached(&stat).is_some();
        let is_shared = self.site.is_network || Chain::open(&area, id).is_ok_and(|chain| chain.is_some());
        let opened = if is_attached || is_shared {
            None
        } else {
            rustix::fs::openat(&dir, name, ONLY_THAT_FILE, Mode::empty()).ok()
        };
        if let Some(alone) = opened.filter(|fd| take_lease(fd).is_ok()) {
            let outcome = unlink()?;
            if Stat::of(&alone).is_ok_and(|now| now.links == 0 && now.is_same_file(&stat)) {
                let _ = area.free_local(id, Some(stat.identity.inode));
            }
            return Ok(outcome);
        }

        let Ok(doomed) = area.dir.child_or_create(DOOMED) else { return unlink() };
        let link = id.to_string();
        if rustix::fs::linkat(&dir, name, &doomed, link.as_str(), AtFlags::empty()).is_err() {
            return unlink();
        }
        let outcome = unlink().inspect_err(|_| drop(doomed.remove(&link)))?;
        if is_attached || !area.reap(id).unwrap_or(false) {
            let _ = self.attach(placeholder).map(|file| file.set_doomed());
        }
        Ok(outcome)
    }

    /// Frees the logs of an unlinked file if its last descriptor is gone.
    pub fn reap(&self, uid: u32, id: FileId) -> Result<()> {
        self.area(uid)?.reap(id).map(drop)
    }
}

impl Area {
    /// Returns whether the file is gone.
    pub fn reap(&self, id: FileId) -> Result<bool> {
        let (doomed, name) = (self.dir.child(DOOMED)?, id.to_string());
        let Some(stat) = doomed.stat(&name)? else { return Ok(true) };
        // The name may have led to another file by the time that it was linked.
        let is_impostor = !stat.is_regular() || self.owner_of(id).is_ok_and(|owner| !owner.matches(stat.identity));
        if stat.links > 1 || is_impostor {
            if is_impostor || Time::now().seconds() - stat.changed.seconds() > UNLINK_SECONDS {
                doomed.remove(&name)?;
            }
            return Ok(false);
        }
        if stat.mode & Mode::RUSR.bits() == 0 && !rustix::process::geteuid().is_root() {
            rustix::fs::chmodat(&doomed, name.as_str(), Mode::from_raw_mode(stat.mode) | Mode::RUSR, AtFlags::empty())?;
        }
        let placeholder = match doomed.open(&name, OFlags::RDONLY) {
            Err(Error::Os(Errno::NOENT)) => return Ok(true),
            // Another process has the lease, and is freeing the logs.
            Err(Error::Os(Errno::AGAIN)) => return Ok(false),
            other => other?,
        };
        let is_open_here = match take_lease(&placeholder) {
            Ok(()) => false,
            // NFS refuses leases that it has no delegation for.
            Err(Errno::AGAIN) => self.site.file_system != NFS,
            Err(_) => !self.site.is_network,
        };
        if is_open_here || self.site.is_network && self.is_attached_anywhere(id)? {
            return Ok(false);
        }
        self.free(id)?;
        self.forget_inode(stat.identity.inode);
        drop(placeholder);
        doomed.remove(&name).map(|()| true)
    }

    /// Whether any process on any host may have the file attached.
    pub fn is_attached_anywhere(&self, id: FileId) -> Result<bool> {
        for host in self.host_names()? {
            let dir = if host == LOCAL_HOST { self.files_of(&host) } else { self.live_of(&host) };
            let control = dir.and_then(|dir| dir.open(&id.to_string(), OFlags::RDONLY)).tolerate(Errno::NOENT)?;
            if let Some(control) = control
                && (control.is_locked(lock::USERS)? || host != LOCAL_HOST && !self.site.locks_span_hosts())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes all that is stored for a file.
    pub fn free(&self, id: FileId) -> Result<()> {
        if let Some(chain) = Chain::open(self, id)? {
            for (host, number) in chain.logs(self)? {
                self.remove_log(&host, id, number)?;
            }
            for host in chain.writers()?.iter().map(|(host, _)| host).chain([&self.site.host_name]) {
                if let Some(live) = self.live_of(host).tolerate(Errno::NOENT)? {
                    let control = live.open(&id.to_string(), OFlags::RDONLY).tolerate(Errno::NOENT)?;
                    let numbers = control.as_ref().map_or(Ok(Vec::new()), log_numbers)?;
                    numbers.into_iter().try_for_each(|number| self.remove_log(host, id, number))?;
                    [rings_name(id), mirror_name(id), id.to_string()].iter().try_for_each(|name| live.remove(name))?;
                }
            }
            Chain::remove(self, id)?;
        }
        if self.has_host(LOCAL_HOST) { self.free_local(id, None) } else { Ok(()) }
    }

    pub fn remove_log(&self, host: &str, id: FileId, number: u64) -> Result<()> {
        self.files_of(host).and_then(|files| files.remove(&log_name(id, number))).tolerate(Errno::NOENT).map(drop)
    }

    fn free_local(&self, id: FileId, inode: Option<u64>) -> Result<()> {
        let host = self.host(false)?;
        let files = host.files()?;
        let Some(control) = files.open(&id.to_string(), OFlags::RDONLY).tolerate(Errno::NOENT)? else { return Ok(()) };
        for number in log_numbers(&control)?.into_iter().filter(|&number| number != INLINE_LOG) {
            files.remove(&log_name(id, number))?;
        }
        [rings_name(id), mirror_name(id)].iter().try_for_each(|name| host.live().remove(name))?;
        inode.into_iter().for_each(|inode| self.forget_inode(inode));
        files.remove(&id.to_string())
    }

    fn forget_inode(&self, inode: u64) {
        let _ = self.dir.child(INODES).and_then(|inodes| inodes.remove(&format!("{inode:x}")));
    }
}
