//! The way from a stub into the hooks, and the jumps to and from stubs, on x86-64.
#![allow(unsafe_code)]

use core::arch::naked_asm;

use rustix::mm::MprotectFlags;

use crate::library::hooks::{HOOKS, dispatch};

/// How far a stub may lie from its library.
pub const REACH: usize = 1 << 30;
pub const JUMP_LEN: usize = 5;

/// What a stub calls, with a system call's registers and 128 bytes of red zone behind it.
///
/// `rcx` holds the site's address, so that an unwinder goes straight on to libc's frame. On
/// return it is 0 if the site is to make its call after all. Like `syscall`, this changes only
/// `rax`, `rcx` and `r11`.
#[unsafe(naked)]
pub unsafe extern "C" fn entry() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa rsp, 136",
        ".cfi_register rip, rcx",
        "mov eax, eax",
        "cmp eax, {hook_count}",
        "jae 3f",
        "lea r11, [rip + {hooks}]",
        "cmp qword ptr [r11 + 8 * rax], 0",
        "jne 3f",
        "mov r11, rcx",
        ".cfi_register rip, r11",
        "xor ecx, ecx",
        "ret",
        "3:",
        ".cfi_register rip, rcx",
        "push rcx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rip, -144",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -152",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 320",
        "and rsp, -16",
        // This is a `Call`.
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], r10",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + 48], rax",
        "mov qword ptr [rsp + 56], 0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps [rsp + 64 + 16 * \\n], xmm\\n",
        ".endr",
        "mov rdi, rsp",
        "call {dispatch}",
        "movzx ecx, al",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps xmm\\n, [rsp + 64 + 16 * \\n]",
        ".endr",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov r10, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "mov rax, [rsp + 48]",
        "leave",
        ".cfi_def_cfa rsp, 144",
        ".cfi_restore rbp",
        "pop r11",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, r11",
        "ret",
        ".cfi_endproc",
        hook_count = const crate::protocol::CALL_LIMIT,
        hooks = sym HOOKS,
        dispatch = sym dispatch,
    )
}

/// Makes the displacement at the start of `code` lead to `target`.
pub fn link(code: &mut [u8], target: usize) {
    let displacement = target.wrapping_sub(code.as_ptr() as usize + 4) as u32;
    code[..4].copy_from_slice(&displacement.to_le_bytes());
}

/// Puts a jump to `target` at the start of `code`. A call stays a call.
pub fn jump(code: &mut [u8], target: usize) {
    code[0] = if code[0] == 0xe8 { 0xe8 } else { 0xe9 };
    link(&mut code[1..], target);
}

/// Has the processor see instructions that were just written, as x86 does by itself.
pub fn publish_code(_code: &[u8]) {}

/// What the loader adds to the protection of a library's code: here, nothing.
pub fn code_guard(_properties: &[u8]) -> MprotectFlags {
    MprotectFlags::empty()
}
