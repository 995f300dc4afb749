//! Bringing back the bytes of stray logs. A kill at any step loses nothing, and repeats nothing.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, OFlags};
use shunt_log::admin::{self, UserArea, open_base};
use shunt_log::{At, FileId, PLACEHOLDER_LEN, Placeholder, Stat, Store, reopen_as_owner};
use shunt_logfs::stores;

use super::altered::{self, Change, PADDING_AT};
use super::job::shown;

const CHUNK: usize = 1 << 20;

/// Gives an altered placeholder its file's bytes. Returns where it has put what an edit left, if anywhere.
pub fn restore(store: &Store, path: &Path, id: FileId, change: Change) -> Result<Option<PathBuf>> {
    let file = File::from(open_base(path)?);
    ensure!(!matches!(file.try_lock(), Err(TryLockError::WouldBlock)), "another program has it locked");
    let (before, placeholder) = (file.metadata()?, Placeholder { id, stat: Stat::of(&file)? });
    ensure!(Change::of(&file, id)? == Some(change) && !has_writer(&file), "a program is still writing to it");
    if !stores::owner_of(store, before.uid(), id)?.matches(placeholder.stat.identity) {
        UserArea::open(store, before.uid())?.rebind(&placeholder)?;
    }
    let (out, text) = (File::from(reopen_as_owner(&file, OFlags::WRONLY)?), id.placeholder_text().into_bytes());
    let (words, mut aside) = (&text[..PADDING_AT as usize], None);
    match change {
        Change::Garbled => {}
        Change::Appended { text_at, noted } => {
            move_into_logs(store, &placeholder, (&file, &out), text_at, noted)?;
            out.write_all_at(words, 0)?;
        }
        Change::Edited => {
            aside = Some(copy_aside(path, &file)?);
            // With its padding whole, it would pass for appended to.
            out.write_all_at(&[words, b"!"].concat(), 0)?;
        }
    }
    out.sync_all()?;
    if change != Change::Garbled {
        ensure!(file.metadata()?.len() <= before.len().max(PLACEHOLDER_LEN), "a program is still writing to it");
        // One call drops the note together with what it is about.
        out.set_len(PADDING_AT)?;
    }
    out.write_all_at(&text, 0)?;
    out.sync_all()?;
    if change != Change::Garbled {
        // Whatever wrote to it outside Shunt will do so again.
        admin::File::attach(store, &Placeholder { id, stat: Stat::of(&file)? }, file.into())?
            .flatten(&mut |_| Ok(()))?;
    }
    out.set_modified(before.modified()?)?;
    Ok(aside)
}

/// The note comes first, so that a second attempt writes the same bytes to the same place.
fn move_into_logs(
    store: &Store,
    placeholder: &Placeholder,
    (file, out): (&File, &File),
    text_at: u64,
    noted: Option<u64>,
) -> Result<()> {
    let opened = admin::File::attach(store, placeholder, file.try_clone()?.into())?;
    let (base, logged) = (opened.base.as_fd(), &opened.handle);
    let (end, start) = (noted.map_or_else(|| logged.size(base), Ok)?, text_at + PLACEHOLDER_LEN);
    out.write_all_at(altered::note(end).as_bytes(), text_at + PADDING_AT)?;
    out.sync_all()?;
    let mut buffer = vec![0; CHUNK];
    for at in (start..placeholder.stat.size).step_by(CHUNK) {
        let chunk = &mut buffer[..(placeholder.stat.size - at).min(CHUNK as u64) as usize];
        file.read_exact_at(chunk, at)?;
        if chunk.iter().any(|&byte| byte != 0) {
            logged.write(base, At::Offset(end + at - start), &[chunk])?;
        }
    }
    logged.allocate(base, FallocateFlags::empty(), 0..end + placeholder.stat.size - start)?;
    Ok(logged.sync(base)?)
}

fn copy_aside(path: &Path, mut file: &File) -> Result<PathBuf> {
    let mut aside = sibling(path, "edited-", file)?;
    let len = io::copy(&mut file, aside.as_file_mut())?;
    if shunt_log::may_be_placeholder(libc::S_IFREG, len) {
        // At that size it would be taken for a placeholder for good.
        aside.write_all(b"\n")?;
    }
    aside.as_file().sync_all()?;
    let aside = aside.into_temp_path().keep()?;
    sync_parent(&aside)?;
    Ok(path.with_file_name(aside.file_name().unwrap_or_default()))
}

