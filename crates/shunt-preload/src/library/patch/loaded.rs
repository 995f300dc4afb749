//! The libraries that the loader has mapped.
#![allow(unsafe_code)]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;

use shunt_log::crc32c;

const NT_GNU_BUILD_ID: u32 = 3;

pub struct Library {
    pub path: &'static CStr,
    pub bias: usize,
    headers: &'static [libc::Elf64_Phdr],
}

pub fn libraries() -> Vec<Library> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _size: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and those that are loaded at the start stay.
        let (library, found) = unsafe {
            let headers = core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let library =
                Library { path: CStr::from_ptr((*info).dlpi_name), bias: (*info).dlpi_addr as usize, headers };
            (library, &mut *found.cast::<Vec<Library>>())
        };
        found.push(library);
        0
    }

    let mut libraries = Vec::<Library>::new();
    // SAFETY: the callback takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut libraries).cast()) };
    libraries
}

impl Library {
    pub fn segments(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let wanted = self.headers.iter().filter(move |header| header.p_type == kind && header.p_flags & flags == flags);
        wanted
            .map(|header| self.bias + header.p_vaddr as usize..self.bias + (header.p_vaddr + header.p_filesz) as usize)
    }

    pub fn text(&self) -> Range<usize> {
        let spans = self.segments(libc::PT_LOAD, libc::PF_X);
        spans.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    /// Names this build of the library.
    pub fn fingerprint(&self) -> String {
        match self.segments(libc::PT_NOTE, 0).map(bytes).find_map(build_id) {
            Some(id) => id.iter().map(|byte| format!("{byte:02x}")).collect(),
            None => format!("{:x}-{:08x}", self.text().len(), crc32c(bytes(self.text()))),
        }
    }
}

/// `span` is one of a library's segments.
pub fn bytes(span: Range<usize>) -> &'static [u8] {
    // SAFETY: the loader has mapped it to be read.
    unsafe { core::slice::from_raw_parts(span.start as *const u8, span.len()) }
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?));
        let (name_len, len, kind) = (word(0)? as usize, word(1)? as usize, word(2)?);
        let start = 12 + name_len.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
            return notes.get(start..start + len);
        }
        notes = notes.get(start + len.next_multiple_of(4)..)?;
    }
}
