//! The files that a lander writes.
//!
//! On a network each `open` asks a server, and on CephFS it makes the other hosts' writes pause. So there a file stays open
//! from one lap to the next. That is not for long, since nobody can run a file that is open for writing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use shunt_log::admin::Facts;
use shunt_log::{Sharing, Stat, Store};

use super::wire::Buffer;
use crate::stores;

const BLOCK: usize = 4096;
const IDLE: Duration = Duration::from_millis(100);

/// Offsets and bytes, each of which begins where the last ends.
pub type Joined<'a> = &'a [(u64, &'a [u8])];

pub struct Targets {
    store: Arc<Store>,
    facts: Facts,
    /// By inode, for other hosts' bytes.
    kept: Mutex<HashMap<u64, Kept>>,
}

struct Kept {
    /// Its batches wait for the first of them to open it.
    target: Arc<OnceLock<Option<Arc<Target>>>>,
    used_at: Instant,
}

pub struct Target {
    file: File,
    /// For direct writes through FUSE, which makes one at a time anyway.
    turn: Option<Mutex<()>>,
    must_sync: bool,
}

impl Targets {
    pub fn new(store: Arc<Store>) -> Self {
        Self { facts: Facts::of(&store), store, kept: Mutex::default() }
    }

    /// `path` is from the store's root. The file is kept open if more laps `may_follow`.
    pub fn open(&self, inode: u64, path: &[u8], is_for_others: bool, may_follow: bool) -> Option<Arc<Target>> {
        // Other hosts' bytes must not depend on this one's cache, of which their writers' `fsync` knows nothing.
        let must_sync = is_for_others && self.facts.is_on_network;
        // CephFS caches nothing of a file that two hosts write, so the page cache would only cost a copy.
        let is_direct = must_sync && self.facts.sharing == Sharing::LosesAppends;
        let open = || {
            let flags = if is_direct { OFlags::WRONLY | OFlags::DIRECT } else { OFlags::WRONLY };
            let turn = (is_direct && self.facts.is_ceph_fuse).then(Mutex::default);
            Some(Arc::new(Target { file: stores::open_file(&self.store, path, inode, flags)?, turn, must_sync }))
        };
        if !must_sync || !may_follow {
            return open();
        }
        let new = || Kept { target: Arc::default(), used_at: Instant::now() };
        let target = self.kept.lock().entry(inode).or_insert_with(new).target.clone();
        target.get_or_init(open).clone().or_else(open)
    }

    /// After a batch. It waits to see whether another comes.
    pub fn close_when_idle(&self, inode: u64) {
        let now = Instant::now();
        if self.kept.lock().get_mut(&inode).map(|kept| kept.used_at = now).is_some() {
            std::thread::sleep(IDLE);
            let _closed_unlocked = match self.kept.lock().entry(inode) {
                Entry::Occupied(kept) if kept.get().used_at == now => Some(kept.remove()),
                _ => None,
            };
        }
    }

    pub fn close(&self, inode: u64) {
        let _closed_unlocked = self.kept.lock().remove(&inode);
    }
}

impl Target {
    /// Makes a call for each of the `writes`, while they `are_due`.
    pub fn write(&self, writes: &[Joined<'_>], are_due: impl Fn() -> bool) -> Option<()> {
        let (file, turn) = (&self.file, self.turn.as_ref().map(Mutex::lock));
        for &runs in writes {
            let (offset, len) = (runs[0].0, runs.iter().map(|(_, bytes)| bytes.len()).sum::<usize>());
            let mut buffer = Buffer::new(len + BLOCK);
            // FUSE cuts a direct write at the pages of its memory, and each part of a block costs the server a read.
            let start = (offset as usize).wrapping_sub(buffer.as_ptr().addr()) % BLOCK;
            let joined = &mut buffer[start..][..len];
            for &(at, bytes) in runs {
                joined[(at - offset) as usize..][..bytes.len()].copy_from_slice(bytes);
            }
            if turn.is_some() {
                are_due().then(|| grow(file, joined, offset))?.ok()?;
            }
            are_due().then(|| file.write_all_at(joined, offset))?.ok()?;
        }
        (!self.must_sync || file.sync_data().is_ok()).then_some(())
    }
}

/// If a direct write beyond the end fails, FUSE truncates the file to the size that it knew, and so cuts off what
/// other hosts have added. So the last byte goes first, through the cache.
fn grow(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let known = Stat::cached(file)?.size;
    let Some(last) = bytes.len().checked_sub(1).filter(|&last| offset + last as u64 >= known) else { return Ok(()) };
    rustix::fs::fcntl_setfl(file, OFlags::empty())?;
    let written = file.write_all_at(&bytes[last..], offset + last as u64);
    rustix::fs::fcntl_setfl(file, OFlags::DIRECT)?;
    written
}
