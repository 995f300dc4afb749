//! Seeing to all code before it runs: what is there at the start, and what the loader maps later.
//!
//! Where calls cannot be diverted, the process is supervised, so that they meet only plain files.

use alloc::format;
use alloc::string::String;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use shunt_log::split;
use syscalls::Sysno;

use super::apply::{Code, Outcome};
use super::cache::{Index, Key};
use super::copy::PatchedCopy;
use super::dispatch::{Dispatch, Hooks};
use super::{decoding, loaded, stubs};
use crate::library::hooks::{confinement, landing, shortage};
use crate::library::process::state::Process;
use crate::library::process::{minder, section, supervision};
use crate::library::runtime::call::{Call, borrow};
use crate::library::runtime::fate::Fate;
use crate::library::runtime::{faults, plans};
use crate::protocol::plan::Role;
use crate::protocol::{Message, printable};

/// While the process has one thread. An error says why the program must not run.
pub fn at_start() -> Result<(), String> {
    let (mut has_glibc, mut unserved) = (false, None);
    let (index, page_size) = (Index::open(), loaded::page_size());
    for library in loaded::libraries() {
        let path = library.path.to_bytes();
        let is_glibc = Role::of(split(path).1) == Role::Glibc;
        has_glibc |= is_glibc;
        let copy = |key| is_glibc.then(|| PatchedCopy::of(library.path, key)).flatten();
        let diverted = library.key().ok_or_else(|| NO_FILE.into()).and_then(|key| {
            library.code(page_size).try_for_each(|code| divert(&code, key, &index, || library.file(), copy))
        });
        let Err(why) = diverted else { continue };
        let why = cannot_hook(&if path.is_empty() { "the program".into() } else { printable(path) }, &why);
        if is_glibc {
            return go_without_hooks(why);
        }
        unserved.get_or_insert(why);
    }
    if !has_glibc {
        return Err("this program does not use glibc".into());
    }
    drop(index);
    faults::start();
    unserved
        .map_or(Ok(()), |why| supervision::begin_for_process(&why).map_err(|obstacle| format!("{why}; and {obstacle}")))
}

/// With no hook on `exec`, what the program starts could not be told that it is supervised.
fn go_without_hooks(why: String) -> Result<(), String> {
    let make_way = |process: &Process| Ok((!process.may_meet_logs()).then(|| process.become_stranger()));
    section::enter(make_way).ok().flatten().ok_or_else(|| why.clone())?;
    minder::tell(Message::Warning, format_args!("{why}; files stay plain"));
    Ok(())
}

const NO_FILE: &str = "its file cannot be read";

fn cannot_hook(name: &str, why: &str) -> String {
    format!("cannot hook {name}: {why}")
}

/// `build` names the library, and `file` opens it. An error says why its calls are not diverted.
fn divert<F: AsFd>(
    code: &Code,
    build: Key,
    index: &Index,
    file: impl FnOnce() -> Option<F>,
    copy: impl FnOnce(Key) -> Option<PatchedCopy>,
) -> Result<(), String> {
    let key = build.and(code.offset);
    if index.has(key) {
        return Ok(());
    }
    let outcome = match key.plan().map(|plan| code.apply(&plan, copy(key), entry)) {
        Some(Ok(outcome)) => outcome,
        _ if !code.may_make_calls() => Outcome::NothingToDivert,
        _ => code.apply(&decoding::plan(file().ok_or(NO_FILE)?.as_fd(), code.offset, key)?, None, entry)?,
    };
    match outcome {
        Outcome::Diverted => {}
        Outcome::NothingToDivert => index.add(key),
        Outcome::Unserved(why) => return Err(why),
    }
    Ok(())
}

fn entry(role: Role) -> usize {
    match role {
        Role::Glibc => stubs::quick_entry::<Hooks>(),
        Role::Loader => stubs::quick_entry::<Loader>(),
        Role::Any | Role::Unserved => stubs::careful_entry(),
    }
}

/// The loader's own calls. When it has just mapped a library's code, no thread can be running that:
/// even its resolvers of indirect functions come later.
struct Loader;

impl Dispatch for Loader {
    const SIFTED_BELOW: usize = 0;

    extern "C" fn dispatch(call: &mut Call) -> Fate {
        let result = match () {
            _ if confinement::is_confined() => return Fate::Left,
            _ if call.is(Sysno::openat) => open(call),
            _ if call.is(Sysno::munmap) => unmap(call),
            _ if call.is(Sysno::mmap) && call.int(2) & libc::PROT_EXEC != 0 && call.int(4) >= 0 => map_code(call),
            _ if call.is(Sysno::write) || call.is(Sysno::writev) => return Hooks::dispatch(call),
            _ => return Fate::Left,
        };
        call.number = result.unwrap_or_else(|errno| -errno.raw_os_error() as usize);
        Fate::Served
    }
}

fn open(call: &Call) -> Result<usize, Errno> {
    let attempt = || landing::loading(call).and_then(|()| call.perform());
    attempt().or_else(|errno| if errno == Errno::MFILE { shortage::repeat(&attempt) } else { Err(errno) })
}

fn unmap(call: &Call) -> Result<usize, Errno> {
    plans::release(call.word(0)..call.word(0).saturating_add(call.word(1)));
    call.perform()
}

fn map_code(call: &Call) -> Result<usize, Errno> {
    let (len, file, offset) = (call.word(1), borrow(call.int(4)), call.word(5) as u64);
    let (stat, start) = (rustix::fs::fstat(file)?, call.perform()?);
    // On aarch64 the loader maps code a second time, to guard its branches.
    plans::release(start..start + len);
    // The first mapping spans the whole library, which may be longer than its file.
    let memory = start..start + len.min((stat.st_size as u64).saturating_sub(offset) as usize);
    let code = Code { memory, offset, access: MprotectFlags::from_bits_retain(call.int(2) as u32) };
    let served = serve(&code, Key::of_file(&stat), file);
    if served.is_err() && call.int(3) & libc::MAP_FIXED == 0 {
        call.instead(Sysno::munmap, [start, len]).perform()?;
    }
    served.map(|()| start)
}

fn serve(code: &Code, build: Key, file: BorrowedFd<'_>) -> Result<(), Errno> {
    let diverted = section::enter(|_| {
        Ok(divert(code, build, &Index::open(), || Some(file), |_| None)
            .map_err(|why| cannot_hook(&minder::name_of(file), &why)))
    })?;
    let Err(why) = diverted else { return Ok(()) };
    let supervised = supervision::begin_for_process(&why);
    // Even freeing the text takes a section.
    section::enter(move |_| {
        let why = why;
        supervised.map_err(|obstacle| {
            minder::tell(Message::Warning, format_args!("{why}; and {obstacle}"));
            Errno::PERM
        })
    })
}
