//! All that is stored under a file's id, seen without attaching it: whose it is, and freeing it.
//!
//! A write lease proves that nobody has a placeholder open. If somebody has when its last name goes,
//! it gets a name under `doomed` first, so that the test can be made again by anyone, at any time.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem::offset_of;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::base::Attributes;
use crate::format::control::{INLINE_LOG, Words, lock, notice};
use crate::format::head::Head;
use crate::format::placeholder::FileId;
use crate::layout::{Area, DOOMED, HostDir, INODES, LOCAL_HOST, Sharing, id_in, log_name, rings_name, twin_name};
use crate::order::{Chain, Control, Peek, log_numbers};
use crate::sys::{Fd, Identity, Stat, Time, Tolerate, take_lease};
use crate::{Error, Result};

/// A doomed placeholder that has another name for this long was never unlinked.
const UNLINK_SECONDS: i64 = 60;

/// All that is stored under one id.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub bytes: u64,
    /// When any of it last changed.
    pub changed: Time,
    /// Its placeholder was unlinked through Shunt, and is freed after its last descriptor.
    pub is_doomed: bool,
    /// Each file's host, whether it is in the live directory, and its name.
    pub(crate) files: Vec<(String, bool, String)>,
}

fn local_control(area: &Area, id: FileId) -> Result<Option<Fd>> {
    let open = || area.host(false)?.files()?.open(&id.to_string(), OFlags::RDONLY);
    if area.has_host(LOCAL_HOST) { open().tolerate(Errno::NOENT) } else { Ok(None) }
}

/// The placeholder that may change and free these logs.
pub fn owner_of(area: &Area, id: FileId) -> Result<Identity> {
    match Chain::open(area, id)? {
        Some(chain) => chain.owner(),
        None => Ok(Peek::read(&local_control(area, id)?.ok_or(Errno::NOENT)?)?.label(id)?.placeholder),
    }
}

/// The attributes of a file at rest. `None` if it must be attached to tell.
pub fn attributes(area: &Area, id: FileId) -> Result<Option<Attributes>> {
    if let Some(control) = if area.root.is_network { None } else { local_control(area, id)? } {
        let peek = Peek::read(&control)?;
        let [low, high] = [0, 8].map(|half| u128::from(peek.word(offset_of!(Words, head) + half)));
        let (head, notices) = (Head::from_bits(high << 64 | low), peek.word(offset_of!(Words, notices)));
        let is_whole =
            peek.label(id).is_ok() && peek.word(offset_of!(Words, seal)) >> 32 == Control::seal_of_head(head);
        let is_current = notices & notice::SUPERSEDED == 0 && peek.loss(area, &Stat::of(&control)?).is_none();
        let (stored, modified) = (peek.word(offset_of!(Words, logged)), peek.word(offset_of!(Words, modified)));
        return Ok((is_whole && is_current).then(|| Attributes::new(head.size, stored, modified, notices)));
    }
    let Some(chain) = Chain::open(area, id)? else { return Ok(None) };
    let is_in_use = area.has_host(&area.root.host_name) && area.host(true)?.live().stat(&id.to_string())?.is_some();
    if is_in_use || !chain.is_complete(area)? || !chain.writers()?.is_empty() {
        return Ok(None);
    }
    chain.tip(0).map(|(_, last)| Some(Attributes::new(last.size, last.logged, 0, 0)))
}

pub fn inventory(area: &Area) -> Result<BTreeMap<FileId, Stored>> {
    let mut all = BTreeMap::<_, Stored>::new();
    for host in area.host_names()? {
        for (is_live, dir) in [(false, area.files_of(&host)), (true, area.live_of(&host))] {
            let Some(dir) = dir.tolerate(Errno::NOENT)? else { continue };
            for name in dir.list()? {
                let Some((id, stat)) = id_in(&name).zip(dir.stat(&name)?) else { continue };
                let stored = all.entry(id).or_default();
                stored.bytes += stat.blocks * 512;
                stored.changed = stored.changed.max(stat.changed);
                stored.files.push((host.clone(), is_live, name));
            }
        }
    }
    for (id, changed) in Chain::all(area)? {
        let stored = all.entry(id).or_default();
        stored.changed = stored.changed.max(changed);
    }
    Area::ids_in(area.dir.child(DOOMED))?.into_iter().for_each(|id| all.entry(id).or_default().is_doomed = true);
    Ok(all)
}

