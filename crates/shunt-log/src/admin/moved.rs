//! Logs name their placeholder's inode. In a store that was copied, they must be told the new ones.

use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::UserArea;
use crate::file::Placeholder;
use crate::format::control::{WORDS_AT, Words};
use crate::format::label::Label;
use crate::format::placeholder::FileId;
use crate::format::wire;
use crate::layout::{Area, LOCAL_HOST, outer_user};
use crate::order::{Chain, Peek};
use crate::sys::{Dir, Fd, Identity, LockMode, Stat, Tolerate, read_full, sync, truncate, write_full};
use crate::{Error, Result, Store};

const HOME: &str = "home";

/// Makes others wait while a copied area is bound to its new placeholders.
pub struct Move {
    area: Arc<Area>,
    home: Fd,
    identity: Identity,
}

impl Move {
    /// Gives a restored area the name of this process's user, if that user has none.
    pub fn claim_area(store: &Store) -> Result<()> {
        let uid = rustix::process::geteuid().as_raw();
        let is_missing = |hidden: Dir| hidden.stat(&uid.to_string()).map(|area| area.is_none());
        if store.root.hidden().and_then(is_missing).tolerate(Errno::NOENT)? != Some(true) || outer_user(uid).is_some() {
            return Ok(());
        }
        let areas = store.root.areas()?;
        let restored = areas.iter().find(|(_, stat)| stat.uid == uid);
        restored.map_or(Ok(()), |(name, _)| store.root.hidden()?.rename(name, &uid.to_string()))
    }

    /// `None` unless the area was made in another directory, has had logs, and can be written.
    pub fn begin(UserArea(area): &UserArea) -> Result<Option<Self>> {
        if !area.is_writable || !area.has_hosts() {
            return Ok(None);
        }
        let identity = Stat::of(&area.dir)?.identity;
        let is_at_home = |home: &Fd| {
            let mut text = [0; 40];
            let len = read_full(home, &mut text, 0)?;
            let recorded = str::from_utf8(&text[..len]).ok().and_then(|text| Identity::parse(text.trim_end()));
            Ok(recorded.is_some_and(|recorded| recorded.matches(identity)))
        };
        if area.dir.open(HOME, OFlags::RDONLY).and_then(|home| is_at_home(&home)).tolerate(Errno::NOENT)? == Some(true)
        {
            return Ok(None);
        }
        let home = area.dir.open_or_create(HOME)?;
        home.lock(0, LockMode::Exclusive)?;
        if is_at_home(&home)? {
            return Ok(None);
        }
        unshare_control_files(area).map(|()| Some(Self { area: area.clone(), home, identity }))
    }

    /// Once each placeholder has been [rebound](UserArea::rebind).
    pub fn finish(self) -> Result<()> {
        let text = format!("{}\n", self.identity);
        if Stat::of(&self.home)?.links > 1 {
            return replace(&self.area.dir, HOME, |new| write_full(new, &[text.as_bytes()], 0));
        }
        write_full(&self.home, &[text.as_bytes()], 0).and_then(|()| truncate(&self.home, text.len() as u64))
    }
}

/// Puts a file that `fill` has written in the place of `name`.
fn replace(dir: &Dir, name: &str, fill: impl FnOnce(&Fd) -> Result<()>) -> Result<()> {
    const DRAFT: &str = "unshared";
    dir.remove(DRAFT)?;
    let (new, _) = dir.create(DRAFT)?;
    fill(&new).and_then(|()| sync(&new)).and_then(|()| dir.rename(DRAFT, name))
}

/// A copy by hard links, as `rsync --link-dest` makes, shares them with another store. Logs can stay shared.
fn unshare_control_files(area: &Area) -> Result<()> {
    let Some(files) = area.files_of(LOCAL_HOST).tolerate(Errno::NOENT)? else { return Ok(()) };
    for (id, name) in files.list()?.iter().filter_map(|name| Some((FileId::parse(name)?, name))) {
        let Some(stat) = files.stat(name)?.filter(|stat| stat.links > 1) else { continue };
        let mut bytes = vec![0; stat.size as usize];
        read_full(files.open(name, OFlags::RDONLY)?, &mut bytes, 0)?;
        replace(&files, name, |new| {
            write_full(new, &[&bytes], 0)?;
            Peek::read(new)?.label(id).map_or(Ok(()), |label| relabel(area, new, label))
        })?;
    }
    Ok(())
}

impl UserArea {
    /// Makes `placeholder` the one that its logs belong to. No other may be left in the store.
    pub fn rebind(&self, &Placeholder { id, stat }: &Placeholder) -> Result<()> {
        let (area, chain) = (&self.0, Chain::open(&self.0, id)?);
        chain.iter().try_for_each(|chain| chain.set_owner(stat.identity))?;
        let hosts =
            chain.as_ref().map_or(Ok(Vec::new()), Chain::writers)?.into_iter().map(|(host, _)| area.live_of(&host));
        let mut found = chain.is_some();
        for dir in hosts.chain([area.live_of(&area.root.host_name), area.files_of(LOCAL_HOST)]) {
            if let Some(control) = dir.and_then(|dir| dir.open(&id.to_string(), OFlags::RDWR)).tolerate(Errno::NOENT)? {
                relabel(area, &control, Label { placeholder: stat.identity, ..Peek::read(&control)?.label(id)? })?;
                found = true;
            }
        }
        found.then_some(()).ok_or_else(|| Error::damaged(format_args!("the logs of {id} are missing")))
    }
}

fn relabel(area: &Area, control: &Fd, label: Label) -> Result<()> {
    let stat = Stat::of(control)?;
    if !label.own.matches(stat.identity) {
        let (mut words, is_exact) = ([0; 16], Peek::read(control)?.loss_before_copying(area).is_none());
        wire::put_words(&mut words, &[area.root.boot, if is_exact { stat.mount } else { 0 }]);
        write_full(control, &[&words], (WORDS_AT + offset_of!(Words, boot)) as u64)?;
    }
    write_full(control, &[&Label { own: stat.identity, ..label }.encode()], 0)?;
    if area.root.is_network { sync(control) } else { Ok(()) }
}
