//! A file system whose files do what their names say, and the means to mount it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use shunt_fuse::{Mount, MountOptions, Unmount};
use shunt_vfs::*;

pub const CROWD: usize = 128;
const PATIENCE: Duration = Duration::from_secs(60);
const NAMES: [&str; 7] = ["text", "crowd", "panic", "stall", "full", "self-invalidating", "link"];

pub struct Probe {
    policy: Policy,
    pub text: Mutex<Vec<u8>>,
    pub kernel: OnceLock<Arc<dyn Invalidator>>,
    pub threads: Mutex<HashSet<ThreadId>>,
    pub open_files: AtomicUsize,
    pub largest_write: AtomicUsize,
    pub stalled: AtomicUsize,
    pub unmounts: AtomicUsize,
    pub arrived: Mutex<usize>,
    all_here: Condvar,
}

pub fn ino(name: &str) -> Ino {
    NAMES.iter().position(|known| *known == name).unwrap() as Ino + 2
}

fn name(ino: Ino) -> &'static str {
    NAMES[ino as usize - 2]
}

impl FileSystem for Probe {
    type File = ();
    type Dir = ();

    fn policy(&self) -> Policy {
        self.policy
    }

    fn mounted(&self, kernel: Arc<dyn Invalidator>) {
        assert!(self.kernel.set(kernel).is_ok());
    }

    fn unmounted(&self) {
        self.unmounts.fetch_add(1, SeqCst);
    }

    fn lookup(&self, caller: &Caller, _: Ino, name: &OsStr) -> Result<Entry> {
        let name = NAMES.iter().find(|known| name == **known).ok_or(Errno::NOENT)?;
        if *name == "self-invalidating" {
            self.kernel.get().unwrap().name(ROOT, "text".as_ref());
        }
        self.getattr(caller, ino(name), None).map(Entry::from)
    }

    fn getattr(&self, _: &Caller, ino: Ino, _: Option<&()>) -> Result<Attr> {
        let kind = match ino {
            ROOT => FileKind::Directory,
            _ if name(ino) == "link" => FileKind::Symlink,
            _ => FileKind::File,
        };
        let size = self.text.lock().unwrap().len() as u64;
        Ok(Attr { size, ..Attr::new(ino, kind, 0o755) })
    }

    fn read_link(&self, _: &Caller, _: Ino) -> Result<Vec<u8>> {
        Ok("text".into())
    }

    fn open(&self, _: &Caller, ino: Ino, _: OFlags) -> Result<Opened<()>> {
        self.open_files.fetch_add(1, SeqCst);
        Ok(Opened { direct_io: name(ino) != "text", flush: name(ino) == "full", ..Opened::new(()) })
    }

    fn read(&self, caller: &Caller, ino: Ino, _: &(), offset: u64, buffer: &mut [u8]) -> Result<usize> {
        assert_eq!(buffer.as_ptr().addr() % 4096, 0);
        self.threads.lock().unwrap().insert(thread::current().id());
        match name(ino) {
            "panic" => panic!("as the test asked"),
            "stall" => {
                self.stalled.fetch_add(1, SeqCst);
                eventually(|| caller.is_interrupted());
                return Err(Errno::INTR);
            }
            // Answers nobody until a whole crowd is inside at once.
            "crowd" => {
                let mut arrived = self.arrived.lock().unwrap();
                *arrived += 1;
                let whole = arrived.next_multiple_of(CROWD);
                self.all_here.notify_all();
                let waited = self.all_here.wait_timeout_while(arrived, PATIENCE / 2, |arrived| *arrived < whole);
                if waited.unwrap().1.timed_out() {
                    return Err(Errno::TIMEDOUT);
                }
            }
            _ => {}
        }
        let text = self.text.lock().unwrap();
        let rest = text.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write(&self, _: &Caller, _: Ino, _: &(), _: u64, data: &[u8], _: WriteFlags) -> Result<usize> {
        assert_eq!(data.as_ptr().addr() % 4096, 0);
        self.largest_write.fetch_max(data.len(), SeqCst);
        Ok(data.len())
    }

    fn flush(&self, _: &Caller, _: Ino, _: &(), _: u64) -> Result<()> {
        Err(Errno::NOSPC)
    }

    fn release(&self, _: Ino, _: &()) {
        self.open_files.fetch_sub(1, SeqCst);
    }

    fn open_dir(&self, _: &Caller, _: Ino) -> Result<OpenedDir<()>> {
        Ok(OpenedDir::new(()))
    }

    fn read_dir(&self, caller: &Caller, _: Ino, _: &mut (), offset: u64, listing: &mut dyn Listing) -> Result<()> {
        for (next, name) in (1..).zip(NAMES).skip(offset as usize) {
            let attr = self.getattr(caller, ino(name), None)?;
            if listing.wants_entries() && name != "link" {
                listing.add_entry(name.as_ref(), next, &attr.into());
            } else {
                listing.add(name.as_ref(), next, attr.ino, attr.kind);
            }
        }
        Ok(())
    }
}

pub struct Mounted {
    pub mount: Mount,
    pub probe: Arc<Probe>,
    _watchdog: mpsc::Sender<()>,
    directory: tempfile::TempDir,
}

impl Mounted {
    /// None, loudly, where FUSE is not to be had.
    pub fn new(policy: Policy) -> Option<Self> {
        if let Err(error) = std::fs::File::options().write(true).open("/dev/fuse") {
            assert!(std::env::var_os("CI").is_none(), "/dev/fuse: {error}");
            std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPED: no /dev/fuse\n").unwrap();
            return None;
        }
        let probe = Arc::new(Probe {
            policy,
            text: Mutex::new("four".into()),
            kernel: OnceLock::new(),
            threads: Mutex::default(),
            open_files: 0.into(),
            largest_write: 0.into(),
            stalled: 0.into(),
            unmounts: 0.into(),
            arrived: Mutex::new(0),
            all_here: Condvar::new(),
        });
        let directory = tempfile::tempdir().unwrap();
        let mut options = MountOptions::default();
        options.escorts = true;
        let mount = shunt_fuse::mount(probe.clone(), directory.path(), &options).unwrap();
        let (alive, watched) = mpsc::channel();
        let mountpoint = directory.path().to_owned();
        thread::spawn(move || {
            if watched.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = shunt_fuse::unmount(&mountpoint, Unmount::Forcibly);
            }
        });
        Some(Self { mount, probe, _watchdog: alive, directory })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The requests that `action` causes, as in `lookup=1 open=1 release=1`.
    pub fn requests_of(&self, action: impl FnOnce()) -> String {
        let before = self.mount.requests();
        action();
        let mut after = self.mount.requests();
        if !self.probe.policy.no_open {
            eventually(|| {
                after = self.mount.requests();
                after["open"] == after["release"] && after["opendir"] == after["releasedir"]
            });
        }
        let changed = after.iter().filter(|(name, count)| before[*name] != **count);
        let words: Vec<_> = changed.map(|(name, count)| format!("{name}={}", count - before[name])).collect();
        words.join(" ")
    }
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE / 2, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}
