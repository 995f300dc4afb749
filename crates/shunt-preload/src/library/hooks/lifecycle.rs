//! Forks, exits, and changes of directory and user.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use syscalls::Sysno;

use super::create::SMALLEST_SIZE_LIMIT;
use super::{confinement, landing};
use crate::library::process::description::note_sharing;
use crate::library::process::state::Process;
use crate::library::process::supervision::leave_store;
use crate::library::process::{buffering, closing, descriptors, job, locate, private, section};
use crate::library::runtime::call::{Call, Reply};
use crate::library::runtime::signals::BlockedSignals;
use crate::library::runtime::{heap, thread};

const CLONE3_STACK: usize = 5;
/// What a child needs to land or drain in its parent's place, with the standard streams.
const FEWEST_DESCRIPTORS: u64 = 16;

/// Another process has this one's memory and descriptors, and goes on after its exit.
static HAS_SIBLINGS: AtomicBool = AtomicBool::new(false);

#[cfg(target_arch = "x86_64")]
pub fn vfork(call: &Call) -> Reply {
    before_clone(call, (libc::CLONE_VM | libc::CLONE_VFORK) as u64, 0)
}

pub fn clone(call: &Call) -> Reply {
    before_clone(call, call.word(0) as u64, call.word(1))
}

pub fn clone3(call: &Call) -> Reply {
    match (call.load(call.word(0), 0), call.load(call.word(0), CLONE3_STACK)) {
        (Ok(flags), Ok(stack)) if call.word(1) >= 64 => before_clone(call, flags, stack),
        _ => Ok(None),
    }
}

fn before_clone(call: &Call, flags: u64, stack: usize) -> Reply {
    // That comes from a section, which may hold any lock, and its child uses no position of the program's.
    if thread::set_making_helper(false) {
        thread::expect_vfork_child(true);
        return Ok(None);
    }
    let has = |flag: i32| flags & flag as u64 != 0;
    // As in Chromium's sandbox.
    let lacks_library_storage = has(libc::CLONE_SETTLS) && !has(libc::CLONE_THREAD);
    // What the library knows of descriptors lies in memory, so it holds only if both are shared, or neither.
    let parts_them = if has(libc::CLONE_FILES) { !has(libc::CLONE_VM) } else { has(libc::CLONE_THREAD) };
    if lacks_library_storage || parts_them {
        if parts_them { confinement::confine_or_refuse(call) } else { confinement::confine(call) }?;
        if confinement::is_confined() {
            return Ok(None);
        }
    }
    if has(libc::CLONE_VM) && !has(libc::CLONE_VFORK) {
        shunt_log::expect_threads();
    }
    if has(libc::CLONE_VM) && has(libc::CLONE_FILES) {
        HAS_SIBLINGS.fetch_or(!has(libc::CLONE_THREAD), Relaxed);
        if descriptors::expect_thread() {
            private::make_room_before_threads();
        }
        return Ok(None);
    }
    // A child on another stack cannot return through this one.
    if !has(libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | libc::CLONE_SETTLS) && stack == 0 {
        return fork(call);
    }
    note_sharing();
    landing::close_buffers();
    if has(libc::CLONE_VM) {
        thread::expect_vfork_child(has(libc::CLONE_VFORK));
    }
    Ok(None)
}

pub fn unshare(call: &Call) -> Reply {
    if call.int(0) & libc::CLONE_FILES == 0 { Ok(None) } else { before_own_descriptors(call) }
}

/// Before a thread gets a table of descriptors to itself.
pub fn before_own_descriptors(call: &Call) -> Reply {
    if descriptors::has_threads() { confinement::confine_or_refuse(call) } else { Ok(None) }
}

