//! Finding a directory's parts, and showing them as one.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use shunt_vfs::*;

use super::Union;
use super::copies::{Found, Part, copies, first_is_visible, pick, visible};
use super::disk::{Disk, FRESH};
use super::guards::pass;
use super::options::UnionOptions;
use super::policy::Function;
use super::tree::{Clock, Parts};
use crate::listing::{Name, all_names};

/// A part's disk, and its attributes.
pub(super) type PartAttr = (Arc<Disk>, Attr);

fn directories_among(found: Vec<Found>) -> Parts {
    found.into_iter().filter(Found::is_directory).map(|copy| copy.part).collect()
}

impl Union {
    pub(super) fn is_directory(&self, ino: Ino) -> bool {
        self.tree.lock().contains(ino)
    }

    /// Looks at every disk, unless that was done within `age`. Returns the epoch of the branches.
    fn survey(&self, age: Duration) -> u64 {
        let is_due = self.surveyed.lock().0.is_none_or(|at| at.elapsed() >= age);
        if is_due {
            let start = Instant::now();
            self.pool().disks.iter().for_each(|disk| _ = disk.look());
            self.surveyed.lock().0 = Some(start);
        }
        let epoch = self.rack.epoch.load(Relaxed);
        let before = std::mem::replace(&mut self.surveyed.lock().1, epoch);
        // Other caches run out soon. Dropping all names also detaches what containers have mounted on them.
        if before != epoch && self.mirror().options().cache == CacheMode::Exclusive {
            self.mirror().all_names_changed();
        }
        epoch
    }

    /// A directory's parts, looked for again if they may have changed behind the mount.
    pub(super) fn parts(&self, ino: Ino) -> Result<Parts> {
        match self.mirror().options().cache {
            CacheMode::Auto => self.parts_within(ino, FRESH),
            other => self.parts_within(ino, other.ttl()),
        }
    }

    pub(super) fn parts_within(&self, ino: Ino, age: Duration) -> Result<Parts> {
        let epoch = self.survey(age.min(FRESH));
        let (mut stale, mut known) = (Vec::new(), None);
        for (ino, directory) in self.tree.lock().ancestors(ino) {
            let is_fresh =
                directory.found.is_some_and(|(at, then)| then == epoch && (ino == ROOT || at.elapsed() < age));
            if is_fresh || (ino != ROOT && directory.place.is_none()) {
                known = Some(directory.parts.clone());
                break;
            }
            stale.push((ino, directory.place.clone(), directory.parts.clone()));
        }
        for (ino, place, old) in stale.into_iter().rev() {
            let found: Parts = match (place, &known) {
                (Some((_, name)), Some(above)) => directories_among(copies(above, &name, true).unwrap_or_default()),
                (Some(_), None) => Parts::default(),
                (None, _) => {
                    let pool = self.pool();
                    let up = pool.disks.iter().filter(|disk| disk.is_up());
                    up.map(|disk| Part { disk: disk.clone(), ino: disk.root }).collect()
                }
            };
            // If it was moved or removed behind the mount, whoever is inside stays with what they had.
            known = Some(if found.is_empty() && ino != ROOT { old } else { self.set_parts(ino, found, epoch) });
        }
        known.filter(|parts| ino == ROOT || parts.iter().any(|part| part.disk.is_up())).ok_or(Errno::STALE)
    }

    fn set_parts(&self, ino: Ino, parts: Parts, epoch: u64) -> Parts {
        let old = self.tree.lock().set_parts(ino, parts.clone(), epoch);
        drop(old);
        parts
    }

    /// Looks for the parts of `ino` in those of its parent now.
    pub(super) fn find_parts_again(&self, ino: Ino) -> Result<Parts> {
        self.tree.lock().get(ino)?.found = None;
        self.parts(ino)
    }

