//! For `--stats`: following each descriptor's writes and seeks, whoever serves them.

use core::sync::atomic::Ordering::Relaxed;

use syscalls::Sysno;

use super::classify::{may_be_logged, on_logged};
use super::vectors::Vectors;
use crate::library::process::{tally, usage};
use crate::library::runtime::call::Call;

#[cold]
pub fn before(call: &Call) -> Option<()> {
    let (fd, position) = (call.int(0), || usage::of(call.int(0)).map(|usage| &usage.course.position));
    let (offset, len) = match Sysno::new(call.number)? {
        Sysno::write => (None, call.word(2) as u64),
        Sysno::pwrite64 => (Some(call.long(3) as u64), call.word(2) as u64),
        Sysno::writev | Sysno::pwritev | Sysno::pwritev2 => {
            let vectors = Vectors::of(call).ok()?;
            (vectors.offset, vectors.len().ok()? as u64)
        }
        Sysno::lseek if call.int(2) == libc::SEEK_SET => {
            return position().map(|it| it.store(call.long(1) as u64, Relaxed));
        }
        Sysno::lseek if call.int(2) == libc::SEEK_CUR => {
            return position().map(|it| _ = it.fetch_add(call.long(1) as u64, Relaxed));
        }
        _ => return None,
    };
    // An inherited descriptor is not known to be logged until it has been examined.
    if may_be_logged(fd).ok()? && !usage::of(fd)?.course.has_begun() {
        on_logged(fd, |_, _| Ok(())).ok()?;
    }
    tally::count_write(fd, offset, len);
    Some(())
}
