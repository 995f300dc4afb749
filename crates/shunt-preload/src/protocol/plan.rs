//! How to divert the system calls in one segment of code. `shunt sites` works it out once, with a
//! decoder; a program only maps the stubs and writes the jumps.
//!
//! A plan is a header of seven words, its patches, its links, its origins, and then the stubs' code.
//! Addresses in the library are the low 32 bits of those in its ELF file.

use alloc::vec::Vec;
use core::num::NonZeroU32;

/// The instruction that makes a system call.
pub const SYSTEM_CALL: &[u8] = if cfg!(target_arch = "x86_64") { b"\x0f\x05" } else { b"\x01\0\0\xd4" };

/// The stubs' code starts with room for two addresses: the dispatcher's, and that of the
/// stand-in for [`Plan::cancellable`].
pub const ENTRY_LEN: usize = 16;
pub const STAND_IN_AT: usize = 8;
/// The flag that [`Plan::cancellable`] tests.
pub const CANCELLED: u32 = 8;

/// How far below its segment's mapping a plan lies when it serves a patched copy. That is its usual place.
pub const USUAL_DISTANCE: usize = 32 << 20;

const HEADER_LEN: usize = 28;
const PATCH_LEN: usize = 16;
const LINK_LEN: usize = 8;
const ORIGIN_LEN: usize = 12;

/// What the code is, which decides how its stubs reach the hooks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// Its calls may be inlined anywhere, so every register must survive them.
    #[default]
    Any,
    /// Its calls are in small functions, with nothing in the wide vector registers or the flags.
    Glibc,
    /// Only its messages are diverted, and `openat`, `mmap` and `munmap`, which show what `dlopen` brings.
    Loader,
    /// Its calls cannot be diverted. In place of code, the plan holds the reason.
    Unserved,
}

impl Role {
    /// For a library's soname, or the name of its file.
    pub fn of(name: &[u8]) -> Self {
        // Before glibc 2.34, libpthread and librt make calls of their own.
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        match () {
            _ if is(&["libc.so.", "libpthread.so.", "librt.so."]) => Self::Glibc,
            _ if is(&["ld-linux-"]) => Self::Loader,
            _ => Self::Any,
        }
    }
}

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
    pub role: Role,
    /// The address at which the mapping of the segment starts.
    pub start: u32,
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

    /// Where the code starts, once it is encoded.
    pub fn code_at(&self) -> usize {
        tables_len([self.patches.len(), self.links.len(), self.origins.len()])
    }

    pub fn encode(&self) -> Vec<u8> {
        let cancellable = self.cancellable.map_or(0, NonZeroU32::get) as usize;
        let header = [
            self.patches.len(),
            self.links.len(),
            self.origins.len(),
            self.code.len(),
            cancellable,
            self.role as usize,
            self.start as usize,
        ];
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

/// The tables of an encoded plan, used where they lie.
pub struct Tables<'a> {
    patches: &'a [u8],
    links: &'a [u8],
    origins: &'a [u8],
    pub cancellable: Option<NonZeroU32>,
    pub role: Role,
    start: u32,
}

impl<'a> Tables<'a> {
    /// Where the code starts in `plan`, or `None` if that is not a whole plan.
    pub fn code_at(plan: &[u8]) -> Option<usize> {
        let header = plan.get(..HEADER_LEN)?;
        let [patches, links, origins, code] = [0, 1, 2, 3].map(|index| word(header, index) as usize);
        let len = tables_len([patches, links, origins]);
        (len + code == plan.len()).then_some(len)
    }

    /// `tables` is a plan up to [`Self::code_at`].
    pub fn of(tables: &'a [u8]) -> Self {
        let (header, rest) = tables.split_at(HEADER_LEN);
        let (patches, rest) = rest.split_at(word(header, 0) as usize * PATCH_LEN);
        let (links, origins) = rest.split_at(word(header, 1) as usize * LINK_LEN);
        let role = [Role::Any, Role::Glibc, Role::Loader].into_iter().find(|&role| role as u32 == word(header, 5));
        let (cancellable, start) = (NonZeroU32::new(word(header, 4)), word(header, 6));
        Self { patches, links, origins, cancellable, role: role.unwrap_or(Role::Unserved), start }
    }

    /// Where the library's address `at` is in memory, if the segment is mapped at `mapping`.
    pub fn place(&self, mapping: usize, at: u32) -> usize {
        mapping.wrapping_add_signed(at.wrapping_sub(self.start) as i32 as isize)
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

fn tables_len([patches, links, origins]: [usize; 3]) -> usize {
    HEADER_LEN + patches * PATCH_LEN + links * LINK_LEN + origins * ORIGIN_LEN
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(core::array::from_fn(|byte| bytes[index * 4 + byte]))
}
