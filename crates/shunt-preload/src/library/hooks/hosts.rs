//! Plain files in a store that hosts share: getting the right to a file before the kernel gets a call on it.

use rustix::fd::AsFd;
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use shunt_log::rights::{Need, Permit, Standing, Subject, Want, Watch};
use shunt_log::{Result, Stat, below, path_of, split};
use syscalls::Sysno;

use super::classify::on_names;
use crate::library::process::job::{SharedStore, job};
use crate::library::process::state::hold;
use crate::library::process::usage::{self, Role};
use crate::library::process::{locate, minder, section};
use crate::library::runtime::call::{Call, Name, borrow};
use crate::protocol::config::Guard;

/// NFS reads and writes whole pages, so a right must cover them.
const PAGE: u64 = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
/// A right is lost between its grant and its use only if the process stalls.
const ATTEMPTS: usize = 1000;

/// What a call does to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// It depends on the size or the times.
    Look,
    /// It changes the size, or bytes that the hook does not know.
    Change,
    /// No hook sees what happens next.
    Shun,
}

impl Purpose {
    #[inline]
    fn heeds(self) -> Watch {
        if self == Self::Read { Watch::Writes } else { Watch::Pending }
    }
}

#[inline]
fn guarded_stores() -> impl Iterator<Item = &'static SharedStore> {
    job().shared.iter().filter(|store| store.guard != Guard::None)
}

/// The device and inode of a regular file.
#[inline]
pub fn regular(stat: &Stat) -> Option<(u64, u64)> {
    stat.is_regular().then_some((stat.device, stat.identity.inode))
}

#[inline]
pub fn file_of(fd: i32) -> Option<(u64, u64)> {
    let look = || Name::of(borrow(fd)).cached_stat().map(|stat| regular(&stat));
    usage::of(fd).map_or_else(|| look().ok()?, |usage| usage.file(look))
}

/// The place in the job's list of the shared store in which this host may have buffered the file of `fd`.
#[inline]
pub fn store_that_may_buffer(fd: i32) -> Option<usize> {
    let has_board = |store: &&SharedStore| job().boards.iter().any(|(index, _)| *index == store.index);
    let has_file = |store: &&SharedStore| {
        file_of(fd)
            .is_some_and(|(device, inode)| device == store.device && store.rights.is_watched(inode, Watch::Pending))
    };
    guarded_stores().filter(has_board).find(has_file).map(|store| store.index)
}

/// For a call that takes the size from the kernel without asking the server.
pub fn update_size(fd: i32) {
    if guarded_stores().any(|store| store.is_on_network && file_of(fd).is_some_and(|file| file.0 == store.device)) {
        let _ = Stat::refresh(borrow(fd));
    }
}

/// Whether a `stat` can go first, and [`may_have_pending`] then be asked about the file that it finds.
#[inline]
pub fn are_settled() -> bool {
    guarded_stores().all(|store| store.guard != Guard::Everything && store.rights.is_settled())
}

/// Whether a store is on a network, and no host has writes pending in any.
#[inline]
pub fn is_network_quiet() -> bool {
    let is_quiet = |store: &SharedStore| store.guard != Guard::Everything && store.rights.are_all_free(Watch::Pending);
    guarded_stores().any(|store| store.is_on_network) && guarded_stores().all(is_quiet)
}

#[inline]
pub fn may_have_pending((device, inode): (u64, u64)) -> bool {
    guarded_stores().any(|store| store.device == device && store.rights.is_watched(inode, Watch::Pending))
}

/// Whatever is wrong with the name is the kernel's to report.
#[inline]
pub fn before<'a>(
    name: impl FnOnce() -> core::result::Result<Name<'a>, Errno>,
    purpose: Purpose,
) -> core::result::Result<(), Errno> {
    let may_matter = |store: &SharedStore| {
        store.guard == Guard::Everything && purpose != Purpose::Read
            || store.guard == Guard::Writes && purpose == Purpose::Change
            || purpose == Purpose::Shun
            || !store.rights.are_all_free(purpose.heeds())
    };
    match guarded_stores().any(may_matter).then(name) {
        Some(Ok(name)) => before_call_on(name, find(name), purpose),
        _ => Ok(()),
    }
}

#[inline(never)]
fn find(name: Name<'_>) -> Option<(u64, u64)> {
    let by_path = || match name.cached_stat() {
        Err(Errno::NOENT) if forget_missing(name) => name.cached_stat(),
        found => found,
    };
    name.descriptor().map_or_else(|| regular(&by_path().ok()?), file_of)
}

