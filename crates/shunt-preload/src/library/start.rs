//! The library's start, and what a program without std must supply.
#![allow(unsafe_code)]

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::fmt;
use core::sync::atomic::Ordering::Acquire;

use rustix::io::Errno;
use shunt_log::buffer::{Glance, wait_until_plain};
use shunt_log::rights::Rights;
use syscalls::{Sysno, syscall};

use super::patch::divert;
use super::process::job::{self, Job, SharedStore};
use super::process::state::Process;
use super::process::{abroad, calm, environment, minder, section};
use super::runtime::{optional, thread, unwinding, wiped};
use crate::protocol::CANNOT_RUN;
use crate::protocol::config::{
    Config, HostsConfig, LOCKS_VARIABLE, SUPERVISED_VARIABLE, StoreConfig, VARIABLE, value_of,
};

#[link(name = "c")]
unsafe extern "C" {}

#[used]
#[unsafe(link_section = ".init_array")]
static START: unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char) = start;

/// The loader runs this before any other library's initialiser.
unsafe extern "C" fn start(_count: c_int, arguments: *const *const c_char, environment: *const *const c_char) {
    // musl's loader heeds `LD_PRELOAD` too, and passes no arguments. Its programs run as static ones do.
    if optional::glibc_clone().is_none() {
        return;
    }
    let strings = |array: *const *const c_char| {
        // SAFETY: the loader passes arrays of strings that end with null.
        (0..).map_while(move |index| unsafe { array.add(index).read().as_ref().map(|first| CStr::from_ptr(first)) })
    };
    let entries = || strings(environment);
    let entry = |name: &str| entries().find_map(|entry| Some((entry, value_of(entry, name)?)));
    let Some((config_entry, text)) = entry(VARIABLE) else { return };
    let Some(config) = Config::decode(text) else { refuse(format_args!("{VARIABLE} was not set by `shunt run`")) };
    environment::install();
    let host = entry("SHUNT_HOST").filter(|(_, name)| !name.is_empty());
    let mut read_only_boards = Vec::new();
    let open_board = |(index, store): (usize, &StoreConfig)| {
        let board = store.board.as_ref()?;
        let opened = Glance::open(board).inspect_err(|error| {
            // A mount shows the store read-only, so nobody's writes could be landed from here.
            read_only_boards.extend((error.errno() == Errno::ROFS).then(|| board.clone()));
        });
        Some((index, opened.ok()?))
    };
    let open_rights = |(index, store): (usize, &StoreConfig)| {
        let &HostsConfig { ref table, ref absence, device, guard, is_on_network } = store.hosts.as_ref()?;
        Some(SharedStore { index, device, guard, is_on_network, rights: Rights::open(table, absence).ok()? })
    };
    let shared: Vec<_> = config.stores.iter().enumerate().filter_map(open_rights).collect();
    job::start(Job {
        is_without_keeper: (shared.len() < config.stores.iter().filter(|store| store.hosts.is_some()).count()).into(),
        shared,
        roots: config.stores.iter().map(|store| CString::new(store.path.clone()).unwrap_or_default()).collect(),
        library: CString::new(config.library.clone()).unwrap_or_default(),
        boards: config.stores.iter().enumerate().filter_map(open_board).collect(),
        config,
        config_entry: config_entry.into(),
        host_entry: host.map(|(entry, _)| CString::from(entry)),
        host: host.map(|(_, name)| String::from_utf8_lossy(name).into_owned()),
        is_supervised: entry(SUPERVISED_VARIABLE).is_some().into(),
        uses_uring: false.into(),
        bypasses_hooks: false.into(),
    });
    abroad::start_again_if_need_be(strings(arguments), entries());
    // SAFETY: no initialiser has run that could start a thread, and the hooks see each later `clone`.
    unsafe { shunt_log::assume_one_thread() };
    thread::set_leader(true);
    if let Err(errno) = wiped::start() {
        refuse(format_args!("cannot start: {}", shunt_log::Error::Os(errno)));
    }
    calm::begin();
    if let Err(why) = divert::at_start() {
        refuse(format_args!("{why}"));
    }
    unwinding::wrap_handler();
    if job::job().is_without_keeper.load(Acquire) || !read_only_boards.is_empty() {
        let _ = section::enter(|process| {
            process.become_stranger();
            read_only_boards.iter().for_each(|board| wait_until_plain(board));
            Ok(())
        });
    }
    let is_this_process =
        |id: &[u8]| id == rustix::path::DecInt::new(rustix::process::getpid().as_raw_pid()).as_bytes();
    if entry(LOCKS_VARIABLE).is_some_and(|(_, id)| is_this_process(id)) {
        let _ = section::enter(Process::guard_inherited_locks);
    }
}

/// Running on without the hooks would show the program placeholders.
fn refuse(why: fmt::Arguments<'_>) -> ! {
    minder::print(alloc::format!("{why}").as_bytes());
    exit(CANNOT_RUN)
}

fn exit(status: u8) -> ! {
    loop {
        // SAFETY: ends the process.
        let _ = unsafe { syscall!(Sysno::exit_group, status) };
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    /// The heap may be what failed.
    struct Unbuffered;

    impl fmt::Write for Unbuffered {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            minder::write_to_stderr(&[text.as_bytes()]);
            Ok(())
        }
    }

    let _ = fmt::write(&mut Unbuffered, format_args!("shunt: internal error: {info}\n"));
    exit(128 + libc::SIGABRT as u8)
}

/// AddressSanitizer otherwise refuses to start behind a preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

// The precompiled `alloc` refers to these. Nothing unwinds by a panic, and a cancelled thread
// finds nothing here to clean up: 8 is `_URC_CONTINUE_UNWIND`.
extern "C" fn continue_unwinding() -> c_int {
    8
}
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    ".set rust_eh_personality, {0}",
    ".set _Unwind_Resume, {0}",
    sym continue_unwinding,
);

// rustix finds `getauxval` through `dlsym`, at its first look at the clock. The real one takes the
// loader's lock, may allocate, and is not in libc before glibc 2.34.
unsafe extern "C" fn look_up(_library: *mut (), name: *const c_char) -> *const () {
    // SAFETY: the caller passes a string.
    if unsafe { CStr::from_ptr(name) } == c"getauxval" { libc::getauxval as *const () } else { core::ptr::null() }
}
core::arch::global_asm!(".globl dlsym", ".hidden dlsym", ".set dlsym, {0}", sym look_up);
