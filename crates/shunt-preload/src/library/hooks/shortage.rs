//! Where the soft limit on descriptors is the hard one, the library's own lie among the program's.
//! Those of buffering are only for speed, so they go when the program runs out.

use rustix::io::Errno;
use syscalls::Sysno;

use crate::library::process::section;
use crate::library::process::state::Process;
use crate::library::runtime::call::{Call, Reply};

/// Other threads may begin buffering again, and take the room first.
const MOST_TRIES: usize = 8;

/// Calls that make a descriptor, and whose hooks report EMFILE themselves.
pub const HOOKED: &[Sysno] = &[
    Sysno::openat,
    Sysno::openat2,
    Sysno::dup,
    Sysno::dup3,
    Sysno::fcntl,
    #[cfg(target_arch = "x86_64")]
    Sysno::open,
    #[cfg(target_arch = "x86_64")]
    Sysno::creat,
    #[cfg(target_arch = "x86_64")]
    Sysno::dup2,
];

/// Those whose only hook is [`make`].
pub const OTHERS: &[Sysno] = &[
    Sysno::pipe2,
    Sysno::socket,
    Sysno::socketpair,
    Sysno::accept,
    Sysno::accept4,
    Sysno::eventfd2,
    Sysno::epoll_create1,
    Sysno::timerfd_create,
    Sysno::signalfd4,
    Sysno::inotify_init1,
    Sysno::memfd_create,
    Sysno::pidfd_open,
    #[cfg(target_arch = "x86_64")]
    Sysno::pipe,
    #[cfg(target_arch = "x86_64")]
    Sysno::epoll_create,
    #[cfg(target_arch = "x86_64")]
    Sysno::inotify_init,
];

pub fn make(call: &Call) -> Reply {
    if Process::has_stores() { call.wait().map(Some) } else { Ok(None) }
}

/// For a call that has given EMFILE, and so has done nothing.
#[cold]
pub fn repeat<T>(attempt: &dyn Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    let has_made_room = || section::enter_alone(|process| Ok(process.give_up_descriptors())) == Ok(true);
    let mut outcomes = (0..MOST_TRIES).take_while(|_| Process::has_stores() && has_made_room()).map(|_| attempt());
    outcomes.find(|outcome| !matches!(outcome, Err(Errno::MFILE))).unwrap_or(Err(Errno::MFILE))
}
