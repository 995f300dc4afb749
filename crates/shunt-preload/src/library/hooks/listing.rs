//! Hiding `.shunt` from listings, so that `rm -r` and `git clean` leave the logs alone.

use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;
use shunt_log::HIDDEN_NAME;
use syscalls::Sysno;

use crate::library::runtime::call::{Call, Reply, borrow};

const NEXT_AT: usize = 8;
const LEN_AT: usize = 16;

#[inline(always)]
pub fn getdents(call: &Call) -> Reply {
    loop {
        let (entries, name_at) = match call.is(Sysno::getdents64) {
            true => (call.perform_listing()?, 19),
            false => (call.bytes(call.word(1), call.perform()?)?, 18),
        };
        let (len, hidden) = (entries.len(), find_hidden(entries, name_at));
        let Some((before, start, end)) = hidden.filter(|_| is_store(call.int(0))) else { return Ok(Some(len)) };
        let entries = call.bytes_mut(call.word(1), len)?;
        // So that `seekdir` to the entry after the one before skips it too.
        if let Some(before) = before {
            entries.copy_within(start + NEXT_AT..start + LEN_AT, before + NEXT_AT);
        }
        entries.copy_within(end.., start);
        // No entries would mean the end of the directory.
        if len > end - start {
            return Ok(Some(len - (end - start)));
        }
    }
}

/// The start of the entry before it, and its own start and end.
#[inline(always)]
fn find_hidden(entries: &[u8], name_at: usize) -> Option<(Option<usize>, usize, usize)> {
    let (mut before, mut start) = (None, 0);
    loop {
        let entry = entries.get(start..)?;
        let len = usize::from(u16::from_ne_bytes(*entry.get(LEN_AT..)?.first_chunk()?)).max(name_at);
        if entry.get(name_at..)?.strip_prefix(HIDDEN_NAME.as_bytes()).is_some_and(|rest| rest.first() == Some(&0)) {
            return Some((before, start, start + len));
        }
        (before, start) = (Some(start), start + len);
    }
}

#[cold]
fn is_store(directory: i32) -> bool {
    !matches!(
        rustix::fs::accessat(borrow(directory), c".shunt/format", Access::EXISTS, AtFlags::empty()),
        Err(Errno::NOENT | Errno::NOTDIR)
    )
}
