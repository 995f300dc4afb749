//! A mirror with other owners and modes, as bindfs makes.
//!
//! Where the options change what is shown, the kernel enforces that, and the mirror is told to do
//! as asked. Where they do not, the lower file system still checks each caller.

mod options;
mod permissions;

use std::ffi::OsStr;
use std::time::Duration;

use shunt_vfs::*;

pub use options::{BindOptions, ChangePolicy, IdMap, XattrPolicy};
pub use permissions::Permissions;

use crate::mirror::{is_acl, supplementary_groups};
use crate::{Adjusted, Mirror, MirrorDir, MirrorFile, forward};

/// A [`Mirror`] under [`BindOptions`].
pub struct Bind {
    mirror: Mirror,
    options: BindOptions,
    changes_access: bool,
}

impl Bind {
    /// Puts `options` over `mirror`.
    pub fn new(mirror: Mirror, options: BindOptions) -> Self {
        Self { mirror, changes_access: options.changes_access(), options }
    }

    /// Who the mirror works for.
    fn agent<'a>(&self, caller: &Caller<'a>) -> Caller<'a> {
        if self.changes_access { self.mirror.daemon() } else { *caller }
    }

    fn is_mirrored(&self, caller: &Caller) -> bool {
        let BindOptions { mirror_users, mirror_groups, .. } = &self.options;
        let in_a_group = || supplementary_groups(caller).iter().any(|gid| mirror_groups.contains(&gid.as_raw()));
        mirror_users.contains(&caller.uid)
            || mirror_groups.contains(&caller.gid)
            || (!mirror_groups.is_empty() && in_a_group())
    }

    fn show(&self, caller: &Caller, mut attr: Attr) -> Attr {
        let options = &self.options;
        attr.uid = options.users.shown(attr.uid);
        attr.gid = options.groups.shown(attr.gid);
        if attr.kind != FileKind::Symlink {
            attr.perm = options.perms.apply(attr.kind, attr.perm);
        }
        if options.hide_hard_links && attr.kind != FileKind::Directory {
            attr.nlink = attr.nlink.min(1);
        }
        if options.depends_on_caller() {
            attr.ttl = Some(Duration::ZERO);
            if self.is_mirrored(caller) {
                attr.uid = caller.uid;
            } else if options.mirror_only && caller.uid != 0 {
                attr.perm = 0;
            }
        }
        attr
    }

    fn show_entry(&self, caller: &Caller, entry: Entry) -> Entry {
        Entry { attr: self.show(caller, entry.attr), ..entry }
    }

    /// Who is to own a new inode, and its mode.
    fn creation<'a>(&self, caller: &Caller<'a>, kind: FileKind, mut perm: u16) -> Result<(Caller<'a>, u16)> {
        let options = &self.options;
        let mut creator = *caller;
        if self.changes_access || options.changes_creator() {
            let daemon = self.mirror.daemon();
            // Root may be outside a shifted range of ids, and then creates as itself.
            let lower = |map: &IdMap, id: u32| map.lower(id).or((caller.uid == 0).then_some(id)).ok_or(Errno::PERM);
            creator.vouched_for = true;
            creator.uid = match options.create_for_user {
                Some(uid) => uid,
                None if options.create_as_mounter => daemon.uid,
                None => lower(&options.users, caller.uid)?,
            };
            creator.gid = match options.create_for_group {
                Some(gid) => gid,
                None if options.create_as_mounter => daemon.gid,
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
        if let Some(gid) = self.options.create_for_group.filter(|gid| *gid != entry.attr.gid) {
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

    /// An ACL is a mode by other means, so it follows the `chmod` policy.
    fn may_write_xattr(&self, name: &OsStr) -> Result<()> {
        let options = &self.options;
        match options.xattr {
            XattrPolicy::None => Err(Errno::OPNOTSUPP),
            XattrPolicy::ReadOnly if name != "security.capability" => Err(Errno::ACCESS),
            _ if is_acl(name) && (options.chmod != ChangePolicy::Normal || !options.chmod_filter.is_empty()) => {
                Err(Errno::OPNOTSUPP)
            }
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

impl FileSystem for Bind {
    type File = MirrorFile;
    type Dir = MirrorDir;

    forward!(mirror: mounted, forget, read_link, backing_file, read, write, flush, release, sync, allocate, seek, copy_range, locks, sync_dir, statfs);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // A lower ACL is about lower owners and modes.
        policy.acls &= !self.changes_access;
        if self.options.depends_on_caller() {
            policy.listing_attributes = ListingAttributes::Never;
        }
        policy
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        Ok(self.show_entry(caller, self.mirror.lookup(caller, parent, name)?))
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>) -> Result<Attr> {
        Ok(self.show(caller, self.mirror.getattr(caller, ino, file)?))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>, changes: &SetAttr) -> Result<Attr> {
        if changes.is_empty() {
            // The kernel lets anybody send this, so it is not vouched for.
            return Ok(self.show(caller, self.mirror.setattr(caller, ino, file, changes)?));
        }
        let options = &self.options;
        let lower = SetAttr {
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
            NewNode::Directory { perm } => (creator, *perm) = self.creation(caller, FileKind::Directory, *perm)?,
            NewNode::Special { kind, perm, .. } => (creator, *perm) = self.creation(caller, *kind, *perm)?,
            NewNode::Symlink { .. } => (creator, _) = self.creation(caller, FileKind::Symlink, 0)?,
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
        let (creator, perm) = self.creation(caller, FileKind::File, perm)?;
        let (entry, opened) = self.mirror.create(&creator, parent, name, perm, flags)?;
        Ok((self.created(caller, entry), opened))
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        parent: Ino,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let (creator, perm) = self.creation(caller, FileKind::File, perm)?;
        let (entry, opened) = self.mirror.create_unnamed(&creator, parent, perm, flags)?;
        Ok((self.created(caller, entry), opened))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        Ok(self.show_entry(caller, self.mirror.link(&self.agent(caller), ino, parent, name)?))
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        deny_if(self.options.delete_deny)?;
        self.mirror.unlink(&self.agent(caller), parent, name)
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        deny_if(self.options.delete_deny)?;
        self.mirror.remove_dir(&self.agent(caller), parent, name)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        deny_if(self.options.rename_deny)?;
        self.mirror.rename(&self.agent(caller), from, to, flags)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        self.mirror.open(&self.agent(caller), ino, flags)
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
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
        let adjust = |_: &OsStr, entry: &mut Entry| entry.attr = self.show(caller, entry.attr);
        self.mirror.read_dir(caller, ino, dir, offset, &mut Adjusted { listing, adjust })
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        if self.options.xattr == XattrPolicy::None && !self.policy().acls {
            return Err(Errno::NOSYS);
        }
        if self.options.xattr == XattrPolicy::None && !is_acl(name) {
            return Err(Errno::OPNOTSUPP);
        }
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
        self.may_write_xattr(name)?;
        self.mirror.set_xattr(&self.agent(caller), ino, name, value, flags)
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.may_write_xattr(name)?;
        self.mirror.remove_xattr(&self.agent(caller), ino, name)
    }
}
