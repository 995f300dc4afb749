//! A mirror with other owners and modes, as bindfs makes.
//!
//! Where the options change what is shown, the kernel enforces that, and the mirror is told to do
//! as asked. Where they do not, the lower file system still checks each caller.

mod access;
mod options;
mod permissions;
mod transfers;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::fs::SeekFrom;
use shunt_vfs::*;

use access::{CHANGE_NAMES, Members};
pub use options::{BindOptions, ChangePolicy, IdMap, XattrPolicy};
pub use permissions::Permissions;
use transfers::{Aligned, Throttle, forward_direct};

use crate::listing::is_dot;
use crate::mirror::{changes_flags, is_acl};
use crate::{Mirror, MirrorDir, MirrorFile, forward};

/// A [`Mirror`] under [`BindOptions`].
pub struct Bind {
    mirror: Mirror,
    options: BindOptions,
    changes_access: bool,
    members: Members,
    reads: Throttle,
    writes: Throttle,
}

impl Bind {
    /// Puts `options` over `mirror`.
    pub fn new(mirror: Mirror, options: BindOptions) -> Self {
        let (reads, writes) = (Throttle::new(options.read_rate), Throttle::new(options.write_rate));
        Self { mirror, changes_access: options.changes_access(), members: Members::default(), reads, writes, options }
    }

