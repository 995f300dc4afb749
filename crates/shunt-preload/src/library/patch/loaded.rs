//! The program and the libraries that the loader has mapped before the start.
#![allow(unsafe_code)]

use alloc::vec;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};

use libc::Elf64_Phdr;
use rustix::fd::OwnedFd;
use rustix::fs::{Mode, OFlags};
use rustix::mm::MprotectFlags;

use super::apply::Code;
use super::cache::Key;
use super::stubs;
use crate::protocol::OWN_NOTE;

const NT_GNU_BUILD_ID: u32 = 3;
const PT_GNU_PROPERTY: u32 = 0x6474_e553;
const HEADERS_OFFSET_AT: u64 = core::mem::offset_of!(libc::Elf64_Ehdr, e_phoff) as u64;

pub struct Library {
    /// Empty for the program.
    pub path: &'static CStr,
    bias: usize,
    headers: &'static [Elf64_Phdr],
}

/// All but the kernel's vDSO and Shunt's own.
pub fn libraries() -> Vec<Library> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _size: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and those that are loaded at the start stay.
        let (library, found) = unsafe {
            let headers = core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let library =
                Library { path: CStr::from_ptr((*info).dlpi_name), bias: (*info).dlpi_addr as usize, headers };
            (library, &mut *found.cast::<Vec<Library>>())
        };
        if !library.path.to_bytes().starts_with(b"linux-vdso.") && library.note(b"Shunt\0", OWN_NOTE[2]).is_none() {
            found.push(library);
        }
        0
    }

    let mut libraries = Vec::<Library>::new();
    // SAFETY: the callback takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut libraries).cast()) };
    libraries
}

impl Library {
    fn segments(&self, kind: u32) -> impl Iterator<Item = &Elf64_Phdr> {
        self.headers.iter().filter(move |header| header.p_type == kind)
    }

    fn notes_in(&self, segment: &Elf64_Phdr) -> &[u8] {
        // SAFETY: the loader has mapped the segment to be read.
        unsafe {
            core::slice::from_raw_parts(
                self.bias.wrapping_add(segment.p_vaddr as usize) as *const u8,
                segment.p_filesz as usize,
            )
        }
    }

    fn note(&self, name: &[u8], kind: u32) -> Option<&[u8]> {
        self.segments(libc::PT_NOTE).find_map(|segment| find_note(self.notes_in(segment), name, kind))
    }

    /// Its segments of code.
    pub fn code(&self, page_size: usize) -> impl Iterator<Item = Code> {
        let guard = stubs::code_guard(self.segments(PT_GNU_PROPERTY).next().map_or(&[], |notes| self.notes_in(notes)));
        let segments =
            self.segments(libc::PT_LOAD).filter(|header| header.p_flags & libc::PF_X != 0 && header.p_filesz > 0);
        segments.map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            let slack = start % page_size;
            let mut access = guard | MprotectFlags::EXEC;
            access.set(MprotectFlags::READ, header.p_flags & libc::PF_R != 0);
            access.set(MprotectFlags::WRITE, header.p_flags & libc::PF_W != 0);
            Code {
                memory: start - slack..start + header.p_filesz as usize,
                offset: header.p_offset - slack as u64,
                access,
            }
        })
    }

    /// A build id costs no system call. Tools that rearrange a file keep it, so the layout counts too.
    pub fn key(&self) -> Option<Key> {
        let key = match self.note(b"GNU\0", NT_GNU_BUILD_ID) {
            Some(id) => Key::of_build(id),
            None if self.path.is_empty() => Key::of_file(&rustix::fs::fstat(self.file()?).ok()?),
            None => Key::of_file(&rustix::fs::stat(self.path).ok()?),
        };
        Some(self.segments(libc::PT_LOAD).flat_map(|header| [header.p_vaddr, header.p_filesz]).fold(key, Key::and))
    }

    /// The file that it was loaded from, unless another has taken its place.
    pub fn file(&self) -> Option<OwnedFd> {
        // SAFETY: the kernel passes a string that stays, and the loader corrects it if it was run as a program.
        let executed =
            unsafe { (auxiliary(libc::AT_EXECFN) as *const libc::c_char).as_ref().map(|first| CStr::from_ptr(first)) };
        let paths = if self.path.is_empty() { [Some(c"/proc/self/exe"), executed] } else { [Some(self.path), None] };
        let open = |path| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok();
        paths.into_iter().flatten().filter_map(open).find(|file| self.came_from(file))
    }

    fn came_from(&self, file: &OwnedFd) -> bool {
        let holds = |at: u64, bytes: &[u8]| {
            let mut found = vec![0; bytes.len()];
            rustix::io::pread(file, &mut found[..], at) == Ok(bytes.len()) && found == bytes
        };
        // SAFETY: a header is made of integers, with no padding.
        let headers = unsafe { core::slice::from_raw_parts(self.headers.as_ptr().cast(), size_of_val(self.headers)) };
        let mut headers_at = [0; 8];
        rustix::io::pread(file, &mut headers_at, HEADERS_OFFSET_AT).is_ok()
            && holds(u64::from_ne_bytes(headers_at), headers)
            && self.segments(libc::PT_NOTE).all(|segment| holds(segment.p_offset, self.notes_in(segment)))
    }
}

pub fn page_size() -> usize {
    auxiliary(libc::AT_PAGESZ)
}

fn auxiliary(kind: libc::c_ulong) -> usize {
    // SAFETY: reads a value that the loader keeps.
    unsafe { libc::getauxval(kind) as usize }
}

fn find_note<'a>(mut notes: &'a [u8], name: &[u8], wanted: u32) -> Option<&'a [u8]> {
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?));
        let (name_len, len, kind) = (word(0)? as usize, word(1)? as usize, word(2)?);
        let start = 12 + name_len.next_multiple_of(4);
        if kind == wanted && notes.get(12..12 + name_len)? == name {
            return notes.get(start..start + len);
        }
        notes = notes.get(start + len.next_multiple_of(4)..)?;
    }
}