    pub(super) fn find(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        let pool = self.pool();
        let (options, parts) = (&pool.options, self.parts(parent)?);
        let epoch = self.rack.epoch.load(Relaxed);
        let mut found = copies(&parts, name, !first_is_visible(options))?;
        // Where the kernel remembers no missing name, neither does a missing part hide one.
        if found.is_empty() && options.lifetimes.missing_names == Some(Duration::ZERO) && parts.len() < pool.disks.len()
        {
            found = copies(&self.parts_within(parent, Duration::ZERO)?, name, !first_is_visible(options))?;
        }
        let shown = visible(options, &found)?;
        let guards = self.guards(options, parent);
        // Any part lets the caller into a directory; its other parts are guarded inside it.
        let is_a_way =
            |(index, copy): &(usize, &Found)| *index == shown || (copy.is_directory() && found[shown].is_directory());
        if !found.iter().enumerate().filter(is_a_way).any(|(_, copy)| pass(caller, &guards, &copy.part.disk).is_ok()) {
            return Err(Errno::ACCESS);
        }
        let entry = match found[shown].is_directory() {
            true => self.enter_directory(options, (parent, name), found, epoch)?,
            false => found.swap_remove(shown).into_entry(),
        };
        Ok(Entry { ttl: (!guards.is_empty()).then_some(Duration::ZERO), ..entry })
    }

    /// Counts a reference to the directory that those among `found` make.
    pub(super) fn enter_directory(
        &self,
        options: &UnionOptions,
        place: (Ino, &OsStr),
        found: Vec<Found>,
        epoch: u64,
    ) -> Result<Entry> {
        let directories = found.iter().filter(|copy| copy.is_directory());
        let attrs: Vec<_> = directories.map(|copy| (copy.part.disk.clone(), copy.entry.attr)).collect();
        let mut tree = self.tree.lock();
        let ino = tree.at(place.0, place.1);
        let generation = tree.refer(ino)?;
        drop(tree);
        self.set_parts(ino, directories_among(found), epoch);
        Ok(Entry { attr: self.merged(options, ino, &attrs)?, generation, ttl: None })
    }

    /// Counts a reference to a directory that a file handle names.
    pub(super) fn recall_directory(&self, ino: Ino) -> Result<Entry> {
        self.mirror().keep_all();
        let attr = self.directory_attr(ino)?;
        Ok(Entry { attr, generation: self.tree.lock().refer(ino)?, ttl: None })
    }