/// For a placeholder that cannot be read: searches the logs for those that name it, and remembers the answer.
pub fn find_by_inode(area: &Area, placeholder: Identity) -> Result<Option<FileId>> {
    let is_it = |id: &FileId| owner_of(area, *id).is_ok_and(|owner| owner.matches(placeholder));
    let name = format!("{:x}", placeholder.inode);
    let remembered = area.dir.child(INODES).and_then(|inodes| inodes.get(&name)).tolerate(Errno::NOENT)?.flatten();
    if let Some(id) = remembered.as_deref().and_then(FileId::parse).filter(is_it) {
        return Ok(Some(id));
    }
    // Without births, a dead file's logs can name the same inode: the newest ones are right.
    let found = inventory(area)?.into_iter().filter(|(id, _)| is_it(id)).max_by_key(|(_, stored)| stored.changed);
    let remember =
        |id: &FileId| drop(area.dir.child_or_create(INODES).and_then(|inodes| inodes.replace(&name, &id.to_string())));
    Ok(found.map(|(id, _)| id).inspect(remember))
}

/// Whether any process on any host may have the file attached.
pub fn is_attached_anywhere(area: &Area, id: FileId) -> Result<bool> {
    for host in area.host_names()? {
        let dir = if host == LOCAL_HOST { area.files_of(&host) } else { area.live_of(&host) };
        if let Some(control) = dir.and_then(|dir| dir.open(&id.to_string(), OFlags::RDONLY)).tolerate(Errno::NOENT)?
            && (control.is_locked_on_any_host(lock::USERS, lock::UPKEEP)?
                || host != LOCAL_HOST && !area.root.volume.locks_span_hosts())
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Frees a doomed file if its last descriptor is gone. Returns whether the file is gone.
pub fn reap(area: &Area, id: FileId) -> Result<bool> {
    let (doomed, name) = (area.dir.child(DOOMED)?, id.to_string());
    let Some(stat) = doomed.stat(&name)? else { return Ok(true) };
    // The name may have led to another file by the time that it was linked.
    let is_impostor = !stat.is_regular() || owner_of(area, id).is_ok_and(|owner| !owner.matches(stat.identity));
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
        Err(Errno::AGAIN) => area.root.volume.sharing() != Sharing::Cached,
        Err(_) => !area.root.is_network,
    };
    if is_open_here || area.root.is_network && is_attached_anywhere(area, id)? {
        return Ok(false);
    }
    free(area, id)?;
    forget_inode(area, stat.identity.inode);
    drop(placeholder);
    doomed.remove(&name).map(|()| true)
}

/// Removes all that is stored for a file.
pub fn free(area: &Area, id: FileId) -> Result<()> {
    if let Some(chain) = Chain::open(area, id)? {
        chain.logs(area)?.iter().try_for_each(|(host, number)| area.remove_log(host, id, *number))?;
        for host in chain.writers()?.iter().map(|(host, _)| host).chain([&area.root.host_name]) {
            let Some(live) = area.live_of(host).tolerate(Errno::NOENT)? else { continue };
            let control = live.open(&id.to_string(), OFlags::RDONLY).tolerate(Errno::NOENT)?;
            let numbers = control.as_ref().map_or(Ok(Vec::new()), log_numbers)?;
            numbers.into_iter().try_for_each(|number| area.remove_log(host, id, number))?;
            [rings_name(id), twin_name(id), id.to_string()].iter().try_for_each(|name| live.remove(name))?;
        }
        Chain::remove(area, id)?;
    }
    free_local(area, id)
}

/// The same for a one-host file.
pub fn free_local(area: &Area, id: FileId) -> Result<()> {
    let Some(control) = local_control(area, id)? else { return Ok(()) };
    let host = area.host(false)?;
    let listed = remove_logs(&host, id, &control)?;
    host.files()?.remove(&id.to_string())?;
    // A keeper needs no descriptor on the file, and may have made a log since. It checks too, when it detaches.
    if log_numbers(&control)? == listed { Ok(()) } else { remove_logs(&host, id, &control).map(drop) }
}

/// Removes the rings, the twin, and the logs that `control` lists. Returns the list.
pub fn remove_logs(host: &HostDir, id: FileId, control: &Fd) -> Result<Vec<u64>> {
    let listed = log_numbers(control)?;
    let mut logs = listed.iter().filter(|&&number| number != INLINE_LOG);
    logs.try_for_each(|&number| host.files()?.remove(&log_name(id, number)))?;
    [rings_name(id), twin_name(id)].iter().try_for_each(|name| host.live().remove(name)).map(|()| listed)
}

pub fn forget_inode(area: &Area, inode: u64) {
    let _ = area.dir.child(INODES).and_then(|inodes| inodes.remove(&format!("{inode:x}")));
}
