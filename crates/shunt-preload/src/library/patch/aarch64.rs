//! The way from a stub into the hooks, on aarch64.
#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};

use rustix::mm::MprotectFlags;

use super::dispatch::{Dispatch, Hooks};
use crate::library::hooks::PLACES;

/// The way in for glibc and the loader.
pub fn quick_entry<D: Dispatch>() -> usize {
    entry::<D> as *const () as usize
}

/// The way in for any code. A real system call too keeps no more of a vector than its `v` register.
pub fn careful_entry() -> usize {
    quick_entry::<Hooks>()
}

/// What a stub calls, with a system call's registers, once it has pushed `x15` to `x17` and `x30`.
///
/// `x17` holds the site's address, so that an unwinder goes straight on to libc's frame, whose
/// own return address may still be in `x30`. On return `x16` is 0 if the site is to make its call
/// after all. Like `svc`, this keeps the flags and every other register but `x0`.
#[unsafe(naked)]
unsafe extern "C" fn entry<D: Dispatch>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_return_column x17",
        ".cfi_def_cfa sp, 32",
        ".cfi_offset x30, -24",
        "bti c",
        "mov w15, w8",
        "sub x16, x15, {hook_count}",
        "tbz x16, 63, 3f",
        "adrp x16, {hooks}",
        "add x16, x16, :lo12:{hooks}",
        "ldrb w16, [x16, x15]",
        "cbnz x16, 3f",
        "mov x16, 0",
        "ret",
        "3:",
        "sub sp, sp, 688",
        ".cfi_adjust_cfa_offset 688",
        // This is a `Call`.
        "stp x0, x1, [sp]",
        "stp x2, x3, [sp, 16]",
        "stp x4, x5, [sp, 32]",
        "stp x15, xzr, [sp, 48]",
        "mrs x16, nzcv",
        "str x16, [sp, 672]",
        "stp x6, x7, [sp, 64]",
        "stp x8, x9, [sp, 80]",
        "stp x10, x11, [sp, 96]",
        "stp x12, x13, [sp, 112]",
        "stp x14, x18, [sp, 128]",
        "stp x17, x30, [sp, 144]",
        ".cfi_rel_offset x17, 144",
        "add x16, sp, 160",
        "st1 {{v0.2d-v3.2d}}, [x16], 64",
        "st1 {{v4.2d-v7.2d}}, [x16], 64",
        "st1 {{v8.2d-v11.2d}}, [x16], 64",
        "st1 {{v12.2d-v15.2d}}, [x16], 64",
        "st1 {{v16.2d-v19.2d}}, [x16], 64",
        "st1 {{v20.2d-v23.2d}}, [x16], 64",
        "st1 {{v24.2d-v27.2d}}, [x16], 64",
        "st1 {{v28.2d-v31.2d}}, [x16]",
        "mov x0, sp",
        "bl {dispatch}",
        "and w16, w0, 1",
        "add x15, sp, 160",
        "ld1 {{v0.2d-v3.2d}}, [x15], 64",
        "ld1 {{v4.2d-v7.2d}}, [x15], 64",
        "ld1 {{v8.2d-v11.2d}}, [x15], 64",
        "ld1 {{v12.2d-v15.2d}}, [x15], 64",
        "ld1 {{v16.2d-v19.2d}}, [x15], 64",
        "ld1 {{v20.2d-v23.2d}}, [x15], 64",
        "ld1 {{v24.2d-v27.2d}}, [x15], 64",
        "ld1 {{v28.2d-v31.2d}}, [x15]",
        "ldp x0, x1, [sp]",
        "ldr x15, [sp, 48]",
        "ldr x2, [sp, 672]",
        "cmp x16, 0",
        "csel x0, x15, x0, ne",
        "msr nzcv, x2",
        "ldp x2, x3, [sp, 16]",
        "ldp x4, x5, [sp, 32]",
        "ldp x6, x7, [sp, 64]",
        "ldp x8, x9, [sp, 80]",
        "ldp x10, x11, [sp, 96]",
        "ldp x12, x13, [sp, 112]",
        "ldp x14, x18, [sp, 128]",
        "ldp x17, x30, [sp, 144]",
        ".cfi_same_value x17",
        "add sp, sp, 688",
        ".cfi_adjust_cfa_offset -688",
        "ret",
        ".cfi_endproc",
        hook_count = const D::SIFTED_BELOW,
        hooks = sym PLACES,
        dispatch = sym D::dispatch,
    )
}

/// Has the processor see instructions that were just written.
pub fn publish_code(code: &[u8]) {
    let span = code.as_ptr_range();
    // SAFETY: Linux lets programs read the caches' shape, and clean lines of their own memory.
    unsafe {
        let shape: usize;
        asm!("mrs {}, ctr_el0", out(reg) shape, options(nostack, nomem, preserves_flags));
        let lines = |log_words: usize| {
            let len = 4 << (log_words & 0xf);
            (span.start as usize / len * len..span.end as usize).step_by(len)
        };
        lines(shape >> 16).for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags)));
        asm!("dsb ish", options(nostack, preserves_flags));
        lines(shape).for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags)));
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}

/// What the loader added to the protection of a library with this property note, and `mprotect`
/// would take away: the check that indirect branches land where they are meant to.
pub fn code_guard(properties: &[u8]) -> MprotectFlags {
    const FEATURES: u32 = 0xc000_0000;
    const HWCAP2_BTI: libc::c_ulong = 1 << 17;
    const PROT_BTI: u32 = 0x10;
    let word = |index| properties.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes);
    // SAFETY: reads a value that the loader keeps.
    let has_bti = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_BTI != 0;
    MprotectFlags::from_bits_retain(if has_bti && word(4) == FEATURES && word(6) & 1 != 0 { PROT_BTI } else { 0 })
}
