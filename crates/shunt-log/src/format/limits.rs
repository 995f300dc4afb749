//! What this build can read.

use rustix::io::Errno;

use crate::{Error, Result};

/// The format that this build writes, and the newest that it reads.
pub const VERSION: u64 = 1;

/// No offset or size exceeds this, so sums of two never overflow.
pub const MAX_SIZE: u64 = i64::MAX as u64;

pub(crate) fn check_version(version: u64) -> Result<()> {
    if version > VERSION {
        let why = format_args!("store format {version} is newer than this shunt reads ({VERSION}); upgrade shunt");
        return Err(Error::explained(Errno::OPNOTSUPP, why));
    }
    Ok(())
}
