//! Programs that confine themselves, with seccomp or Landlock. Their rules know nothing of the calls that the hooks
//! make, and may kill them for one. So from then on they run as static programs do, and so does all that they start.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use syscalls::Sysno;

use crate::library::process::{calm, descriptors, minder, private, section, supervision};
use crate::library::runtime::call::{Call, Reply};
use crate::library::runtime::{faults, thread};
use crate::protocol::config::value_of;
use crate::protocol::{Message, is_library, preloads};

/// The bits of an instruction that say what kind it is.
const CLASS: u32 = 7;
const WHY: &str = "its program confines itself";

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

/// Libraries ask what the kernel can do with a flag too many.
pub fn seccomp(call: &Call) -> Reply {
    match call.int(0) as u32 {
        libc::SECCOMP_SET_MODE_STRICT if call.int(1) == 0 => confine_strictly(),
        libc::SECCOMP_SET_MODE_FILTER if may_refuse_calls(call) => confine(call),
        _ => Ok(None),
    }
}

pub fn prctl(call: &Call) -> Reply {
    match (call.int(0), call.int(1) as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => confine_strictly(),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) if may_refuse_calls(call) => confine(call),
        // The hooks read the clock, which would then be a fault.
        (libc::PR_SET_TSC, mode) if mode == libc::PR_TSC_SIGSEGV as u32 => confine(call),
        _ => Ok(None),
    }
}

/// Whether the third argument is a filter that does more than watch, as strace's does.
fn may_refuse_calls(call: &Call) -> bool {
    let Ok(program) = call.load::<libc::sock_fprog>(call.word(2), 0) else { return false };
    let steps = (0..program.len.into()).map_while(|index| call.load(program.filter as usize, index).ok());
    let lets_through = |step: libc::sock_filter| {
        let action = step.k & libc::SECCOMP_RET_ACTION_FULL;
        u32::from(step.code) == libc::BPF_RET | libc::BPF_K
            && matches!(action, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG | libc::SECCOMP_RET_TRACE)
    };
    !steps.filter(|step: &libc::sock_filter| u32::from(step.code) & CLASS == libc::BPF_RET).all(lets_through)
}

pub fn confine(_call: &Call) -> Reply {
    stand_down_after(|| supervision::begin_for_process(WHY).is_ok())
}

/// Before a call after which the hooks would take one descriptor for another.
pub fn confine_or_refuse(call: &Call) -> Reply {
    confine(call)?;
    if is_confined() || thread::is_vfork_child() {
        return Ok(None);
    }
    section::enter(|_| {
        let why = "with logged files about, that needs seccomp notifications (Linux 5.7)";
        minder::tell(Message::Warning, format_args!("a program may not part its descriptors from its memory: {why}"));
        Err(Errno::PERM)
    })
}

/// The process can open nothing more, and the kernel would refuse this mode beside a supervisor's filter.
fn confine_strictly() -> Reply {
    stand_down_after(|| supervision::leave_store(WHY).is_ok())
}

/// If the process cannot `avoid_placeholders` by itself, the hooks stay.
fn stand_down_after(avoid_placeholders: impl FnOnce() -> bool) -> Reply {
    if !thread::is_vfork_child() && avoid_placeholders() {
        calm::end();
        IS_CONFINED.store(true, Relaxed);
        faults::stop();
        // A directory's descriptor is a way out of a sandbox. But another thread may still be in a hook.
        if !descriptors::has_threads() {
            private::close_directories();
        }
    }
    Ok(None)
}

/// Stands in for all hooks, and makes no system call.
#[cold]
pub fn before(call: &Call) {
    let _ = match () {
        _ if call.is(Sysno::execve) => blank_library(call, call.word(2)),
        _ if call.is(Sysno::execveat) => blank_library(call, call.word(3)),
        _ => Ok(()),
    };
}

/// Writes separators over the library's path in `LD_PRELOAD`.
fn blank_library(call: &Call, environment: usize) -> Result<(), Errno> {
    for index in 0.. {
        let entry = call.string(call.load(environment, index)?)?;
        let library = value_of(entry, "LD_PRELOAD").into_iter().flat_map(preloads).find(|each| is_library(each));
        if let Some((address, len)) = library.map(|path| (path.as_ptr() as usize, path.len())) {
            call.bytes_mut(address, len)?.fill(b':');
        }
    }
    Ok(())
}
