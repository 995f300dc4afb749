//! Talks to a live mount, with an ioctl on any of its directories.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::opcode;
use serde_json::{Value, json};

use crate::MountOptions;
use crate::kernel::attach::change_flags;

const REPLY_SIZE: usize = 4096;
pub(crate) const STATUS_IOCTL: rustix::ioctl::Opcode = opcode::read::<[u8; REPLY_SIZE]>(0xE5, 0xB7);
/// Carries `sync` and `dirsync`, which the kernel leaves to the daemon.
pub(crate) const DURABILITY_IOCTL: rustix::ioctl::Opcode = opcode::write::<[u8; 2]>(0xE5, 0xB8);

fn open_directory(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// Gives the live mount at `mountpoint` the flags of `options`, such as `ro`, `noexec` and `sync`. Only root can.
#[allow(unsafe_code)]
pub fn remount(mountpoint: &Path, options: &MountOptions) -> io::Result<()> {
    let status = match Status::of(mountpoint) {
        // Root may remount what it may not look into.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !options.sync && !options.dir_sync => {
            return Ok(change_flags(mountpoint, options)?);
        }
        outcome => outcome?,
    };
    if !options.read_only && status.features.iter().any(|feature| feature == "no_open") {
        return Err(io::Error::other("a mount with `ro,cache=exclusive` stays read-only; mount it anew"));
    }
    change_flags(mountpoint, options)?;
    // SAFETY: the opcode declares an argument of exactly this type, which is only read.
    unsafe {
        let request = rustix::ioctl::Setter::<DURABILITY_IOCTL, _>::new([options.sync, options.dir_sync].map(u8::from));
        Ok(rustix::ioctl::ioctl(open_directory(mountpoint)?, request)?)
    }
}

/// What a live mount says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The process that serves it, as numbered in its own pid namespace.
    pub pid: u32,
    /// The fast paths that the kernel has granted.
    pub features: Vec<String>,
    /// The requests that have reached user space, by opcode. Reading them adds none.
    pub requests: BTreeMap<String, u64>,
}

impl Status {
    /// Asks the mount that holds the directory `path`. `ENOTTY` means that it is not Shunt's.
    #[allow(unsafe_code)]
    pub fn of(path: &Path) -> io::Result<Self> {
        let directory = open_directory(path)?;
        let mut reply = [0u8; REPLY_SIZE];
        // SAFETY: the opcode declares a buffer of exactly this size, and any bytes are valid in it.
        unsafe {
            let request = rustix::ioctl::Updater::<STATUS_IOCTL, _>::new(&mut reply);
            rustix::ioctl::ioctl(&directory, request)?;
        }
        let text = reply.split(|&byte| byte == 0).next().unwrap_or_default();
        let status = serde_json::from_slice(text).ok().and_then(Self::from_json);
        status.ok_or_else(|| rustix::io::Errno::NOTTY.into())
    }

    /// As one JSON object.
    pub fn to_json(&self) -> String {
        json!({"pid": self.pid, "features": self.features, "requests": self.requests}).to_string()
    }

    fn from_json(mut value: Value) -> Option<Self> {
        Some(Self {
            pid: serde_json::from_value(value.get_mut("pid")?.take()).ok()?,
            features: serde_json::from_value(value.get_mut("features")?.take()).ok()?,
            requests: serde_json::from_value(value.get_mut("requests")?.take()).ok()?,
        })
    }
}
