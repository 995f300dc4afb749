//! Names are the kernel's. The logs must follow when one is removed, or leaves its store.

use alloc::string::ToString;
use alloc::sync::Arc;
use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::stores::unless_out_of_descriptors;
use super::tree::may_have_placeholders;
use super::{Found, Store, Stores};
use crate::file::{Placeholder, freeing, stored};
use crate::format::control::notice;
use crate::layout::{DOOMED, Root};
use crate::order::Chain;
use crate::sys::{ATTEMPTS, Stat, ancestors, below, gave_up, path_of, take_lease};
use crate::{Error, Result};

/// By now the name may be a link or a pipe.
const ONLY_THAT_FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Runs `work` on the file that `open` finds by its name. If that fails because the file has been
/// removed or replaced meanwhile, and has lost its logs, it starts again.
pub fn by_name<T>(
    open: impl Fn() -> core::result::Result<OwnedFd, Errno>,
    mut work: impl FnMut(BorrowedFd<'_>) -> Result<T>,
) -> Result<(OwnedFd, T)> {
    let mut base = open()?;
    for _ in ATTEMPTS {
        let error = match work(base.as_fd()) {
            Ok(outcome) => return Ok((base, outcome)),
            Err(error) => error,
        };
        let (before, now) = (Stat::of(&base), open()?);
        if before.is_ok_and(|before| Stat::of(&now).is_ok_and(|now| now.is_same_file(&before))) {
            return Err(error);
        }
        base = now;
    }
    Err(gave_up("opening it"))
}

impl Stores {
    /// Runs `unlink`, which removes or replaces `name` in `dir`, and frees the logs of that file as soon
    /// as nobody needs them. Whatever goes wrong with that only leaves them, so a damaged file can be removed.
    pub fn remove<T>(
        &self,
        dir: BorrowedFd<'_>,
        name: &CStr,
        unlink: impl FnOnce() -> core::result::Result<T, Errno>,
    ) -> Result<T> {
        let find = || {
            // It is closed before the unlinking: on NFS and FUSE, an open file's name would only be hidden.
            let base = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            let Some(found) = self.find(base.as_fd(), &Stat::of(&base)?)? else { return Ok(None) };
            let stat = found.placeholder.stat;
            Ok::<_, Error>(
                (stat.links == 1 && found.owner()?.is_some_and(|owner| owner.matches(stat.identity))).then_some(found),
            )
        };
        match unless_out_of_descriptors(find())?.flatten() {
            Some(found) => remove_last_name(&found, dir, name, unlink),
            None => Ok(unlink()?),
        }
    }

    /// Before `source` gets a name in the directory `destination`. A placeholder outside its store would be
    /// cut off from its bytes, so it is flattened. A directory that may have one gets EXDEV, on which `mv` copies.
    pub fn prepare_to_move(&self, source: BorrowedFd<'_>, destination: BorrowedFd<'_>) -> Result<()> {
        let stat = Stat::of(source)?;
        let is_outside = |root: &[u8]| Ok::<_, Error>(below(root, &path_of(destination)?).is_none());
        if stat.kind().is_dir() {
            let (from, to) = (path_of(source)?, path_of(destination)?);
            let around = self.named_around(&from).map(|root| self.at(root)).transpose()?;
            let is_store = |left: &&[u8]| {
                let (dir, way) = around.as_ref().map_or((CWD, *left), |store| store.root.way_to(left));
                Root::is_store(dir, way)
            };
            let mut left = ancestors(&from).skip(1).take_while(|left| below(left, &to).is_none()).filter(is_store);
            let may_have_logs = |store: Arc<Store>| store.may_have_logs() || store.has_other_users();
            let strands = left.any(|root| self.at(root).map_or(true, may_have_logs)) && may_have_placeholders(source);
            return if strands { Err(Errno::XDEV.into()) } else { Ok(()) };
        }
        match self.find(source, &stat)? {
            // Between file systems the kernel refuses anyway, and the file can stay as it is.
            Some(Found { store, .. }) if is_outside(store.path())? && store.is_beside(&Stat::of(destination)?) => {
                self.open(source, false)?.map_or(Ok(()), |handle| handle.flatten(source, "it leaves its store"))
            }
            _ => Ok(()),
        }
    }
}

fn remove_last_name<T>(
    Found { store, placeholder }: &Found,
    dir: BorrowedFd<'_>,
    name: &CStr,
    unlink: impl FnOnce() -> core::result::Result<T, Errno>,
) -> Result<T> {
    let Placeholder { id, stat } = *placeholder;
    let (area, is_attached) = (store.area(stat.uid)?, store.attached(&stat).is_some());
    let may_lease = !is_attached && !store.root.is_network && Chain::open(&area, id)?.is_none();
    let opened = may_lease.then(|| rustix::fs::openat(dir, name, ONLY_THAT_FILE, Mode::empty()).ok()).flatten();
    if let Some(alone) = opened.filter(|fd| take_lease(fd).is_ok()) {
        let outcome = unlink()?;
        if Stat::of(&alone).is_ok_and(|now| now.links == 0 && now.is_same_file(&stat)) {
            stored::forget_inode(&area, stat.identity.inode);
            let _ = freeing::free_local(&area, id);
        }
        return Ok(outcome);
    }

    let link = id.to_string();
    let doomed = unless_out_of_descriptors(area.dir.child_or_create(DOOMED))?;
    let Some(doomed) =
        doomed.filter(|doomed| rustix::fs::linkat(dir, name, doomed, link.as_str(), AtFlags::empty()).is_ok())
    else {
        return Ok(unlink()?);
    };
    let outcome = unlink().inspect_err(|_| drop(doomed.remove(&link)))?;
    if is_attached || freeing::reap(&area, id) != Ok(true) {
        let _ = store.attach(placeholder).map(|file| file.control().set_notice(notice::DOOMED, true));
    }
    Ok(outcome)
}
