//! aarch64.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm, naked_asm};

use super::fate::Fate;

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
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

/// Initial-exec storage, because a TLS descriptor may allocate.
#[inline]
pub fn thread_storage() -> *const u8 {
    let address;
    // SAFETY: adds the loader's offset to the thread pointer, and touches nothing else.
    unsafe {
        asm!(
            "mrs {0}, tpidr_el0",
            "adrp {1}, :gottprel:shunt_thread_state",
            "ldr {1}, [{1}, :gottprel_lo12:shunt_thread_state]",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(nostack, pure, readonly, preserves_flags),
        );
    }
    address
}

#[inline]
pub fn performed() -> Fate {
    Fate::Performed
}

/// Calls `function` with `argument` on the stack that ends at `top`.
///
/// # Safety
/// `top` is aligned to 16, and the memory below it is the callee's alone.
#[unsafe(naked)]
pub unsafe extern "C" fn on_stack(argument: *mut (), function: unsafe extern "C" fn(*mut ()), top: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_adjust_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// Reads a byte and returns true, unless the handler of a fault has it return false.
///
/// # Safety
/// The program has lent the address.
#[unsafe(naked)]
pub unsafe extern "C" fn probe_reading(address: usize) -> bool {
    naked_asm!(".cfi_startproc", "ldrb w1, [x0]", "mov w0, 1", "ret", ".cfi_endproc")
}

/// The same, and writes it back in one step: a read may leave the byte to another thread.
///
/// # Safety
/// The program has lent the address, to be written.
#[unsafe(naked)]
pub unsafe extern "C" fn probe_writing(address: usize) -> bool {
    naked_asm!(
        ".cfi_startproc",
        "2: ldxrb w1, [x0]",
        "stxrb w2, w1, [x0]",
        "cbnz w2, 2b",
        "mov w0, 1",
        "ret",
        ".cfi_endproc"
    )
}

/// Whether this is one of the probes' instructions that can fault.
pub fn is_in_probe(instruction: usize) -> bool {
    let (reading, writing) = (probe_reading as *const () as usize, probe_writing as *const () as usize);
    [reading, writing, writing + 4].contains(&instruction)
}

/// The registers from which an unwinder starts on a thread that a signal has interrupted.
#[derive(Clone, Copy)]
pub struct Frame {
    pub next_instruction: usize,
    stack: usize,
    link: u64,
}

impl Frame {
    pub fn of(context: &libc::mcontext_t) -> Self {
        Self { next_instruction: context.pc as usize, stack: context.sp as usize, link: context.regs[30] }
    }

    pub fn put_in(self, context: &mut libc::mcontext_t) {
        (context.pc, context.sp, context.regs[30]) = (self.next_instruction as u64, self.stack as u64, self.link);
    }

    /// The frame as it would be at `next_instruction` in the library.
    ///
    /// # Safety
    /// This frame is the calling thread's, in a stub that has `depth` bytes on the stack.
    pub unsafe fn without_stub(self, next_instruction: usize, depth: usize) -> Self {
        // SAFETY: the instruction that moves a stub's stack also stores `x30` in its second word.
        let link = if depth == 0 { self.link } else { unsafe { (self.stack as *const u64).add(1).read() } };
        Self { next_instruction, stack: self.stack + depth, link }
    }

    /// The caller's frame, if this one is in the library's own PLT, which has no tables either.
    pub fn without_plt(self) -> Self {
        unsafe extern "C" {
            static __ehdr_start: u8;
            static _etext: u8;
        }
        let code = &raw const __ehdr_start as usize..&raw const _etext as usize;
        // SAFETY: the address is in the library's code, or just before an instruction of it.
        let word = |at: usize| code.contains(&at).then(|| unsafe { (at as *const u32).read() });
        // An entry has four instructions, from `adrp x16` to `br x17`.
        let is_entry =
            |at| word(at).is_some_and(|first| first & 0x9f00_001f == 0x9000_0010) && word(at + 12) == Some(0xd61f_0220);
        match (0..4).any(|back| is_entry(self.next_instruction.wrapping_sub(4 * back))) {
            true => Self { next_instruction: self.link as usize - 4, ..self },
            false => self,
        }
    }
}
