//! What kind of program an exec is about to start, and so whether the hooks will reach it.

use core::ffi::CStr;

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use shunt_log::{Stat, may_be_placeholder, proc_path};

use super::state::{Process, hold};
use crate::library::runtime::arch;
use crate::library::runtime::call::Name;

/// As many as Linux follows.
const MAX_INTERPRETERS: usize = 5;
const HEAD_LEN: usize = 4096;
const HEADER_LEN: usize = 56;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// It loads glibc and makes its calls there.
    Hookable,
    /// Static, Go, or linked with another C library.
    BypassesLibc,
    /// Set-id: the loader ignores `LD_PRELOAD`, and supervision would cost it its privilege.
    Privileged,
    /// Its system calls have other numbers.
    ThirtyTwoBit,
}

/// Flattens the program, and its interpreters, since the kernel reads them itself.
/// `None` means that the exec is going to fail.
pub fn examine(process: &Process, name: Name<'_>) -> Result<Option<Program>, Errno> {
    examine_through(process, name, MAX_INTERPRETERS)
}

fn examine_through(process: &Process, name: Name<'_>, interpreters: usize) -> Result<Option<Program>, Errno> {
    let Some(stat) = name.stat().ok().filter(|stat| stat.is_regular() && stat.mode & 0o111 != 0) else {
        return Ok(None);
    };
    if may_be_placeholder(stat.mode, stat.size) {
        process.flatten_name(name, "it is executed")?;
    }
    let mut head = [0; HEAD_LEN];
    let Ok((file, len)) = open(name).and_then(|file| rustix::io::pread(&file, &mut head, 0).map(|len| (file, len)))
    else {
        // What may be run but not read is started as a set-id program is.
        return Ok(Some(Program::Privileged));
    };
    match &mut head[..len] {
        [b'#', b'!', ..] if interpreters == 0 => Ok(None),
        [b'#', b'!', ..] => {
            let start = head[2..].iter().position(|byte| !b" \t".contains(byte)).map_or(2, |blanks| 2 + blanks);
            let Some(len) = head[start..].iter().position(|byte| b" \t\n\0".contains(byte)) else { return Ok(None) };
            head[start + len] = 0;
            let path = CStr::from_bytes_until_nul(&head[start..]).unwrap_or_default();
            examine_through(process, Name { dir: CWD, path, follows: true }, interpreters - 1)
        }
        [0x7f, b'E', b'L', b'F', ..] if gains_privilege(&file, &stat) => Ok(Some(Program::Privileged)),
        [0x7f, b'E', b'L', b'F', ..] => Ok(examine_elf(&file, &head)),
        // A shell takes it as a script, or binfmt_misc names an interpreter.
        _ => Ok(Some(Program::Hookable)),
    }
}

fn open(name: Name<'_>) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    match name.path.is_empty() {
        true => rustix::fs::open(proc_path(hold(name)?).as_str(), flags, Mode::empty()),
        false => rustix::fs::openat(name.dir, name.path, flags, Mode::empty()),
    }
}

fn gains_privilege(file: &OwnedFd, stat: &Stat) -> bool {
    let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
    let sets_group = || rustix::fs::fstat(file).is_ok_and(|stat| stat.st_gid != group.as_raw());
    let has_capabilities = || rustix::fs::fgetxattr(file, c"security.capability", &mut [0u8; 0]).is_ok();
    let is_set_id =
        stat.mode & libc::S_ISUID != 0 && stat.uid != user.as_raw() || stat.mode & libc::S_ISGID != 0 && sets_group();
    user != rustix::process::geteuid() || is_set_id || !user.is_root() && has_capabilities()
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..at + N).map_or(0, |bytes| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn examine_elf(file: &OwnedFd, head: &[u8; HEAD_LEN]) -> Option<Program> {
    if head[libc::EI_CLASS] != libc::ELFCLASS64 {
        return Some(Program::ThirtyTwoBit);
    }
    // An emulator runs it, if anything does.
    if number::<2>(head, 18) != u64::from(arch::ELF_MACHINE) {
        return Some(Program::BypassesLibc);
    }
    let read = |at: u64, len: u64| {
        let mut bytes = alloc::vec![0; len.min(HEAD_LEN as u64) as usize];
        match head.get(at as usize..).and_then(|rest| rest.get(..bytes.len())) {
            Some(part) => bytes.copy_from_slice(part),
            None => drop(rustix::io::pread(file.as_fd(), &mut bytes[..], at)),
        }
        bytes
    };
    let headers = read(number::<8>(head, 32), number::<2>(head, 56) * HEADER_LEN as u64);
    let segments = |kind: u32| {
        let wanted = headers.chunks_exact(HEADER_LEN).filter(move |header| number::<4>(header, 0) == u64::from(kind));
        wanted.map(|header| read(number::<8>(header, 8), number::<8>(header, 32)))
    };
    let has = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|each| each == part);
    let loads_glibc = match segments(libc::PT_INTERP).next() {
        Some(interpreter) => {
            has(&interpreter, b"ld-linux") || has(&interpreter, b"/ld.so") || has(&interpreter, b"ld-lsb")
        }
        // The loader itself, run as a program, is the one such file with a soname.
        None => {
            segments(libc::PT_DYNAMIC).any(|entries| entries.chunks_exact(16).any(|entry| number::<8>(entry, 0) == 14))
        }
    };
    let is_go = || segments(libc::PT_NOTE).any(|notes| has(&notes, b"\x04\0\0\0Go\0\0")) || has_go_section(head, read);
    Some(if loads_glibc && !is_go() { Program::Hookable } else { Program::BypassesLibc })
}

/// Go's build id can be left out, and its linker does not always list that note's segment.
fn has_go_section(head: &[u8], read: impl Fn(u64, u64) -> alloc::vec::Vec<u8>) -> bool {
    let names = read(number::<8>(head, 40).saturating_add(number::<2>(head, 62) * 64), 64);
    read(number::<8>(&names, 24), number::<8>(&names, 32))
        .split(|&byte| byte == 0)
        .any(|name| matches!(name, b".go.buildinfo" | b".note.go.buildid" | b".gopclntab"))
}
