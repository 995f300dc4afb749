//! Supervising programs that bypass libc: each file that they name is flattened before they see it.

mod listener;

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use shunt_log::{Stat, Store, Stores, by_name, may_be_placeholder, path_of, proc_path, split};
use shunt_logfs::stores::{self, warn};
use shunt_preload::protocol::printable;
use shunt_preload::protocol::supervised::{CALLS, Effect, Follows, PathArgument};

use self::listener::{Listener, Notice};

/// How long a call that was let through is given to take a name away.
const UNLINK_PATIENCE: Duration = Duration::from_millis(500);

pub fn start(listener: OwnedFd, own: Option<Arc<Store>>) {
    let supervise = move || {
        let (listener, stores) = (Listener::new(listener), stores::all(None));
        // A flattening needs them to stop the readers on other hosts.
        own.inspect(|own| stores.at(own.path()).iter().for_each(|store| store.use_rights_of(own)));
        while let Some(notice) = listener.next() {
            if let Err(error) = prepare(&notice, &stores) {
                let errno = error.downcast_ref().map(shunt_log::Error::errno).or_else(|| error.downcast_ref().copied());
                if errno != Some(Errno::XDEV) {
                    warn(format_args!("{error:#}"));
                }
                notice.answer(Err(errno.unwrap_or(Errno::IO)));
            }
            notice.answer(Ok(()));
        }
    };
    if let Err(error) = std::thread::Builder::new().spawn(supervise) {
        warn(format_args!("cannot supervise a program: {error}"));
    }
}

/// A path as the supervised process sees it.
struct Named {
    base: OwnedFd,
    path: CString,
    follows: bool,
}

impl Named {
    /// `None` is no path, or one that the kernel will refuse.
    fn read(notice: &Notice<'_>, argument: PathArgument) -> Option<Self> {
        let path = notice.string(argument.path)?;
        let relative = path.as_bytes().iter().position(|&byte| byte != b'/')?;
        let base = if relative > 0 { hold(notice, "root") } else { Self::base(notice, argument.directory) }?;
        let has = |index, flag: i32| notice.argument(index) as i32 & flag != 0;
        let follows = match argument.follows {
            Follows::Always => true,
            Follows::Never => false,
            Follows::UnlessFlagged(index) => !has(index, libc::AT_SYMLINK_NOFOLLOW),
            Follows::IfFlagged(index) => has(index, libc::AT_SYMLINK_FOLLOW),
        };
        Some(Self { base, path: path.as_c_str()[relative..].into(), follows })
    }

    /// What `openat2` reaches if it takes its directory for the root.
    fn in_root(notice: &Notice<'_>) -> Option<Self> {
        let (root, flags) = (Self::base(notice, Some(0))?, OFlags::PATH | OFlags::CLOEXEC);
        let file = rustix::fs::openat2(root, notice.string(1)?, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        Some(Self { path: CString::new(proc_path(&file)).ok()?, base: file, follows: true })
    }

    /// The directory whose descriptor is in the argument given, or the working directory.
    fn base(notice: &Notice<'_>, directory: Option<usize>) -> Option<OwnedFd> {
        match directory.map(|index| notice.argument(index) as i32) {
            None | Some(libc::AT_FDCWD) => hold(notice, "cwd"),
            Some(fd) => hold(notice, &format!("fd/{fd}")),
        }
    }

    fn stat(&self) -> Option<Stat> {
        Stat::at(&self.base, &self.path, if self.follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW }).ok()
    }

    fn hold(&self) -> Result<OwnedFd, Errno> {
        let last = if self.follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        rustix::fs::openat(&self.base, &self.path, OFlags::PATH | OFlags::CLOEXEC | last, Mode::empty())
    }

