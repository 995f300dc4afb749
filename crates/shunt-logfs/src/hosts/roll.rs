//! The roll: what the store says of its keepers. docs/format.md lists the names.
//!
//! Each side makes its mark first and then looks for the other's, so at least one of them sees the other.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Advice, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType};
use shunt_log::admin::{Facts, UserArea, locks_span_hosts};
use shunt_log::buffer::Since;
use shunt_log::{Sharing, Store, proc_path};

use super::wire::{Card, Secret};

const SECRET: &str = "secret";
const RECOVERY: &str = "recovery";
const MEMBERS: &str = "members";
const TERMS: &str = "terms";
const ABSENT: &str = "absent";
const STRANDED: &str = "stranded";
const PENDING: &str = "pending";
const OVERTAKEN: &str = "overtaken";
const SEEN: &str = "seen";

const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// An empty record is being made, unless it is older than this.
const NEW: Duration = Duration::from_secs(60);
/// For a record that a dying keeper, or one that removes it, still has locked.
const ENROLLING: u32 = 6000;

pub struct Roll {
    path: PathBuf,
    /// ceph-fuse is asked about each step of each path, so there paths start from this descriptor.
    held: OnceLock<OwnedFd>,
    facts: Facts,
    locks_span_hosts: bool,
    /// This host's name, its envoy's id and its record, while the envoy is this process.
    /// Closing any other descriptor of the record would drop the lock.
    own: Mutex<Option<(String, u64, File)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Life {
    /// It has left in good order.
    Gone,
    Dead,
    /// Its envoy has this id, and may be paused or cut off.
    Alive(u64),
}

/// A member's name is its host's, and then what tells this table of rights from another host's of the same name.
pub fn host_of(member: &str) -> &str {
    member.rsplit_once('@').map_or(member, |(host, _)| host)
}

/// The job may also have removed the whole store.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_gone(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(directory)?.map(|entry| entry.map(|entry| entry.file_name()));
    Ok(names.collect::<io::Result<Vec<_>>>()?.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

fn try_lock(file: &File) -> io::Result<bool> {
    match rustix::fs::fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

impl Roll {
    pub fn new(store: &Store, area: &UserArea) -> Self {
        let (path, (held, own)) = (OsString::from_vec(area.keepers_path()).into(), Default::default());
        Self { path, held, facts: Facts::of(store), locks_span_hosts: locks_span_hosts(store), own }
    }

    fn way_to(&self, name: &str) -> PathBuf {
        if self.facts.is_ceph_fuse
            && self.held.get().is_none()
            && let Ok(held) = rustix::fs::open(&self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        {
            let _ = self.held.set(held);
        }
        self.held.get().map_or_else(|| self.path.clone(), |held| proc_path(held).into()).join(name)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Makes what is missing, and returns the secret.
    pub fn create(&self) -> io::Result<Secret> {
        let mut text = self.get("", SECRET)?;
        if text.is_none() {
            let mut is_masked = true;
            for name in ["", MEMBERS, TERMS, ABSENT, STRANDED, PENDING, OVERTAKEN] {
                let path = self.way_to(name);
                // The program's umask is for its own files.
                match DirBuilder::new().mode(0o700).create(&path) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        self.forget_missing(&path.with_file_name(""));
                    }
                    Ok(()) if !is_masked || path.metadata()?.mode() & 0o700 == 0o700 => is_masked = false,
                    made => made.and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o700)))?,
                }
            }
            let mut secret = Secret::default();
            rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
            self.put("", SECRET, &serde_json::to_string(&secret)?)?;
            text = self.get("", SECRET)?;
        }
        Ok(serde_json::from_str(&text.ok_or(io::ErrorKind::NotFound)?)?)
    }

    /// Opening a directory makes NFS forget which names it lacks. Returns whether that may have helped.
    fn forget_missing(&self, directory: &Path) -> bool {
        matches!(self.facts.sharing, Sharing::Cached | Sharing::Unknown) && File::open(directory).is_ok()
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        names_in(&self.way_to(directory))
    }

    fn get(&self, directory: &str, name: &str) -> io::Result<Option<String>> {
        let directory = self.way_to(directory);
        let read = || if_there(fs::read_link(directory.join(name)));
        let found = match read()? {
            None if self.forget_missing(&directory) => read()?,
            found => found,
        };
        Ok(found.map(|text| text.to_string_lossy().into_owned()))
    }

