//! Turns a policy into the features that this kernel has.

use std::io;

use rustix::thread::CapabilitySet;
use shunt_vfs::{ListingAttributes, Policy};

use crate::MountOptions;
use crate::kernel::device::Device;
use crate::kernel::reply::Reply;
use crate::kernel::request::Request;
use crate::serving::buffer::MAX_TRANSFER;

const MAJOR_VERSION: u32 = 7;
const MINOR_VERSION: u32 = 40;
/// Linux 3.15's. Since then the messages used here have not changed.
const OLDEST_MINOR_VERSION: u32 = 23;
/// Read-ahead and releases are background requests, and wait for each other beyond this.
const MAX_BACKGROUND: u16 = 1024;

/// Each is the number of its bit.
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    AsyncRead = 0,
    PosixLocks = 1,
    AtomicTruncate = 3,
    Export = 4,
    BigWrites = 5,
    DontMask = 6,
    FlockLocks = 10,
    DirectoryIoctl = 11,
    WatchMtime = 12,
    ReadDirPlus = 13,
    AdaptiveReadDirPlus = 14,
    AsyncDirectIo = 15,
    NoOpen = 17,
    ParallelDirectories = 18,
    PosixAcl = 20,
    MaxPages = 22,
    CacheSymlinks = 23,
    NoOpenDir = 24,
    KillPrivileges = 28,
    MoreFeatures = 30,
    MapDirectIo = 36,
    Passthrough = 37,
}

const NAMES: &[(Feature, &str)] = &[
    (Feature::Passthrough, "passthrough"),
    (Feature::NoOpen, "no_open"),
    (Feature::NoOpenDir, "no_opendir"),
    (Feature::ReadDirPlus, "readdirplus"),
    (Feature::CacheSymlinks, "cache_symlinks"),
    (Feature::KillPrivileges, "handle_killpriv_v2"),
    (Feature::MaxPages, "max_pages"),
    (Feature::ParallelDirectories, "parallel_dirops"),
    (Feature::AtomicTruncate, "atomic_o_trunc"),
    (Feature::MapDirectIo, "direct_io_allow_mmap"),
    (Feature::PosixAcl, "posix_acl"),
    (Feature::PosixLocks, "posix_locks"),
    (Feature::FlockLocks, "flock_locks"),
    (Feature::Export, "export_support"),
];

#[derive(Clone, Copy)]
pub(crate) struct Features(u64);

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        Self(features.into_iter().fold(0, |all, feature| all | 1 << feature as u32))
    }
}

impl Features {
    pub(crate) fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub(crate) fn names(self) -> Vec<String> {
        NAMES.iter().filter(|(feature, _)| self.has(*feature)).map(|(_, name)| name.to_string()).collect()
    }
}

/// `SHUNT_FUSE_WITHOUT=NAME,…` (or `all`) hides features, which shows how an older kernel behaves.
pub(crate) fn is_withheld(name: &str) -> bool {
    let list = std::env::var("SHUNT_FUSE_WITHOUT").unwrap_or_default();
    list.split(',').any(|item| item == name || item == "all")
}

fn may_register_backing_files() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

fn choose(offered: Features, policy: &Policy, options: &MountOptions) -> Features {
    // An open that the kernel does not send can be neither direct nor truncating, holds no lock, and
    // cannot be refused to a stranger.
    let needs_opens = options.direct_io || policy.locks || options.allow_root;
    let no_open = policy.no_open && !needs_opens && offered.has(Feature::NoOpen);
    let passthrough = policy.backing_files && options.passthrough && !options.direct_io && !no_open;
    let listings = policy.listing_attributes;
    let wishes = [
        (Feature::AsyncRead, true),
        (Feature::BigWrites, true),
        (Feature::MaxPages, true),
        (Feature::ParallelDirectories, true),
        // The pieces of one long append would come at once, and reach the file in any order.
        (Feature::AsyncDirectIo, options.read_only),
        (Feature::MapDirectIo, true),
        (Feature::DirectoryIoctl, true),
        (Feature::MoreFeatures, true),
        (Feature::NoOpen, no_open),
        (Feature::NoOpenDir, policy.no_open_dir && !options.allow_root),
        (Feature::Passthrough, passthrough && may_register_backing_files()),
        (Feature::AtomicTruncate, policy.open_truncates && !no_open),
        (Feature::ReadDirPlus, listings != ListingAttributes::Never),
        (Feature::AdaptiveReadDirPlus, listings == ListingAttributes::Adaptive),
        (Feature::CacheSymlinks, policy.cache_symlinks),
        (Feature::WatchMtime, policy.watch_mtime),
        (Feature::KillPrivileges, policy.clears_set_id),
        (Feature::PosixAcl, policy.acls && policy.check_permissions),
        (Feature::DontMask, policy.applies_umask),
        (Feature::PosixLocks, policy.locks),
        (Feature::FlockLocks, policy.locks),
        (Feature::Export, policy.exports),
    ];
    wishes
        .into_iter()
        .filter(|(feature, wanted)| *wanted && offered.has(*feature))
        .map(|(feature, _)| feature)
        .collect()
}

/// Answers the kernel's first request, and returns what it has agreed to.
pub(crate) fn negotiate(device: &Device, policy: &Policy, options: &MountOptions) -> io::Result<Features> {
    let mut buffer = vec![0; 64 << 10];
    let length = device.receive(&mut buffer)?;
    let Request { id, mut fields, .. } = Request::parse(&buffer[..length])?;
    let (major, minor, read_ahead) = (fields.u32()?, fields.u32()?, fields.u32()?);
    if major != MAJOR_VERSION || minor < OLDEST_MINOR_VERSION {
        return Err(io::Error::other(format!("this kernel's FUSE protocol, {major}.{minor}, is not supported")));
    }
    let mut offered = Features(fields.u32()?.into());
    if offered.has(Feature::MoreFeatures) {
        offered.0 |= u64::from(fields.u32()?) << 32;
    }
    let withheld: Features = NAMES.iter().filter(|(_, name)| is_withheld(name)).map(|(feature, _)| *feature).collect();
    let granted = choose(Features(offered.0 & !withheld.0), policy, options);

    let largest_write = if granted.has(Feature::MaxPages) { MAX_TRANSFER } else { 128 << 10 };
    let mut reply = Reply::new(&mut buffer);
    reply.u32(MAJOR_VERSION).u32(MINOR_VERSION).u32(read_ahead).u32(granted.0 as u32);
    reply.u16(MAX_BACKGROUND).u16(MAX_BACKGROUND / 4 * 3).u32(largest_write as u32);
    // Times are exact to the nanosecond.
    reply.u32(1).u16((MAX_TRANSFER / rustix::param::page_size()) as u16).zeros(2).u32((granted.0 >> 32) as u32);
    // One level of stacking leaves room for an overlay on top; files of a stacked source are served by us.
    reply.u32(granted.has(Feature::Passthrough).into()).zeros(24);
    device.send(reply.finish(id, Ok(())))?;
    Ok(granted)
}
