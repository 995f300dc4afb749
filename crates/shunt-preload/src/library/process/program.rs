//! What kind of program an exec is about to start, through scripts and their interpreters.

use core::ffi::CStr;

use rustix::fd::OwnedFd;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use shunt_log::{Stat, may_be_placeholder, proc_path};

use super::state::hold;
use crate::library::runtime::call::Name;
use crate::protocol::elf::Reader;
use crate::protocol::program::{ELF_MAGIC, Program, examine_elf};

/// As many as Linux follows.
const MAX_INTERPRETERS: usize = 5;
/// As much as Linux reads of a script's first line.
const LINE_LEN: usize = 256;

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
            Ok(bytes) if bytes.starts_with(ELF_MAGIC) => return Ok(Some(examine_elf(&mut reader, &stat))),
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
