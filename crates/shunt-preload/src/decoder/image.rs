//! A library's file, by the addresses at which it is loaded.

use std::ops::Range;
use std::vec::Vec;

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::{
    DF_TEXTREL, DT_FLAGS, DT_SONAME, DT_STRTAB, DT_TEXTREL, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE,
    SHF_EXECINSTR, STT_FUNC,
};
use elf::dynamic::DynamicTable;
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;

use crate::protocol::plan::{Patch, Plan, Role};

/// The type and the name of the note that holds Go's build id.
const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
const GO_SECTIONS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".gopclntab"];

/// A stretch of a library as it is loaded.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Span<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

#[derive(Default)]
pub struct Image<'a> {
    /// What may be instructions, in the segment that is being planned.
    pub code: Vec<Span<'a>>,
    pub segments: Vec<Span<'a>>,
    /// The address at which that segment's mapping starts.
    pub start: u64,
    pub role: Role,
    pub is_go: bool,
    pub has_relocated_code: bool,
    /// The address of `.eh_frame_hdr`.
    pub frame_index: Option<u64>,
    /// The functions that symbols name.
    pub symbols: Vec<Range<u64>>,
}

impl<'a> Image<'a> {
    /// For the segment of code that is mapped from `offset`.
    pub fn parse(file: &'a [u8], offset: u64) -> Result<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file)?;
        let headers = |kind| elf.segments().into_iter().flatten().filter(move |header| header.p_type == kind);
        let span =
            |header: ProgramHeader| elf.segment_data(&header).map(|bytes| Span { address: header.p_vaddr, bytes });
        let wanted = headers(PT_LOAD).find(|header| header.p_flags & PF_X != 0 && header.p_offset >= offset);
        let wanted = wanted.context("it has no code there")?;
        let mut image = Self {
            segments: headers(PT_LOAD).map(span).collect::<Result<_, _>>()?,
            start: wanted.p_vaddr.wrapping_sub(wanted.p_offset - offset),
            frame_index: headers(PT_GNU_EH_FRAME).next().map(|header| header.p_vaddr),
            ..Self::default()
        };

        // Older linkers put constants in the executable segment, and only sections tell them apart.
        let segment = span(wanted)?;
        let sections = elf.section_headers().into_iter().flatten();
        let sections = sections.filter(|header| {
            header.sh_flags & u64::from(SHF_EXECINSTR) != 0 && segment.range().contains(&header.sh_addr)
        });
        image.code = sections
            .filter_map(|header| image.span(header.sh_addr..header.sh_addr.checked_add(header.sh_size)?))
            .collect();
        image.code.sort_by_key(|span| span.address);
        if image.code.is_empty() {
            image.code.push(segment);
        }

        let dynamic = headers(PT_DYNAMIC).flat_map(span).next().map_or(&[][..], |span| span.bytes);
        let dynamic = DynamicTable::new(LittleEndian, elf.ehdr.class, dynamic);
        let value = |tag| dynamic.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val());
        let soname = value(DT_STRTAB).zip(value(DT_SONAME)).map(|(names, at)| image.bytes_at(names.wrapping_add(at)));
        image.role = Role::of(soname.unwrap_or_default());
        image.has_relocated_code = value(DT_TEXTREL).is_some() || value(DT_FLAGS).unwrap_or(0) & DF_TEXTREL as u64 != 0;
        image.is_go = GO_SECTIONS.iter().any(|name| matches!(elf.section_header_by_name(name), Ok(Some(_))))
            || headers(PT_NOTE).flat_map(span).any(|notes| memchr::memmem::find(notes.bytes, GO_NOTE).is_some());

        let tables = [elf.symbol_table(), elf.dynamic_symbol_table()].into_iter().flatten().flatten();
        let symbols = tables.flat_map(|(symbols, _)| symbols).filter(|symbol| symbol.st_symtype() == STT_FUNC);
        image.symbols = symbols.map(|symbol| symbol.st_value..symbol.st_value.wrapping_add(symbol.st_size)).collect();
        Ok(image)
    }

    pub fn span(&self, range: Range<u64>) -> Option<Span<'a>> {
        let bytes = self.bytes_at(range.start).get(..range.end.checked_sub(range.start)? as usize)?;
        Some(Span { address: range.start, bytes })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        let rest = |span: &Span<'a>| {
            span.bytes.get(address.checked_sub(span.address)? as usize..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(rest).unwrap_or_default()
    }

    /// A jump from `at` to the stub that `plan` gets next.
    pub fn patch(&self, at: u64, plan: &Plan) -> Patch {
        let original = std::array::from_fn(|index| self.bytes_at(at).get(index).copied().unwrap_or(0));
        Patch { at: at as u32, stub: plan.code.len() as u32, original }
    }
}

#[cfg(test)]
impl<'a> Image<'a> {
    /// Nothing but `code`, at 0x1000, of which the first `function_len` bytes have a symbol.
    pub fn of_code(role: Role, code: &'a [u8], function_len: usize) -> Self {
        let (spans, function) = ([Span { address: 0x1000, bytes: code }], 0x1000..0x1000 + function_len as u64);
        Self { code: spans.into(), segments: spans.into(), role, symbols: [function].into(), ..Self::default() }
    }
}
