//! Calls and flags that are newer than Shunt. They may do anything to the files that they name,
//! so those are made plain before the kernel gets the call.

use rustix::io::Errno;
use shunt_log::may_be_placeholder;

use super::classify::{classify, flatten_first, flatten_named};
use super::landing;
use crate::library::process::descriptors::Kind;
use crate::library::process::private;
use crate::library::runtime::call::{Call, Hook, Name, Reply, borrow};
use crate::protocol::FSTATAT;

const WHY: &str = "a call or a flag that Shunt does not know names it";
const MOST_ARGUMENTS: usize = 6;

/// The flags that say how a path is looked up.
pub const LOOKUP: i32 = libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH;
pub const STAT: i32 = LOOKUP | libc::AT_NO_AUTOMOUNT | libc::AT_STATX_SYNC_TYPE;
pub const LINK: i32 = libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH;
pub const RENAME: i32 = (libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE | libc::RENAME_WHITEOUT) as i32;
/// The access mode, and `O_CREAT` to `O_TMPFILE`.
pub const OPEN: i32 = 0o37777703;

pub fn call(call: &Call) -> Reply {
    flatten_arguments(call, MOST_ARGUMENTS)
}

/// Runs `hook` for a call whose argument `index` holds flags, after those that name its files.
#[inline(always)]
pub fn with_flags(call: &Call, index: usize, known: i32, hook: Hook) -> Reply {
    if call.int(index) & !known != 0 {
        flatten_arguments(call, index)?;
    }
    hook(call)
}

/// Takes each of the first `count` arguments for a descriptor, and for a path from the working
/// directory and from the argument before it. A wrong guess only costs a file its logs.
#[cold]
pub fn flatten_arguments(call: &Call, count: usize) -> Reply {
    landing::close_buffers();
    landing::everything(true)?;
    for index in 0..count {
        if call.int(index) >= 0 && classify(call.int(index)) == Kind::Logged {
            flatten_first(call.int(index), WHY)?;
        }
        flatten_if_path(call, libc::AT_FDCWD, call.word(index))?;
        if let Some(before) = index.checked_sub(1) {
            flatten_if_path(call, call.int(before), call.word(index))?;
        }
    }
    Ok(None)
}

/// The kernel reads the path first, since `address` may be anything.
fn flatten_if_path(call: &Call, dir: i32, address: usize) -> Result<(), Errno> {
    let mut answer = [0u8; size_of::<libc::stat>()];
    let answer = answer.as_mut_ptr() as usize;
    let stat = call.instead(FSTATAT, [dir as usize, address, answer, libc::AT_EMPTY_PATH as usize]).perform();
    let stat = stat.and_then(|_| call.load::<libc::stat>(answer, 0));
    if address == 0 || !stat.is_ok_and(|stat| may_be_placeholder(stat.st_mode, stat.st_size as u64)) {
        return Ok(());
    }
    let name = Name { dir: borrow(dir), path: call.string(address)?, follows: true };
    flatten_named(name, WHY).map(drop)
}

/// Flattens the file that `probe`, an open with `O_PATH`, reaches.
#[cold]
pub fn flatten_reached(probe: &Call, why: &str) -> Reply {
    let Ok(handle) = probe.perform() else { return Ok(None) };
    let flattened = flatten_named(Name::of(borrow(handle as i32)), why);
    private::close(handle as i32);
    flattened
}

/// For an open with something unknown in it. `resolve` holds `openat2`'s limits on the path.
#[cold]
pub fn open(call: &Call, resolve: u64) -> Reply {
    landing::truncating(call).and_then(|()| landing::everything(true))?;
    if resolve & libc::RESOLVE_IN_ROOT != 0 {
        let how = [(libc::O_PATH | libc::O_CLOEXEC) as u64, 0, libc::RESOLVE_IN_ROOT];
        flatten_reached(&call.with(2, how.as_ptr() as usize).with(3, size_of_val(&how)), WHY)?;
    }
    flatten_if_path(call, call.int(0), call.word(1)).map(|()| None)
}