/// The same where the `file` that the name leads to is known.
#[inline(never)]
pub fn before_call_on(name: Name<'_>, file: Option<(u64, u64)>, purpose: Purpose) -> core::result::Result<(), Errno> {
    for store in guarded_stores() {
        let Some((_, inode)) = file.filter(|&(device, _)| device == store.device) else {
            // Else each call on any file would come this far.
            if store.rights.standing() == Standing::In && !store.rights.is_leased() {
                section::enter(|_| Ok(store.rights.is_absent().ok()))?;
            }
            continue;
        };
        let want = match purpose {
            Purpose::Change if store.guard == Guard::Everything => Want::only(Need::Whole),
            Purpose::Change if store.guard == Guard::Writes => Want::only(Need::Plain),
            Purpose::Change => Want { if_plain: Some(Need::Look), ..Want::LOOK },
            Purpose::Shun => Want::only(Need::Shun),
            Purpose::Read | Purpose::Look => Want::LOOK,
        };
        let is_free = || store.rights.is_free(inode, purpose.heeds());
        let is_had = || want.need == Need::Look && is_free() || store.rights.holds(inode, want);
        if !is_had() {
            on_names(&[name], |_| {
                store.rights.settle()?;
                (!is_had()).then(|| obtain(store, name, inode, want, purpose == Purpose::Read)).transpose().map(drop)
            })?;
        }
        // An earlier job on another host may have changed it.
        if store.guard == Guard::Everything && name.descriptor().is_none() && is_free() {
            let _ = name.stat_with(AtFlags::STATX_FORCE_SYNC);
        }
    }
    Ok(())
}

/// For sections only. `None` for a file outside the store, which needs no right to be written.
fn obtain(
    store: &'static SharedStore,
    name: Name<'_>,
    inode: u64,
    want: Want,
    reads: bool,
) -> Result<Option<Permit<'static>>> {
    let held = (!name.path.is_empty()).then(|| hold(name));
    let file = held.as_ref().map_or(Ok(name.dir), |held| held.as_ref().map(AsFd::as_fd).map_err(|&errno| errno));
    let (path, file) = (file.and_then(path_of), file.ok().filter(|_| store.is_on_network));
    let path = path.or_else(|errno| if errno == Errno::MFILE { Err(errno) } else { Ok(Default::default()) })?;
    let path = below(&job().config.stores[store.index].path, &path);
    // It may have a name inside too, and so pending writes.
    let must_look = match want.need {
        Need::Look | Need::Shun => true,
        Need::Plain => store.rights.is_watched(inode, Watch::Pending),
        Need::Part { .. } | Need::Whole => want.if_plain == Some(Need::Look),
    };
    if path.is_none() && !must_look {
        return Ok(None);
    }
    let is_empty = name.path.is_empty() && name.cached_stat().is_ok_and(|stat| stat.size == 0);
    let subject = Subject { logged: None, path: path.unwrap_or_default().into(), is_empty };
    let foreseen = match (want.need, name.descriptor().and_then(usage::if_used)) {
        (Need::Part { offset, len }, Some(usage)) => usage.strides.foresee(offset, len),
        _ => None,
    };
    let permit = match reads {
        true => store.rights.acquire_to_read(inode, &subject, file),
        false => store.rights.acquire(inode, want, subject, file, foreseen),
    }?;
    if let Some(host) = permit.doubt().filter(|_| want == Want::LOOK) {
        let file = hold(name)?;
        minder::warn_about(
            file,
            format_args!("host {host} has writes to it, and is silent, so its size may be out of date"),
        );
    }
    permit.remember();
    Ok(Some(permit))
}

/// After ENOENT: makes NFS forget which names it lacks on the way to `name`. Returns whether that may help.
#[inline]
pub fn forget_missing(name: Name<'_>) -> bool {
    let is_on_nfs =
        |stat: Stat| guarded_stores().any(|store| store.guard == Guard::Everything && store.device == stat.device);
    let refresh = || {
        let mut parents = core::iter::successors(Some(split(name.path.to_bytes()).0), |path| {
            (!matches!(*path, b"." | b"/")).then(|| split(path).0)
        });
        let (parent, stat) =
            parents.find_map(|path| Some((path, Stat::at(name.dir, path, AtFlags::STATX_DONT_SYNC).ok()?)))?;
        is_on_nfs(stat).then(|| Stat::at(name.dir, parent, AtFlags::STATX_FORCE_SYNC).ok())?
    };
    guarded_stores().any(|store| store.guard == Guard::Everything)
        && section::enter(|_| Ok(refresh())).is_ok_and(|it| it.is_some())
}

