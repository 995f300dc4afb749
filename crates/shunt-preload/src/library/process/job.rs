//! What the process learned of its job at its start.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use once_cell::race::OnceBox;
use rustix::fs::{Mode, OFlags};
use shunt_log::buffer::Glance;
use shunt_log::rights::Rights;

use crate::library::runtime::heap::Pages;
use crate::protocol::config::{Config, Guard};
use crate::protocol::stats::{Counter, Stats, Stripe};

pub struct Job {
    pub config: Config,
    /// The stores' paths and the library's, ready for system calls that may not allocate.
    pub roots: Vec<CString>,
    pub library: CString,
    /// The board of each store that has one, with the store's place in the list.
    pub boards: Vec<(usize, Glance)>,
    pub shared: Vec<SharedStore>,
    /// The process cannot reach its host's rights, so it must not keep writes from other hosts.
    pub is_without_keeper: AtomicBool,
    /// The environment's entries that keep a program under Shunt, as `NAME=value`.
    pub config_entry: CString,
    pub host_entry: Option<CString>,
    pub host: Option<String>,
    /// The minder flattens each file that this process names, so logging new ones is in vain.
    pub is_supervised: AtomicBool,
    /// The kernel does I/O for this process that no hook sees, so all its files must be plain.
    pub uses_uring: AtomicBool,
    /// The same holds because it has code that cannot be patched.
    pub bypasses_hooks: AtomicBool,
}

/// A store that other hosts may use.
pub struct SharedStore {
    /// Its place in the job's list.
    pub index: usize,
    pub device: u64,
    pub guard: Guard,
    pub is_on_network: bool,
    pub rights: Arc<Rights>,
}

impl Job {
    pub fn rights_of(&self, index: usize) -> Option<&Arc<Rights>> {
        self.shared.iter().find(|store| store.index == index).map(|store| &store.rights)
    }
}

static JOB: OnceBox<Job> = OnceBox::new();
static STATS: AtomicPtr<Stats> = AtomicPtr::new(null_mut());
static STRIPE: AtomicPtr<Stripe> = AtomicPtr::new(null_mut());

pub fn start(job: Job) {
    JOB.get_or_init(|| Box::new(job));
}

#[inline]
pub fn job() -> &'static Job {
    JOB.get().expect("the job is known before any hook runs")
}

/// Takes this process's place among the job's counters, if the job keeps any.
pub fn start_counting() {
    let Some(path) = &job().config.stats else { return };
    if STATS.load(Acquire).is_null() {
        let Ok(file) = rustix::fs::open(path.as_slice(), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) else { return };
        // The path leads into the minder, whose process id may have gone to another by now.
        if rustix::fs::fcntl_get_seals(&file).is_err()
            || !rustix::fs::fstat(&file).is_ok_and(|stat| stat.st_size as usize == size_of::<Stats>())
        {
            return;
        }
        let Ok(pages) = Pages::of(file, 0, size_of::<Stats>()) else { return };
        STATS.store(pages.leak().cast(), Release);
    }
    let Some(stats) = stats() else { return };
    STRIPE.store(core::ptr::from_ref(stats.stripe(rustix::process::getpid().as_raw_pid() as u32)).cast_mut(), Release);
}

#[inline]
pub fn stats() -> Option<&'static Stats> {
    // SAFETY: null, or a mapping that stays and holds only atomics.
    unsafe { STATS.load(Acquire).as_ref() }
}

#[inline]
pub fn count(counts: &[(Counter, usize)]) {
    // SAFETY: null, or a stripe of a mapping that stays.
    if let Some(stripe) = unsafe { STRIPE.load(Acquire).as_ref() } {
        counts.iter().for_each(|&(counter, count)| stripe.add(counter, count as u64));
    }
}

/// For a forked child, which gets a place of its own when it first uses a store.
pub fn stop_counting() {
    STRIPE.store(null_mut(), Release);
}
