//! Giving a copy in another branch the attributes of its model.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::IFlags;
use shunt_vfs::*;

use crate::Mirror;
use crate::mirror::is_acl;

/// A new directory has this name until it is complete. One that a kill has left goes with the next.
const UNFINISHED: &str = ".shunt-unfinished";
/// Those of `chattr` that forbid nothing.
const COPIED_FLAGS: IFlags = IFlags::NODUMP.union(IFlags::NOATIME).union(IFlags::SYNC).union(IFlags::DIRSYNC);

/// All that is known of an inode apart from its contents.
pub(super) struct Image {
    attr: Attr,
    flags: IFlags,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Image {
    pub(super) fn of(mirror: &Mirror, ino: Ino, attr: Attr) -> Result<Self> {
        let flags = mirror.flags(ino).map_or(IFlags::empty(), |flags| flags & COPIED_FLAGS);
        let (mut image, daemon) = (Self { attr, flags, xattrs: Vec::new() }, &mirror.daemon());
        let names =
            mirror.list_xattrs(daemon, ino).or_else(|error| is_unsupported(error).then(Vec::new).ok_or(error))?;
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            match mirror.get_xattr(daemon, ino, OsStr::from_bytes(name)) {
                Err(error) if error == Errno::NODATA || image.can_do_without(name, error) => {}
                value => image.xattrs.push((name.into(), value?)),
            }
        }
        // An ACL may take away the right to set the others.
        image.xattrs.sort_by_key(|(name, _)| is_acl(OsStr::from_bytes(name)));
        Ok(image)
    }

    /// A directory's model stays. Of a file that moves, only what belongs to its file system may be lost.
    fn can_do_without(&self, name: &[u8], error: Errno) -> bool {
        let (is_directory, is_acl) = (self.attr.kind == FileKind::Directory, is_acl(OsStr::from_bytes(name)));
        match error {
            Errno::NOSPC | Errno::TOOBIG | Errno::RANGE => is_directory && !is_acl,
            Errno::OPNOTSUPP | Errno::NOSYS | Errno::PERM | Errno::ACCESS | Errno::INVAL => {
                is_directory || !is_acl && !name.starts_with(b"user.")
            }
            _ => false,
        }
    }

    pub(super) fn impose(&self, mirror: &Mirror, ino: Ino) -> Result<()> {
        let (daemon, Attr { uid, gid, mut perm, .. }) = (&mirror.daemon(), self.attr);
        // The branch may have no extended attributes, and the daemon may not give files away.
        for inherited in [ACCESS_ACL, "system.posix_acl_default"] {
            let _ = mirror.remove_xattr(daemon, ino, inherited.as_ref());
        }
        match mirror.setattr(daemon, ino, None, &SetAttr { uid: Some(uid), gid: Some(gid), ..SetAttr::default() }) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::IO | Errno::MFILE | Errno::NFILE)) => return Err(error),
            Err(_) if self.attr.kind != FileKind::Directory => perm &= 0o777,
            _ => {}
        }
        for (name, value) in &self.xattrs {
            match mirror.set_xattr(daemon, ino, OsStr::from_bytes(name), value, XattrFlags::empty()) {
                Err(error) if !self.can_do_without(name, error) => return Err(error),
                Err(_) if name == ACCESS_ACL.as_bytes() => perm = without_acl(perm, value),
                _ => {}
            }
        }
        if !self.flags.is_empty() {
            let _ = mirror.add_flags(ino, self.flags);
        }
        mirror.setattr(daemon, ino, None, &SetAttr { perm: Some(perm), ..times_of(&self.attr) }).map(drop)
    }

    /// Unless the name is taken.
    pub(super) fn make_directory(&self, mirror: &Mirror, parent: Ino, name: &OsStr) -> Result<()> {
        // Nothing can be renamed in a directory that is append-only.
        let can_rename = !mirror.flags(parent).is_ok_and(|flags| flags.contains(IFlags::APPEND));
        let (daemon, draft) = (&mirror.daemon(), if can_rename { OsStr::new(UNFINISHED) } else { name });
        match mirror.lookup(daemon, parent, name) {
            Err(Errno::NOENT) => {}
            found => return found.map(|entry| mirror.forget(entry.attr.ino, 1)),
        }
        let discard = || _ = mirror.discard_directory(parent, draft);
        discard();
        let made = mirror.make(daemon, parent, draft, NewNode::Directory { perm: 0o700 }).and_then(|copy| {
            let imposed = self.impose(mirror, copy.attr.ino);
            mirror.forget(copy.attr.ino, 1);
            let rename = |()| mirror.rename(daemon, (parent, draft), (parent, name), RenameFlags::empty());
            if can_rename { imposed.and_then(rename) } else { imposed }
        });
        made.inspect_err(|_| discard())
    }
}

fn is_unsupported(error: Errno) -> bool {
    matches!(error, Errno::OPNOTSUPP | Errno::NOSYS)
}

/// A mode that lets nobody in whom the ACL kept out. Its group's bits are the ACL's mask.
fn without_acl(perm: u16, acl: &[u8]) -> u16 {
    const USER: u8 = 2;
    const OWNING_GROUP: u8 = 4;
    const GROUP: u8 = 8;
    let narrow = |perm: u16, entry: &[u8]| match (entry[0], u16::from(entry[2]) & 7) {
        (USER, allowed) => perm & (!0o77 | allowed << 3 | allowed),
        (OWNING_GROUP, allowed) => perm & (!0o70 | allowed << 3),
        (GROUP, allowed) => perm & (!0o7 | allowed),
        _ => perm,
    };
    acl.get(4..).unwrap_or_default().chunks_exact(8).fold(perm & (!0o7 | perm >> 3 & 7), narrow)
}

pub(super) fn times_of(attr: &Attr) -> SetAttr {
    SetAttr { atime: Some(SetTime::At(attr.atime)), mtime: Some(SetTime::At(attr.mtime)), ..SetAttr::default() }
}
