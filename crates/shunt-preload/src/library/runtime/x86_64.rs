//! x86-64.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm, naked_asm};

use super::fate::Fate;

pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const THREAD_STORAGE_LEN: usize = 32;

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl shunt_thread_state",
    ".hidden shunt_thread_state",
    "shunt_thread_state: .zero {len}",
    ".popsection",
    len = const THREAD_STORAGE_LEN,
);

/// Initial-exec storage, because `__tls_get_addr` may allocate.
#[inline]
pub fn thread_storage() -> *const u8 {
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

/// Returns [`Fate::Performed`] by a jump. So does a function that ends with this call.
#[unsafe(naked)]
pub extern "C" fn performed() -> Fate {
    naked_asm!(
        ".cfi_startproc",
        "mov eax, {performed}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_register rip, rcx",
        "jmp rcx",
        ".cfi_endproc",
        performed = const Fate::Performed as u8,
    )
}

/// Reads a byte and returns true, unless the handler of a fault has it return false.
///
/// # Safety
/// The program has lent the address.
#[unsafe(naked)]
pub unsafe extern "C" fn probe_reading(address: usize) -> bool {
    naked_asm!(".cfi_startproc", "movzx eax, byte ptr [rdi]", "mov eax, 1", "ret", ".cfi_endproc")
}

/// The same, and writes it back in one step: a read may leave the byte to another thread.
///
/// # Safety
/// The program has lent the address, to be written.
#[unsafe(naked)]
pub unsafe extern "C" fn probe_writing(address: usize) -> bool {
    naked_asm!(".cfi_startproc", "lock or byte ptr [rdi], 0", "mov eax, 1", "ret", ".cfi_endproc")
}

/// Whether this is one of the probes' instructions that can fault.
pub fn is_in_probe(instruction: usize) -> bool {
    let (reading, writing) = (probe_reading as *const () as usize, probe_writing as *const () as usize);
    [reading, writing].contains(&instruction)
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