    /// Returns false if the name is taken.
    fn put(&self, directory: &str, name: &str, text: &str) -> io::Result<bool> {
        match symlink(text, self.way_to(directory).join(name)) {
            // NFS may repeat a request that has succeeded.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(self.get(directory, name)?.as_deref() == Some(text))
            }
            outcome => outcome.map(|()| true),
        }
    }

    fn remove(&self, directory: &str, name: &str) -> io::Result<()> {
        self.forget_missing(&self.way_to(directory));
        if_there(fs::remove_file(self.way_to(directory).join(name))).map(drop)
    }

    fn open(&self, path: PathBuf, creates: bool) -> io::Result<File> {
        File::options().read(true).write(true).create(creates).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path)
    }

    fn record_of(&self, member: &str) -> PathBuf {
        self.way_to(MEMBERS).join(member)
    }

    pub fn has_record(&self, member: &str) -> bool {
        self.record_of(member).exists()
    }

    /// From now on every arbiter waits for this host.
    ///
    /// On a network its record is synced. NFS would hide it otherwise, and CephFS can keep a reader waiting for five
    /// seconds behind a change that has not reached its journal.
    pub fn enroll(&self, member: &str, id: u64) -> io::Result<()> {
        let mut own = self.own.lock();
        for _ in 0..ENROLLING {
            let mut record = self.open(self.record_of(member), true)?;
            if try_lock(&record)? && if_there(record.metadata())?.is_some_and(|stat| stat.nlink() > 0) {
                record.write_all(&id.to_le_bytes())?;
                if self.facts.is_on_network {
                    record.sync_data()?;
                }
                *own = Some((member.into(), id, record));
                return Ok(());
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Err(io::Error::other(format!("another keeper has this host's record, {member}")))
    }

    pub fn withdraw(&self) {
        if let Some((member, _, record)) = self.own.lock().take() {
            // NFS would keep an open file under another name.
            drop(record);
            for directory in [MEMBERS, STRANDED, ABSENT] {
                let is_removed = fs::remove_file(self.way_to(directory).join(&member)).is_ok();
                if is_removed && self.facts.is_on_network {
                    let _ = File::open(self.way_to(directory)).and_then(|directory| directory.sync_all());
                }
            }
        }
    }

    pub fn members(&self) -> io::Result<Vec<String>> {
        Ok(self.list(MEMBERS)?.into_iter().filter(|name| !name.starts_with(".nfs")).collect())
    }

    pub fn life_of(&self, member: &str) -> io::Result<Life> {
        let own = self.own.lock();
        if let Some((_, id, _)) = own.as_ref().filter(|(name, ..)| name == member) {
            return Ok(Life::Alive(*id));
        }
        self.forget_missing(&self.way_to(MEMBERS));
        let Some(mut record) = if_there(File::open(self.record_of(member)))? else { return Ok(Life::Gone) };
        // A new keeper writes over a dead one's id, and ceph-fuse may go on showing that.
        let _ = rustix::fs::fadvise(&record, 0, None, Advice::DontNeed);
        // Its keeper locks it first, and writes it second.
        let mut id = [0; 8];
        let id = record.read_exact(&mut id).ok().map(|()| u64::from_le_bytes(id));
        let is_new = || {
            record
                .metadata()
                .and_then(|stat| stat.modified())
                .is_ok_and(|time| time.elapsed().unwrap_or_default() < NEW)
        };
        let lock = || rustix::process::fcntl_getlk(&record, &Flock::from(FlockType::WriteLock));
        let is_dead = self.locks_span_hosts && (id.is_some() || !is_new()) && lock()?.is_none();
        Ok(if is_dead { Life::Dead } else { Life::Alive(id.unwrap_or(0)) })
    }

    /// Takes a dead member off the roll, unless it has just come back.
    pub fn bury(&self, member: &str) -> io::Result<()> {
        let own = self.own.lock();
        if own.as_ref().is_some_and(|(name, ..)| name == member) {
            return Ok(());
        }
        match if_there(self.open(self.record_of(member), false))? {
            Some(record) if !try_lock(&record)? => Ok(()),
            _record => [STRANDED, ABSENT, MEMBERS].iter().try_for_each(|directory| self.remove(directory, member)),
        }
    }

    /// The number of the latest term, whose arbiter is the only one that counts. It fails once the store has been moved.
    pub fn last_term(&self) -> io::Result<Option<u64>> {
        Ok(names_in(&self.path.join(TERMS))?.iter().filter_map(|name| name.parse().ok()).max())
    }

    /// `None` if a later term has begun, or the text is damaged.
    pub fn arbiter_of(&self, term: u64) -> io::Result<Option<Card>> {
        Ok(self.get(TERMS, &term.to_string())?.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// Returns false if another keeper was first.
    pub fn begin_term(&self, term: u64, arbiter: &Card) -> io::Result<bool> {
        let name = term.to_string();
        if !self.put(TERMS, &name, &serde_json::to_string(arbiter)?)? {
            return Ok(false);
        }
        // A slow keeper can make a term again that has been removed.
        let terms: Vec<u64> = self.list(TERMS)?.iter().filter_map(|name| name.parse().ok()).collect();
        let last = terms.iter().max().copied();
        for old in terms.iter().filter(|&&each| Some(each) < last) {
            if_there(fs::remove_file(self.way_to(TERMS).join(old.to_string())))?;
        }
        Ok(last == Some(term))
    }

    /// The mark that says that other hosts have gone on without this member.
    pub fn absence_of(&self, member: &str) -> PathBuf {
        self.path.join(ABSENT).join(member)
    }

    pub fn absent(&self) -> io::Result<Vec<String>> {
        self.list(ABSENT)
    }

    pub fn set_absent(&self, member: &str, is_absent: bool) -> io::Result<()> {
        if is_absent { self.put(ABSENT, member, "-").map(drop) } else { self.remove(ABSENT, member) }
    }

    /// The members that cannot reach the arbiter.
    pub fn stranded(&self) -> io::Result<Vec<String>> {
        Ok(self.list(STRANDED)?.into_iter().filter(|name| !name.ends_with(SEEN)).collect())
    }

    pub fn set_stranded(&self, member: &str, is_stranded: bool) -> io::Result<()> {
        self.remove(STRANDED, &format!("{member}.{SEEN}"))?;
        if is_stranded { self.put(STRANDED, member, "-").map(drop) } else { self.remove(STRANDED, member) }
    }

    /// The arbiter's word to a stranded member that no host keeps anything pending.
    pub fn acknowledge(&self, member: &str) -> io::Result<()> {
        self.put(STRANDED, &format!("{member}.{SEEN}"), "-").map(drop)
    }

    pub fn is_acknowledged(&self, member: &str) -> io::Result<bool> {
        Ok(self.get(STRANDED, &format!("{member}.{SEEN}"))?.is_some())
    }

    /// The members that may have buffered writes, each with the inode of such a file.
    pub fn pending(&self) -> io::Result<Vec<(String, u64)>> {
        let parse = |name: &String| {
            name.rsplit_once('.').and_then(|(member, inode)| Some((member.into(), inode.parse().ok()?)))
        };
        Ok(self.list(PENDING)?.iter().filter_map(parse).collect())
    }

    pub fn mark_pending(&self, member: &str, inode: u64) -> io::Result<()> {
        self.put(PENDING, &format!("{member}.{inode}"), "-").map(drop)
    }

    /// The notes of what other hosts have done to a file while the member's writes to it could not be reached.
    fn notes(&self, member: &str, inode: u64) -> io::Result<impl Iterator<Item = PathBuf>> {
        let start = format!("{member}.{inode}.");
        let names = self.list(OVERTAKEN)?.into_iter().filter(move |name| name.starts_with(&start));
        Ok(names.map(|name| self.way_to(OVERTAKEN).join(name)))
    }

    /// Before `writer` writes these bytes of such a file, or else changes its size.
    pub fn overtake(&self, member: &str, inode: u64, writer: &str, bytes: Option<Range<u64>>) -> io::Result<()> {
        let path = self.way_to(OVERTAKEN).join(format!("{member}.{inode}.{writer}"));
        let mut note = File::options().append(true).create(true).mode(0o600).open(path)?;
        note.write_all(format!("{}\n", serde_json::to_string(&bytes)?).as_bytes()).and_then(|()| note.sync_data())
    }

    pub fn overtaken(&self, member: &str, inode: u64) -> io::Result<Since> {
        let notes = self.notes(member, inode)?.map(fs::read).collect::<io::Result<Vec<_>>>()?.concat();
        let lines = serde_json::Deserializer::from_slice(&notes).into_iter::<Option<Range<u64>>>();
        Ok(lines.map(|bytes| bytes.ok().flatten()).collect::<Option<_>>().map_or(Since::Resized, Since::Written))
    }

    /// Only a member that `was_absent` can have been overtaken.
    pub fn unmark_pending(&self, member: &str, inode: u64, was_absent: bool) -> io::Result<()> {
        if_there(fs::remove_file(self.way_to(PENDING).join(format!("{member}.{inode}"))))?;
        if was_absent {
            self.notes(member, inode)?.try_for_each(|note| if_there(fs::remove_file(note)).map(drop))
        } else {
            Ok(())
        }
    }

    /// Runs `work` while no other keeper completes a dead host's files.
    pub fn alone<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        static THREADS: Mutex<()> = Mutex::new(());
        let (_turn, file) = (THREADS.lock(), self.open(self.way_to(RECOVERY), true)?);
        for _ in 0..ENROLLING {
            if try_lock(&file)? {
                return work();
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Err(io::Error::other("another keeper has been completing them for a minute"))
    }
}
