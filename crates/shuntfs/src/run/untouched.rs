//! What Rust's runtime changes before `main`: it ignores SIGPIPE, and opens closed standard streams.
#![allow(unsafe_code)]

use std::sync::OnceLock;

struct Untouched {
    on_broken_pipe: libc::sighandler_t,
    is_stream_closed: [bool; 3],
}

static UNTOUCHED: OnceLock<Untouched> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: an action is plain bits, and both calls only ask.
        let _ = UNTOUCHED.set(unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
            let is_stream_closed = [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0);
            Untouched { on_broken_pipe: action.sa_sigaction, is_stream_closed }
        });
    }
    note
};

/// For the command, between its fork and its exec.
pub fn restore() {
    let Some(Untouched { on_broken_pipe, is_stream_closed }) = UNTOUCHED.get() else { return };
    // SAFETY: an exec leaves no handlers, and the streams stay open until the next one.
    unsafe {
        libc::signal(libc::SIGPIPE, *on_broken_pipe);
        for (fd, _) in (0..).zip(is_stream_closed).filter(|(_, is_closed)| **is_closed) {
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}