    /// Who the mirror works for.
    fn agent<'a>(&self, caller: &Caller<'a>) -> Caller<'a> {
        if self.changes_access { self.mirror.daemon() } else { *caller }
    }

    fn is_mirrored(&self, caller: &Caller) -> bool {
        self.options.mirror_users.contains(&caller.uid) || self.members.include(caller, &self.options.mirror_groups)
    }

    fn shown_kind(&self, kind: FileKind) -> FileKind {
        if self.options.block_devices_as_files && kind == FileKind::BlockDevice { FileKind::File } else { kind }
    }

    /// A device cannot be truncated, and has no size to `stat`.
    fn is_device_shown_as_file(&self, ino: Ino) -> bool {
        self.options.block_devices_as_files
            && self
                .mirror
                .getattr(&self.mirror.daemon(), ino, None)
                .is_ok_and(|attr| attr.kind == FileKind::BlockDevice)
    }

    fn show(&self, caller: &Caller, mut attr: Attr) -> Attr {
        let options = &self.options;
        attr.uid = options.users.shown(attr.uid);
        attr.gid = options.groups.shown(attr.gid);
        if attr.kind != FileKind::Symlink {
            attr.perm = options.perms.apply(attr.kind, attr.perm);
        }
        let daemon = &self.mirror.daemon();
        if self.shown_kind(attr.kind) != attr.kind {
            let size = self
                .mirror
                .open(daemon, attr.ino, OFlags::RDONLY)
                .and_then(|it| rustix::fs::seek(it.handle, SeekFrom::End(0)));
            (attr.kind, attr.rdev, attr.size) = (FileKind::File, 0, size.unwrap_or(0));
        }
        if options.realistic_permissions && attr.kind != FileKind::Symlink {
            let lacks = |wanted: &Access| self.mirror.access(daemon, attr.ino, *wanted).is_err();
            let lacking = [Access::READ_OK, Access::WRITE_OK, Access::EXEC_OK].into_iter().filter(lacks);
            attr.perm &= !lacking.map(|wanted| wanted.bits() as u16 * 0o111).sum::<u16>();
        }
        if options.hide_hard_links {
            attr.nlink = attr.nlink.min(1);
        }
        if options.ctime_from_mtime {
            attr.ctime = attr.mtime;
        }
        if options.depends_on_caller() {
            if self.is_mirrored(caller) {
                attr.uid = caller.uid;
            } else if options.mirror_only && caller.uid != 0 {
                attr.perm &= !0o777;
            }
        }
        attr
    }

    fn show_entry(&self, caller: &Caller, entry: Entry) -> Entry {
        Entry { attr: self.show(caller, entry.attr), ..entry }
    }

    /// Who is to own a new inode, and its mode.
    fn creation<'a>(
        &self,
        caller: &Caller<'a>,
        parent: Ino,
        kind: FileKind,
        mut perm: u16,
    ) -> Result<(Caller<'a>, u16)> {
        let options = &self.options;
        self.require(caller, parent, CHANGE_NAMES)?;
        let mut creator = *caller;
        if self.changes_access || options.changes_creator() {
            let daemon = self.mirror.daemon();
            // Root may be outside a shifted range of ids, and then creates as itself.
            let lower = |map: &IdMap, id: u32| map.lower(id).or((caller.uid == 0).then_some(id)).ok_or(Errno::PERM);
            creator.vouched_for = true;
            creator.uid = match options.create_for_user {
                Some(uid) => uid,
                None if options.create_as_mounter => options.users.paired(caller.uid).unwrap_or(daemon.uid),
                None => lower(&options.users, caller.uid)?,
            };
            creator.gid = match options.create_for_group {
                Some(gid) => gid,
                None if options.create_as_mounter => options.groups.paired(caller.gid).unwrap_or(daemon.gid),
                None => lower(&options.groups, caller.gid)?,
            };
            perm = without_foreign_set_id(caller, kind, creator.uid, perm);
        }
        if !options.create_with_perms.is_empty() {
            perm = options.create_with_perms.apply(kind, perm & !caller.umask);
            creator.umask = 0;
        }
        Ok((creator, perm))
    }

    fn created(&self, caller: &Caller, mut entry: Entry) -> Entry {
        // A set-group-id directory has given it another group.
        let wanted = self.options.create_for_group.or(self.options.groups.paired(caller.gid));
        if let Some(gid) = wanted.filter(|gid| *gid != entry.attr.gid) {
            let changes = SetAttr { gid: Some(gid), ..SetAttr::default() };
            let changed = self.mirror.setattr(&self.mirror.daemon(), entry.attr.ino, None, &changes);
            entry.attr = changed.unwrap_or(entry.attr);
        }
        self.show_entry(caller, entry)
    }

    /// The mode that a `chmod` to `wanted` gives the lower file, if it changes it.
    fn lower_mode(&self, caller: &Caller, ino: Ino, wanted: u16) -> Result<Option<u16>> {
        let options = &self.options;
        if options.chmod == ChangePolicy::Normal && options.chmod_filter.is_empty() && !self.changes_access {
            return Ok(Some(wanted));
        }
        let lower = self.mirror.getattr(caller, ino, None)?;
        let mut wanted = options.chmod_filter.apply(lower.kind, wanted);
        if self.changes_access {
            wanted = without_foreign_set_id(caller, lower.kind, lower.uid, wanted);
        }
        let allow_x = options.chmod_allow_x && lower.kind == FileKind::File;
        let only_x = lower.perm & !0o111 | wanted & 0o111;
        match options.chmod {
            ChangePolicy::Normal => Ok(Some(wanted)),
            ChangePolicy::Ignore => Ok(allow_x.then_some(only_x)),
            ChangePolicy::Deny if allow_x && wanted == only_x => Ok(Some(wanted)),
            ChangePolicy::Deny => Err(Errno::PERM),
        }
    }

    fn is_throttled(&self) -> bool {
        self.options.read_rate.or(self.options.write_rate).is_some()
    }

    fn prepare(&self, opened: Opened<MirrorFile>, flags: OFlags) -> Result<Opened<MirrorFile>> {
        if self.options.forward_odirect.is_some() {
            forward_direct(&opened.handle, flags)?;
        }
        Ok(Opened { keep_cache: opened.keep_cache && self.options.read_rate.is_none(), ..opened })
    }

    /// An ACL is a mode by other means, so it follows the `chmod` policy. But `cp -a` and `sed -i` make a private file
    /// and then give it one, which is all that opens it up where `chmod` does nothing and new files get no set mode.
    fn may_write_xattr(&self, name: &OsStr) -> Result<()> {
        let options = &self.options;
        let guards_modes = match options.chmod {
            ChangePolicy::Normal => !options.chmod_filter.is_empty(),
            ChangePolicy::Ignore => !options.create_with_perms.is_empty(),
            ChangePolicy::Deny => true,
        };
        match options.xattr {
            XattrPolicy::None => Err(Errno::OPNOTSUPP),
            XattrPolicy::ReadOnly if name != "security.capability" => Err(Errno::ACCESS),
            _ if is_acl(name) && guards_modes => Err(Errno::OPNOTSUPP),
            _ => Ok(()),
        }
    }
}

/// Being shown as a file's owner must not let a user make a program that runs as its real one.
fn without_foreign_set_id(caller: &Caller, kind: FileKind, owner: u32, perm: u16) -> u16 {
    match caller.uid {
        _ if kind == FileKind::Directory => perm,
        0 => perm,
        uid if uid == owner => perm & !0o2000,
        _ => perm & !0o6000,
    }
}

fn lower_id(id: Option<u32>, policy: ChangePolicy, map: &IdMap) -> Result<Option<u32>> {
    match (id, policy) {
        (None, _) | (_, ChangePolicy::Ignore) => Ok(None),
        (Some(_), ChangePolicy::Deny) => Err(Errno::PERM),
        (Some(id), ChangePolicy::Normal) => map.lower(id).map(Some).ok_or(Errno::PERM),
    }
}

