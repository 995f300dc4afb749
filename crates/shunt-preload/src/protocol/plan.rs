//! How to divert one library's system calls. `shunt sites` works it out once, with a decoder;
//! each program's start only copies the stubs and writes the jumps.
//!
//! A plan is a header of five words, its patches, its links, its origins, and then the stubs' code.
//! Addresses in the library count from its load bias.

use alloc::vec::Vec;
use core::num::NonZeroU32;

/// The stubs' code starts with room for two addresses: the dispatcher's, and that of the
/// stand-in for [`Plan::cancellable`].
pub const ENTRY_LEN: usize = 16;
pub const STAND_IN_AT: usize = 8;
/// The flag that [`Plan::cancellable`] tests.
pub const CANCELLED: u32 = 8;

const HEADER_LEN: usize = 20;
const PATCH_LEN: usize = 16;
const LINK_LEN: usize = 8;
const ORIGIN_LEN: usize = 12;

/// A jump from the library into a stub.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Patch {
    pub at: u32,
    pub stub: u32,
    /// The library's first bytes there, which prove that the plan is for it.
    pub original: [u8; 8],
}

/// A reference from the stubs into the library, which depends on where both are loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub at: u32,
    pub target: u32,
}

/// From offset `from` up to the next origin, the stubs stand for the library's instruction `at`,
/// with `depth` more bytes on the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub from: u32,
    pub at: u32,
    pub depth: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub patches: Vec<Patch>,
    pub links: Vec<Link>,
    pub origins: Vec<Origin>,
    pub code: Vec<u8>,
    /// `__syscall_cancel_arch`, which glibc has from 2.41. Its callers are patched, and it is not.
    pub cancellable: Option<NonZeroU32>,
}

impl Plan {
    /// Gives the code that is added next its [`Origin`].
    pub fn stand_for(&mut self, at: u64, depth: u32) {
        self.origins.push(Origin { from: self.code.len() as u32, at: at as u32, depth });
    }

    pub fn encode(&self) -> Vec<u8> {
        let cancellable = self.cancellable.map_or(0, NonZeroU32::get) as usize;
        let header = [self.patches.len(), self.links.len(), self.origins.len(), self.code.len(), cancellable];
        let mut bytes: Vec<u8> = header.into_iter().flat_map(|count| (count as u32).to_le_bytes()).collect();
        for patch in &self.patches {
            bytes.extend([patch.at, patch.stub].into_iter().flat_map(u32::to_le_bytes).chain(patch.original));
        }
        bytes.extend(self.links.iter().flat_map(|link| [link.at, link.target]).flat_map(u32::to_le_bytes));
        bytes.extend(self.origins.iter().flat_map(|each| [each.from, each.at, each.depth]).flat_map(u32::to_le_bytes));
        bytes.extend(&self.code);
        bytes
    }
}

/// An encoded plan, used where it lies.
pub struct Loaded<'a> {
    patches: &'a [u8],
    links: &'a [u8],
    origins: &'a [u8],
    pub cancellable: Option<NonZeroU32>,
}

impl<'a> Loaded<'a> {
    /// Returns the tables and the code, or `None` if the bytes are not a whole plan.
    pub fn split(bytes: &'a mut [u8]) -> Option<(Self, &'a mut [u8])> {
        let (header, rest) = bytes.split_at_mut_checked(HEADER_LEN)?;
        let (patches, rest) = rest.split_at_mut_checked(word(header, 0) as usize * PATCH_LEN)?;
        let (links, rest) = rest.split_at_mut_checked(word(header, 1) as usize * LINK_LEN)?;
        let (origins, code) = rest.split_at_mut_checked(word(header, 2) as usize * ORIGIN_LEN)?;
        let tables = Self { patches, links, origins, cancellable: NonZeroU32::new(word(header, 4)) };
        (code.len() == word(header, 3) as usize && code.len() >= ENTRY_LEN).then_some((tables, code))
    }

    pub fn patches(&self) -> impl Iterator<Item = Patch> {
        self.patches.chunks_exact(PATCH_LEN).map(|each| Patch {
            at: word(each, 0),
            stub: word(each, 1),
            original: core::array::from_fn(|index| each[8 + index]),
        })
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.links.chunks_exact(LINK_LEN).map(|each| Link { at: word(each, 0), target: word(each, 1) })
    }

    /// The origin of the instruction at `offset` in the stubs' code.
    pub fn origin_of(&self, offset: usize) -> Option<Origin> {
        let decode = |each| Origin { from: word(each, 0), at: word(each, 1), depth: word(each, 2) };
        self.origins.chunks_exact(ORIGIN_LEN).map(decode).rfind(|origin| origin.from as usize <= offset)
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(core::array::from_fn(|byte| bytes[index * 4 + byte]))
}
