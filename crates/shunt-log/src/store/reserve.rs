//! A little space that is set aside, because opening a file and freeing its space both need some first.

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use super::remove::DOOMED;
use super::{Area, Store};
use crate::Result;
use crate::sys::{Stat, truncate, write_full};

const RESERVE: &str = "reserve";
const LEN: u64 = 64 << 10;

impl Store {
    /// Sets the reserve aside, if there is room. All works without one until the disk is full.
    pub fn set_reserve_aside(&self, uid: u32) {
        let Ok(area) = self.area(uid) else { return };
        if matches!(area.dir.stat(RESERVE), Ok(None)) {
            let _ = area.dir.child_or_create(DOOMED).and_then(|_| area.dir.create(RESERVE));
        }
        area.refill_reserve();
    }
}

fn is_filled(stat: &Stat) -> bool {
    stat.size.max(stat.blocks * 512) >= LEN
}

impl Area {
    /// If `work` finds the disk full, runs it again with the reserve's space.
    pub fn with_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let release = || self.dir.open(RESERVE, OFlags::RDWR).and_then(|reserve| truncate(reserve, 0));
        match work() {
            Err(error) if matches!(error.errno(), Errno::NOSPC | Errno::DQUOT) && release().is_ok() => {
                work().inspect(|_| self.refill_reserve())
            }
            other => other,
        }
    }

    pub fn refill_reserve(&self) {
        if self.dir.stat(RESERVE).is_ok_and(|stat| stat.is_some_and(|stat| !is_filled(&stat)))
            && let Ok(reserve) = self.dir.open(RESERVE, OFlags::RDWR)
            // Without a length, it adds nothing to a copy of the store.
            && rustix::fs::fallocate(&reserve, FallocateFlags::KEEP_SIZE, 0, LEN) == Err(Errno::OPNOTSUPP)
        {
            let _ = write_full(&reserve, &[&alloc::vec![0; LEN as usize]], 0);
        }
    }
}
