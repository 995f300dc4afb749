//! Carrying out a plan: its stubs go near the code, and jumps to them into it.
#![allow(unsafe_code)]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use shunt_log::Error;

use super::{cancellation, stubs};
use crate::library::runtime::call::CANCELLABLE;
use crate::library::runtime::heap::Pages;
use crate::library::runtime::plans;
use crate::protocol::plan::{ENTRY_LEN, Role, SYSTEM_CALL, Tables};

/// The largest that a kernel uses.
const LARGEST_PAGE: usize = 64 << 10;

/// A mapping of an ELF file's code, which no thread but the calling one runs yet.
pub struct Code {
    pub memory: Range<usize>,
    /// Where it starts in the file.
    pub offset: u64,
    pub access: MprotectFlags,
}

pub enum Outcome {
    Diverted,
    NothingToDivert,
    /// With a reason that decoding it again would not change.
    Unserved(String),
}

impl Code {
    pub fn may_make_calls(&self) -> bool {
        // SAFETY: the mapping is readable, and lies within its file.
        let bytes = || unsafe { core::slice::from_raw_parts(self.memory.start as *const u8, self.memory.len()) };
        !self.access.contains(MprotectFlags::READ) || memchr::memmem::find(bytes(), SYSTEM_CALL).is_some()
    }

    /// `entry` gives the address that the stubs call. After an error the code is unchanged.
    pub fn apply(&self, plan: &OwnedFd, entry: fn(Role) -> usize) -> Result<Outcome, String> {
        let mismatch = || String::from("its code in memory differs from its file's");
        let mut pages =
            self.read_nearby(plan).map_err(|errno| format!("its stubs cannot be loaded: {}", Error::Os(errno)))?;
        let (place, bytes) = (pages.range(), pages.bytes());
        let (tables, code) = bytes.split_at_mut(Tables::code_at(bytes).ok_or("its plan is damaged")?);
        let tables = Tables::of(tables);
        if tables.role == Role::Unserved {
            return Ok(Outcome::Unserved(String::from_utf8_lossy(code).into()));
        }
        let at = |address| tables.place(self.memory.start, address);
        let jumps: Vec<_> =
            tables.patches().map(|patch| (at(patch.at), code.as_ptr() as usize + patch.stub as usize)).collect();
        if jumps.is_empty() {
            return Ok(Outcome::NothingToDivert);
        }
        let is_in_reach =
            |address: usize| [place.start, place.end].iter().all(|end| end.abs_diff(address) < stubs::REACH);
        if !jumps.iter().map(|&(site, _)| site).chain(tables.links().map(|link| at(link.target))).all(is_in_reach) {
            return Err("no memory is free near it".into());
        }

        let entries = [entry(tables.role), cancellation::entry as *const () as usize];
        code.get_mut(..ENTRY_LEN).ok_or_else(mismatch)?.copy_from_slice(entries.map(usize::to_ne_bytes).as_flattened());
        for link in tables.links() {
            stubs::link(code.get_mut(link.at as usize..).ok_or_else(mismatch)?, at(link.target));
        }
        stubs::publish_code(code);
        // The code stays executable meanwhile, because this calls `memcpy`.
        let unlocked = protect(place, MprotectFlags::READ | MprotectFlags::EXEC)
            .and_then(|()| protect(self.memory.clone(), self.access | MprotectFlags::READ | MprotectFlags::WRITE));
        if let Err(why) = unlocked {
            return Ok(Outcome::Unserved(why));
        }
        let is_as_planned = |site: &mut [u8], original: &[u8]| {
            // A load would fault first, and the store after it again. This changes nothing, but faults as a store.
            // SAFETY: the byte is borrowed from `site`.
            let first = unsafe { AtomicU8::from_ptr(site.as_mut_ptr()) };
            first.compare_exchange(original[0], original[0], Relaxed, Relaxed).is_ok() && original.starts_with(site)
        };
        let is_planned = tables
            .patches()
            .all(|patch| self.site(at(patch.at)).is_some_and(|site| is_as_planned(site, &patch.original)));
        if is_planned {
            // A second libc, from `dlmopen`, shares the first one's function.
            let cancellable = tables.cancellable.map_or(0, |function| at(function.get()));
            let _ = CANCELLABLE.compare_exchange(0, cancellable, Relaxed, Relaxed);
            plans::keep(pages, self.memory.start);
            for (site, stub) in jumps.into_iter().filter_map(|(site, stub)| Some((self.site(site)?, stub))) {
                stubs::jump(site, stub);
                stubs::publish_code(site);
            }
        }
        // Code that stays writable still works.
        let _ = protect(self.memory.clone(), self.access);
        is_planned.then_some(Outcome::Diverted).ok_or_else(mismatch)
    }

    /// The bytes that a jump at `address` takes. The code must be writable.
    #[expect(clippy::mut_from_ref, reason = "the memory is the library's")]
    fn site(&self, address: usize) -> Option<&mut [u8]> {
        let is_inside = self.memory.start <= address && address + stubs::JUMP_LEN <= self.memory.end;
        // SAFETY: the bytes are in the mapping, and nothing else refers to them.
        is_inside.then(|| unsafe { core::slice::from_raw_parts_mut(address as *mut u8, stubs::JUMP_LEN) })
    }

    fn read_nearby(&self, plan: &OwnedFd) -> Result<Pages, Errno> {
        let len = rustix::fs::fstat(plan)?.st_size as usize;
        let Range { start, end } = self.memory;
        // Below comes first: above a program lies its `brk` heap.
        let distances = || (LARGEST_PAGE.ilog2()..stubs::REACH.ilog2() - 1).map(|power| 1 << power);
        let below = distances().filter_map(|distance| start.checked_sub(len + distance));
        let hints = [0].into_iter().chain(below).chain(distances().rev().map(|distance| end + distance));
        let mut tries = hints.filter_map(|hint| Pages::near(hint / LARGEST_PAGE * LARGEST_PAGE, len).ok());
        let is_near = |pages: &Pages| pages.address().abs_diff(pages.address().clamp(start, end)) < stubs::REACH / 2;
        let mut pages = tries.find(is_near).ok_or(Errno::NOMEM)?;
        rustix::io::pread(plan, pages.bytes(), 0)?;
        Ok(pages)
    }
}

fn protect(span: Range<usize>, access: MprotectFlags) -> Result<(), String> {
    // SAFETY: the span is code, which stays executable.
    let protected = unsafe { rustix::mm::mprotect(span.start as *mut _, span.len(), access) };
    protected.map_err(|errno| format!("the system forbids changing code in memory: {}", Error::Os(errno)))
}
