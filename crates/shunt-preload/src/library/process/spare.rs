//! Calls that need no free descriptor on Linux must need none under Shunt, though the store opens files.
//!
//! Where the process has run out, the work is done again in a `vfork` child, which has its own
//! copies of the descriptors and can close some. To the store it is just another process.

use alloc::vec::Vec;
use core::ops::Range;

use rustix::fd::AsRawFd;
use rustix::io::Errno;
use shunt_log::{Error, Stat};

use super::private;
use super::state::{Process, explain};
use crate::library::runtime::call::Name;
use crate::library::runtime::stack::Stack;
use crate::library::runtime::thread;

const TO_CLOSE: Range<i32> = 3..256;

/// Runs `work`, which uses no descriptors of the program's but those in `names`. An error is told of the first.
pub fn with_descriptors<T>(
    process: &Process,
    names: &[Name<'_>],
    mut work: impl FnMut(&Process) -> shunt_log::Result<T>,
) -> Result<T, Errno> {
    match work(process) {
        Err(Error::Os(Errno::MFILE)) => in_child(names, work),
        outcome => outcome.map_err(|error| explain(names[0], &error)),
    }
}

#[cold]
pub fn in_child<T>(names: &[Name<'_>], work: impl FnOnce(&Process) -> shunt_log::Result<T>) -> Result<T, Errno> {
    let file_of = |name: &Name<'_>| name.stat().map(|stat: Stat| (stat.device, stat.identity.inode));
    let child = || {
        let before: Vec<_> = names.iter().map(file_of).collect();
        TO_CLOSE.filter(|&fd| names.iter().all(|name| name.dir.as_raw_fd() != fd)).for_each(private::close);
        // A path through /proc may have led by one of them.
        if !names.iter().map(file_of).eq(before) {
            return Err(Errno::MFILE);
        }
        work(&Process::default()).map_err(|error| explain(names[0], &error))
    };
    thread::expect_vfork_child(true);
    Stack::take()?.run_in_child(0, child).unwrap_or(Err(Errno::MFILE))
}
