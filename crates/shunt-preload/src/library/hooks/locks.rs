//! File locks. They are the kernel's own, on the placeholder, and are synchronisation points.

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use shunt_log::Locking;

use super::classify::on_logged;
use crate::library::process::parked;
use crate::library::runtime::call::{Call, Reply};

pub fn flock(call: &Call) -> Reply {
    let (fd, operation) = (call.int(0), call.int(1) & !libc::LOCK_NB);
    // Changing a lock's kind lets go of it first.
    let flushed = on_logged(fd, |file, base| file.lock(base, Locking::Releasing))?;
    flushed.map_or(Ok(None), |()| lock(call, operation != libc::LOCK_UN))
}

pub fn lock_range(call: &Call) -> Reply {
    let is_query = matches!(call.int(1), libc::F_GETLK | libc::F_OFD_GETLK);
    if matches!(call.int(1), libc::F_SETLK | libc::F_SETLKW) {
        parked::note_lock();
    }
    let ranges = on_logged(call.int(0), |file, base| {
        let asked = call.load::<libc::flock>(call.word(2), 0)?;
        // The kernel knows neither the position nor the size.
        let (from, l_whence) = match i32::from(asked.l_whence) {
            libc::SEEK_CUR => (file.seek(base, SeekFrom::Current(0))?, 0),
            libc::SEEK_END => (file.size(base)?, 0),
            _ => (0, asked.l_whence),
        };
        let l_start = asked.l_start.checked_add(from as i64).ok_or(Errno::OVERFLOW)?;
        if !is_query && i32::from(asked.l_type) != libc::F_WRLCK {
            file.lock(base, Locking::Releasing)?;
        }
        Ok((asked, libc::flock { l_start, l_whence, ..asked }))
    })?;
    let Some((asked, mut range)) = ranges else { return Ok(None) };
    let absolute = call.with(2, &raw mut range as usize);
    if !is_query {
        return lock(&absolute, i32::from(range.l_type) != libc::F_UNLCK);
    }
    absolute.perform()?;
    let is_free = i32::from(range.l_type) == libc::F_UNLCK;
    call.store(call.word(2), if is_free { libc::flock { l_type: range.l_type, ..asked } } else { range })
        .map(|()| Some(0))
}

/// Waits outside any section, where signals can interrupt it.
fn lock(call: &Call, is_taking: bool) -> Reply {
    call.wait()?;
    if is_taking {
        on_logged(call.int(0), |file, base| file.lock(base, Locking::Acquired))?;
    }
    Ok(Some(0))
}
