//! All that is stored under a file's id, seen without attaching it.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem::offset_of;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::base::Attributes;
use crate::Result;
use crate::format::control::{Words, lock, notice};
use crate::format::head::Head;
use crate::format::placeholder::FileId;
use crate::layout::{Area, DOOMED, INODES, LOCAL_HOST, condemned_name, id_in};
use crate::order::{Chain, Control, Peek};
use crate::sys::{Fd, Identity, Stat, Time, Tolerate};

/// All that is stored under one id.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub bytes: u64,
    /// When any of it last changed.
    pub changed: Time,
    /// Its placeholder was unlinked through Shunt, and is freed after its last descriptor.
    pub is_doomed: bool,
    /// Somebody has begun to free it.
    pub is_condemned: bool,
    /// Each file's host, whether it is in the live directory, and its name.
    pub(crate) files: Vec<(String, bool, String)>,
}

impl Stored {
    /// Whether it is no more than what a killed user of a file leaves on its host.
    pub fn is_only_live(&self) -> bool {
        self.files.iter().all(|&(_, is_live, _)| is_live)
    }
}

pub(super) fn local_control(area: &Area, id: FileId) -> Result<Option<Fd>> {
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
                stored.is_condemned |= name == condemned_name(id);
                stored.files.push((host.clone(), is_live, name));
            }
        }
    }
    for (id, changed) in Chain::all(area)? {
        let stored = all.entry(id).or_default();
        stored.changed = stored.changed.max(changed);
        // A new chain gets its owner before its file has logs, unless it takes over those of a one-host file.
        let is_local = stored.files.iter().any(|(host, _, name)| host == LOCAL_HOST && *name == id.to_string());
        if !stored.files.is_empty() && !is_local {
            stored.is_condemned |= Chain::open(area, id)?.map_or(Ok(false), |chain| chain.is_disowned())?;
        }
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

pub fn forget_inode(area: &Area, inode: u64) {
    let _ = area.dir.child(INODES).and_then(|inodes| inodes.remove(&format!("{inode:x}")));
}
