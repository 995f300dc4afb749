//! What std and rustix lack for minding a process: signals as messages, a fork, a wait that does not reap.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit};

/// The signals that stop a process, but for the one that cannot be blocked.
pub const STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// What the process was started with, which the command is to get too.
#[derive(Clone, Copy)]
pub struct Original {
    mask: libc::sigset_t,
    on_child: libc::sighandler_t,
}

impl Original {
    /// Blocks every signal from here on.
    pub fn block_all() -> Self {
        // SAFETY: a signal set is plain bits, and each call gets pointers to sets that outlive it.
        unsafe {
            let mut mask = std::mem::zeroed();
            libc::sigprocmask(libc::SIG_SETMASK, &all(), &raw mut mask);
            // If it were ignored, no child would leave a status.
            Self { mask, on_child: libc::signal(libc::SIGCHLD, libc::SIG_DFL) }
        }
    }

    /// Safe to call between a fork and its exec.
    pub fn restore(&self) {
        // SAFETY: an exec leaves no handlers, so `on_child` is the default or "ignore".
        unsafe {
            libc::signal(libc::SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.mask, std::ptr::null_mut());
        }
    }
}

fn all() -> libc::sigset_t {
    // SAFETY: a signal set is plain bits.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&raw mut set);
        set
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: i32,
    /// 0 for the kernel.
    pub sender: i32,
    pub at: Instant,
}

/// The process's blocked signals.
pub struct Inbox(File);

impl Inbox {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the set outlives the call, and the descriptor is new.
        match unsafe { libc::signalfd(-1, &all(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: as above.
            fd => Ok(Self(unsafe { File::from_raw_fd(fd) })),
        }
    }

    pub fn take(&self) -> Option<Received> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.0).read_exact(&mut info).ok()?;
        let field = |at: usize| i32::from_ne_bytes(std::array::from_fn(|byte| info[at + byte]));
        let sender = field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid));
        Some(Received { signal: field(0), sender, at: Instant::now() })
    }

    /// Takes all, and leaves out those about this process's own children.
    pub fn to_pass_on(&self) -> impl Iterator<Item = Received> {
        std::iter::from_fn(|| self.take()).filter(|received| received.signal != libc::SIGCHLD)
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn send(process: Pid, signal: i32) {
    // SAFETY: the call takes plain integers.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

pub fn send_to_group(leader: Pid, signal: i32) {
    // SAFETY: the call takes plain integers.
    unsafe { libc::killpg(leader.as_raw_pid(), signal) };
}

/// Lets `signal` have its default effect on this process.
pub fn suffer(signal: i32) {
    // SAFETY: a signal set is plain bits, and the default action runs none of this program's code.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigaddset(&raw mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &raw const only, std::ptr::null_mut());
    }
}

/// Ends as the command did, but leaves no core to overwrite the command's.
pub fn die_of(signal: i32) -> ! {
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    suffer(signal);
    // The first process of a container survives its own signals.
    std::process::exit(128 + signal)
}

/// Spares the libraries' finalisers, which have nothing to do but fault their pages in.
pub fn exit(code: u8) -> ! {
    // SAFETY: it ends the process. `shunt run` has no buffered output.
    unsafe { libc::_exit(code.into()) }
}

/// Returns the child's id in the parent. The process must have one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child may do all that the parent could.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}

/// A child that has ended, which is left unreaped. It waits if `child` names one.
pub fn ended_child(child: Option<Pid>) -> io::Result<Option<(Pid, ExitStatus)>> {
    let (kind, id, waiting) =
        child.map_or((libc::P_ALL, 0, libc::WNOHANG), |child| (libc::P_PID, child.as_raw_pid(), 0));
    // SAFETY: the kernel fills in a child's fields, or leaves the zeros.
    let (ended, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(kind, id as u32, &raw mut info, libc::WEXITED | libc::WNOWAIT | waiting) != 0 {
            return Err(io::Error::last_os_error());
        }
        (info.si_pid(), info.si_code, info.si_status())
    };
    let status = ExitStatus::from_raw(if code == libc::CLD_EXITED { status << 8 } else { status });
    Ok(Pid::from_raw(ended).map(|ended| (ended, status)))
}

/// Gives the process another name in `ps`, so that `pkill shunt` finds only the front.
pub fn rename(name: &str) {
    unsafe extern "C" {
        static program_invocation_name: *mut u8;
    }
    let _ = std::ffi::CString::new(name).map(|name| rustix::thread::set_name(&name));
    let len = std::env::args_os().map(|argument| argument.len() + 1).sum::<usize>();
    // SAFETY: the kernel lays the arguments out back to back from here, and all have been copied.
    let arguments = unsafe { std::slice::from_raw_parts_mut(program_invocation_name, len.saturating_sub(1)) };
    arguments.iter_mut().zip(name.bytes().chain(std::iter::repeat(0))).for_each(|(place, byte)| *place = byte);
}
