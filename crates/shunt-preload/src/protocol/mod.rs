//! What `shunt run` and the library agree on. Both come from one build, so none of it is stable.

pub mod config;
pub mod elf;
pub mod glob;
pub mod jump;
pub mod launch;
pub mod plan;
pub mod program;
pub mod stats;
pub mod supervised;

use alloc::string::String;
use core::fmt::Write;

/// The library's file name and soname, by which it is found in `LD_PRELOAD`.
pub const LIBRARY_NAME: &str = "libshunt.so";

/// An ELF note in the library and in the `shunt` binary. Their own system calls are meant for
/// placeholders, and are never diverted.
#[used]
#[allow(unsafe_code)]
// SAFETY: the section holds notes, and this is one: the lengths of its parts, its type and its name.
#[unsafe(link_section = ".note.shunt")]
pub static OWN_NOTE: [u32; 5] = [6, 0, 1, u32::from_le_bytes(*b"Shun"), b't' as u32];

/// The file beside the library that lists the code in which there is nothing to divert.
pub const INDEX_SUFFIX: &str = ".index";

/// The file beside a plan that holds its library with the jumps in place.
pub const COPY_SUFFIX: &str = ".patched";

/// The exit status of a program that cannot be run under Shunt, as shells use it.
pub const CANNOT_RUN: u8 = 126;

/// Why a file is plain, until a better reason is known.
pub const NO_EVIDENCE: &str = "it had no long run of small writes";
pub const SHARED_POSITION: &str = "its position is shared with other descriptors";

/// The first byte of a message to the minder, the process that looks after a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Message {
    /// Text for the user follows.
    Warning = b'W',
    /// After each of these three come a file's name, the reason, and perhaps the number of a row of tallies, with zeros between.
    BufferedFile = b'B',
    PlainFile = b'P',
    LoggedFile = b'L',
    /// A seccomp listener is attached.
    Supervise = b'S',
    /// What is attached, if anything, is to stay open until the sender has ended.
    Hold = b'H',
}

impl Message {
    pub const MAX_LEN: usize = 32 << 10;

    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Warning, Self::BufferedFile, Self::PlainFile, Self::LoggedFile, Self::Supervise, Self::Hold]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

/// The entries of an `LD_PRELOAD` value.
pub fn preloads(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| b" :".contains(byte)).filter(|entry| !entry.is_empty())
}

/// Whether an entry of `LD_PRELOAD` is this library, of whatever version.
pub fn is_library(entry: &[u8]) -> bool {
    entry.rsplit(|&byte| byte == b'/').next() == Some(LIBRARY_NAME.as_bytes())
}

/// System calls from this number on are newer than Shunt.
pub const CALL_LIMIT: usize = 473;

#[cfg(target_arch = "x86_64")]
pub const FSTATAT: syscalls::Sysno = syscalls::Sysno::newfstatat;
#[cfg(target_arch = "aarch64")]
pub const FSTATAT: syscalls::Sysno = syscalls::Sysno::fstatat;

/// A name as one line of text, whatever bytes it holds.
pub fn printable(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}
