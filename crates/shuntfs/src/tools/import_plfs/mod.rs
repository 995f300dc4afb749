//! `shunt import-plfs`. Each file gets its name only once it is whole and durable.

mod container;
mod index;
mod tree;

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};
use shunt_log::{At, Error, Progress, Store, Stores, admin};
use shunt_logfs::stores;

use super::job::{Job, count};
use container::Container;
use tree::{Entry, Kind};

pub fn run(job: &Job, backends: &[PathBuf], destination: &Path) -> Result<()> {
    let backends = tree::Backends::new(backends)?;
    let target = resolve(destination)?;
    backends.refuse_overlap(&target)?;
    let entries = backends.entries(job)?;
    fs::create_dir_all(&target).with_context(|| format!("cannot make {}", destination.display()))?;
    let store = stores::open_for_work(stores::roots_of(&target).next().unwrap_or(&target))?;
    let all = stores::all(None);

    job.begin("importing", entries.iter().map(|entry| entry.weight).sum());
    let (mut files, mut present, mut bytes, mut made) = (0, 0, 0, Vec::new());
    for entry in &entries {
        let path = target.join(&entry.path);
        let imported = job.attempt(&destination.join(&entry.path), || {
            job.track(entry.weight, |progress| import((&all, &store), entry, &path, progress))
        });
        match (imported, &entry.kind) {
            (Some(Some(_)), Kind::Directory) => made.push((path, entry)),
            (None, _) | (_, Kind::Directory) => {}
            (Some(Some(size)), _) => (files, bytes) = (files + 1, bytes + size),
            (Some(None), _) => present += 1,
        }
    }
    // Last, because a directory's mode may forbid writing, and writing changes its time.
    for (path, entry) in made.iter().rev() {
        if let Err(error) = File::open(path).and_then(|dir| copy_attributes(&entry.attributes, &dir)) {
            job.fail(format_args!("{}: {error}", path.display()));
        }
    }
    let skipped = if present > 0 { format!("; {present} had been imported before") } else { String::new() };
    job.say(format_args!("imported {} ({}){skipped}", count(files, "file"), HumanBytes(bytes)));
    Ok(())
}

/// The real path that `path` will have once it exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).context("the root directory is missing")?;
    Ok(existing.canonicalize()?.join(path.strip_prefix(existing)?).components().collect())
}

/// Returns the size, or `None` if an earlier import has done this one.
fn import((all, store): (&Stores, &Store), entry: &Entry, path: &Path, progress: Progress<'_>) -> Result<Option<u64>> {
    let existing = path.symlink_metadata().ok();
    let is_taken = || anyhow::anyhow!("it exists already, and is left as it is");
    match (&entry.kind, existing) {
        (Kind::Directory, Some(existing)) => existing.is_dir().then_some(None).ok_or_else(is_taken),
        (Kind::Directory, None) => Ok(fs::create_dir(path).map(|()| Some(0))?),
        (Kind::Link(to), Some(_)) => {
            (fs::read_link(path).ok().as_ref() == Some(to)).then_some(None).ok_or_else(is_taken)
        }
        (Kind::Link(to), None) => Ok(std::os::unix::fs::symlink(to, path).map(|()| Some(0))?),
        (Kind::Plain(_), Some(existing)) => {
            is_same(&existing, &entry.attributes, existing.size(), entry.attributes.size()).ok_or_else(is_taken)
        }
        (Kind::Container(container), Some(existing)) => {
            let logged = if existing.is_file() { all.attributes(admin::open_base(path)?.as_fd())? } else { None };
            let size = logged.map_or(existing.size(), |attributes| attributes.size);
            is_same(&existing, &container.newest, size, container.index()?.size).ok_or_else(is_taken)
        }
        (Kind::Plain(source), None) => Draft::new(all, store, path)?.publish(|draft| {
            let (mut from, mut to) = (File::open(source)?, draft.create_plain()?);
            while let copied @ 1.. = io::copy(&mut io::Read::take(&mut from, 8 << 20), &mut to)? {
                progress(copied)?;
            }
            copy_attributes(&entry.attributes, &to)?;
            Ok((to, entry.attributes.size()))
        }),
        (Kind::Container(container), None) => {
            Draft::new(all, store, path)?.publish(|draft| write_logged(draft, container, &entry.attributes, progress))
        }
    }
}

