//! Android's rule for who owns what on shared storage.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use shunt_vfs::Attr;

use crate::text::{about, read_lines};

/// Android's `sdcard_rw` group, the same for every Android user.
const SDCARD_RW: u32 = 1015;
/// Each Android user has this many ids.
const IDS_PER_USER: u32 = 100_000;
const RECHECK: Duration = Duration::from_millis(50);

/// The options of Android's `sdcard` daemon.
#[derive(Clone, Debug)]
pub struct SdcardOptions {
    /// Lines of `PACKAGE APP_ID …`, as in `/data/system/packages.list`. Changes are followed.
    pub packages: Option<PathBuf>,
    /// The owner of what belongs to no package.
    pub uid: u32,
    /// The group of everything.
    pub gid: u32,
    /// Permission bits that are never shown.
    pub mask: u16,
    /// The Android user whose storage this is.
    pub user: u32,
    /// The top level holds one directory for each Android user, named by number.
    pub multi_user: bool,
}

impl Default for SdcardOptions {
    fn default() -> Self {
        Self {
            packages: None,
            uid: rustix::process::geteuid().as_raw(),
            gid: SDCARD_RW,
            mask: 0o006,
            user: 0,
            multi_user: false,
        }
    }
}

pub(super) struct Owners {
    options: SdcardOptions,
    packages: Mutex<Packages>,
}

struct Packages {
    app_ids: FxHashMap<Vec<u8>, u32>,
    version: Option<(SystemTime, u64)>,
    checked_at: Instant,
}

/// What a path implies.
#[derive(PartialEq, Eq)]
pub(super) struct Ownership {
    uid: u32,
    gid: u32,
    visible: u16,
}

impl Ownership {
    /// Nobody gets a bit that the lower file denies its own owner.
    pub(super) fn show(&self, attr: Attr) -> Attr {
        let perm = self.visible & ((attr.perm >> 6 & 7) * 0o111);
        Attr { uid: self.uid, gid: self.gid, perm, ..attr }
    }
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Owners {
    pub(super) fn new(options: SdcardOptions) -> io::Result<Self> {
        let mut packages = Packages { app_ids: FxHashMap::default(), version: None, checked_at: Instant::now() };
        if let Some(path) = &options.packages {
            packages.reload(path)?;
        }
        Ok(Self { options, packages: Mutex::new(packages) })
    }

    /// The Android user that `path` belongs to, and its names below that user's root.
    fn split<'a>(&self, path: &'a Path) -> Option<(u32, Vec<&'a OsStr>)> {
        let mut names = path.iter().skip(1);
        let user = match self.options.multi_user {
            true => names.next()?.to_str().and_then(|name| name.parse().ok()).unwrap_or(0),
            false => self.options.user,
        };
        Some((user, names.take(3).collect()))
    }

    pub(super) fn of(&self, path: &Path) -> Ownership {
        let SdcardOptions { uid, gid, mask, .. } = self.options;
        let Some((user, names)) = self.split(path) else {
            return Ownership { uid, gid, visible: 0o711 };
        };
        let of_user = |id: u32| user.checked_mul(IDS_PER_USER).and_then(|base| base.checked_add(id % IDS_PER_USER));
        let in_android = names.first().is_some_and(|name| is_one_of(name, &["Android"]));
        let app = match names[..] {
            [_, area, package] if in_android && is_one_of(area, &["data", "obb", "media"]) => self.app_id(package),
            _ => None,
        };
        let hidden = match (in_android, gid) {
            (false, _) => 0,
            (true, SDCARD_RW) => 0o006,
            (true, _) => 0o007,
        };
        Ownership {
            uid: app.and_then(of_user).unwrap_or(uid),
            gid: if gid == SDCARD_RW || user == 0 { gid } else { of_user(gid).unwrap_or(gid) },
            visible: 0o775 & !mask & !hidden,
        }
    }

    /// Names at the top of a user's storage that Android keeps from everybody.
    pub(super) fn is_forbidden(&self, path: &Path) -> bool {
        let forbidden = ["autorun.inf", ".android_secure", "android_secure"];
        self.split(path).is_some_and(|(_, names)| matches!(names[..], [name] if is_one_of(name, &forbidden)))
    }

    /// The directories that media scanners are to skip.
    pub(super) fn needs_nomedia(&self, path: &Path) -> bool {
        let private = |top, area| is_one_of(top, &["Android"]) && is_one_of(area, &["data", "obb"]);
        self.split(path).is_some_and(|(_, names)| matches!(names[..], [top, area] if private(top, area)))
    }

    fn app_id(&self, package: &OsStr) -> Option<u32> {
        let path = self.options.packages.as_ref()?;
        let mut packages = self.packages.lock();
        if packages.checked_at.elapsed() > RECHECK
            && let Err(error) = packages.reload(path)
        {
            tracing::warn!("keeping the last package list: {error}");
        }
        packages.app_ids.get(&package.as_encoded_bytes().to_ascii_lowercase()).copied()
    }
}

impl Packages {
    fn reload(&mut self, path: &Path) -> io::Result<()> {
        self.checked_at = Instant::now();
        let metadata = path.metadata().map_err(|error| about(path, error))?;
        let version = Some((metadata.modified()?, metadata.len()));
        if std::mem::replace(&mut self.version, version) == version {
            return Ok(());
        }
        let mut app_ids = FxHashMap::default();
        read_lines(path, |line| {
            let mut words = line.split_whitespace();
            let is_name = |word: &&str| word.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
            let (package, app_id) = (words.next().filter(is_name), words.next().and_then(|word| word.parse().ok()));
            let (package, app_id) = package.zip(app_id).ok_or(format!("expected PACKAGE APP_ID, not {line:?}"))?;
            app_ids.insert(package.to_ascii_lowercase().into_bytes(), app_id);
            Ok(())
        })?;
        self.app_ids = app_ids;
        Ok(())
    }
}
