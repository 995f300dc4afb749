//! A library's file, by the addresses at which it is loaded.

use std::vec::Vec;

use anyhow::Result;
use elf::ElfBytes;
use elf::abi::{PF_X, PT_LOAD, SHF_EXECINSTR};
use elf::endian::LittleEndian;

use crate::protocol::plan::{Patch, Plan};

/// A stretch of a library as it is loaded.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

pub struct Image<'a> {
    pub code: Vec<Span<'a>>,
    pub segments: Vec<Span<'a>>,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file)?;
        let loaded: Vec<_> = elf.segments().into_iter().flatten().filter(|header| header.p_type == PT_LOAD).collect();
        let segment = |header| elf.segment_data(header).map(|bytes| Span { address: header.p_vaddr, bytes });
        let sections = elf
            .section_headers()
            .into_iter()
            .flatten()
            .filter(|header| header.sh_flags & u64::from(SHF_EXECINSTR) != 0);
        let section = |header| elf.section_data(&header).map(|(bytes, _)| Span { address: header.sh_addr, bytes });
        // Older linkers put constants in the executable segment, and only sections tell them apart.
        let mut code: Vec<_> = sections.map(section).collect::<Result<_, _>>()?;
        if code.is_empty() {
            code = loaded.iter().filter(|header| header.p_flags & PF_X != 0).map(segment).collect::<Result<_, _>>()?;
        }
        Ok(Self { code, segments: loaded.iter().map(segment).collect::<Result<_, _>>()? })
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