/// Like rsync, this takes an equal size and time for the same file.
fn is_same(existing: &Metadata, source: &Metadata, size: u64, source_size: u64) -> Option<Option<u64>> {
    (existing.is_file() && size == source_size && existing.mtime() == source.mtime()).then_some(None)
}

fn write_logged(
    draft: &Draft<'_>,
    container: &Container,
    attributes: &Metadata,
    progress: Progress<'_>,
) -> Result<(File, u64)> {
    let index = container.index()?;
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let file = match draft.store.create(&draft.dir, &draft.name, flags, Mode::RUSR | Mode::WUSR) {
        Err(Error::Os(rustix::io::Errno::EXIST)) => bail!("another import is making it"),
        created => created.map(|(base, handle)| admin::File { base, handle })?,
    };
    let (base, handle) = (file.base.as_fd(), &file.handle);
    index.copy_out(|offset, bytes| {
        ensure!(
            handle.write(base, At::Offset(offset), &[bytes])? == bytes.len(),
            "it is too large for this file system"
        );
        Ok(progress(bytes.len() as u64)?)
    })?;
    handle.allocate(base, FallocateFlags::empty(), 0..index.size)?;
    handle.sync(base)?;
    // Logs are their owner's, so a file that is to be another user's must be plain.
    if rustix::process::geteuid().is_root() && attributes.uid() != 0 {
        file.flatten(&mut |_| progress(0))?;
    }
    let descriptor = File::from(file.base);
    copy_attributes(attributes, &descriptor)?;
    descriptor.set_modified(container.newest.modified()?)?;
    Ok((descriptor, index.size))
}

fn copy_attributes(source: &Metadata, file: &File) -> io::Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    // As with `cp -p`, an owner or group that this user cannot give is left out, with its set-id bit.
    let is_given = std::os::unix::fs::fchown(file, is_root.then(|| source.uid()), Some(source.gid())).is_ok();
    let keeps_ids = is_given && file.metadata()?.uid() == source.uid();
    file.set_permissions(fs::Permissions::from_mode(source.mode() & if keeps_ids { 0o7777 } else { 0o1777 }))?;
    file.set_modified(source.modified()?)
}

/// A file in the making. Its name follows from the final one, so the next import finds what a kill left.
struct Draft<'a> {
    all: &'a Stores,
    store: &'a Store,
    dir: File,
    name: CString,
    final_name: &'a OsStr,
}

impl<'a> Draft<'a> {
    fn new(all: &'a Stores, store: &'a Store, path: &'a Path) -> Result<Self> {
        let (parent, final_name) = path.parent().zip(path.file_name()).context("it has no name")?;
        let name = CString::new(format!(".shunt-import-{:08x}", shunt_log::crc32c(final_name.as_bytes())))?;
        let draft = Self { all, store, dir: File::open(parent)?, name, final_name };
        ensure!(store.is_beside(&shunt_log::Stat::of(&draft.dir)?), "it is not on the store's file system");
        draft.remove();
        Ok(draft)
    }

    fn create_plain(&self) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.dir, &self.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn publish(self, write: impl FnOnce(&Self) -> Result<(File, u64)>) -> Result<Option<u64>> {
        let published = write(&self).and_then(|(file, size)| {
            file.sync_all()?;
            let (dir, name) = (&self.dir, self.final_name);
            match rustix::fs::renameat_with(dir, &self.name, dir, name, rustix::fs::RenameFlags::NOREPLACE) {
                // Network file systems lack the flag; the name was free a moment ago.
                Err(rustix::io::Errno::INVAL) => rustix::fs::renameat(dir, &self.name, dir, name)?,
                other => other?,
            }
            Ok(Some(size))
        });
        published.inspect_err(|_| self.remove())
    }

    fn remove(&self) {
        let unlink = || rustix::fs::unlinkat(&self.dir, &self.name, AtFlags::empty());
        // A draft that stays makes the next creation fail, which is reported.
        let _ = self.all.remove(self.dir.as_fd(), &self.name, unlink);
    }
}