    /// Runs `work` on the file, unless the name leads nowhere.
    fn with_base(&self, work: impl FnMut(BorrowedFd<'_>) -> shunt_log::Result<()>) -> Result<()> {
        let name = || printable(&self.hold().and_then(path_of).unwrap_or_default());
        let outcome = by_name(|| self.hold(), work).map(drop);
        outcome.or_else(|error| if self.stat().is_none() { Ok(()) } else { Err(error).with_context(name) })
    }
}

/// One of the links in the calling thread's directory in /proc.
fn hold(notice: &Notice<'_>, link: &str) -> Option<OwnedFd> {
    rustix::fs::open(format!("/proc/{}/{link}", notice.thread()), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn prepare(notice: &Notice<'_>, stores: &Stores) -> Result<()> {
    let named = |argument| Named::read(notice, argument);
    let Some((_, effect)) = CALLS.iter().find(|(number, _)| *number as i32 == notice.number()) else {
        return flatten_arguments(notice, stores);
    };
    if libc::c_long::from(notice.number()) == libc::SYS_openat2 {
        flatten_named(Named::in_root(notice), stores)?;
    }
    match *effect {
        Effect::Uses(file) => flatten_named(named(file), stores),
        Effect::Removes(file) => named(file).map_or(Ok(()), |file| remove(notice, &file, stores)),
        Effect::Links(from, to) => {
            named(from).zip(named(to)).map_or(Ok(()), |(from, to)| prepare_to_move(&from, &to, stores))
        }
        Effect::Renames(from, to, flags) => {
            let Some((from, to)) = named(from).zip(named(to)) else { return Ok(()) };
            prepare_to_move(&from, &to, stores)?;
            match flags.map_or(0, |index| notice.argument(index) as u32) {
                libc::RENAME_EXCHANGE => prepare_to_move(&to, &from, stores),
                0 if from.stat().zip(to.stat()).is_some_and(|(from, to)| !from.is_same_file(&to)) => {
                    remove(notice, &to, stores)
                }
                0 | libc::RENAME_NOREPLACE | libc::RENAME_WHITEOUT => Ok(()),
                _ => flatten_arguments(notice, stores),
            }
        }
    }
}

/// In a call that is newer than Shunt any argument may be a path, and the one before it its directory.
fn flatten_arguments(notice: &Notice<'_>, stores: &Stores) -> Result<()> {
    let mut guesses = (0..6usize).flat_map(|path| {
        [None, path.checked_sub(1)].map(|directory| PathArgument { directory, path, follows: Follows::Always })
    });
    guesses.try_for_each(|guess| flatten_named(Named::read(notice, guess), stores))
}

fn flatten_named(file: Option<Named>, stores: &Stores) -> Result<()> {
    let Some(file) = file.filter(|file| file.stat().is_some_and(|stat| may_be_placeholder(stat.mode, stat.size)))
    else {
        return Ok(());
    };
    file.with_base(|base| {
        stores.open(base, false)?.map_or(Ok(()), |file| file.flatten(base, "a program that bypasses libc names it"))
    })
}

fn prepare_to_move(from: &Named, to: &Named, stores: &Stores) -> Result<()> {
    let path = to.path.to_bytes();
    let (parent, flags) = (split(path.strip_suffix(b"/").unwrap_or(path)).0, OFlags::PATH | OFlags::CLOEXEC);
    let Ok(destination) = rustix::fs::openat(&to.base, parent, flags, Mode::empty()) else { return Ok(()) };
    from.with_base(|source| stores.prepare_to_move(source, destination.as_fd()))
}

/// Lets the call take the name away, and frees the logs if it has.
fn remove(notice: &Notice<'_>, file: &Named, stores: &Stores) -> Result<()> {
    let Some(before) = file.stat().filter(|stat| may_be_placeholder(stat.mode, stat.size)) else { return Ok(()) };
    let _ = stores.remove(file.base.as_fd(), &file.path, || {
        notice.answer(Ok(()));
        let deadline = Instant::now() + UNLINK_PATIENCE;
        while file.stat().is_some_and(|stat| stat.is_same_file(&before)) {
            if Instant::now() > deadline {
                return Err(Errno::TIMEDOUT);
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(())
    });
    Ok(())
}
