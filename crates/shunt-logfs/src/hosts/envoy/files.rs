//! What an envoy does to a file before its host uses a right, and before it gives one up.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use rustix::fs::OFlags;
use shunt_log::admin::{Facts, UserArea};
use shunt_log::buffer::Keeping;
use shunt_log::rights::{Ask, Need, Rights, Watch};
use shunt_log::{FileId, Sharing, Stat, Store};

use super::pages::Pages;
use crate::hosts::recovery::Recovery;
use crate::hosts::roll::{Roll, host_of, is_gone};
use crate::hosts::wire::Right;
use crate::stores::{self, warn};

/// Where a host may have writes to one file.
#[derive(Clone, Default)]
pub struct Writes {
    pub logged: Option<(u32, FileId)>,
    /// The roll says that it may be buffered here.
    pub is_marked: bool,
    /// The kernel may have some, for the file at `path`.
    pub is_in_kernel: bool,
    /// From the store's root. It is known also for a plain file that has only been read.
    pub path: Vec<u8>,
}

pub struct Files {
    pub store: Arc<Store>,
    pub facts: Facts,
    pub area: UserArea,
    pub roll: Arc<Roll>,
    pub rights: Arc<Rights>,
    /// This host's name on the roll.
    pub member: String,
    pub board: OnceLock<Option<Keeping>>,
    pub pages: Pages,
}

