//! The library's own descriptors, which stay out of the program's way.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix_futex_sync::Mutex;
use shunt_log::Stat;

use super::descriptors::{self, Kind};
use super::per_process::PerProcess;
use crate::library::runtime::call::borrow;
use crate::library::runtime::thread;

/// Beyond this, a descriptor above the limit would make the kernel's table slow to copy.
const LARGEST_LIMIT_TO_PASS: u64 = 16384;
const HIGHEST_FLOOR: u64 = 1024;

/// Where the store keeps a descriptor's number.
struct Holder(NonNull<AtomicI32>);

#[allow(unsafe_code)]
// SAFETY: it points to an atomic.
unsafe impl Send for Holder {}

static HELD: PerProcess<Mutex<BTreeMap<i32, Holder>>> = PerProcess::new();

/// Gives a descriptor a number that the program is unlikely to want. Where there is no room, it stays.
pub fn move_away(descriptor: &AtomicI32) {
    if !thread::is_vfork_child() {
        let _ = renumber(descriptor);
    }
}

/// Hides a descriptor from the program, until [`forget`]. Its holder must not move meanwhile.
pub fn keep(descriptor: &AtomicI32) {
    if !thread::is_vfork_child() {
        let mut held = HELD.get_or_default().lock();
        descriptors::take(descriptor.load(Relaxed));
        descriptors::mark(descriptor.load(Relaxed), Kind::Private);
        held.insert(descriptor.load(Relaxed), Holder(descriptor.into()));
    }
}

pub fn forget(descriptor: &AtomicI32) {
    if !thread::is_vfork_child() {
        HELD.get_or_default().lock().remove(&descriptor.load(Acquire));
        descriptors::mark(descriptor.load(Acquire), Kind::Unknown);
    }
}

/// In ascending order.
pub fn numbers() -> Vec<i32> {
    HELD.get().filter(|_| !thread::is_vfork_child()).map_or(Vec::new(), |held| held.lock().keys().copied().collect())
}

/// For a process that will run no hook again. Closing any other descriptor could drop a lock.
pub fn close_directories() {
    let is_directory = |number: &i32| Stat::of(borrow(*number)).is_ok_and(|stat| stat.kind().is_dir());
    numbers().into_iter().filter(is_directory).for_each(close);
}

/// Frees a number for the program. No other thread may be in a section.
pub fn vacate(number: i32) -> Result<(), Errno> {
    let mut held = HELD.get_or_default().lock();
    let Some(holder) = held.get(&number) else { return Ok(()) };
    #[allow(unsafe_code)]
    // SAFETY: the store calls `forget` before it frees the holder.
    let descriptor = unsafe { holder.0.as_ref() };
    renumber(descriptor)?;
    descriptors::mark(number, Kind::Unknown);
    descriptors::mark(descriptor.load(Relaxed), Kind::Private);
    held.remove(&number);
    held.insert(descriptor.load(Relaxed), Holder(descriptor.into()));
    Ok(())
}

fn renumber(descriptor: &AtomicI32) -> Result<(), Errno> {
    let old = descriptor.load(Acquire);
    descriptor.store(duplicate_high(borrow(old))?.into_raw_fd(), Release);
    close(old);
    Ok(())
}

pub fn close(number: i32) {
    #[allow(unsafe_code)]
    // SAFETY: callers own the number, and do not use it again.
    let _ = unsafe { syscalls::syscall!(syscalls::Sysno::close, number) };
}

/// Above the program's soft limit if the hard one allows, so that it can open as many files as ever.
pub fn duplicate_high(fd: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    let limit = getrlimit(Resource::Nofile);
    let soft = limit.current.unwrap_or(u64::MAX);
    if soft <= LARGEST_LIMIT_TO_PASS
        && limit.maximum.is_some_and(|hard| hard > soft)
        && setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok()
    {
        let above = rustix::io::fcntl_dupfd_cloexec(fd, soft as i32);
        setrlimit(Resource::Nofile, limit)?;
        if above.is_ok() {
            return above;
        }
    }
    let floor = (soft / 2).min(HIGHEST_FLOOR) as i32;
    rustix::io::fcntl_dupfd_cloexec(fd, floor).or_else(|_| rustix::io::fcntl_dupfd_cloexec(fd, 3))
}

/// Once a process has threads, growing the kernel's table waits some 20 ms for a grace period.
pub fn make_room_before_threads() {
    // Not a duplicate of the program's: closing that would drop its locks.
    let _ = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).map(|any| duplicate_high(any.as_fd()));
}