fn deny_if(denied: bool) -> Result<()> {
    if denied { Err(Errno::PERM) } else { Ok(()) }
}

/// A listing as `caller` is shown it.
struct Shown<'a> {
    bind: &'a Bind,
    caller: &'a Caller<'a>,
    listing: &'a mut dyn Listing,
}

impl Listing for Shown<'_> {
    fn wants_entries(&self) -> bool {
        self.listing.wants_entries()
    }

    fn has_room(&self, name: &OsStr) -> bool {
        self.listing.has_room(name)
    }

    fn add(&mut self, name: &OsStr, next: u64, ino: Ino, kind: FileKind) {
        self.listing.add(name, next, ino, self.bind.shown_kind(kind));
    }

    fn add_entry(&mut self, name: &OsStr, next: u64, entry: &Entry) {
        self.listing.add_entry(name, next, &self.bind.show_entry(self.caller, *entry));
    }
}

impl FileSystem for Bind {
    type File = MirrorFile;
    type Dir = MirrorDir;

    forward!(mirror: mounted, forget, inode_number, read_link, flush, release, sync, allocate, seek, locks, sync_dir, statfs);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // A lower ACL is about lower owners and modes.
        policy.acls &= !self.changes_access;
        if self.options.depends_on_caller() {
            policy.listing_attributes = ListingAttributes::Never;
            (policy.check_permissions, policy.no_open, policy.no_open_dir) = (false, false, false);
            (policy.name_ttl, policy.missing_ttl, policy.attr_ttl) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        }
        if self.mirror.options().resolve_links.is_some() {
            // A change through one name of a file must show at once through the other.
            policy.attr_ttl = Duration::ZERO;
        }
        policy
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        // File handles are not found by name, as on any file system.
        if !is_dot(name) {
            self.require(caller, parent, Access::EXEC_OK)?;
        }
        let entry = self.show_entry(caller, self.mirror.lookup(caller, parent, name)?);
        self.may_find(caller, &entry.attr).map(|()| entry).inspect_err(|_| self.mirror.forget(entry.attr.ino, 1))
    }

    fn access(&self, caller: &Caller, ino: Ino, wanted: Access) -> Result<()> {
        self.require(caller, ino, wanted)
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>) -> Result<Attr> {
        Ok(self.show(caller, self.mirror.getattr(caller, ino, file)?))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>, changes: &SetAttr) -> Result<Attr> {
        if changes.is_empty() {
            // The kernel lets anybody send this, so it is not vouched for.
            return Ok(self.show(caller, self.mirror.setattr(caller, ino, file, changes)?));
        }
        self.may_change(caller, ino, file.is_some(), changes)?;
        let options = &self.options;
        let lower = SetAttr {
            size: changes.size.filter(|_| !self.is_device_shown_as_file(ino)),
            uid: lower_id(changes.uid, options.chown, &options.users)?,
            gid: lower_id(changes.gid, options.chgrp, &options.groups)?,
            perm: changes.perm.map_or(Ok(None), |perm| self.lower_mode(caller, ino, perm))?,
            ..*changes
        };
        if lower.is_empty() {
            return self.getattr(caller, ino, file);
        }
        Ok(self.show(caller, self.mirror.setattr(&self.agent(caller), ino, file, &lower)?))
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, mut node: NewNode) -> Result<Entry> {
        let creator;
        match &mut node {
            NewNode::Directory { perm } => {
                (creator, *perm) = self.creation(caller, parent, FileKind::Directory, *perm)?
            }
            NewNode::Special { kind, perm, .. } => (creator, *perm) = self.creation(caller, parent, *kind, *perm)?,
            NewNode::Symlink { .. } => (creator, _) = self.creation(caller, parent, FileKind::Symlink, 0)?,
        }
        Ok(self.created(caller, self.mirror.make(&creator, parent, name, node)?))
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let (creator, perm) = self.creation(caller, parent, FileKind::File, perm)?;
        let (entry, opened) = self.mirror.create(&creator, parent, name, perm, flags)?;
        let opened = self.prepare(opened, flags).inspect_err(|_| self.mirror.forget(entry.attr.ino, 1))?;
        Ok((self.created(caller, entry), opened))
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let (creator, perm) = self.creation(caller, parent, FileKind::File, perm)?;
        let (entry, opened) = self.mirror.create_unnamed(&creator, parent, perm, flags)?;
        Ok((self.created(caller, entry), opened))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.may_link(caller, ino).and(self.require(caller, parent, CHANGE_NAMES))?;
        Ok(self.show_entry(caller, self.mirror.link(&self.agent(caller), ino, parent, name)?))
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.may_remove(caller, (parent, name), false)?;
        deny_if(self.options.delete_deny)?;
        self.mirror.unlink(&self.agent(caller), parent, name)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.may_remove(caller, (parent, name), false)?;
        deny_if(self.options.delete_deny)?;
        self.mirror.remove_dir(&self.agent(caller), parent, name)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        self.may_remove(caller, from, from.0 != to.0)?;
        self.may_remove(caller, to, from.0 != to.0 && flags.contains(RenameFlags::EXCHANGE))?;
        // A whiteout is a device.
        deny_if(
            self.options.rename_deny
                || (flags.contains(RenameFlags::WHITEOUT) && self.changes_access && caller.uid != 0),
        )?;
        self.mirror.rename(&self.agent(caller), from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        self.may_open(caller, ino, flags)?;
        let mut opened = self.mirror.open(&self.agent(caller), ino, flags)?;
        opened.keep_cache &= !self.is_device_shown_as_file(ino);
        self.prepare(opened, flags)
    }

    fn backing_file<'a>(&self, file: &'a MirrorFile) -> Option<BorrowedFd<'a>> {
        self.mirror.backing_file(file).filter(|_| !self.is_throttled())
    }

    fn read(&self, caller: &Caller, ino: Ino, file: &MirrorFile, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let length = match Aligned::for_file(file, self.options.forward_odirect, buffer.len())? {
            Some(mut aligned) => {
                let length = rustix::io::pread(file, aligned.bytes(), offset)?.min(buffer.len());
                buffer[..length].copy_from_slice(&aligned.bytes()[..length]);
                length
            }
            None => self.mirror.read(caller, ino, file, offset, buffer)?,
        };
        self.reads.pay(caller, length);
        Ok(length)
    }

    fn write(
        &self,
        caller: &Caller,
        ino: Ino,
        file: &MirrorFile,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<usize> {
        self.writes.pay(caller, data.len());
        let Some(mut aligned) = Aligned::for_file(file, self.options.forward_odirect, data.len())? else {
            return self.mirror.write(caller, ino, file, offset, data, flags);
        };
        let copy = &mut aligned.bytes()[..data.len()];
        copy.copy_from_slice(data);
        self.mirror.write(caller, ino, file, offset, copy, flags)
    }

    fn copy_range(
        &self,
        caller: &Caller,
        from: (Ino, &MirrorFile, u64),
        to: (Ino, &MirrorFile, u64),
        length: usize,
    ) -> Result<usize> {
        if self.is_throttled() || self.is_device_shown_as_file(from.0) || self.is_device_shown_as_file(to.0) {
            return Err(Errno::OPNOTSUPP);
        }
        self.mirror.copy_range(caller, from, to, length)
    }

    fn ioctl(&self, caller: &Caller, ino: Ino, command: u32, data: &mut [u8]) -> Result<()> {
        if !self.options.enable_ioctl {
            return Err(Errno::NOTTY);
        }
        if changes_flags(command) {
            self.may_own(caller, ino)?;
        }
        self.mirror.control_flags(&self.agent(caller), ino, command, data)
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
        self.require(caller, ino, Access::READ_OK)?;
        self.mirror.open_dir(&self.agent(caller), ino)
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        self.mirror.read_dir(caller, ino, dir, offset, &mut Shown { bind: self, caller, listing })
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        if self.options.xattr == XattrPolicy::None && !self.policy().acls {
            return Err(Errno::NOSYS);
        }
        if self.options.xattr == XattrPolicy::None && !is_acl(name) {
            return Err(Errno::OPNOTSUPP);
        }
        self.may_use_xattr(caller, ino, name, Access::READ_OK)?;
        self.mirror.get_xattr(&self.agent(caller), ino, name)
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        match self.options.xattr {
            XattrPolicy::None => Err(Errno::NOSYS),
            _ => self.mirror.list_xattrs(caller, ino),
        }
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        if self.options.xattr == XattrPolicy::ReadOnly {
            return Err(Errno::ACCESS);
        }
        self.may_use_xattr(caller, ino, name, Access::WRITE_OK)?;
        self.may_write_xattr(name)?;
        self.mirror.set_xattr(&self.agent(caller), ino, name, value, flags)
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.may_use_xattr(caller, ino, name, Access::WRITE_OK)?;
        self.may_write_xattr(name)?;
        self.mirror.remove_xattr(&self.agent(caller), ino, name)
    }
}