/// A descriptor that is being written, on the file system of a shared store.
#[derive(Clone, Copy)]
pub struct Written {
    pub store: &'static SharedStore,
    fd: i32,
    inode: u64,
    role: Role,
}

impl Written {
    #[inline]
    pub fn by(call: &Call) -> Option<Self> {
        let fd = call.int(0);
        let (device, inode) = guarded_stores().next().and_then(|_| file_of(fd))?;
        let mut stores = guarded_stores().filter(|store| store.device == device);
        let examine = || {
            let is_inside = Name::of(borrow(fd)).cached_stat().is_ok_and(|stat| !locate::is_file_outside(fd, &stat));
            Role {
                is_inside,
                appends: rustix::fs::fcntl_getfl(borrow(fd)).is_ok_and(|flags| flags.contains(OFlags::APPEND)),
            }
        };
        // A store inside another is given last.
        let store = stores.next().map(|first| stores.last().unwrap_or(first))?;
        let mut role = usage::of(fd).map_or_else(examine, |usage| usage.role(examine));
        role.appends |= call.is(Sysno::pwritev2) && call.int(5) & libc::RWF_APPEND != 0;
        Some(Self { store, fd, inode, role })
    }

    pub fn appends(&self) -> bool {
        self.role.appends
    }

    /// Whether the file system gets the write right only while other hosts keep away.
    fn is_guarded(&self) -> bool {
        self.role.is_inside
            && (matches!(self.store.guard, Guard::Writes | Guard::Everything)
                || self.store.guard == Guard::Appends && self.role.appends)
    }

    /// Without a `len`, the write is one whose bytes the hook has not looked at.
    fn want(&self, offset: Option<u64>, len: Option<usize>, to_buffer: bool) -> Want {
        let offset = || offset.or_else(|| rustix::fs::tell(borrow(self.fd)).ok());
        let unit = if self.store.guard == Guard::Everything { PAGE } else { 1 };
        let part =
            len.filter(|_| !self.role.appends).and_then(|len| Some((offset()?, len as u64))).map(|(offset, len)| {
                Need::Part { offset: offset / unit * unit, len: (offset % unit + len).next_multiple_of(unit) }
            });
        let if_plain = match self.store.guard {
            _ if !self.is_guarded() => Some(Need::Look),
            Guard::Writes if !self.role.appends => Some(Need::Plain),
            _ => None,
        };
        Want { need: part.unwrap_or(Need::Whole), if_plain, to_buffer }
    }

    /// Whether the kernel can have any write at once.
    #[inline]
    pub fn is_free(&self) -> bool {
        let (rights, anything) = (&self.store.rights, Want { if_plain: Some(Need::Look), ..Want::only(Need::Whole) });
        rights.standing() == Standing::Stranded
            || !self.is_guarded() && (rights.is_free(self.inode, Watch::Writes) || rights.holds(self.inode, anything))
    }

    /// Makes the call once the host has the right. The kernel must have the descriptor's position.
    pub fn write(&self, call: &Call, offset: Option<u64>, len: Option<usize>) -> core::result::Result<usize, Errno> {
        let (rights, name, want) = (&self.store.rights, Name::of(borrow(self.fd)), self.want(offset, len, false));
        if !self.is_guarded() && rights.holds(self.inode, want) {
            return call.wait();
        }
        on_names(&[name], |_| {
            for _ in 0..ATTEMPTS {
                rights.settle()?;
                if self.is_free() {
                    break;
                }
                let permit = (!rights.holds(self.inode, want))
                    .then(|| obtain(self.store, name, self.inode, want, false))
                    .transpose()?;
                let _under_way = self.is_guarded().then(|| rights.hold_calls(self.inode, false).ok());
                if permit
                    .as_ref()
                    .map_or_else(|| rights.holds(self.inode, want), |it| it.as_ref().is_none_or(|it| it.allows(want)))
                {
                    return Ok(call.perform());
                }
            }
            Ok(call.perform())
        })?
    }

    /// For sections only. `None` if the write may not be buffered; otherwise what keeps the right, if it is new.
    pub fn right_to_buffer(&self, offset: Option<u64>, len: usize) -> Result<Option<Option<Permit<'static>>>> {
        let (rights, want) = (&self.store.rights, self.want(offset, Some(len), true));
        rights.settle()?;
        if !self.role.is_inside || rights.holds(self.inode, want) {
            return Ok(Some(None));
        }
        let permit = obtain(self.store, Name::of(borrow(self.fd)), self.inode, want, false)?;
        Ok(permit.filter(|permit| permit.allows(want)).map(Some))
    }
}
