//! The view from `.shunt`: whose logs are there, and which placeholder they belong to.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::any::Any;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::remove::DOOMED;
use super::site::outer_user;
use super::{Area, LOCAL_HOST, Placeholder, Store};
use crate::cluster::Chain;
use crate::control::Label;
use crate::error::Tolerate;
use crate::format::placeholder::FileId;
use crate::sys::{Dir, Hold, Identity, Stat, Time, read_full, truncate, write_full};
use crate::{Error, LoggedFile, Result};

const HOME: &str = "home";

/// All that is stored under one id.
#[derive(Debug, Clone)]
pub struct Leftover {
    pub bytes: u64,
    /// When any of it last changed.
    pub changed: Time,
    /// Its placeholder was unlinked through Shunt, and is freed after its last descriptor.
    pub is_doomed: bool,
    /// Each file's host, whether it is in the live directory, and its name.
    files: Vec<(String, bool, String)>,
}

fn read_label(dir: &Dir, id: FileId) -> Result<Label> {
    let mut bytes = [0; Label::LEN];
    let len = read_full(dir.open(&id.to_string(), OFlags::RDONLY)?, &mut bytes, 0)?;
    Label::decode(&bytes[..len], id)
}

impl Area {
    /// The placeholder that may change and free these logs.
    pub fn owner_of(&self, id: FileId) -> Result<Identity> {
        match Chain::open(self, id)? {
            Some(chain) => chain.owner(),
            None if self.has_host(LOCAL_HOST) => Ok(read_label(self.host(false)?.files()?, id)?.placeholder),
            None => Err(Errno::NOENT.into()),
        }
    }

    pub fn inventory(&self) -> Result<BTreeMap<FileId, Leftover>> {
        let mut all = BTreeMap::new();
        let blank = || Leftover { bytes: 0, changed: Time(0), is_doomed: false, files: Vec::new() };
        for host in self.host_names()? {
            for (is_live, dir) in [(false, self.files_of(&host)), (true, self.live_of(&host))] {
                let Some(dir) = dir.tolerate(Errno::NOENT)? else { continue };
                for name in dir.list()? {
                    let Some((id, stat)) = name.get(..32).and_then(FileId::parse).zip(dir.stat(&name)?) else {
                        continue;
                    };
                    let leftover = all.entry(id).or_insert_with(blank);
                    leftover.bytes += stat.blocks * 512;
                    leftover.changed = leftover.changed.max(stat.changed);
                    leftover.files.push((host.clone(), is_live, name));
                }
            }
        }
        for (id, changed) in Chain::all(self)? {
            let leftover = all.entry(id).or_insert_with(blank);
            leftover.changed = leftover.changed.max(changed);
        }
        self.doomed()?.into_iter().for_each(|id| all.entry(id).or_insert_with(blank).is_doomed = true);
        Ok(all)
    }

    pub fn doomed(&self) -> Result<Vec<FileId>> {
        let names = self.dir.child(DOOMED).and_then(|doomed| doomed.list()).tolerate(Errno::NOENT)?;
        Ok(names.iter().flatten().filter_map(|name| FileId::parse(name)).collect())
    }
}

impl Store {
    /// The users who have logs here.
    pub fn users(&self) -> Result<Vec<u32>> {
        let me = rustix::process::geteuid().as_raw();
        // In a container the names are the numbers from outside, and other users are out of reach.
        let is_contained = outer_user(me).is_some();
        let user = |(name, stat): (String, Stat)| match is_contained {
            true => (stat.uid == me).then_some(me),
            // A copy that cannot be written keeps the names that its areas had.
            false if stat.uid == me && self.site.area_name(me) == name => Some(me),
            false => name.parse().ok(),
        };
        Ok(self.site.areas()?.into_iter().filter_map(user).collect())
    }

    /// Everything that `uid` has under `.shunt`, by id.
    pub fn inventory(&self, uid: u32) -> Result<BTreeMap<FileId, Leftover>> {
        self.area(uid)?.inventory()
    }

    /// The placeholder that the logs of `id` belong to.
    pub fn owner_of(&self, uid: u32, id: FileId) -> Result<Identity> {
        self.area(uid)?.owner_of(id)
    }