/// A new file beside `path`, with the owner and mode of `model`.
fn sibling(path: &Path, prefix: &str, model: &File) -> Result<tempfile::NamedTempFile> {
    let (real, model) = (path.canonicalize()?, model.metadata()?);
    let new = tempfile::Builder::new().prefix(prefix).tempfile_in(real.parent().unwrap_or(&real))?;
    // A user who has left the file's group cannot give it.
    fchown(&new, Some(model.uid()), Some(model.gid())).or_else(|_| fchown(&new, Some(model.uid()), None))?;
    new.as_file().set_permissions(model.permissions())?;
    Ok(new)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.canonicalize()?.parent().unwrap_or(path))?.sync_all()
}

/// Whether the kernel knows of a descriptor that is open for writing. It then refuses a read lease.
#[allow(unsafe_code)]
fn has_writer(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take integers, and `file` keeps the descriptor open.
    let control = |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A broken lease sends a signal, and this one is ignored.
    control(F_SETSIG, libc::SIGURG);
    let is_refused = control(libc::F_SETLEASE, libc::F_RDLCK) != 0;
    let is_busy = is_refused && io::Error::last_os_error().kind() == ErrorKind::WouldBlock;
    control(libc::F_SETLEASE, libc::F_UNLCK);
    // NFS refuses every lease that it has no delegation for.
    is_busy && rustix::fs::fstatfs(file).is_ok_and(|disk| disk.f_type != rustix::fs::NFS_SUPER_MAGIC)
}

/// Where, from the store's root, the file is put whose placeholder has left.
pub fn recovered_name(id: FileId) -> String {
    format!("recovered-{id}")
}

/// Gives the logs a new placeholder. That copies nothing, and works on a disk that is nearly full.
pub fn recover(store: &Store, uid: u32, id: FileId) -> Result<()> {
    let (path, text) = (stores::path_of(store).join(recovered_name(id)), id.placeholder_text());
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.create(true).open(&path).with_context(|| format!("cannot make {}", shown(&path)))?;
    let (stat, mut found) = (Stat::of(&file)?, Vec::new());
    (&file).take(PLACEHOLDER_LEN + 1).read_to_end(&mut found)?;
    // An attempt that was killed may have left it.
    let is_own = stat.is_regular() && stat.links == 1 && [uid, rustix::process::geteuid().as_raw()].contains(&stat.uid);
    ensure!(is_own && text.as_bytes().starts_with(&found), "{} is in the way", shown(&path));
    fchown(&file, Some(uid), None)?;
    file.write_all_at(text.as_bytes(), 0)?;
    file.sync_all()?;
    sync_parent(&path)?;
    let rebound = UserArea::open(store, uid)?.rebind(&Placeholder { id, stat: Stat::of(&file)? });
    if rebound.is_err() && stores::owner_of(store, uid, id).is_err() {
        // The logs were freed meanwhile.
        fs::remove_file(&path)?;
    }
    Ok(rebound?)
}

/// Puts the file that [`recover`] made, if there is one, in the place of its old placeholder at `path`.
pub fn give_back(store: &Store, path: &Path, old: &Placeholder) -> Result<bool> {
    let recovered = stores::path_of(store).join(recovered_name(old.id));
    let is_another = |stat: Stat| stat.is_regular() && stat.uid == old.stat.uid && !stat.is_same_file(&old.stat);
    if !Stat::at(rustix::fs::CWD, &recovered, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_another)
        || stores::owner_of(store, old.stat.uid, old.id).is_ok_and(|owner| owner.matches(old.stat.identity))
    {
        return Ok(false);
    }
    if let Some((file, placeholder)) = stores::open_placeholder(&recovered)? {
        admin::File::attach(store, &placeholder, file.into())?.flatten(&mut |_| Ok(()))?;
    }
    let (real, model, mut bytes) = (path.canonicalize()?, File::from(open_base(path)?), File::open(&recovered)?);
    if old.stat.links > 1 {
        // Its other names must get the bytes too. After a kill they are still under the recovered name.
        let (mut out, modified) = (File::from(reopen_as_owner(&model, OFlags::WRONLY)?), model.metadata()?.modified()?);
        let len = io::copy(&mut bytes, &mut out)?;
        out.set_len(len).and_then(|()| out.set_modified(modified)).and_then(|()| out.sync_all())?;
        return Ok(fs::remove_file(&recovered).map(|()| true)?);
    }
    bytes.set_permissions(model.metadata()?.permissions())?;
    bytes.set_modified(model.metadata()?.modified()?)?;
    match fs::rename(&recovered, &real) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let mut copy = sibling(&real, ".recovering-", &model)?;
            io::copy(&mut bytes, copy.as_file_mut())?;
            copy.as_file().set_modified(model.metadata()?.modified()?)?;
            copy.as_file().sync_all()?;
            copy.persist(&real)?;
            sync_parent(&real)?;
            fs::remove_file(&recovered)?;
        }
        renamed => renamed?,
    }
    Ok(true)
}
