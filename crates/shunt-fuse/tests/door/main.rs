//! The door, against the real kernel.

mod probe;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};
use std::thread;

use probe::{CROWD, Mounted, eventually, ino};
use shunt_fuse::Status;
use shunt_vfs::{CacheMode, ListingAttributes, Policy};

/// A child would inherit another test's open files, and the leak test counts all threads.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

macro_rules! mounted {
    ($name:ident $(, $field:ident = $value:expr)*) => {
        let _turn = alone();
        #[allow(unused_mut)]
        let mut policy = Policy::new(CacheMode::Exclusive);
        $(policy.$field = $value;)*
        let Some($name) = Mounted::new(policy) else { return };
        fs::metadata($name.path("")).unwrap();
    };
}

#[test]
fn names_attributes_and_link_targets_are_asked_for_once() {
    mounted!(m);
    let look = || {
        assert_eq!(fs::metadata(m.path("link")).unwrap().len(), 4);
        assert!(!m.path("missing").exists());
    };
    assert_eq!(m.requests_of(look), "lookup=3 readlink=1");
    assert_eq!(m.requests_of(look), "");
}

#[test]
fn a_close_sends_no_flush_unless_asked_and_then_returns_its_error() {
    mounted!(m);
    let cat = || drop(fs::read(m.path("text")).unwrap());
    assert!(!m.requests_of(cat).contains("flush"));

    let descriptor = File::open(m.path("full")).unwrap().into_raw_fd();
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is ours, and is not used again.
    let closed = unsafe { libc::close(descriptor) };
    let error = std::io::Error::last_os_error().raw_os_error();
    assert_eq!((closed, error), (-1, Some(libc::ENOSPC)));
}

#[test]
fn without_opens_warm_files_and_listings_cost_nothing() {
    mounted!(m, no_open = true, no_open_dir = true);
    let walk = || {
        assert_eq!(fs::read(m.path("text")).unwrap(), b"four");
        assert_eq!(fs::read_dir(m.path("")).unwrap().count(), 7);
    };
    walk();
    walk();
    assert_eq!(m.requests_of(walk), "");

    *m.probe.text.lock().unwrap() = "changed".into();
    assert_eq!(fs::read(m.path("text")).unwrap(), b"four");
    m.mount.invalidator().contents(ino("text"));
    assert_eq!(fs::read(m.path("text")).unwrap(), b"changed");
}

#[test]
fn a_listing_answers_the_lookups_of_its_entries_and_keeps_bare_names() {
    mounted!(m, listing_attributes = ListingAttributes::Always);
    let requests = m.requests_of(|| {
        let entries = fs::read_dir(m.path("")).unwrap();
        assert_eq!(entries.map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>(), 7 * 4);
    });
    assert!(requests.contains("lookup=1 ") && requests.contains("readdirplus=2"), "{requests}");
}

#[test]
fn an_operation_may_invalidate_its_own_directory() {
    mounted!(m);
    assert!(m.path("text").exists());
    assert!(m.path("self-invalidating").exists());
    eventually(|| m.requests_of(|| assert!(m.path("text").exists())).contains("lookup=1"));
}

#[test]
fn a_crowd_is_served_at_once_by_the_same_threads_each_time() {
    mounted!(m);
    for _ in 0..4 {
        thread::scope(|scope| {
            for _ in 0..CROWD {
                scope.spawn(|| File::open(m.path("crowd")).unwrap().read_exact(&mut [0]).unwrap());
            }
        });
    }
    let threads = m.probe.threads.lock().unwrap().len();
    assert!((CROWD..=shunt_fuse::MountOptions::default().workers).contains(&threads));
}

#[test]
fn a_lone_caller_that_is_held_up_keeps_nobody_waiting() {
    mounted!(m);
    let (quick, crowd) = (File::open(m.path("full")).unwrap(), File::open(m.path("crowd")).unwrap());
    let join_the_crowd = || crowd.read_exact_at(&mut [0], 0).unwrap();
    for _ in 0..4 {
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..200).for_each(|_| quick.read_exact_at(&mut [0], 0).unwrap());
                join_the_crowd();
            });
            eventually(|| *m.probe.arrived.lock().unwrap() % CROWD == 1);
            (1..CROWD).for_each(|_| _ = scope.spawn(join_the_crowd));
        });
    }
}

#[test]
fn brief_callers_that_all_stall_are_served_at_once() {
    mounted!(m);
    thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| {
                let (quick, crowd) = (File::open(m.path("full")).unwrap(), File::open(m.path("crowd")).unwrap());
                (0..300).for_each(|_| quick.read_exact_at(&mut [0], 0).unwrap());
                crowd.read_exact_at(&mut [0], 0).unwrap();
            });
        }
    });
    assert_eq!(*m.probe.arrived.lock().unwrap(), CROWD);
}

#[test]
fn a_large_write_is_not_cut_into_small_requests() {
    mounted!(m);
    let mut file = File::options().write(true).open(m.path("stall")).unwrap();
    file.write_all(&vec![1; 4 << 20]).unwrap();
    // A buffer that does not start on a page loses the rest of that page.
    assert!(m.probe.largest_write.load(SeqCst) > (1 << 20) - 65536);
}

#[test]
fn a_panic_is_eio_and_the_mount_lives_on() {
    mounted!(m);
    assert_eq!(fs::read(m.path("panic")).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_eq!(fs::read(m.path("text")).unwrap(), b"four");
}

#[test]
fn a_signal_reaches_the_operation() {
    mounted!(m);
    let mut reader = Command::new("dd").arg(format!("if={}", m.path("stall").display())).spawn().unwrap();
    eventually(|| m.probe.stalled.load(SeqCst) == 1);
    reader.kill().unwrap();
    reader.wait().unwrap();
    eventually(|| m.mount.requests()["interrupt"] == 1);
}

#[test]
fn reading_the_counts_adds_none() {
    mounted!(m);
    fs::metadata(m.path("text")).unwrap();
    let first = Status::of(&m.path("")).unwrap();
    assert_eq!((first.pid, first.requests["lookup"]), (std::process::id(), 1));
    assert_eq!(Status::of(&m.path("")).unwrap(), first);
}

#[test]
fn a_busy_mount_stays_unless_forced_and_its_files_are_released() {
    mounted!(m);
    let file = File::open(m.path("text")).unwrap();
    assert_eq!(m.mount.unmount().unwrap_err().raw_os_error(), Some(libc::EBUSY));
    assert!(m.path("text").exists());
    if m.mount.force_unmount().is_err() {
        assert!(!rustix::process::geteuid().is_root());
        drop(file);
        m.mount.wait().unwrap();
    }
    assert!(!m.path("text").exists());
    assert_eq!((m.probe.open_files.load(SeqCst), m.probe.unmounts.load(SeqCst)), (0, 1));
}

#[test]
fn mounts_leave_no_descriptor_worker_or_memory_behind() {
    let _turn = alone();
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let workers = || {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
        names.filter(|name| name.starts_with("shunt")).count()
    };
    let before = descriptors();
    for _ in 0..30 {
        let Some(m) = Mounted::new(Policy::default()) else {
            return;
        };
        assert_eq!(fs::read(m.path("text")).unwrap(), b"four");
    }
    eventually(|| workers() == 0 && descriptors() <= before);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 128 << 10, "{peak}");
}
