//! Opening stores, for every command that works on one.
//!
//! [`shunt_log::Error`] is a standard error, so `?` and `context` take it as it is.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use shunt_log::admin::{self, Move, UserArea, open_base};
use shunt_log::{Environment, FileId, HIDDEN_NAME, Identity, Options, Placeholder, Stat, Store, Stores};
use walkdir::DirEntryExt;

struct Terminal;

impl Environment for Terminal {
    fn side_by_side(&self, first: &mut dyn FnMut(), second: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| {
            let helper = std::thread::Builder::new().spawn_scoped(scope, second);
            first();
            if helper.is_err() {
                second();
            }
        });
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        warn(message);
    }
}

/// Tells the user, if anyone is listening: a daemon's standard error may be a closed pipe.
pub fn warn(message: impl fmt::Display) {
    // One write, so that the job's own messages do not come between.
    let _ = std::io::stderr().write_all(format!("shunt: {message}\n").as_bytes());
}

/// The options that the environment variables ask for.
fn options() -> Options {
    let host = std::env::var_os("SHUNT_HOST").filter(|name| !name.is_empty());
    // A mount's kernel caches the times, and has no use for them sooner.
    let tuning = shunt_log::Tuning { prompt_writes: 0, ..Default::default() };
    Options { host: host.map(|name| name.to_string_lossy().into_owned()), tuning, ..Options::default() }
}

pub fn path_of(store: &Store) -> &Path {
    Path::new(OsStr::from_bytes(store.path()))
}

/// Finds the store of any placeholder. One that has left its store is looked for in `former`.
pub fn all(former: Option<&Path>) -> Stores {
    Stores::new(former.iter().map(|root| root.as_os_str().as_bytes().into()).collect(), open)
}

/// Opens the store at `path` to log files in, and makes it if need be.
/// A store that exists and cannot be written opens for reading.
pub fn open_for_work(path: &Path) -> Result<Arc<Store>> {
    open_locked(path, FlockOperation::NonBlockingLockShared, true)
}

/// The same for a job that logs no new file, which takes fewer steps. Its keeper sees to other users' logs.
pub fn open_for_plain_files(path: &Path) -> Result<Arc<Store>> {
    open_locked(path, FlockOperation::NonBlockingLockShared, false)
}

/// The same for a mount that caches without limit: nobody else on this host can work in the store.
pub fn open_exclusively(path: &Path) -> Result<Arc<Store>> {
    open_locked(path, FlockOperation::NonBlockingLockExclusive, true)
}

fn open_locked(path: &Path, lock: FlockOperation, is_for_logs: bool) -> Result<Arc<Store>> {
    let open = || {
        match path.metadata() {
            Ok(found) if !found.is_dir() => bail!("it is not a directory"),
            Ok(_) => {}
            Err(_) => std::fs::create_dir_all(path)?,
        }
        let root = path.canonicalize()?;
        if root.iter().any(|name| name == HIDDEN_NAME) {
            bail!("it is inside a {HIDDEN_NAME} directory");
        }
        let (store, uid) = (open_unmoved(root.as_os_str().as_bytes())?, rustix::process::geteuid().as_raw());
        if is_for_logs {
            move_users_in(&store, &other_users(&store));
        }
        match if is_for_logs { store.prepare(uid) } else { store.make_area(uid) } {
            Err(error) if is_read_only(&error) && roots_of(&root).next() == Some(&root) => {}
            prepared => prepared.context("it cannot be written").and_then(|()| move_in(&store, uid))?,
        }
        UserArea::open(&store, uid).iter().filter(|_| is_for_logs).for_each(UserArea::make_reserve);
        lock_until_exit(&root, lock).map(|()| store)
    };
    open().with_context(|| format!("cannot use {} as a store", path.display()))
}

fn lock_until_exit(root: &Path, lock: FlockOperation) -> Result<()> {
    // Where there is no lock to be had, `cache=exclusive` remains the user's word.
    let Ok(hidden) = File::open(root.join(HIDDEN_NAME)) else { return Ok(()) };
    // A daemon that was killed lets go of its mount before it does of its locks.
    let mut outcome = rustix::fs::flock(&hidden, lock);
    for _ in 0..50 {
        let Err(Errno::AGAIN) = outcome else { break };
        std::thread::sleep(std::time::Duration::from_millis(10));
        outcome = rustix::fs::flock(&hidden, lock);
    }
    match outcome {
        Err(Errno::AGAIN) if lock == FlockOperation::NonBlockingLockShared => {
            bail!("it is mounted with cache=exclusive; use that mount, or mount it without the option")
        }
        Err(Errno::AGAIN) => bail!("cache=exclusive needs it alone, but `shunt run` or another mount is using it"),
        _ => std::mem::forget(hidden),
    }
    Ok(())
}

