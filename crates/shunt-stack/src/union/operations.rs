//! Each operation of a union.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use shunt_vfs::*;

use super::control::{CONTROL, CONTROL_NAME, control_attr, control_keys, location_key};
use super::copies::Part;
use super::options::UnionOptions;
use super::policy::Function;
use super::{Union, UnionFile};
use crate::listing::{Name, is_dot, with_lasting_offsets};
use crate::mirror::{cached_listing, is_acl};

/// An open directory of a [`Union`]: the names that it had when the listing began.
#[derive(Default)]
pub struct UnionDir(Vec<(u64, Name)>);

fn refuse_control(parent: Ino, name: &OsStr) -> Result<()> {
    if parent == ROOT && name == CONTROL_NAME { Err(Errno::PERM) } else { Ok(()) }
}

fn show(options: &UnionOptions, mut attr: Attr) -> Attr {
    let (uid, gid, umask) = options.shown;
    (attr.uid, attr.gid) = (uid.unwrap_or(attr.uid), gid.unwrap_or(attr.gid));
    attr.perm = umask.filter(|_| attr.kind != FileKind::Symlink).map_or(attr.perm, |umask| 0o777 & !umask);
    Attr { ttl: attr.ttl.or(options.lifetimes.attributes), ..attr }
}

/// `xattr=` and `security-capability=`. The kernel must still get the ACLs that it enforces.
fn check_xattrs(options: &UnionOptions, name: &OsStr) -> Result<()> {
    match options.text("xattr") {
        "nosys" => Err(Errno::NOSYS),
        "noattr" if !is_acl(name) => Err(Errno::NODATA),
        _ if name == "security.capability" && !options.is_on("security-capability") => Err(Errno::NODATA),
        _ => Ok(()),
    }
}

impl Union {
    /// Who the mirror works for. Where other owners or modes are shown, those alone decide.
    fn agent(&self, caller: &Caller) -> Caller<'static> {
        let mut agent = caller.detached();
        agent.vouched_for |= self.pool().options.changes_access();
        agent
    }

    /// Being shown as a file's owner must not let a user make a program that runs as its real one.
    fn permitted(&self, caller: &Caller, perm: u16) -> u16 {
        if caller.uid != 0 && self.pool().options.changes_access() { perm & !0o6000 } else { perm }
    }

    fn show_entry(&self, entry: Entry) -> Entry {
        let options = &self.pool().options;
        Entry { attr: show(options, entry.attr), ttl: entry.ttl.or(options.lifetimes.names), ..entry }
    }

    fn created(
        &self,
        caller: &Caller,
        place: (Ino, Option<&OsStr>),
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<UnionFile>)> {
        let agent = self.working_in(self.agent(caller), &[place.0]);
        let (entry, opened) = self.create_file(agent, place, self.permitted(caller, perm), flags)?;
        Ok((self.show_entry(entry), self.wrap(caller, self.open_inodes.join(entry.attr.ino), opened, flags)))
    }

    /// `ENOSYS` from a branch would make the kernel do without the operation on all of them.
    fn on_open_file<T>(outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| if error == Errno::NOSYS { Errno::OPNOTSUPP } else { error })
    }
}

impl FileSystem for Union {
    type File = UnionFile;
    type Dir = UnionDir;

    fn policy(&self) -> Policy {
        let (mut policy, options) = (self.mirror().policy(), &self.pool().options);
        options.lifetimes.apply(&mut policy);
        // Offsets here are places in one handle's list of names.
        policy.no_open_dir = false;
        policy.cache_symlinks &= options.is_on("cache.symlinks");
        policy.birth_times = true;
        policy.exports = options.is_on("export-support");
        policy.acls &= options.has_acls();
        policy
    }

