//! `sigaction`, for the signals in which the library has a part.

use crate::library::process::section;
use crate::library::process::state::Process;
use crate::library::runtime::call::{Call, Reply};
use crate::library::runtime::{faults, unwinding};

pub fn sigaction(call: &Call) -> Reply {
    match call.int(0) {
        // Another thread may have borrowed the signal, to land writes through a mapping.
        libc::SIGBUS if Process::has_stores() => section::enter_alone(|_| for_faults(call)),
        signal if faults::SIGNALS.contains(&signal) => for_faults(call),
        unwinding::SIGCANCEL if call.word(1) != 0 => {
            let installed = call.perform();
            unwinding::wrap_handler();
            installed.map(Some)
        }
        _ => Ok(None),
    }
}

fn for_faults(call: &Call) -> Reply {
    // The kernel refuses a mask of another length.
    if call.word(3) != size_of::<u64>() {
        return Ok(None);
    }
    let [new, old] = [1, 2].map(|index| Some(call.word(index)).filter(|&address| address != 0));
    let replaced = faults::exchange(call.int(0), new.map(|address| call.load(address, 0)).transpose()?)?;
    old.map_or(Ok(()), |address| call.store(address, replaced)).map(|()| Some(0))
}
