//! Requests on open directories.

use std::sync::atomic::Ordering::Relaxed;

use shunt_vfs::{Errno, FileSystem, Result};

use super::{Call, Door, refused_open};
use crate::handles::OpenDir;
use crate::kernel::opcodes::Opcode;
use crate::listing::Listed;
use crate::negotiate::Feature;
use crate::serving::buffer::MAX_TRANSFER;

const KEEP_CACHE: u32 = 1 << 1;
const CACHE_LISTING: u32 = 1 << 3;

impl<F: FileSystem> Door<F> {
    pub(super) fn open_dir(&self, Call { caller, ino, reply, .. }: Call) -> Result<()> {
        if self.has(Feature::NoOpenDir) {
            return Err(Errno::NOSYS);
        }
        let opened = self.fs.open_dir(caller, ino).map_err(refused_open)?;
        // The kernel checks its listing only at a reader's start. A second reader could go on in one that the first,
        // having begun before a change, completes meanwhile.
        let caches = self.policy.no_open_dir || opened.cache && self.caching_dirs.lock().insert(ino);
        let flag = |flag, wanted| if wanted { flag } else { 0 };
        let flags = flag(CACHE_LISTING, caches) | flag(KEEP_CACHE, self.policy.no_open_dir || opened.keep_cache);
        reply.u64(self.dirs.insert(OpenDir { caches, ..OpenDir::new(opened.handle) })).u32(flags).zeros(4);
        Ok(())
    }

    pub(super) fn read_dir(&self, opcode: Opcode, Call { caller, ino, mut fields, reply }: Call) -> Result<()> {
        let (handle, offset, room) = (fields.u64()?, fields.u64()?, MAX_TRANSFER.min(fields.u32()? as usize));
        let with_entries = opcode == Opcode::ReadDirPlus;
        if !with_entries {
            self.habits.listed_names(ino);
        }
        let is_sample = with_entries && offset == 0 && self.has(Feature::AdaptiveReadDirPlus);
        let allowance = if is_sample { self.habits.first_allowance() } else { usize::MAX };
        let open = || Ok(OpenDir::new(self.fs.open_dir(caller, ino)?.handle));
        let dir = match handle {
            0 => self.unopened_dirs.get_or_open(self.purpose(ino, false), open)?,
            _ => self.dirs.get(handle).ok_or(Errno::BADF)?,
        };
        let mut listing = Listed { presenter: self.presenter(), reply, room, with_entries, allowance };
        let outcome = self.fs.read_dir(caller, ino, &mut dir.handle.lock(), offset, &mut listing);
        if reply.size() == 0 { outcome } else { Ok(()) }
    }

    pub(super) fn release_dir(&self, Call { ino, mut fields, .. }: Call) -> Result<()> {
        let Some(dir) = self.dirs.remove(fields.u64()?) else { return Ok(()) };
        if dir.caches {
            self.caching_dirs.lock().remove(&ino);
        }
        if !dir.uncounted.load(Relaxed) {
            self.shared.counts.count(Opcode::ReleaseDir);
        }
        Ok(())
    }
}