    fn mounted(&self, kernel: Arc<dyn Invalidator>) {
        self.mirror().mounted(kernel);
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        let _stable = self.shape.read();
        let entry = match name.as_encoded_bytes() {
            _ if parent == CONTROL || refuse_control(parent, name).is_err() => return Ok(control_attr().into()),
            b"." if !self.is_directory(parent) => {
                self.on_disk_of(parent, move |mirror| mirror.lookup(&mirror.daemon(), parent, ".".as_ref()))
            }
            b"." => self.recall_directory(parent),
            b".." => {
                let above = self.tree.lock().parent_of(parent);
                self.recall_directory(above)
            }
            _ => self.find(caller, parent, name),
        };
        entry.map(|entry| self.show_entry(entry))
    }

    fn forget(&self, ino: Ino, count: u64) {
        if self.is_directory(ino) {
            self.tree.lock().forget(ino, count, || self.mirror().keeps_all());
        } else {
            self.mirror().forget(ino, count);
        }
    }

    fn inode_number(&self, ino: Ino) -> u64 {
        let options = &self.pool().options;
        if options.hot.has_own_numbers {
            self.calculated_number(options.text("inodecalc"), ino)
        } else {
            self.mirror().inode_number(ino)
        }
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&UnionFile>) -> Result<Attr> {
        let attr = match file {
            _ if ino == CONTROL => return Ok(control_attr()),
            Some(file) => self.mirror().getattr(caller, ino, Some(&file.lower)),
            None => self.attributes(ino),
        };
        Ok(show(&self.pool().options, attr?))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&UnionFile>, changes: &SetAttr) -> Result<Attr> {
        let changes = SetAttr { perm: changes.perm.map(|perm| self.permitted(caller, perm)), ..*changes };
        // The kernel lets anybody send a change of nothing, so that is not vouched for.
        let agent = if changes.is_empty() { caller.detached() } else { self.agent(caller) };
        let open = changes.size.map(|_| self.open_inodes.join(ino));
        let _pinned = open.as_ref().map(|open| open.pin());
        let attr = match file {
            _ if ino == CONTROL => Err(Errno::PERM),
            Some(file) => self.mirror().setattr(&agent, ino, Some(&file.lower), &changes),
            None => self.change(agent, ino, changes),
        };
        Ok(show(&self.pool().options, attr?))
    }

