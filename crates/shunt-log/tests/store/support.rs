use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{FallocateFlags, Mode, OFlags, SeekFrom};
use shunt_log::admin::{self, UserArea, Visits};
use shunt_log::{At, Attributes, Error, FileId, Locking, Options, Placeholder, Result, Stat, Store, Stores, Tuning};

pub const TINY: Tuning =
    Tuning { ring_bytes: 512, ring_records: 5, direct_writes: 1, garbage_slack: 2048, prompt_writes: 1 };
pub const SMALL: Tuning =
    Tuning { ring_bytes: 16 << 10, ring_records: 200, direct_writes: 0, garbage_slack: 1 << 16, prompt_writes: 0 };
pub const APPEND: At = At::End { moves: false };

/// One process's view of a store.
pub struct Process {
    pub stores: Stores,
    pub store: Arc<Store>,
    pub root: PathBuf,
    visits: Mutex<Visits>,
}

/// A file that is open to read and write, used as a door would.
pub struct Handle {
    pub file: admin::File,
}

pub fn options(tuning: Tuning, host: Option<&str>) -> Options {
    Options { tuning, host: host.map(String::from), ..Options::default() }
}

impl Process {
    pub fn new(root: &Path, options: Options) -> Self {
        Self::try_new(root, options).unwrap()
    }

    pub fn try_new(root: &Path, options: Options) -> Result<Self> {
        let path = root.as_os_str().as_bytes();
        let stores = Stores::new(vec![path.into()], move |root| Store::open(root, options.clone()));
        Ok(Self { store: stores.at(path)?, stores, root: root.into(), visits: Mutex::default() })
    }

    /// `None` if the file is plain.
    pub fn open_logged(&self, name: &str) -> Result<Option<Handle>> {
        let open = || rustix::fs::open(self.root.join(name), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        Ok(admin::File::open(&self.stores, open)?.ok().map(|file| Handle { file }))
    }

    pub fn try_open(&self, name: &str) -> Result<Handle> {
        if !self.root.join(name).exists() {
            let (dir, name) = (File::open(&self.root).unwrap(), CString::new(name).unwrap());
            match self.store.create(dir, &name, OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(0o644)) {
                Err(Error::Os(rustix::io::Errno::EXIST)) => {}
                created => return created.map(|(base, handle)| Handle { file: admin::File { base, handle } }),
            }
        }
        Ok(self.open_logged(name)?.expect("the file is logged"))
    }

    pub fn open(&self, name: &str) -> Handle {
        self.try_open(name).unwrap()
    }

    /// Takes over a copy of another process's descriptor.
    pub fn inherit(&self, from: &Handle) -> Handle {
        let base = from.file.base.try_clone().unwrap();
        let handle = self.stores.adopt(base.as_fd(), &Stat::of(&base).unwrap()).unwrap().expect("the file is logged");
        Handle { file: admin::File { base, handle } }
    }

    pub fn placeholder(&self, name: &str) -> Option<Placeholder> {
        placeholder_at(&self.root.join(name))
    }

    pub fn attributes(&self, name: &str) -> Result<Attributes> {
        Ok(self.stores.attributes(File::open(self.root.join(name)).unwrap().as_fd())?.expect("the file is logged"))
    }

    pub fn remove(&self, name: &str) {
        let (dir, name) = (File::open(&self.root).unwrap(), CString::new(name).unwrap());
        self.stores
            .remove(dir.as_fd(), &name, || rustix::fs::unlinkat(&dir, &name, rustix::fs::AtFlags::empty()))
            .unwrap();
    }

    pub fn area(&self) -> UserArea {
        UserArea::open(&self.store, me()).unwrap()
    }

    pub fn tidy(&self) -> Result<Vec<(FileId, Error)>> {
        self.visits.lock().unwrap().tidy(&UserArea::open(&self.store, me())?)
    }
}

pub fn placeholder_at(path: &Path) -> Option<Placeholder> {
    let file = File::open(path).ok()?;
    Placeholder::read(&file, &Stat::of(&file).unwrap()).unwrap()
}

impl Handle {
    pub fn base(&self) -> BorrowedFd<'_> {
        self.file.base.as_fd()
    }

    pub fn with_position(self) -> Self {
        let admin::File { base, handle } = self.file;
        Self { file: admin::File { handle: handle.with_position(base.as_fd(), OFlags::RDWR).unwrap(), base } }
    }

    /// Tries the fast path first.
    pub fn try_write(&self, at: At, data: &[u8]) -> Result<()> {
        if !self.file.handle.try_write(at, &[data]) {
            assert_eq!(self.file.handle.write(self.base(), at, &[data])?, data.len());
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, data: &[u8]) {
        self.try_write(At::Offset(offset), data).unwrap();
    }

    pub fn append(&self, data: &[u8]) {
        self.try_write(APPEND, data).unwrap();
    }

    pub fn try_read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0xee; len];
        if len == 0 || !self.file.handle.try_read(Some(offset), &mut buffer) {
            let count = self.file.handle.read(self.base(), Some(offset), &mut [&mut buffer])?;
            buffer.truncate(count);
        }
        Ok(buffer)
    }

    pub fn try_contents(&self) -> Result<Vec<u8>> {
        self.try_read(0, self.size()? as usize + 1)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.try_contents().unwrap()
    }

    pub fn size(&self) -> Result<u64> {
        self.file.handle.size(self.base())
    }

    pub fn seek(&self, to: SeekFrom) -> Result<u64> {
        self.file.handle.seek(self.base(), to)
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.handle.resize(self.base(), size)
    }

    pub fn grow(&self, size: u64) -> Result<()> {
        self.file.handle.allocate(self.base(), FallocateFlags::empty(), 0..size)
    }

    pub fn punch_hole(&self, start: u64, end: u64) -> Result<()> {
        self.file.handle.allocate(self.base(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start..end)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.handle.sync(self.base())
    }

    pub fn flush(&self) -> Result<()> {
        self.file.handle.flush(self.base())
    }

    pub fn refresh(&self) -> Result<()> {
        self.file.handle.lock(self.base(), Locking::Acquired)
    }
}

pub fn random_bytes(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

pub fn write_into(model: &mut Vec<u8>, offset: usize, data: &[u8]) {
    model.resize(model.len().max(offset + data.len()), 0);
    model[offset..][..data.len()].copy_from_slice(data);
}

/// Like `assert_eq!`, with a message that fits on a screen.
#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8], context: &str) {
    let first = actual.iter().zip(expected).position(|(left, right)| left != right);
    assert!(
        actual == expected,
        "{context}: {} bytes for {}, first differing at {first:?}",
        actual.len(),
        expected.len()
    );
}

/// Every regular file under `dir`.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(files_under(&entry.path())),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// The length of all logs and control files.
pub fn stored_bytes(root: &Path) -> u64 {
    let is_log = |path: &PathBuf| path.parent().is_some_and(|dir| dir.ends_with("files"));
    files_under(root).iter().filter(|path| is_log(path)).map(|path| path.metadata().unwrap().len()).sum()
}

/// In memory, because these tests sync thousands of times.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn me() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The seeds to try. The variable holds a count, or a range such as `7..8`.
pub fn seeds(variable: &str, count: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var(variable) else { return 0..count };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}
