//! `mmap`.

use rustix::fd::{AsFd, AsRawFd};
use rustix::io::Errno;

use super::classify::on_logged;
use crate::library::runtime::call::{Call, Reply, borrow};

pub fn mmap(call: &Call) -> Reply {
    let (access, flags, fd) = (call.int(2), call.int(3), call.int(4));
    if flags & libc::MAP_ANONYMOUS != 0 {
        return Ok(None);
    }
    let is_shared = flags & libc::MAP_SHARED != 0;
    on_logged(fd, |process, description| {
        if !description.can_read || is_shared && access & libc::PROT_WRITE != 0 && !description.can_write {
            return Err(Errno::ACCESS.into());
        }
        // `mprotect` could make such a mapping writable at any time.
        if is_shared && description.can_write {
            process.flatten(borrow(fd), &description.file, "it is mapped for writing")?;
            return Ok(None);
        }
        let mapping = description.file.mapping(is_shared)?;
        Ok(Some(call.with(4, mapping.as_fd().as_raw_fd() as usize).perform()?))
    })
}
