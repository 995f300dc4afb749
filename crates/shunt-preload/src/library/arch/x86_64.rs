//! x86-64.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm, naked_asm};

use rustix::mm::MprotectFlags;

use crate::library::hooks::{HOOKS, dispatch};
use crate::library::thread::ThreadState;

pub const ELF_MACHINE: u16 = libc::EM_X86_64;
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// How far a stub may lie from its library.
pub const REACH: usize = 1 << 30;
pub const JUMP_LEN: usize = 5;

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl shunt_thread_state",
    ".hidden shunt_thread_state",
    "shunt_thread_state: .zero {len}",
    ".popsection",
    len = const size_of::<ThreadState>(),
);

/// Initial-exec storage, because `__tls_get_addr` may allocate.
#[inline]
pub fn thread_state() -> *const ThreadState {
    let address;
    // SAFETY: adds the loader's offset to the thread pointer, and touches nothing else.
    unsafe {
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + shunt_thread_state@gottpoff]",
            out(reg) address,
            options(nostack, pure, readonly),
        );
    }
    address
}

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
        "cmp eax, {hook_count}",
        "jae 2f",
        "mov eax, eax",
        "lea r11, [rip + {hooks}]",
        "cmp qword ptr [r11 + 8 * rax], 0",
        "jne 3f",
        "2:",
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
        hook_count = const crate::library::hooks::CALL_LIMIT,
        hooks = sym HOOKS,
        dispatch = sym dispatch,
    )
}

/// Calls `function` with `argument` on the stack that ends at `top`.
///
/// # Safety
/// `top` is aligned to 16, and the memory below it is the callee's alone.
#[unsafe(naked)]
pub unsafe extern "C" fn on_stack(argument: *mut (), function: unsafe extern "C" fn(*mut ()), top: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// The registers from which an unwinder starts on a thread that a signal has interrupted.
#[derive(Clone, Copy)]
pub struct Frame {
    pub next_instruction: usize,
    stack: usize,
}

impl Frame {
    pub fn of(context: &libc::mcontext_t) -> Self {
        let [next_instruction, stack] = [libc::REG_RIP, libc::REG_RSP].map(|at| context.gregs[at as usize] as usize);
        Self { next_instruction, stack }
    }

    pub fn put_in(self, context: &mut libc::mcontext_t) {
        context.gregs[libc::REG_RIP as usize] = self.next_instruction as i64;
        context.gregs[libc::REG_RSP as usize] = self.stack as i64;
    }

    /// The frame as it would be at `next_instruction` in the library.
    ///
    /// # Safety
    /// This frame is the calling thread's, in a stub that has `depth` bytes on the stack.
    pub unsafe fn without_stub(self, next_instruction: usize, depth: usize) -> Self {
        Self { next_instruction, stack: self.stack + depth }
    }

    /// Here the hooks call libc without a PLT.
    pub fn without_plt(self) -> Self {
        self
    }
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