impl Files {
    pub fn recovery(&self) -> Recovery<'_> {
        Recovery { store: &self.store, area: &self.area, roll: &self.roll }
    }

    /// Says what has failed, unless the job has removed the store.
    pub fn report(&self, outcome: io::Result<()>) {
        if let Some(error) = outcome.err().filter(|error| !is_gone(error)) {
            warn(format_args!("{}: {error}", stores::path_of(&self.store).display()));
        }
    }

    fn board(&self) -> Option<&Keeping> {
        self.board.get_or_init(|| self.area.keep_buffers(&|file| stores::search(&self.store, file)).ok()).as_ref()
    }

    /// Puts this host's writes where the others see them. Those of a host that is absent stay buffered.
    pub fn flush(&self, inode: u64, writes: &Writes) {
        if let Some((uid, id)) = writes.logged
            && let Err(error) = UserArea::open(&self.store, uid).and_then(|area| area.publish(id))
        {
            warn(format_args!("logged file {id}: cannot show its writes to other hosts: {error}"));
        }
        if writes.is_in_kernel {
            drop(self.rights.hold_calls(inode, true));
            self.write_back(inode, writes);
        }
        if writes.is_marked && self.make_plain(inode) {
            self.report(self.roll.unmark_pending(&self.member, inode, false));
        }
    }

    /// Returns whether this host buffers the file no more. Mostly its writers have seen to that.
    fn make_plain(&self, inode: u64) -> bool {
        let end = |board: &Keeping| {
            board.end(inode, &|file| stores::search(&self.store, file)).unwrap_or_else(warn);
            !board.inodes().contains(&inode)
        };
        self.board.get().is_none() && !self.area.may_buffer(inode) || self.board().is_some_and(end)
    }

    /// Sends NFS's cached writes to the server. The program hears of an error when it closes or syncs the file.
    pub fn write_back(&self, inode: u64, writes: &Writes) {
        if !writes.is_in_kernel || self.facts.sharing != Sharing::Cached || !self.facts.is_on_network {
            return;
        }
        match stores::open_file(&self.store, &writes.path, inode, OFlags::RDONLY) {
            Some(file) => drop(file.sync_data()),
            None => self.write_all_back(),
        }
    }

    fn write_all_back(&self) {
        let _ = File::open(stores::path_of(&self.store)).map(rustix::fs::syncfs);
    }

    /// For the successor of an envoy that was killed, which cannot know what rights that had.
    pub fn flush_everything(&self) {
        self.report(self.area.publish_all().map_err(io::Error::other));
        let marked = self.own_marks().into_iter();
        marked.for_each(|inode| self.flush(inode, &Writes { is_marked: true, ..Writes::default() }));
        if self.facts.sharing == Sharing::Cached && self.facts.is_on_network {
            self.write_all_back();
        }
    }

    fn own_marks(&self) -> Vec<u64> {
        let marks = self.roll.pending().unwrap_or_default().into_iter();
        marks.filter(|(member, _)| *member == self.member).map(|(_, inode)| inode).collect()
    }

    pub fn is_absent(&self) -> bool {
        self.rights.end_lease();
        self.rights.is_absent() == Ok(true)
    }

    /// Whether other hosts have gone on without this one while it had writes buffered.
    pub fn must_recover(&self) -> bool {
        self.is_absent() && !self.own_marks().is_empty()
    }

    /// Lands those writes, or sets them aside if they would cover newer ones.
    pub fn end_absence(&self) {
        if !self.own_marks().is_empty() {
            self.report(self.recovery().in_place_of(&self.member));
        }
        self.report(self.roll.set_absent(&self.member, false));
    }

    /// Has this host ask about each file in which an absent one may have writes.
    pub fn watch_files_of_absent(&self) {
        self.report(self.recovery().at_once());
        self.roll
            .pending()
            .unwrap_or_default()
            .iter()
            .for_each(|&(_, inode)| self.rights.watch(Watch::Pending.bit_of(inode)));
    }

    /// Gets what absent hosts have written to the file. Returns a host for which that cannot be done.
    pub fn fetch_from_absent(&self, ask: &Ask) -> io::Result<Option<String>> {
        let mut absent = self.roll.absent()?;
        absent.retain(|member| host_of(member) != self.facts.host_name);
        if absent.is_empty() {
            return Ok(None);
        }
        if let Some((uid, id)) = ask.subject.logged {
            let hosts: Vec<_> = absent.iter().map(|member| host_of(member).into()).collect();
            // The process meets the same failure, and tells it better.
            return Ok(UserArea::open(&self.store, uid)
                .and_then(|area| area.publish_for(id, &hosts))
                .unwrap_or_default());
        }
        let writers = || {
            let marks = self
                .roll
                .pending()?
                .into_iter()
                .filter(|(member, inode)| *inode == ask.inode && absent.contains(member));
            Ok::<_, io::Error>(marks.map(|(member, _)| member).collect::<Vec<_>>())
        };
        if !writers()?.is_empty() {
            self.recovery().at_once()?;
        }
        // On one machine, all hosts have one page cache.
        if !self.facts.is_on_network && self.facts.sharing == Sharing::Coherent {
            self.roll.alone(|| writers()?.iter().try_for_each(|member| self.recovery().in_place_of(member)))?;
        }
        let (left, is_change) = (writers()?, ask.want.need != Need::Look || ask.want.if_plain.is_some());
        let bytes = if let Need::Part { offset, len } = ask.want.need {
            Some(offset..offset.saturating_add(len))
        } else {
            None
        };
        left.iter()
            .filter(|_| is_change)
            .try_for_each(|member| self.roll.overtake(member, ask.inode, &self.member, bytes.clone()))?;
        Ok(left.first().map(|member| host_of(member).into()))
    }

    /// Before another host writes the file. This is for programs outside Shunt, which get no right to read it.
    pub fn forget_pages(&self, inode: u64, path: &[u8]) {
        if self.facts.is_ceph_fuse
            && !path.is_empty()
            && let Some(file) = stores::open_file(&self.store, path, inode, OFlags::RDONLY)
        {
            self.pages.drop_unused(inode, &file);
        }
    }

    /// ceph-fuse can leave a write asleep that met another host's `open`, until the next host asks for the file's size.
    /// That write keeps its right meanwhile.
    pub fn wake_writers(&self, file: &OwnedFd) {
        if self.facts.is_ceph_fuse {
            let _ = Stat::fresh(file);
        }
    }

    /// Whether the kernel's view of a file may be too old for a new right. That it `was_refreshed` for an earlier one
    /// is enough for a host that has the file to itself, which so keeps the pages that it has written.
    pub fn is_stale_for(&self, right: &Right, has_absent: bool, was_refreshed: bool) -> bool {
        let is_alone = right.is_alone && !right.is_whole && !has_absent && self.facts.is_ceph_fuse;
        match self.facts.sharing {
            Sharing::Cached => true,
            Sharing::LosesAppends if is_alone => !was_refreshed,
            Sharing::LosesAppends => right.may_look || right.is_whole,
            Sharing::Coherent | Sharing::Unknown => false,
        }
    }
}
