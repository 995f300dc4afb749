//! Changing attributes, and extended attributes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid};
use rustix::path::DecInt;
use shunt_vfs::{Attr, Caller, Errno, Ino, Result, SetAttr, SetTime, XattrFlags};

use super::resolve::proc_path;
use super::status::Status;
use super::{Mirror, MirrorFile};

const SET_ID: u16 = 0o6000;
const CAPABILITIES: &str = "security.capability";

impl Mirror {
    pub(super) fn change(
        &self,
        caller: &Caller,
        ino: Ino,
        file: Option<&MirrorFile>,
        changes: &SetAttr,
    ) -> Result<Attr> {
        let descriptor = match file {
            Some(file) => file.descriptor.clone(),
            None => self.descriptor(ino)?,
        };
        let SetAttr { perm, uid, gid, size, atime, mtime, clear_set_id } = *changes;
        if changes.is_empty() {
            return self.change_nothing(caller, ino, &descriptor);
        }

        if let Some(perm) = perm {
            let for_a_write = || size.is_some() || self.is_open_for_writing(ino);
            self.change_mode(caller, (ino, &descriptor), self.permitted(caller, perm), for_a_write)?;
        }

        let changes_owner = uid.is_some() || gid.is_some();
        let acting = match changes_owner {
            true => self.identity.act_as(caller, &[&descriptor]),
            false => self.act_on(caller, if size.is_some() { 0o200 } else { 0 }, &[(ino, &descriptor)]),
        }?;
        if changes_owner {
            let (uid, gid) = (uid.map(Uid::from_raw), gid.map(Gid::from_raw));
            rustix::fs::chownat(&descriptor, "", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        match (size, file) {
            (Some(size), Some(_)) => rustix::fs::ftruncate(&descriptor, size)?,
            (Some(size), None) => rustix::fs::ftruncate(self.reopen(&descriptor, OFlags::WRONLY)?, size)?,
            (None, _) => {}
        }
        // Truncating has set the time, which only an owner could do by itself.
        let mtime = mtime.filter(|time| size.is_none() || *time != SetTime::Now);
        if atime.is_some() || mtime.is_some() {
            let times = Timestamps { last_access: timespec(atime), last_modification: timespec(mtime) };
            let number = DecInt::from_fd(&descriptor);
            rustix::fs::utimensat(&self.own_descriptors, number, &times, AtFlags::empty())?;
        }
        drop(acting);
        if size.is_some() && clear_set_id {
            self.clear_set_id(ino, &descriptor)?;
        }
        Ok(Status::of(&descriptor)?.attr(ino))
    }

    fn change_mode(
        &self,
        caller: &Caller,
        (ino, descriptor): (Ino, &OwnedFd),
        perm: u16,
        for_a_write: impl Fn() -> bool,
    ) -> Result<()> {
        let acting = self.act_to_set(caller, perm, 0, (ino, descriptor))?;
        let outcome = self.chmod(descriptor, perm);
        drop(acting);
        if outcome != Err(Errno::PERM) || !for_a_write() {
            return outcome;
        }
        // Older kernels clear set-id bits with a chmod in the name of whoever writes.
        let old = Status::of(descriptor)?.perm();
        let only_clears_set_id = perm != old && perm & !old == 0 && (old ^ perm) & !SET_ID == 0;
        if only_clears_set_id { self.chmod(descriptor, perm) } else { outcome }
    }

    fn chmod(&self, descriptor: impl AsFd, perm: u16) -> Result<()> {
        let (number, mode) = (DecInt::from_fd(descriptor), Mode::from_raw_mode(perm.into()));
        rustix::fs::chmodat(&self.own_descriptors, number, mode, AtFlags::empty())
    }

    /// Either `chown(-1, -1)`, or the kernel's word that a write is about to clear set-id bits.
    fn change_nothing(&self, caller: &Caller, ino: Ino, descriptor: &OwnedFd) -> Result<Attr> {
        let acting = self.identity.act_as(caller, &[descriptor])?;
        let outcome = rustix::fs::chownat(descriptor, "", None, None, AtFlags::EMPTY_PATH);
        drop(acting);
        let attr = Status::of(descriptor)?.attr(ino);
        match outcome {
            // The lower file system will clear them at the write itself.
            Err(Errno::PERM) if self.is_open_for_writing(ino) => Ok(Attr { ttl: Some(Duration::ZERO), ..attr }),
            outcome => outcome.map(|()| attr),
        }
    }

    fn is_open_for_writing(&self, ino: Ino) -> bool {
        let open: Vec<_> = self.nodes.lock().descriptors(ino).collect();
        let writable = |flags: OFlags| flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        open.iter().any(|file| rustix::fs::fcntl_getfl(file).is_ok_and(writable))
    }

    /// Does what a write by an unprivileged process does to a file's set-id bits.
    pub fn clear_set_id(&self, ino: Ino, descriptor: impl AsFd) -> Result<()> {
        let status = Status::of(&descriptor)?;
        if status.has_set_id() {
            let group_executes = status.perm() & 0o010 != 0;
            let cleared = if group_executes { SET_ID } else { 0o4000 };
            match self.chmod(descriptor, status.perm() & !cleared) {
                // Then we are unprivileged ourselves, and our write will clear them.
                Ok(()) | Err(Errno::PERM) => self.attributes_changed(ino),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A daemon that cannot become the caller must not make set-id files of its own for it.
    pub(super) fn permitted(&self, caller: &Caller, perm: u16) -> u16 {
        let foreign = caller.uid != self.identity.uid && !self.identity.can_switch();
        if foreign { perm & !SET_ID } else { perm }
    }

    pub(super) fn read_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        let descriptor = self.descriptor(ino)?;
        // The kernel reads the other namespaces for its own checks, and guards them itself.
        let is_content = name.as_encoded_bytes().starts_with(b"user.");
        let _acting = is_content.then(|| self.identity.act_as(caller, &[&descriptor])).transpose()?;
        let outcome = read_growing(|value| match rustix::fs::fgetxattr(&descriptor, name, spare_capacity(value)) {
            Err(Errno::BADF) => rustix::fs::getxattr(proc_path(&descriptor), name, spare_capacity(value)),
            outcome => outcome,
        });
        match outcome {
            // Or the kernel would fail every access that it wants an ACL for.
            Err(Errno::OPNOTSUPP) if is_acl(name) => Err(Errno::NODATA),
            outcome => outcome,
        }
    }

    pub(super) fn read_xattr_names(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        let descriptor = self.descriptor(ino)?;
        let _acting = self.identity.act_without_groups(caller)?;
        read_growing(|names| rustix::fs::listxattr(proc_path(&descriptor), spare_capacity(names)))
    }

    /// Sets an attribute, or removes it if there is no `value`.
    pub(super) fn write_xattr(
        &self,
        caller: &Caller,
        ino: Ino,
        name: &OsStr,
        value: Option<(&[u8], XattrFlags)>,
    ) -> Result<()> {
        let descriptor = self.descriptor(ino)?;
        // The kernel removes file capabilities in the name of whoever writes.
        let for_the_kernel = value.is_none() && name == CAPABILITIES;
        let acting = (!for_the_kernel).then(|| self.identity.act_as(caller, &[&descriptor])).transpose()?;
        match value {
            Some((value, flags)) => rustix::fs::setxattr(proc_path(&descriptor), name, value, flags),
            None => rustix::fs::removexattr(proc_path(&descriptor), name),
        }?;
        drop(acting);
        self.attributes_changed_by_xattr(ino, name);
        Ok(())
    }

    /// An ACL carries the mode.
    pub(crate) fn attributes_changed_by_xattr(&self, ino: Ino, name: &OsStr) {
        if is_acl(name) {
            self.attributes_changed(ino);
        }
    }
}

pub(crate) fn is_acl(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"system.posix_acl_")
}

/// Tries a small buffer, then the largest that Linux allows.
fn read_growing(read: impl Fn(&mut Vec<u8>) -> Result<usize>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    match read(&mut bytes) {
        Err(Errno::RANGE) => {
            bytes.reserve_exact(64 << 10);
            read(&mut bytes)
        }
        outcome => outcome,
    }?;
    Ok(bytes)
}

fn timespec(time: Option<SetTime>) -> Timespec {
    let special = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    let Some(SetTime::At(time)) = time else {
        return special(if time.is_some() { UTIME_NOW } else { UTIME_OMIT });
    };
    let nanoseconds = match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Timespec {
        tv_sec: nanoseconds.div_euclid(1_000_000_000) as i64,
        tv_nsec: nanoseconds.rem_euclid(1_000_000_000) as _,
    }
}
