//! `mmap`.

use rustix::fd::AsRawFd;
use rustix::io::Errno;

use super::classify::on_logged;
use crate::library::runtime::call::{Call, Reply};

pub fn mmap(call: &Call) -> Reply {
    let (access, flags, fd) = (call.int(2), call.int(3), call.int(4));
    // The kernel refuses a mapping of no bytes, or of no type.
    if flags & libc::MAP_ANONYMOUS != 0 || call.word(1) == 0 || flags & libc::MAP_TYPE == 0 {
        return Ok(None);
    }
    let is_shared = flags & libc::MAP_SHARED != 0;
    let mapped = on_logged(fd, |file, base| {
        if !file.can_read || is_shared && access & libc::PROT_WRITE != 0 && !file.can_write {
            return Err(Errno::ACCESS.into());
        }
        // `mprotect` could make such a mapping writable at any time.
        if is_shared && file.can_write {
            return file.flatten(base, "it is mapped for writing").map(|()| None);
        }
        Ok(Some(file.map(base, is_shared, |bytes| call.with(4, bytes.as_raw_fd() as usize).perform())??))
    });
    mapped.map(Option::flatten)
}