/// The child starts afresh. It must not keep its parent's locks alive, which say who is at work.
pub fn fork(call: &Call) -> Reply {
    let perform = |private: &[i32]| {
        note_sharing();
        let child = heap::while_still(|| call.perform())?;
        if child == 0 {
            private.iter().copied().for_each(private::close);
            thread::forget_vfork_children();
            descriptors::forget_parent();
            job::stop_counting();
        }
        Ok(Some(child))
    };
    // Most shells have nothing to let go of, and both processes would copy each page that a section writes.
    let _quiet = BlockedSignals::new();
    if !descriptors::has_threads() && !Process::has_stores() {
        return perform(&[]);
    }
    section::enter_alone(|_| {
        let rings = buffering::close_all();
        let forked = perform(&private::numbers());
        // From a signal handler, the child may return into a write. Its lane is closed, so the kernel will get it.
        rings.into_iter().filter(|_| forked == Ok(Some(0))).for_each(heap::fill_gap);
        forked
    })
}

pub fn exit_group(call: &Call) -> Reply {
    if !Process::has_stores() {
        return Ok(None);
    }
    // Other threads stop at the gate, which would stay shut for a sibling.
    section::enter_alone(|process| {
        let has_siblings = HAS_SIBLINGS.load(Relaxed);
        closing::let_go(process, has_siblings);
        if has_siblings { Ok(None) } else { call.perform().map(Some) }
    })
    .or(Ok(None))
}

pub fn chdir(call: &Call) -> Reply {
    let changed = call.perform();
    locate::note_directory_change();
    changed.map(Some)
}

pub fn chroot(call: &Call) -> Reply {
    let is_allowed = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::SYS_CHROOT));
    if is_allowed { change_root(call) } else { chdir(call) }
}

pub fn setns(call: &Call) -> Reply {
    let may_change_mounts = call.int(1) == 0 || call.int(1) & libc::CLONE_NEWNS != 0;
    if may_change_mounts { change_root(call) } else { Ok(None) }
}

/// Inside, neither the store nor /proc may be there.
pub fn change_root(call: &Call) -> Reply {
    leave_store("its program changes its root").and_then(|()| chdir(call))
}

/// An open file stays usable when its process becomes another user, who cannot reach its logs.
pub fn change_user(call: &Call) -> Reply {
    let wanted = call.int(if call.is(Sysno::setuid) || call.is(Sysno::setfsuid) { 0 } else { 1 });
    if wanted > 0 && rustix::process::geteuid().is_root() {
        leave_store("its program becomes another user")?;
        // A `vfork` child shares that word with its parent.
        job::job().shared.iter().filter(|_| !thread::is_vfork_child()).for_each(|store| store.rights.bar());
    }
    Ok(None)
}

/// A small limit on sizes would stop the logs before their file, and one on descriptors all landing.
/// `resource` is the index of that argument.
pub fn set_limit(call: &Call, resource: usize) -> Reply {
    let is_own = || resource == 0 || call.int(0) == 0 || call.int(0) == rustix::process::getpid().as_raw_pid();
    let is_for = |kind| call.int(resource) == kind as i32 && call.word(resource + 1) != 0 && is_own();
    let is_below = |least| call.load::<u64>(call.word(resource + 1), 0).is_ok_and(|limit| limit < least);
    if is_for(libc::RLIMIT_NOFILE) && is_below(FEWEST_DESCRIPTORS) {
        let _ = leave_store("its program can open no more files");
    }
    if !is_own() && call.int(resource) == libc::RLIMIT_FSIZE as i32 && call.word(resource + 1) != 0 {
        // That process may be buffering, and may begin again until it has the limit.
        let _ = landing::everything(true);
        return call.perform().map(Some).inspect(|_| _ = landing::everything(true));
    }
    let is_for_sizes = is_for(libc::RLIMIT_FSIZE);
    if is_for_sizes {
        // Landing a write that was accepted before must not meet the limit.
        landing::close_buffers();
    }
    if is_for_sizes && is_below(SMALLEST_SIZE_LIMIT) {
        // Failing that, the files stay logged, and a write to them may fail early.
        let _ = section::enter(|process| process.flatten_all(false, "the size of files is limited"));
    }
    Ok(None)
}
