//! Small files that are read again and again, such as headers and web pages, share one descriptor and use the page cache.
//!
//! An open of one then costs a `statx`. Whatever could make a new open differ (new bytes, modes, ACLs or names)
//! moves the file's change time.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};
use shunt_vfs::{CacheMode, Caller, FileKind, Ino, Opened, Result};

use super::cached::Bytes;
use super::files::only_reads;
use super::recent::Bounds;
use super::status::{Key, Status};
use super::{KEPT_OPEN, Mirror, MirrorFile};

/// Beside reading a larger one, its open counts for little.
const LARGEST: u64 = 256 << 10;
const MOST_IN_GENERATION: u64 = 2048;

#[derive(Clone)]
pub(super) struct WarmFile {
    descriptor: Arc<OwnedFd>,
    /// Its descriptor leads to another file once a union has moved it.
    key: Key,
    version: u32,
    is_public: bool,
}

pub(super) fn bounds(idle: Duration) -> Bounds {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Bounds { idle, age: KEPT_OPEN, count: (limit / 8).min(MOST_IN_GENERATION) as usize }
}

impl Mirror {
    pub(super) fn open_file(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        // A forwarded lock belongs to its descriptor.
        if !only_reads(flags) || self.options.forward_locks || self.options.cache == CacheMode::None {
            self.warm.remove(ino);
            return self.open_unshared(caller, ino, flags);
        }
        if let Some(opened) = self.open_warm(caller, ino, flags) {
            return Ok(opened);
        }
        let (mut opened, status, bytes) = self.open_afresh(caller, ino, flags)?;
        let is_small = status.kind() == FileKind::File && status.size() <= LARGEST;
        // A data set that is read less often may not fit in memory twice.
        if is_small && bytes == Bytes::InDemand && self.can_be_warm(ino) {
            let descriptor = opened.handle.descriptor.clone();
            let is_public = status.is_public(&descriptor);
            self.warm.keep(ino, WarmFile { descriptor, key: status.key(), version: status.version(), is_public });
            opened.prefers_cache = true;
        }
        Ok(opened)
    }

    fn can_be_warm(&self, ino: Ino) -> bool {
        let mut nodes = self.nodes.lock();
        nodes.get(ino).is_ok_and(|node| !node.may_be_mapped) && nodes.is_conventional(ino)
    }

    /// The warm file of `ino`, unless it has changed. It then goes, or it would stand for an inode whose name
    /// another file has taken.
    pub(super) fn check_warm(&self, ino: Ino) -> Option<(WarmFile, Status)> {
        let file = self.warm.use_again(ino)?;
        let is_unchanged = |status: &Status| (status.key(), status.version()) == (file.key, file.version);
        let status = Status::of(&file.descriptor).ok().filter(is_unchanged);
        if status.is_none() {
            self.warm.remove(ino);
        }
        Some((file, status?))
    }

    fn open_warm(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Option<Opened<MirrorFile>> {
        let (file, status) = self.check_warm(ino)?;
        self.judge_cache(ino, &status, false).ok().filter(|&bytes| bytes != Bytes::Doubtful)?;
        let may_read = file.is_public || !self.identity.needs_groups(caller) || status.lets_owner(caller, 0o400);
        may_read.then(|| Opened {
            keep_cache: true,
            prefers_cache: true,
            ..self.opened(ino, file.descriptor, &status, flags)
        })
    }
}
