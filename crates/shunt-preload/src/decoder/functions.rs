//! Which parts of a library are worth decoding: the functions that hold a system call's bytes.
//!
//! Code is searched far faster than it is decoded, and a decoder must start where an instruction
//! does: hand-written assembly keeps constants among its functions.

use std::vec::Vec;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};

use super::image::{Image, Span};
use crate::protocol::plan::{Role, SYSTEM_CALL};

pub struct Function<'a> {
    pub span: Span<'a>,
    /// It is known to hold no constants, even where no jump seems to lead.
    pub is_all_code: bool,
}

impl<'a> Function<'a> {
    pub fn around(image: &Image<'a>, address: u64) -> Option<Self> {
        by_unwinding_table(image, address).or_else(|| by_symbol(image, address))
    }
}

pub struct Survey<'a> {
    /// In order, and apart.
    pub functions: Vec<Function<'a>>,
    /// Where the bytes of a system call are, whether in an instruction, in a constant or as one.
    pub candidates: Vec<u64>,
}

impl<'a> Survey<'a> {
    pub fn of(image: &Image<'a>) -> Self {
        // glibc keeps no constants in its code, and its `clone` has no unwinding table.
        if image.role != Role::Any {
            let functions = image.code.iter().map(|&span| Function { span, is_all_code: true }).collect();
            return Self { functions, candidates: Vec::new() };
        }
        let search = |span: &Span<'a>| {
            let start = span.address;
            memchr::memmem::find_iter(span.bytes, SYSTEM_CALL).map(move |at| start + at as u64)
        };
        let candidates: Vec<u64> = image.code.iter().flat_map(search).collect();
        let mut functions = Vec::<Function<'a>>::new();
        for &candidate in &candidates {
            let free_from = functions.last().map_or(0, |last| last.span.range().end);
            if candidate >= free_from {
                let found = Function::around(image, candidate);
                functions.extend(found.filter(|function| function.span.address >= free_from));
            }
        }
        Self { functions, candidates }
    }

    pub fn function_at(&self, address: u64) -> Option<&Function<'a>> {
        let index = self.functions.partition_point(|function| function.span.range().end <= address);
        self.functions.get(index).filter(|function| function.span.address <= address)
    }
}

fn by_unwinding_table<'a>(image: &Image<'a>, address: u64) -> Option<Function<'a>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(image.frame_index?);
    let index = EhFrameHdr::new(image.bytes_at(image.frame_index?), LittleEndian).parse(&bases, 8).ok()?;
    let frames_at = index.eh_frame_ptr().direct().ok()?;
    let (frames, bases) = (EhFrame::new(image.bytes_at(frames_at), LittleEndian), bases.set_eh_frame(frames_at));
    let entry = index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
    // Only a compiler writes exception handlers, to which no jump leads.
    let is_all_code = entry.lsda().is_some();
    Some(Function { span: image.span(entry.initial_address()..entry.end_address())?, is_all_code })
}

fn by_symbol<'a>(image: &Image<'a>, address: u64) -> Option<Function<'a>> {
    let symbol = image.symbols.iter().find(|symbol| symbol.contains(&address))?;
    Some(Function { span: image.span(symbol.clone())?, is_all_code: false })
}
