//! Diverting the system calls of the libraries that make them for the program.
#![allow(unsafe_code)]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::AsFd;
use rustix::mm::MprotectFlags;
use shunt_log::{Error, crc32c};

use super::heap::Pages;
use super::{arch, cancellation, sites, unwinding};
use crate::protocol::plan::{ENTRY_LEN, Loaded};

/// Before glibc 2.34, libpthread has its own `read` and `write`. liburing bypasses libc.
const DIVERTED: [&str; 4] = ["libc.so.", "libpthread.so.", "librt.so.", "liburing.so."];
const NT_GNU_BUILD_ID: u32 = 3;
const PT_GNU_PROPERTY: u32 = 0x6474_e553;

/// A loaded library.
pub struct Library {
    pub path: &'static CStr,
    bias: usize,
    headers: &'static [libc::Elf64_Phdr],
}

pub fn divert_libraries() -> Result<(), String> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _size: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and those that are loaded at the start stay.
        let (library, found) = unsafe {
            let headers = core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let library =
                Library { path: CStr::from_ptr((*info).dlpi_name), bias: (*info).dlpi_addr as usize, headers };
            (library, &mut *found.cast::<Vec<Library>>())
        };
        let name = library.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if DIVERTED.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
            found.push(library);
        }
        0
    }

    let mut libraries = Vec::<Library>::new();
    // SAFETY: the callback takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut libraries).cast()) };
    if libraries.is_empty() {
        return Err("this program does not use glibc".into());
    }
    libraries.iter().try_for_each(|library| {
        library.divert().map_err(|why| format!("cannot hook {}: {why}", library.path.to_string_lossy()))
    })
}

impl Library {
    fn segments(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let wanted = self.headers.iter().filter(move |header| header.p_type == kind && header.p_flags & flags == flags);
        wanted
            .map(|header| self.bias + header.p_vaddr as usize..self.bias + (header.p_vaddr + header.p_filesz) as usize)
    }

    fn text(&self) -> Range<usize> {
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

    fn divert(&self) -> Result<(), Error> {
        self.apply(sites::cached(self)).or_else(|_| self.apply(sites::work_out(self)))
    }

    fn apply(&self, plan: Result<impl AsFd, Error>) -> Result<(), Error> {
        let mismatch =
            || Error::Explained(rustix::io::Errno::NOEXEC, "its code in memory differs from its file's".into());
        let (plan, text) = (plan?, self.text());
        let len = rustix::fs::fstat(&plan)?.st_size as usize;
        let mut pages = self.pages_within_reach(len)?;
        let read = rustix::io::pread(&plan, pages.bytes(), 0)?;
        let (tables, code) = Loaded::split(&mut pages.bytes()[..read]).ok_or_else(mismatch)?;
        if tables.patches().next().is_none() {
            return Ok(());
        }
        let entries = [arch::entry as *const () as usize, cancellation::ENTRY as usize];
        code[..ENTRY_LEN].copy_from_slice(entries.map(usize::to_ne_bytes).as_flattened());
        if let Some(function) = tables.cancellable {
            cancellation::ORIGINAL.store(self.bias + function.get() as usize, Relaxed);
        }
        for link in tables.links() {
            arch::link(code.get_mut(link.at as usize..).ok_or_else(mismatch)?, self.bias + link.target as usize);
        }
        arch::publish_code(code);

        let stubs = code.as_ptr() as usize;
        let site = |at: u32| {
            let at = self.bias + at as usize;
            // SAFETY: the bytes are the library's code, which nothing else changes.
            (text.start <= at && at + arch::JUMP_LEN <= text.end)
                .then(|| unsafe { core::slice::from_raw_parts_mut(at as *mut u8, arch::JUMP_LEN) })
        };
        let patches: Vec<_> = tables.patches().collect();
        if !patches.iter().all(|patch| site(patch.at).is_some_and(|site| patch.original.starts_with(site))) {
            return Err(mismatch());
        }
        let runnable = MprotectFlags::READ | MprotectFlags::EXEC;
        let start = pages.leak();
        // SAFETY: the pages stay for good, and nothing else refers to them.
        let (tables, code) =
            Loaded::split(unsafe { core::slice::from_raw_parts_mut(start, read) }).ok_or_else(mismatch)?;
        unwinding::add_stubs(stubs..stubs + code.len(), tables, self.bias);
        protect(start as usize..start as usize + len, runnable)?;
        // It stays executable meanwhile, because this code calls `memcpy`.
        protect(text.clone(), runnable | MprotectFlags::WRITE)?;
        for (site, patch) in patches.iter().filter_map(|patch| Some((site(patch.at)?, patch))) {
            arch::jump(site, stubs + patch.stub as usize);
            arch::publish_code(site);
        }
        let properties = self.segments(PT_GNU_PROPERTY, 0).map(bytes).next().unwrap_or_default();
        protect(text, runnable | arch::code_guard(properties))
    }

    fn pages_within_reach(&self, len: usize) -> Result<Pages, Error> {
        let (text, step) = (self.text(), arch::REACH / 64);
        let hints = (1..32).flat_map(|steps| [text.start.wrapping_sub(steps * step), text.end + steps * step]);
        let mut tries = [0].into_iter().chain(hints).filter_map(|hint| Pages::near(hint >> 16 << 16, len).ok());
        let is_near = |pages: &Pages| pages.address().abs_diff(text.start) < arch::REACH / 2;
        tries
            .find(is_near)
            .ok_or_else(|| Error::Explained(rustix::io::Errno::NOMEM, "no memory is free near it".into()))
    }
}

/// `span` is one of a library's segments.
fn bytes(span: Range<usize>) -> &'static [u8] {
    // SAFETY: the loader has mapped it to be read.
    unsafe { core::slice::from_raw_parts(span.start as *const u8, span.len()) }
}

fn protect(span: Range<usize>, access: MprotectFlags) -> Result<(), Error> {
    // SAFETY: reads a value that the loader keeps.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let start = span.start / page * page;
    // SAFETY: the span is code, which stays readable and executable.
    unsafe { rustix::mm::mprotect(start as *mut _, span.end - start, access) }.map_err(|errno| {
        Error::Explained(errno, format!("the system forbids changing code in memory: {}", Error::Os(errno)))
    })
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
