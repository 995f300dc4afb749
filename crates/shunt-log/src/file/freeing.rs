//! Removing all that is stored for a file.
//!
//! A write lease proves that nobody has a placeholder open. If somebody has when its last name goes,
//! it gets a name under `doomed` first, so that the test can be made again by anyone, at any time.
//!
//! Freeing takes many calls, so the first one condemns the logs: a one-host file's control file is renamed, and
//! a chain loses its owner. Whoever finds them so frees the rest, and never takes them for a file to recover.

use alloc::string::ToString;
use alloc::vec::Vec;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::stored::{Stored, forget_inode, inventory, is_attached_anywhere, local_control, owner_of};
use crate::format::control::INLINE_LOG;
use crate::format::placeholder::FileId;
use crate::layout::{Area, DOOMED, HostDir, LOCAL_HOST, Sharing, condemned_name, log_name, rings_name, twin_name};
use crate::order::{Chain, log_numbers};
use crate::sys::{Fd, Time, Tolerate, take_lease};
use crate::{Error, Result};

/// A doomed placeholder that has another name for this long was never unlinked.
const UNLINK_SECONDS: i64 = 60;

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
    Condemned::new(area, id)?.free()
}

/// The same for a file that is known to have no chain.
pub fn free_local(area: &Area, id: FileId) -> Result<()> {
    condemn_local(area, id)?.map_or(Ok(()), |control| remove_local(area, id, &control))
}

/// The same by a listing, which also finds the logs that nothing names any more.
pub fn free_listed(area: &Area, id: FileId, stored: &Stored) -> Result<()> {
    let (condemned, last) = (Condemned::new(area, id)?, condemned_name(id));
    for (host, is_live, name) in stored.files.iter().filter(|(_, _, name)| *name != last) {
        if *is_live { area.live_of(host) } else { area.files_of(host) }?.remove(name)?;
    }
    condemned.chain.map_or(Ok(()), |chain| chain.remove(area))?;
    area.files_of(LOCAL_HOST).and_then(|files| files.remove(&last)).tolerate(Errno::NOENT).map(drop)
}

/// Logs that no file will be read from again.
pub struct Condemned<'a> {
    area: &'a Area,
    id: FileId,
    control: Option<Fd>,
    chain: Option<Chain>,
    /// Somebody else began, and may have removed what names the rest.
    is_resumed: bool,
}

impl<'a> Condemned<'a> {
    pub fn new(area: &'a Area, id: FileId) -> Result<Self> {
        let (control, chain) = (condemn_local(area, id)?, Chain::open(area, id)?);
        let is_resumed = match &chain {
            Some(chain) => !chain.disown()?,
            None => control.is_none(),
        };
        Ok(Self { area, id, control, chain, is_resumed })
    }

    pub fn free(self) -> Result<()> {
        let Self { area, id, control, chain, is_resumed } = self;
        if is_resumed {
            return inventory(area)?.get(&id).map_or(Ok(()), |stored| free_listed(area, id, stored));
        }
        chain.map_or(Ok(()), |chain| remove_chain(area, id, chain))?;
        control.map_or(Ok(()), |control| remove_local(area, id, &control))
    }
}

fn condemn_local(area: &Area, id: FileId) -> Result<Option<Fd>> {
    let Some(control) = local_control(area, id)? else { return Ok(None) };
    let host = area.host(false)?;
    match host.files()?.rename(&id.to_string(), &condemned_name(id)) {
        // A full disk may have no room for the name, and freeing is how room is made.
        Err(Error::Os(Errno::NOSPC | Errno::DQUOT)) => host.files()?.remove(&id.to_string())?,
        renamed => drop(renamed.tolerate(Errno::NOENT)?),
    }
    Ok(Some(control))
}

fn remove_local(area: &Area, id: FileId, control: &Fd) -> Result<()> {
    let host = area.host(false)?;
    let listed = remove_logs(&host, id, control)?;
    host.files()?.remove(&condemned_name(id))?;
    // A keeper needs no descriptor on the file, and may have made a log since. It checks too, when it detaches.
    if log_numbers(control)? == listed { Ok(()) } else { remove_logs(&host, id, control).map(drop) }
}

fn remove_chain(area: &Area, id: FileId, chain: Chain) -> Result<()> {
    chain.logs(area)?.iter().try_for_each(|(host, number)| area.remove_log(host, id, *number))?;
    for host in chain.writers()?.iter().map(|(host, _)| host).chain([&area.root.host_name]) {
        let Some(live) = area.live_of(host).tolerate(Errno::NOENT)? else { continue };
        let control = live.open(&id.to_string(), OFlags::RDONLY).tolerate(Errno::NOENT)?;
        let numbers = control.as_ref().map_or(Ok(Vec::new()), log_numbers)?;
        numbers.into_iter().try_for_each(|number| area.remove_log(host, id, number))?;
        [rings_name(id), twin_name(id), id.to_string()].iter().try_for_each(|name| live.remove(name))?;
    }
    chain.remove(area)
}

/// Removes the rings, the twin, and the logs that `control` lists. Returns the list.
pub fn remove_logs(host: &HostDir, id: FileId, control: &Fd) -> Result<Vec<u64>> {
    let listed = log_numbers(control)?;
    let mut logs = listed.iter().filter(|&&number| number != INLINE_LOG);
    logs.try_for_each(|&number| host.files()?.remove(&log_name(id, number)))?;
    [rings_name(id), twin_name(id)].iter().try_for_each(|name| host.live().remove(name)).map(|()| listed)
}
