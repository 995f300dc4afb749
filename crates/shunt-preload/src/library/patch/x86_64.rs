//! The way from a stub into the hooks, on x86-64.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::arch::x86_64::__cpuid;

use rustix::mm::MprotectFlags;

use super::dispatch::{Dispatch, Hooks};
use crate::library::hooks::PLACES;
use crate::library::runtime::call::Call;
use crate::library::runtime::fate::Fate;

/// The stub's return address, and the red zone that it has stepped over.
const STUB_DEPTH: usize = 8 + 128;
/// The parts of the processor's state that libc's `memcpy` changes: SSE, AVX and AVX-512.
const VECTOR_STATE: u32 = 0xe6;
/// `xsave`'s area for those, and the header in it.
const VECTOR_STATE_LEN: usize = 2688;
const VECTOR_HEADER_AT: usize = 512;

/// The way in for glibc and the loader.
pub fn quick_entry<D: Dispatch>() -> usize {
    entry::<D, STUB_DEPTH> as *const () as usize
}

/// The way in for any code. A compiler may keep a value in the flags, or in any vector register,
/// across a system call that it has inlined.
pub fn careful_entry() -> usize {
    const OSXSAVE: u32 = 1 << 27;
    #[allow(unused_unsafe, reason = "it is safe in newer Rust")]
    // SAFETY: every x86-64 processor has the instruction.
    match unsafe { __cpuid(1) }.ecx & OSXSAVE {
        // Such a processor has no wide registers.
        0 => keeping_flags::<Hooks> as *const () as usize,
        _ => keeping_flags::<KeepingVectors> as *const () as usize,
    }
}

#[unsafe(naked)]
unsafe extern "C" fn keeping_flags<D: Dispatch>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa rsp, {depth}",
        ".cfi_register rip, rcx",
        "pushfq",
        ".cfi_adjust_cfa_offset 8",
        "call {entry}",
        ".cfi_register rip, r11",
        "popfq",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        depth = const STUB_DEPTH,
        entry = sym entry::<D, { STUB_DEPTH + 16 }>,
    )
}

struct KeepingVectors;

impl Dispatch for KeepingVectors {
    const SIFTED_BELOW: usize = Hooks::SIFTED_BELOW;

    #[unsafe(naked)]
    extern "C" fn dispatch(call: &mut Call) -> Fate {
        naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_adjust_cfa_offset 8",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "sub rsp, {len}",
            "and rsp, -64",
            "xor edx, edx",
            ".irp n, 0,1,2,3,4,5,6,7",
            "mov [rsp + {header} + 8 * \\n], rdx",
            ".endr",
            "mov eax, {state}",
            "xsave [rsp]",
            "call {dispatch}",
            "mov ecx, eax",
            "xor edx, edx",
            "mov eax, {state}",
            "xrstor [rsp]",
            "mov eax, ecx",
            "leave",
            ".cfi_def_cfa rsp, 8",
            ".cfi_restore rbp",
            "ret",
            ".cfi_endproc",
            len = const VECTOR_STATE_LEN,
            header = const VECTOR_HEADER_AT,
            state = const VECTOR_STATE,
            dispatch = sym Hooks::dispatch,
        )
    }
}

/// What a stub calls, with a system call's registers and `DEPTH` bytes below the site's stack.
///
/// `rcx` holds the site's address, so that an unwinder goes straight on to its frame. On
/// return it is 0 if the site is to make its call after all. Of the general and the `xmm`
/// registers this changes, like `syscall`, only `rax`, `rcx` and `r11`.
#[unsafe(naked)]
unsafe extern "C" fn entry<D: Dispatch, const DEPTH: usize>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa rsp, {depth}",
        ".cfi_register rip, rcx",
        "mov eax, eax",
        "cmp eax, {hook_count}",
        "jae 3f",
        "lea r11, [rip + {hooks}]",
        "cmp byte ptr [r11 + rax], 0",
        "jne 3f",
        "mov r11, rcx",
        ".cfi_register rip, r11",
        "xor ecx, ecx",
        "ret",
        "3:",
        ".cfi_register rip, rcx",
        "push rcx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rip, -({depth} + 8)",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -({depth} + 16)",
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
        ".cfi_def_cfa rsp, {depth} + 8",
        ".cfi_restore rbp",
        "pop r11",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, r11",
        "cmp ecx, {performed}",
        "je 4f",
        "ret",
        "4:",
        // A signal's frame leaves the red zone alone.
        "add rsp, 8",
        ".cfi_adjust_cfa_offset -8",
        "jmp [rsp - 8]",
        ".cfi_endproc",
        performed = const Fate::Performed as u8,
        depth = const DEPTH,
        hook_count = const D::SIFTED_BELOW,
        hooks = sym PLACES,
        dispatch = sym D::dispatch,
    )
}

/// Has the processor see instructions that were just written, as x86 does by itself.
pub fn publish_code(_code: &[u8]) {}

/// What the loader adds to the protection of a library's code: here, nothing.
pub fn code_guard(_properties: &[u8]) -> MprotectFlags {
    MprotectFlags::empty()
}