    fn read_link(&self, _: &Caller, ino: Ino) -> Result<Vec<u8>> {
        self.on_disk_of(ino, move |mirror| mirror.read_link(&mirror.daemon(), ino))
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, mut node: NewNode) -> Result<Entry> {
        if let NewNode::Special { perm, .. } = &mut node {
            *perm = self.permitted(caller, *perm);
        }
        let agent = self.working_in(self.agent(caller), &[parent]);
        self.make_node(agent, parent, name, node).map(|entry| self.show_entry(entry))
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<UnionFile>)> {
        self.created(caller, (parent, Some(name)), perm, flags)
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<UnionFile>)> {
        self.created(caller, (parent, None), perm, flags)
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        if ino == CONTROL {
            return Err(Errno::PERM);
        }
        let agent = self.working_in(self.agent(caller), &[parent]);
        self.link_in_branches(agent, ino, parent, name).map(|entry| self.show_entry(entry))
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        refuse_control(parent, name)?;
        let _stable = self.shape.read();
        self.remove(self.working_in(self.agent(caller), &[parent]), parent, name, false)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        let _changing = self.shape.write();
        self.remove(self.working_in(self.agent(caller), &[parent]), parent, name, true)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        refuse_control(from.0, from.1).and(refuse_control(to.0, to.1))?;
        let _changing = self.shape.write();
        self.rename_in_branches(self.working_in(self.agent(caller), &[from.0, to.0]), from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<UnionFile>> {
        if ino == CONTROL {
            return Err(Errno::PERM);
        }
        let (shared, agent) = (self.open_inodes.join(ino), self.agent(caller));
        let pinned = shared.pin();
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
            self.changeable_disk(ino)?;
        }
        let opened = self.on_disk_of(ino, move |mirror| mirror.open(&agent, ino, flags))?;
        drop(pinned);
        Ok(self.wrap(caller, shared, opened, flags))
    }

    fn backing_file<'a>(&self, file: &'a UnionFile) -> Option<BorrowedFd<'a>> {
        file.backing_file(self.mirror())
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &UnionFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.mirror().read(caller, ino, &file.lower, offset, buffer)
    }

    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &UnionFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        // The write that fills a disk is short, and only the next one says why.
        let mut done = 0;
        let outcome = self.with_room(ino, file, data.len() as u64, || {
            while done < data.len() {
                match self.mirror().write(caller, ino, &file.lower, offset + done as u64, &data[done..], flags)? {
                    0 => break,
                    written => done += written,
                }
            }
            Ok(())
        });
        if done == 0 { outcome.map(|()| 0) } else { Ok(done) }
    }

    fn flush(&self, caller: &Caller, ino: Ino, file: &UnionFile, lock_owner: u64) -> Result<()> {
        Self::on_open_file(self.mirror().flush(caller, ino, &file.lower, lock_owner))
    }

    fn release(&self, ino: Ino, file: &UnionFile) {
        if self.pool().options.hot.drops_cache {
            file.drop_cache();
        }
        self.mirror().release(ino, &file.lower);
    }

    fn sync(&self, caller: &Caller, ino: Ino, file: &UnionFile, data_only: bool) -> Result<()> {
        Self::on_open_file(self.mirror().sync(caller, ino, &file.lower, data_only))
    }

    fn allocate(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &UnionFile,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        Self::on_open_file(
            self.with_room(ino, file, length, || {
                self.mirror().allocate(caller, ino, &file.lower, offset, length, mode)
            }),
        )
    }

    fn seek(&self, caller: &Caller, ino: Ino, file: &UnionFile, offset: u64, what: Seek) -> Result<u64> {
        self.mirror().seek(caller, ino, &file.lower, offset, what)
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &UnionFile, u64),
        to: (Ino, &UnionFile, u64),
        length: usize,
    ) -> Result<usize> {
        let (source, target) = ((from.0, &from.1.lower, from.2), (to.0, &to.1.lower, to.2));
        Self::on_open_file(self.with_room(to.0, to.1, 1, || self.mirror().copy_range(caller, source, target, length)))
    }

    fn test_lock(&self, ino: Ino, file: &UnionFile, lock: &Lock) -> Result<Option<Lock>> {
        self.mirror().test_lock(ino, &file.lower, lock)
    }

    fn try_lock(&self, ino: Ino, file: &UnionFile, lock: &Lock) -> Result<()> {
        self.mirror().try_lock(ino, &file.lower, lock)
    }

    fn try_flock(&self, ino: Ino, file: &UnionFile, kind: LockKind) -> Result<()> {
        self.mirror().try_flock(ino, &file.lower, kind)
    }

    fn ioctl(&self, caller: &Caller, ino: Ino, command: u32, data: &mut [u8]) -> Result<()> {
        if ino == CONTROL {
            return Err(Errno::NOTTY);
        }
        self.control_flags(caller.detached(), ino, command, data.to_vec()).map(|answer| data.copy_from_slice(&answer))
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<UnionDir>> {
        let options = &self.pool().options;
        if caller.uid != self.mirror().daemon().uid && !options.changes_access() {
            let (caller, shown) = (caller.detached(), self.searched(options, Function::Access, ino));
            // Only a refusal counts here. A branch that fails is left out of the listing.
            let allowed = shown.and_then(|(disk, part)| disk.run(move |mirror| mirror.may_list(&caller, part)));
            if allowed == Err(Errno::ACCESS) {
                return Err(Errno::ACCESS);
            }
        }
        // What a guarded directory lists depends on who asks.
        let is_cached = options.is_on("cache.readdir") && self.guards(options, ino).is_empty();
        let cache = if is_cached { self.mirror().options().cache } else { CacheMode::None };
        Ok(cached_listing(UnionDir::default(), cache, &mut self.tree.lock().get(ino)?.listed_at))
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut UnionDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let _stable = self.shape.read();
        if offset == 0 || dir.0.is_empty() {
            let mut names = self.merged_names(caller.detached(), ino)?;
            names.retain(|listed| refuse_control(ino, &listed.name).is_ok());
            dir.0 = with_lasting_offsets(names);
        }
        let needs_entries = listing.wants_entries() || self.pool().options.hot.has_own_numbers;
        let first = dir.0.partition_point(|(next, _)| *next <= offset);
        for &(next, Name { ref name, ino: lower, kind }) in &dir.0[first..] {
            if !listing.has_room(name) {
                break;
            }
            match (needs_entries && !is_dot(name)).then(|| self.find(caller, ino, name)) {
                Some(Ok(entry)) if listing.wants_entries() => listing.add_entry(name, next, &self.show_entry(entry)),
                Some(Ok(Entry { attr, .. })) => {
                    listing.add(name, next, self.inode_number(attr.ino), attr.kind);
                    self.forget(attr.ino, 1);
                }
                Some(Err(Errno::NOENT)) => {}
                _ if is_dot(name) => listing.add(name, next, self.inode_number(lower), kind),
                _ if kind != FileKind::Directory => listing.add(name, next, lower, kind),
                _ => {
                    let number = self.tree.lock().number(ino, name);
                    listing.add(name, next, number, kind);
                }
            }
        }
        Ok(())
    }

    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        let parts = {
            let _stable = self.shape.read();
            self.parts(ino)?
        };
        let (caller, mut changeable) =
            (caller.detached(), parts.iter().filter(|part| part.disk.is_up() && !part.disk.is_read_only()));
        changeable.try_for_each(|&Part { ref disk, ino }| match disk.run(move |mirror| mirror.sync_dir(&caller, ino)) {
            // A disk that has left holds nothing of what is asked about; some file systems cannot sync a directory.
            Err(error) if error == Errno::INVAL || !disk.look() => Ok(()),
            outcome => outcome,
        })
    }

    fn statfs(&self, _: &Caller, ino: Ino) -> Result<StatFs> {
        let (pool, _stable) = (self.pool(), self.shape.read());
        if pool.options.text("statfs") == "base" || ino == CONTROL {
            return Ok(pool.space_of(pool.disks.iter().filter(|disk| disk.look())));
        }
        if self.is_directory(ino) {
            return Ok(pool.space_of(self.parts(ino)?.iter().map(|part| &part.disk)));
        }
        Ok(match self.namesakes(ino).first() {
            Some((_, found)) => pool.space_of(found.iter().map(|copy| &copy.part.disk)),
            None => pool.space_of([self.disk_of(ino)?].iter()),
        })
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        if ino == CONTROL {
            return self.get_setting(name);
        }
        check_xattrs(&self.pool().options, name)?;
        location_key(name).map_or_else(|| self.read_xattr(self.agent(caller), ino, name), |key| self.location(ino, key))
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        let (options, caller) = (&self.pool().options, caller.detached());
        match check_xattrs(options, OsStr::new("")) {
            _ if ino == CONTROL => return Ok(control_keys()),
            Err(Errno::NODATA) => return Ok(Vec::new()),
            outcome => outcome?,
        }
        let (disk, shown) = self.searched(options, Function::ListXattr, ino)?;
        disk.run(move |mirror| mirror.list_xattrs(&caller, shown))
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        if ino == CONTROL {
            return self.set_setting(caller, name, value, flags);
        }
        check_xattrs(&self.pool().options, name)?;
        if location_key(name).is_some() {
            return Err(Errno::PERM);
        }
        let (owned_name, value) = (name.to_owned(), value.to_vec());
        self.change_each(Function::SetXattr, &self.agent(caller), ino, move |mirror, agent, target| {
            mirror.set_xattr(agent, target, &owned_name, &value, flags)
        })?;
        self.mirror().attributes_changed_by_xattr(ino, name);
        Ok(())
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        if ino == CONTROL {
            return Err(Errno::NODATA);
        }
        check_xattrs(&self.pool().options, name)?;
        let name = name.to_owned();
        self.change_each(Function::RemoveXattr, &self.agent(caller), ino, move |mirror, agent, target| {
            mirror.remove_xattr(agent, target, &name)
        })
    }
}
