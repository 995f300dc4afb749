//! Calls that hand a file to the kernel, for it to read or write by itself.

use super::classify::{flatten_first, flatten_named, suspect};
use super::landing;
use crate::library::runtime::call::{Call, Name, Reply};

const WHY: &str = "the kernel uses it";

/// `swapon` and `acct`.
pub fn use_path(call: &Call) -> Reply {
    Name::here(call, 0, true).map_or(Ok(()), landing::shun)?;
    suspect(Name::here(call, 0, true)).map_or(Ok(None), |name| flatten_named(name, WHY))
}

pub fn use_descriptor(fd: i32) -> Reply {
    landing::shun_descriptor(fd).and_then(|()| flatten_first(fd, WHY))
}

pub fn kexec_file_load(call: &Call) -> Reply {
    use_descriptor(call.int(0)).and_then(|_| use_descriptor(call.int(1)))
}
