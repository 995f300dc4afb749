//! Telling that several processes write one plain file, which gains nothing from the store.

use super::Store;
use crate::Result;
use crate::sys::{Hold, Stat};

const PLAIN_WRITERS: &str = "plain-writers";

impl Store {
    /// Counts this process among the writers of a plain file, until it ends.
    /// Returns true if it is the first to find another one there.
    pub fn join_plain_writers(&self, file: &Stat) -> Result<bool> {
        let mut held = self.plain_writers.lock();
        let locks = match &mut *held {
            Some(locks) => locks,
            None => {
                let host = self.area(rustix::process::geteuid().as_raw())?.host_for_new_files()?;
                held.insert(host.live().open_or_create(PLAIN_WRITERS)?.keep())
            }
        };
        let (writers, finder) = (file.identity.inode << 4 >> 2, (file.identity.inode << 4 >> 2) + 2);
        locks.try_lock(writers, Hold::Shared)?;
        Ok(locks.is_locked(writers)? && locks.try_lock(finder, Hold::Exclusive)?)
    }
}