    /// Of the parts that answer. It is an error if there are some and none does.
    pub(super) fn part_attrs(&self, parts: &[Part]) -> Result<Vec<PartAttr>> {
        let (mut attrs, mut failure) = (Vec::new(), None);
        for &Part { ref disk, ino } in parts.iter().filter(|part| part.disk.is_up()) {
            match disk.run(move |mirror| mirror.getattr(&mirror.daemon(), ino, None)) {
                Ok(attr) => attrs.push((disk.clone(), attr)),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| attrs.is_empty()).map_or(Ok(attrs), Err)
    }

    pub(super) fn directory_attr(&self, ino: Ino) -> Result<Attr> {
        let attrs =
            self.part_attrs(&self.parts(ino)?).or_else(|_| self.part_attrs(&self.parts_within(ino, Duration::ZERO)?));
        match attrs.and_then(|attrs| self.merged(&self.pool().options, ino, &attrs)) {
            // Without any branch the mount is empty, and its control file can still be reached.
            Err(_) if ino == ROOT => Ok(Attr { nlink: 2, ..Attr::new(ROOT, FileKind::Directory, 0o755) }),
            outcome => outcome,
        }
    }

    /// The part that `function` finds. Where that is the first, it is the first that can be changed.
    pub(super) fn main_part<'a>(
        options: &UnionOptions,
        function: Function,
        attrs: &'a [PartAttr],
    ) -> Result<&'a PartAttr> {
        let policy = options.policy(function);
        let chosen = match policy.finds_first() {
            true => attrs.iter().position(|(disk, _)| attrs.len() == 1 || !disk.seemed_read_only()),
            false => {
                pick(options, policy, attrs.iter().enumerate().map(|(index, (disk, attr))| (index, disk, attr))).pop()
            }
        };
        attrs.get(chosen.unwrap_or(0)).ok_or(Errno::STALE)
    }

    /// The owner and mode of the main part, and the latest times of all.
    fn merged(&self, options: &UnionOptions, ino: Ino, attrs: &[PartAttr]) -> Result<Attr> {
        let &(_, main) = Self::main_part(options, Function::GetAttr, attrs)?;
        let all = || attrs.iter().map(|(_, attr)| attr);
        let subdirectories: u32 = all().map(|attr| attr.nlink.saturating_sub(2)).fold(0, u32::saturating_add);
        let mut attr =
            Attr { ino, nlink: if main.nlink < 2 { main.nlink } else { subdirectories.saturating_add(2) }, ..main };
        let parts_disagree = self.disagree(options, &main, attrs);
        let mut tree = self.tree.lock();
        let directory = tree.get(ino)?;
        directory.parts_disagree = parts_disagree;
        directory.parts_differ =
            parts_disagree || attrs.iter().any(|(_, it)| (it.uid, it.gid, it.perm) != (main.uid, main.gid, main.perm));
        directory.clock.show(attrs, &mut attr);
        Ok(attr)
    }

    /// Every name in the parts that answer.
    pub(super) fn merged_names(&self, caller: Caller<'static>, ino: Ino) -> Result<Vec<Name>> {
        let pool = self.pool();
        let parts =
            if pool.options.is_on("cache.readdir") { self.parts(ino) } else { self.parts_within(ino, Duration::ZERO) }?;
        let guards = self.guards(&pool.options, ino);
        let reader = if guards.is_empty() { self.mirror().daemon() } else { caller };
        let dot = |name: &str, ino| Name { name: name.into(), ino, kind: FileKind::Directory };
        let mut names = vec![dot(".", ino), dot("..", self.tree.lock().parent_of(ino))];
        let (mut seen, mut answered, mut failure) = (FxHashSet::default(), false, None);
        for &Part { ref disk, ino: part } in parts.iter().filter(|part| part.disk.is_up()) {
            match pass(&caller, &guards, disk).and_then(|()| disk.run(move |mirror| all_names(mirror, &reader, part))) {
                Ok(more) => {
                    answered = true;
                    names.extend(more.into_iter().filter(|name| parts.len() == 1 || seen.insert(name.name.clone())));
                }
                Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error),
                Err(Errno::ACCESS | Errno::NOENT | Errno::STALE) if parts.len() > 1 => {}
                Err(error) => {
                    tracing::warn!("cannot list {} in {}: {error}", self.path(ino).display(), disk.path.display());
                    failure = Some(error);
                }
            }
        }
        failure.filter(|_| !answered && ino != ROOT).map_or(Ok(names), Err)
    }
}

impl Clock {
    fn show(&mut self, parts: &[PartAttr], attr: &mut Attr) {
        let branches = parts.iter().fold(0, |all, (disk, _)| all | 1 << (disk.rank() % 64));
        if std::mem::replace(&mut self.branches, branches) & !branches != 0 {
            self.floor = self.shown;
        }
        let all = || parts.iter().map(|(_, attr)| attr);
        let with_a_say = || all().filter(|part| self.set_at.is_none_or(|set_at| part.ctime >= set_at));
        attr.atime = with_a_say().map(|part| part.atime).max().unwrap_or(attr.atime);
        attr.mtime = with_a_say().map(|part| part.mtime).max().unwrap_or(attr.mtime);
        attr.ctime = all().map(|part| part.ctime).max().unwrap_or(attr.ctime);
        if let Some((mtime, ctime)) = self.floor {
            (attr.mtime, attr.ctime) = (attr.mtime.max(mtime), attr.ctime.max(ctime));
        }
        self.shown = Some((attr.mtime, attr.ctime));
    }
}