    /// Whether a program may have the file open, or be creating it.
    pub fn is_in_use(&self, uid: u32, id: FileId) -> Result<bool> {
        self.area(uid)?.is_attached_anywhere(id)
    }

    /// Deletes logs that the caller knows no placeholder for. Returns false if they are in use.
    pub fn discard(&self, uid: u32, id: FileId, leftover: &Leftover) -> Result<bool> {
        let area = self.area(uid)?;
        if area.is_attached_anywhere(id)? {
            return Ok(false);
        }
        for (host, is_live, name) in &leftover.files {
            if *is_live { area.live_of(host) } else { area.files_of(host) }?.remove(name)?;
        }
        Chain::remove(&area, id).map(|()| true)
    }

    /// Whether `uid`'s logs were made in another directory, so that they name the wrong inodes.
    /// If so, [`rebind`](Self::rebind) each placeholder, then [`set_home`](Self::set_home).
    pub fn has_moved(&self, uid: u32) -> Result<bool> {
        let area = self.area(uid)?;
        let Some(home) = area.dir.open(HOME, OFlags::RDONLY).tolerate(Errno::NOENT)? else { return Ok(true) };
        let mut text = [0; 40];
        let len = read_full(home, &mut text, 0)?;
        let recorded = core::str::from_utf8(&text[..len]).ok().and_then(|text| Identity::parse(text.trim_end()));
        let actual = Stat::of(&area.dir)?.identity;
        Ok(!recorded.is_some_and(|recorded| recorded.matches(actual)))
    }

    /// If `uid`'s logs have moved and can be written, makes others wait while the caller holds the result.
    pub fn begin_moving_in(&self, uid: u32) -> Result<Option<impl Any + use<>>> {
        let area = self.area(uid)?;
        if !area.is_writable || !self.has_moved(uid)? {
            return Ok(None);
        }
        let home = area.dir.open_or_create(HOME)?;
        home.lock(0, Hold::Exclusive)?;
        Ok(self.has_moved(uid)?.then_some(home))
    }

    pub fn set_home(&self, uid: u32) -> Result<()> {
        let area = self.area(uid)?;
        let (home, text) = (area.dir.open_or_create(HOME)?, format!("{}\n", Stat::of(&area.dir)?.identity));
        write_full(&home, &[text.as_bytes()], 0)?;
        truncate(&home, text.len() as u64)
    }

    /// Gives a restored area the name of its new owner, if that user has none.
    pub fn claim_area(&self, uid: u32) -> Result<()> {
        let (areas, own_name) = (self.site.areas()?, uid.to_string());
        if outer_user(uid).is_some() || areas.iter().any(|(name, _)| *name == own_name) {
            return Ok(());
        }
        let restored = areas.iter().find(|(_, stat)| stat.uid == uid);
        restored.map_or(Ok(()), |(name, _)| self.site.hidden()?.rename(name, &own_name))
    }

    /// Makes `placeholder` the one that its logs belong to. No other may be left in the store.
    pub fn rebind(&self, placeholder: &Placeholder) -> Result<()> {
        let (area, id) = (self.area(placeholder.stat.uid)?, placeholder.id);
        let chain = Chain::open(&area, id)?;
        chain.iter().try_for_each(|chain| chain.set_owner(placeholder.stat.identity))?;
        let hosts =
            chain.as_ref().map_or(Ok(Vec::new()), Chain::writers)?.into_iter().map(|(host, _)| area.live_of(&host));
        let mut found = chain.is_some();
        for dir in hosts.chain([area.live_of(&self.site.host_name), area.files_of(LOCAL_HOST)]) {
            let labelled = dir.and_then(|dir| Ok((read_label(&dir, id)?, dir.open(&id.to_string(), OFlags::RDWR)?)));
            if let Some((label, control)) = labelled.tolerate(Errno::NOENT)? {
                LoggedFile::relabel(&area, &control, Label { placeholder: placeholder.stat.identity, ..label })?;
                found = true;
            }
        }
        found.then_some(()).ok_or_else(|| Error::damaged(format_args!("the logs of {id} are missing")))
    }
}