/// The stores that hold `path`, which is absolute and free of links, from the nearest outward.
pub fn roots_of(path: &Path) -> impl Iterator<Item = &Path> {
    Store::roots_of(path.as_os_str().as_bytes()).map(|root| Path::new(OsStr::from_bytes(root)))
}

/// The placeholder that `uid`'s logs of `id` belong to.
pub fn owner_of(store: &Store, uid: u32, id: FileId) -> shunt_log::Result<Identity> {
    UserArea::open(store, uid)?.owner_of(id)
}

/// Opens the store at `root`, and creates nothing. A copy is first told its new inodes.
pub fn open(root: &[u8]) -> shunt_log::Result<Arc<Store>> {
    // A store that others may only pass through cannot be listed, and holds nothing of theirs.
    open_unmoved(root).inspect(|store| move_users_in(store, &UserArea::users(store).unwrap_or_default()))
}

fn open_unmoved(root: &[u8]) -> shunt_log::Result<Arc<Store>> {
    shunt_log::set_environment(&Terminal);
    let store = Store::open(root, Options { is_exported: is_exported(root), ..options() })?;
    Move::claim_area(&store).or_else(|error| if is_read_only(&error) { Ok(()) } else { Err(error) })?;
    Ok(store)
}

/// Those whose areas this process can reach: none, unless it is root's. On a network a listing is a request to a server.
pub(crate) fn other_users(store: &Store) -> Vec<u32> {
    let users = rustix::process::geteuid().is_root().then(|| UserArea::users(store).ok()).flatten();
    users.into_iter().flatten().filter(|&uid| uid != 0).collect()
}

pub(crate) fn move_users_in(store: &Store, users: &[u32]) {
    for &uid in users {
        if let Some(error) = UserArea::open(store, uid).ok().and_then(|_| move_in(store, uid).err()) {
            warn(format_args!("{}: cannot tell whether the store was moved: {error:#}", path_of(store).display()));
        }
    }
}

fn is_read_only(error: &shunt_log::Error) -> bool {
    matches!(error, shunt_log::Error::Os(Errno::ROFS | Errno::ACCESS | Errno::PERM))
}

/// Logs name their placeholder's inode. In a store that was copied, this tells them the new ones.
fn move_in(store: &Store, uid: u32) -> Result<()> {
    let area = UserArea::open(store, uid)?;
    let Some(moving) = Move::begin(&area)? else { return Ok(()) };
    let ids = area.inventory()?;
    // A new store has no logs, and may be a very large directory.
    if ids.is_empty() {
        return Ok(moving.finish()?);
    }
    let mut names = BTreeMap::<FileId, Vec<(PathBuf, Placeholder)>>::new();
    for path in candidates(path_of(store), |_| ()).flatten() {
        if let Ok(Some(placeholder)) = open_placeholder(&path).map(|found| found.map(|(_, placeholder)| placeholder))
            && placeholder.stat.uid == uid
            && ids.contains_key(&placeholder.id)
            && !belongs_to_inner_store(store, &path, &placeholder)
        {
            names.entry(placeholder.id).or_default().push((path, placeholder));
        }
    }
    for names in names.values() {
        if let Err(error) = rebind(store, &area, names) {
            warn(format_args!("{}: {error:#}", names[0].0.display()));
        }
    }
    Ok(moving.finish()?)
}

/// A copy of a store may lie inside it, with the same ids.
fn belongs_to_inner_store(store: &Store, path: &Path, placeholder: &Placeholder) -> bool {
    roots_of(path).take_while(|&root| root != path_of(store)).any(|root| {
        let inner = Store::open(root.as_os_str().as_bytes(), options());
        inner.and_then(|inner| owner_of(&inner, placeholder.stat.uid, placeholder.id)).is_ok()
    })
}

/// Gives the logs to one of the placeholders that name them, and bytes of their own to the others:
/// those are hard links that the copy has split.
fn rebind(store: &Store, area: &UserArea, names: &[(PathBuf, Placeholder)]) -> Result<()> {
    let first = &names[0].1;
    let owner = area.owner_of(first.id)?;
    if names.iter().any(|(_, name)| name.stat.identity.matches(owner)) {
        return Ok(());
    }
    area.rebind(first)?;
    for (path, _) in names.iter().filter(|(_, name)| !name.stat.is_same_file(&first.stat)) {
        if let Some((file, placeholder)) = open_placeholder(path)? {
            admin::File::attach(store, &placeholder, file.into())?.flatten(&mut |_| Ok(()))?;
        }
    }
    Ok(())
}

