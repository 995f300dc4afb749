//! What kind of program an exec is about to start, and so whether the hooks will reach it.

use core::ffi::CStr;

use rustix::fd::OwnedFd;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use shunt_log::{Stat, may_be_placeholder, proc_path};

use super::elf::Reader;
use super::state::hold;
use crate::library::runtime::arch;
use crate::library::runtime::call::Name;

/// As many as Linux follows.
const MAX_INTERPRETERS: usize = 5;
/// As much as Linux reads of a script's first line.
const LINE_LEN: usize = 256;
const SONAME: u64 = 14;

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

/// Has `flatten` see to the program, and to its interpreters, since the kernel reads them itself. This allocates nothing.
/// `None` means that the exec is going to fail.
pub fn examine(
    name: Name<'_>,
    mut stat: Stat,
    flatten: &dyn Fn(Name<'_>) -> Result<(), Errno>,
) -> Result<Option<Program>, Errno> {
    let mut line = [0; LINE_LEN];
    let mut name = name;
    for _ in 0..=MAX_INTERPRETERS {
        if !stat.is_regular() || stat.mode & 0o111 == 0 {
            break;
        }
        if may_be_placeholder(stat.mode, stat.size) {
            flatten(name)?;
        }
        // What may be run but not read is started as a set-id program is.
        let Ok(mut reader) = open(name).map(Reader::new) else { return Ok(Some(Program::Privileged)) };
        let path = match reader.bytes(0, LINE_LEN) {
            Ok([b'#', b'!', rest @ ..]) => interpreter(rest, &mut line),
            Ok([0x7f, b'E', b'L', b'F', ..]) => return Ok(Some(examine_elf(&mut reader, &stat))),
            // A shell takes it as a script, or binfmt_misc names an interpreter.
            Ok(_) => return Ok(Some(Program::Hookable)),
            Err(_) => return Ok(Some(Program::Privileged)),
        };
        name = Name { dir: CWD, path, follows: true };
        let Ok(found) = name.stat() else { break };
        stat = found;
    }
    Ok(None)
}

/// The first word after `#!`, which is copied to `line`.
fn interpreter<'a>(text: &[u8], line: &'a mut [u8; LINE_LEN]) -> &'a CStr {
    let word = text.iter().skip_while(|byte| b" \t".contains(byte)).take_while(|byte| !b" \t\n".contains(byte));
    line.fill(0);
    line[..LINE_LEN - 1].iter_mut().zip(word).for_each(|(place, &byte)| *place = byte);
    CStr::from_bytes_until_nul(line).unwrap_or_default()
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

fn examine_elf(reader: &mut Reader, stat: &Stat) -> Program {
    match () {
        _ if gains_privilege(&reader.file, stat) => Program::Privileged,
        _ if reader.number(libc::EI_CLASS as u64, 1) != u64::from(libc::ELFCLASS64) => Program::ThirtyTwoBit,
        // An emulator runs it, if anything does.
        _ if reader.number(18, 2) != u64::from(arch::ELF_MACHINE) => Program::BypassesLibc,
        _ if loads_glibc(reader) && !is_go(reader) => Program::Hookable,
        _ => Program::BypassesLibc,
    }
}

fn loads_glibc(reader: &mut Reader) -> bool {
    if reader.any_segment(libc::PT_INTERP, |_, _| true) {
        return reader
            .any_segment(libc::PT_INTERP, |reader, path| reader.holds_any(path, &[b"ld-linux", b"/ld.so", b"ld-lsb"]));
    }
    // The loader itself, run as a program, is the one such file with a soname.
    reader.any_segment(libc::PT_DYNAMIC, |reader, entries| entries.step_by(16).any(|at| reader.number(at, 8) == SONAME))
}

/// Go's build id can be left out, and its linker does not always list that note's segment.
fn is_go(reader: &mut Reader) -> bool {
    reader.any_segment(libc::PT_NOTE, |reader, notes| reader.holds_any(notes, &[b"\x04\0\0\0Go\0\0"])) || {
        let names = reader.section_names();
        reader.holds_any(names, &[b".go.buildinfo\0", b".note.go.buildid\0", b".gopclntab\0"])
    }
}
