//! Keeps the root's ACL as the kernel keeps all others: until the attributes are asked for again, or changed.
//!
//! Linux 7.3 never keeps that one, so it asks at each path of each user but the root's owner.

use parking_lot::Mutex;
use shunt_vfs::{Errno, Result};

#[derive(Default)]
pub(crate) struct RootAcl(Mutex<Option<Result<Vec<u8>>>>);

impl RootAcl {
    pub(crate) fn get(&self, fetch: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let mut kept = self.0.lock();
        let answer = kept.take().unwrap_or_else(fetch);
        *kept = matches!(answer, Ok(_) | Err(Errno::NODATA)).then(|| answer.clone());
        answer
    }

    pub(crate) fn forget(&self) {
        *self.0.lock() = None;
    }
}