/// All under `top` but the logs, and what vanishes meanwhile. No link is followed, and no mount entered.
pub fn walk(top: &Path) -> impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> + use<> {
    let walk = walkdir::WalkDir::new(top).same_file_system(true).sort_by_file_name().into_iter();
    walk.filter_entry(|entry| entry.file_name() != HIDDEN_NAME || !entry.file_type().is_dir()).filter(is_still_there)
}

fn is_still_there<T>(found: &walkdir::Result<T>) -> bool {
    found.as_ref().err().and_then(walkdir::Error::io_error).is_none_or(|error| error.kind() != ErrorKind::NotFound)
}

/// The files under `top` that have a placeholder's size. `on_store` hears of each store below `top`.
pub fn candidates(top: &Path, mut on_store: impl FnMut(&Path)) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    // Inside a job, libc's `stat` would give the logged size. A file that cannot be examined fails when it is opened.
    let is_candidate = |entry: &walkdir::DirEntry| {
        entry.file_type().is_file()
            && Stat::at(CWD, entry.path(), AtFlags::SYMLINK_NOFOLLOW)
                .map_or_else(|errno| errno != Errno::NOENT, |stat| shunt_log::may_be_placeholder(stat.mode, stat.size))
    };
    let note_store = move |entry: &walkdir::Result<walkdir::DirEntry>| {
        let below = entry.as_ref().ok().filter(|entry| entry.depth() > 0 && entry.file_type().is_dir());
        let is_store = |path: &&Path| {
            Stat::at(CWD, path.join(HIDDEN_NAME), AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| stat.kind().is_dir())
        };
        below.map(walkdir::DirEntry::path).filter(is_store).into_iter().for_each(&mut on_store);
    };
    walk(top)
        .inspect(note_store)
        .filter(move |entry| entry.as_ref().map_or(true, is_candidate))
        .map(|entry| Ok(entry?.into_path()))
}

/// The placeholder at `path`, with the descriptor that keeps its logs. `None` is a plain file.
pub fn open_placeholder(path: &Path) -> shunt_log::Result<Option<(File, Placeholder)>> {
    let file = File::from(open_base(path)?);
    Ok(Placeholder::read(&file, &Stat::of(&file)?)?.map(|placeholder| (file, placeholder)))
}

/// Searches a store for a file that has been renamed.
pub(crate) fn search(store: &Store, file: Identity) -> Option<OwnedFd> {
    let mut entries = walk(path_of(store)).flatten().filter(|entry| entry.ino() == file.inode);
    let is_it = |fd: &File| Stat::of(fd).is_ok_and(|stat| stat.identity.matches(file));
    entries.find_map(|entry| open_regular(entry.path(), file.inode, OFlags::PATH).filter(is_it)).map(Into::into)
}

/// Opens what lies at `path` from the store's root, if that is still the file with this inode.
pub(crate) fn open_file(store: &Store, path: &[u8], inode: u64, access: OFlags) -> Option<File> {
    let path = Path::new(OsStr::from_bytes(path));
    let is_inside = path.components().all(|step| matches!(step, Component::Normal(_)));
    is_inside.then(|| open_regular(&path_of(store).join(path), inode, access)).flatten()
}

fn open_regular(path: &Path, inode: u64, access: OFlags) -> Option<File> {
    let file =
        rustix::fs::open(path, access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let stat = Stat::cached(&file).ok()?;
    (stat.is_regular() && stat.identity.inode == inode).then(|| file.into())
}

/// Whether this machine serves `root` over NFS. The table is the one that `exportfs` keeps for the kernel.
fn is_exported(root: &[u8]) -> bool {
    let table = std::fs::read("/var/lib/nfs/etab").unwrap_or_default();
    let mut exports = table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b'\t').next());
    // It has a space, and any other odd byte, as three octal digits.
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\\\"#".contains(&byte) || byte >= 0x80;
    let escaped: Vec<_> = root
        .iter()
        .flat_map(|&byte| if is_plain(byte) { vec![byte] } else { format!("\\{byte:03o}").into() })
        .collect();
    exports.any(|export| export.starts_with(b"/") && shunt_log::below(export, &escaped).is_some())
}
