//! The jumps into stubs, and their links back. Each function is given code, where that will lie, and the target.

pub use arch::*;

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const REACH: usize = 1 << 31;
    pub const LEN: usize = 5;
    pub const HAS_RELATIVE_LINKS: bool = true;

    /// A call stays a call.
    pub fn put(code: &mut [u8], place: usize, target: usize) {
        code[0] = if code[0] == 0xe8 { 0xe8 } else { 0xe9 };
        link(&mut code[1..], place.wrapping_add(1), target);
    }

    /// `code` starts with a displacement.
    pub fn link(code: &mut [u8], place: usize, target: usize) {
        code[..4].copy_from_slice(&(target.wrapping_sub(place).wrapping_sub(4) as u32).to_le_bytes());
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const REACH: usize = 1 << 27;
    pub const LEN: usize = 4;
    pub const HAS_RELATIVE_LINKS: bool = false;

    pub const BRANCH: u32 = 0x1400_0000;
    const BRANCH_WITH_LINK: u32 = 0x9400_0000;
    const DISPLACEMENT: u32 = (1 << 26) - 1;

    /// A call stays a call.
    pub fn put(code: &mut [u8], place: usize, target: usize) {
        let is_call = u32::from(code[3]) << 24 & !DISPLACEMENT == BRANCH_WITH_LINK;
        let displacement = (target.wrapping_sub(place) >> 2) as u32 & DISPLACEMENT;
        code[..LEN].copy_from_slice(&(if is_call { BRANCH_WITH_LINK } else { BRANCH } | displacement).to_le_bytes());
    }

    /// `code` starts with a branch, or else with room for an address.
    pub fn link(code: &mut [u8], place: usize, target: usize) {
        match code.starts_with(&BRANCH.to_le_bytes()) {
            true => put(code, place, target),
            false => code[..8].copy_from_slice(&target.to_le_bytes()),
        }
    }
}
