//! Diverting the system calls of the libraries that make them for the program.
#![allow(unsafe_code)]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::AsFd;
use rustix::mm::MprotectFlags;
use shunt_log::Error;

use super::loaded::{self, Library, bytes};
use super::{cancellation, plans, stubs};
use crate::library::process::locate::split;
use crate::library::runtime::call::CANCELLABLE;
use crate::library::runtime::heap::Pages;
use crate::library::runtime::unwinding;
use crate::protocol::plan::{ENTRY_LEN, Loaded};

/// Before glibc 2.34, libpthread has its own `read` and `write`. liburing bypasses libc.
const DIVERTED: [&str; 4] = ["libc.so.", "libpthread.so.", "librt.so.", "liburing.so."];
const PT_GNU_PROPERTY: u32 = 0x6474_e553;

pub fn divert_libraries() -> Result<(), String> {
    let mut libraries = loaded::libraries();
    libraries.retain(|library| {
        DIVERTED.iter().any(|prefix| split(library.path.to_bytes()).1.starts_with(prefix.as_bytes()))
    });
    if libraries.is_empty() {
        return Err("this program does not use glibc".into());
    }
    libraries.iter().try_for_each(|library| {
        library.divert().map_err(|why| format!("cannot hook {}: {why}", library.path.to_string_lossy()))
    })
}

impl Library {
    fn divert(&self) -> Result<(), Error> {
        self.apply(plans::cached(self)).or_else(|_| self.apply(plans::work_out(self)))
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
        let entries = [stubs::entry as *const () as usize, cancellation::entry as *const () as usize];
        code[..ENTRY_LEN].copy_from_slice(entries.map(usize::to_ne_bytes).as_flattened());
        if let Some(function) = tables.cancellable {
            CANCELLABLE.store(self.bias + function.get() as usize, Relaxed);
        }
        for link in tables.links() {
            stubs::link(code.get_mut(link.at as usize..).ok_or_else(mismatch)?, self.bias + link.target as usize);
        }
        stubs::publish_code(code);

        let base = code.as_ptr() as usize;
        let site = |at: u32| {
            let at = self.bias + at as usize;
            // SAFETY: the bytes are the library's code, which nothing else changes.
            (text.start <= at && at + stubs::JUMP_LEN <= text.end)
                .then(|| unsafe { core::slice::from_raw_parts_mut(at as *mut u8, stubs::JUMP_LEN) })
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
        unwinding::add_stubs(base..base + code.len(), tables, self.bias);
        protect(start as usize..start as usize + len, runnable)?;
        // It stays executable meanwhile, because this code calls `memcpy`.
        protect(text.clone(), runnable | MprotectFlags::WRITE)?;
        for (site, patch) in patches.iter().filter_map(|patch| Some((site(patch.at)?, patch))) {
            stubs::jump(site, base + patch.stub as usize);
            stubs::publish_code(site);
        }
        let properties = self.segments(PT_GNU_PROPERTY, 0).map(bytes).next().unwrap_or_default();
        protect(text, runnable | stubs::code_guard(properties))
    }

    fn pages_within_reach(&self, len: usize) -> Result<Pages, Error> {
        let (text, step) = (self.text(), stubs::REACH / 64);
        let hints = (1..32).flat_map(|steps| [text.start.wrapping_sub(steps * step), text.end + steps * step]);
        let mut tries = [0].into_iter().chain(hints).filter_map(|hint| Pages::near(hint >> 16 << 16, len).ok());
        let is_near = |pages: &Pages| pages.address().abs_diff(text.start) < stubs::REACH / 2;
        tries
            .find(is_near)
            .ok_or_else(|| Error::Explained(rustix::io::Errno::NOMEM, "no memory is free near it".into()))
    }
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
