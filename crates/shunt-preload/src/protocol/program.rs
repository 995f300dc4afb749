//! Whether the hooks will reach a program.

use rustix::fd::OwnedFd;
use shunt_log::Stat;

use super::elf::Reader;

pub const ELF_MAGIC: &[u8] = b"\x7fELF";
const MACHINE: u16 = if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };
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

fn gains_privilege(file: &OwnedFd, stat: &Stat) -> bool {
    let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
    let sets_group = || rustix::fs::fstat(file).is_ok_and(|stat| stat.st_gid != group.as_raw());
    let has_capabilities = || rustix::fs::fgetxattr(file, c"security.capability", &mut [0u8; 0]).is_ok();
    let is_set_id =
        stat.mode & libc::S_ISUID != 0 && stat.uid != user.as_raw() || stat.mode & libc::S_ISGID != 0 && sets_group();
    user != rustix::process::geteuid() || is_set_id || !user.is_root() && has_capabilities()
}

pub fn examine_elf(reader: &mut Reader, stat: &Stat) -> Program {
    match () {
        _ if gains_privilege(&reader.file, stat) => Program::Privileged,
        _ if reader.number(libc::EI_CLASS as u64, 1) != u64::from(libc::ELFCLASS64) => Program::ThirtyTwoBit,
        // An emulator runs it, if anything does.
        _ if reader.number(18, 2) != u64::from(MACHINE) => Program::BypassesLibc,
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
