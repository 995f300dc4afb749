//! Carrying out a plan: its stubs go near the code, and jumps to them into it.
#![allow(unsafe_code)]

use alloc::format;
use alloc::string::String;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::mm::MprotectFlags;
use shunt_log::Error;

use super::copy::PatchedCopy;
use super::{cancellation, stubs};
use crate::library::runtime::call::CANCELLABLE;
use crate::library::runtime::heap::Pages;
use crate::library::runtime::plans;
use crate::protocol::jump;
use crate::protocol::plan::{ENTRY_LEN, Patch, Role, SYSTEM_CALL, Tables, USUAL_DISTANCE};

/// The largest that a kernel uses.
const LARGEST_PAGE: usize = 64 << 10;
const DAMAGED: &str = "its plan is damaged";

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
    pub fn apply(
        &self,
        plan: &OwnedFd,
        copy: Option<PatchedCopy>,
        entry: fn(Role) -> usize,
    ) -> Result<Outcome, String> {
        let mut pages = self
            .map_nearby(plan, copy.is_some())
            .map_err(|errno| format!("its stubs cannot be loaded: {}", Error::Os(errno)))?;
        let (place, bytes) = (pages.range(), pages.bytes());
        let (tables, code) = bytes.split_at_mut(Tables::code_at(bytes).ok_or(DAMAGED)?);
        let tables = Tables::of(tables);
        if tables.role == Role::Unserved {
            return Ok(Outcome::Unserved(String::from_utf8_lossy(code).into()));
        }
        if tables.patches().next().is_none() {
            return Ok(Outcome::NothingToDivert);
        }
        let copy = copy.filter(|_| place.start + USUAL_DISTANCE == self.memory.start);
        if copy.is_none() || !jump::HAS_RELATIVE_LINKS {
            self.link(&tables, code)?;
        }
        let entries = [entry(tables.role), cancellation::entry as *const () as usize];
        code.get_mut(..ENTRY_LEN).ok_or(DAMAGED)?.copy_from_slice(entries.map(usize::to_ne_bytes).as_flattened());
        stubs::publish_code(code);
        if let Err(why) = protect(place, MprotectFlags::READ | MprotectFlags::EXEC) {
            return Ok(Outcome::Unserved(why));
        }
        if !copy.is_some_and(|copy| copy.replace(&self.memory, self.offset, self.access)) {
            // The code stays executable meanwhile, because this calls `memcpy`.
            if let Err(why) = protect(self.memory.clone(), self.access | MprotectFlags::READ | MprotectFlags::WRITE) {
                return Ok(Outcome::Unserved(why));
            }
            let written = self.write_jumps(&tables, code.as_ptr() as usize);
            // Code that stays writable still works.
            let _ = protect(self.memory.clone(), self.access);
            written?;
        }
        // A second libc, from `dlmopen`, shares the first one's function.
        let cancellable = tables.cancellable.map_or(0, |function| tables.place(self.memory.start, function.get()));
        let _ = CANCELLABLE.compare_exchange(0, cancellable, Relaxed, Relaxed);
        plans::keep(pages, self.memory.start);
        Ok(Outcome::Diverted)
    }

    /// Leads the stubs back into the code, from where they lie.
    fn link(&self, tables: &Tables<'_>, stubs: &mut [u8]) -> Result<(), &'static str> {
        let (start, at) = (stubs.as_ptr() as usize, |address| tables.place(self.memory.start, address));
        let is_in_reach =
            |address: usize| [start, start + stubs.len()].iter().all(|end| end.abs_diff(address) < jump::REACH);
        if !tables
            .patches()
            .map(|patch| patch.at)
            .chain(tables.links().map(|link| link.target))
            .map(at)
            .all(is_in_reach)
        {
            return Err("no memory is free near it");
        }
        for link in tables.links() {
            jump::link(stubs.get_mut(link.at as usize..).ok_or(DAMAGED)?, start + link.at as usize, at(link.target));
        }
        Ok(())
    }

    /// All of them, or none. The code must be writable, and `stubs` is where theirs begins.
    fn write_jumps(&self, tables: &Tables<'_>, stubs: usize) -> Result<(), &'static str> {
        let site_of = |patch: &Patch| self.site(tables.place(self.memory.start, patch.at));
        let is_as_planned = |site: &mut [u8], original: &[u8]| {
            // A load would fault first, and the store after it again. This changes nothing, but faults as a store.
            // SAFETY: the byte is borrowed from `site`.
            let first = unsafe { AtomicU8::from_ptr(site.as_mut_ptr()) };
            first.compare_exchange(original[0], original[0], Relaxed, Relaxed).is_ok() && original.starts_with(site)
        };
        if !tables.patches().all(|patch| site_of(&patch).is_some_and(|site| is_as_planned(site, &patch.original))) {
            return Err("its code in memory differs from its file's");
        }
        for (site, patch) in tables.patches().filter_map(|patch| Some((site_of(&patch)?, patch))) {
            jump::put(site, site.as_ptr() as usize, stubs + patch.stub as usize);
            stubs::publish_code(site);
        }
        Ok(())
    }

    /// The bytes that a jump at `address` takes. The code must be writable.
    #[expect(clippy::mut_from_ref, reason = "the memory is the library's")]
    fn site(&self, address: usize) -> Option<&mut [u8]> {
        let is_inside = self.memory.start <= address && address + jump::LEN <= self.memory.end;
        // SAFETY: the bytes are in the mapping, and nothing else refers to them.
        is_inside.then(|| unsafe { core::slice::from_raw_parts_mut(address as *mut u8, jump::LEN) })
    }

    fn map_nearby(&self, plan: &OwnedFd, wants_usual_place: bool) -> Result<Pages, Errno> {
        let len = rustix::fs::fstat(plan)?.st_size as usize;
        let Range { start, end } = self.memory;
        // Below comes first: above a program lies its `brk` heap.
        let distances = || (LARGEST_PAGE.ilog2()..jump::REACH.ilog2() - 1).map(|power| 1 << power);
        let below = distances().filter_map(|distance| start.checked_sub(len + distance));
        let others = below.chain(distances().rev().map(|distance| end + distance));
        let first = if wants_usual_place { start.saturating_sub(USUAL_DISTANCE) } else { 0 };
        let hints = [first].into_iter().chain(others.map(|hint| hint / LARGEST_PAGE * LARGEST_PAGE));
        let is_near = |pages: &Pages| pages.address().abs_diff(pages.address().clamp(start, end)) < jump::REACH / 2;
        hints.filter_map(|hint| Pages::copy_near(hint, plan, len).ok()).find(is_near).ok_or(Errno::NOMEM)
    }
}

fn protect(span: Range<usize>, access: MprotectFlags) -> Result<(), String> {
    // SAFETY: the span is code, which stays executable.
    let protected = unsafe { rustix::mm::mprotect(span.start as *mut _, span.len(), access) };
    protected.map_err(|errno| format!("the system forbids changing code in memory: {}", Error::Os(errno)))
}
