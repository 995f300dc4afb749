//! Sites on x86-64.
//!
//! `syscall` is two bytes and a jump is five, so a few instructions move to a stub with it. Where
//! possible those are the ones before it, and the `syscall` itself stays: a call that is left to the
//! kernel then blocks where libc's cancellation and unwinding expect it to.

mod listing;
mod numbers;

use std::ops::Range;
use std::vec;
use std::vec::Vec;

use anyhow::{Context, Result, bail};
use iced_x86::{Code, ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use self::listing::{Listing, falls_through, looks_like_call};
use crate::decoder::functions::Survey;
use crate::decoder::image::Image;
use crate::protocol::jump::LEN as JUMP_LEN;
use crate::protocol::plan::{CANCELLED, ENTRY_LEN, Link, Plan, Role, STAND_IN_AT, SYSTEM_CALL};

/// No window needs more instructions than a jump has bytes.
const MAX_MOVED: usize = JUMP_LEN;

const RED_ZONE_LEN: u32 = 128;
const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
const RETURN_OVER_RED_ZONE: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
const LOAD_ADDRESS_INTO_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];
const CALL_THROUGH: [u8; 2] = [0xff, 0x15];
const JUMP_THROUGH: [u8; 2] = [0xff, 0x25];
const JUMP_IF_RCX_IS_ZERO: u8 = 0xe3;
const JUMP: u8 = 0xe9;

/// `__syscall_cancel_arch`, from glibc 2.41, after its test of the word at `rdi`: nine moves,
/// `syscall` and `ret`.
const CANCELLABLE_BODY: &[u8] = b"\x49\x89\xfb\x48\x89\xf0\x48\x89\xd7\x48\x89\xce\x4c\x89\xc2\x4d\x89\xca\
    \x4c\x8b\x44\x24\x08\x4c\x8b\x4c\x24\x10\x4c\x89\x5c\x24\x08\x0f\x05\xc3";
const TEST_CANCELLED: [u8; 3] = [0xf6, 0x07, CANCELLED as u8];

pub fn plan(image: &Image<'_>, survey: &Survey<'_>, is_hooked: &dyn Fn(u32) -> bool) -> Result<Plan> {
    let listing = Listing::decode(image, survey);
    let is_doubtful = |&&at: &&u64| !listing.explains(at) && looks_like_call(image, at, is_hooked);
    if let Some(at) = survey.candidates.iter().find(is_doubtful) {
        bail!("what is at {at:#x} may be a system call or a constant");
    }
    let mut plan = Plan { code: vec![0; ENTRY_LEN], ..Plan::default() };
    let mut free_from = 0;
    for (index, site) in listing.instructions.iter().enumerate().filter(|(_, each)| each.code() == Code::Syscall) {
        let is_harmless = || listing.numbers_at(index).is_some_and(|numbers| !numbers.into_iter().any(is_hooked));
        if !listing.explains(site.ip()) || is_harmless() {
            continue;
        }
        if !listing.is_certainly_code(index) {
            bail!("what is at {:#x} may be a system call or a constant", site.ip());
        }
        if image.role == Role::Glibc && listing.divert_cancellable(&mut plan, index).is_some() {
            continue;
        }
        let window = listing.window(index, free_from);
        let window =
            window.with_context(|| std::format!("the system call at {:#x} leaves no room for a jump", site.ip()))?;
        free_from = window.end.max(index + 1);
        listing.add_stub(&mut plan, window, index);
    }
    Ok(plan)
}

impl Listing<'_> {
    /// The instructions to move for `site`: before it if possible, and otherwise around it.
    fn window(&self, site: usize, free_from: usize) -> Option<Range<usize>> {
        let starts = || (site.saturating_sub(MAX_MOVED).max(free_from)..=site).rev();
        let before = starts().map(|start| start..site);
        let around = (site + 1..=site + MAX_MOVED).flat_map(|end| starts().map(move |start| start..end));
        before.chain(around).find(|window| {
            let Some(whole) = self.instructions.get(window.start..window.end.max(site + 1)) else { return false };
            let is_padding = |each: &Instruction| {
                matches!(each.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) && !self.targets.contains(&each.ip())
            };
            let ends_early = |index| (site..index).any(|before| !falls_through(&self.instructions[before]));
            whole.windows(2).all(|pair| pair[0].next_ip() == pair[1].ip())
                && self.instructions[window.clone()].iter().map(Instruction::len).sum::<usize>() >= JUMP_LEN
                && (window.start..).zip(whole).all(|(index, each)| {
                    let is_entered = index != window.start && self.entries.contains(&each.ip());
                    ends_early(index) && is_padding(each) || !is_entered && (index == site || can_move(each))
                })
        })
    }

    fn add_stub(&self, plan: &mut Plan, window: Range<usize>, site: usize) {
        let (first, call) = (&self.instructions[window.start], &self.instructions[site]);
        plan.patches.push(self.image.patch(first.ip(), plan));
        self.instructions[window.start..site].iter().for_each(|each| self.copy(plan, each));

        plan.stand_for(call.ip(), 0);
        plan.code.extend(SKIP_RED_ZONE);
        plan.stand_for(call.ip(), RED_ZONE_LEN);
        refer(plan, &LOAD_ADDRESS_INTO_RCX, call.next_ip());
        plan.code.extend(CALL_THROUGH);
        plan.code.extend((-(plan.code.len() as i32 + 4)).to_le_bytes());
        plan.code.extend(RETURN_OVER_RED_ZONE);
        plan.stand_for(call.ip(), 0);
        if window.end == site {
            plan.code.extend([JUMP_IF_RCX_IS_ZERO, JUMP_LEN as u8]);
            refer(plan, &[JUMP], call.next_ip());
            refer(plan, &[JUMP], call.ip());
        } else {
            const SHORT_JUMP: u8 = 0xeb;
            plan.code.extend([JUMP_IF_RCX_IS_ZERO, 2, SHORT_JUMP, SYSTEM_CALL.len() as u8]);
            plan.code.extend(SYSTEM_CALL);
            self.instructions[site + 1..window.end].iter().for_each(|each| self.copy(plan, each));
            let next = self.instructions[window.end - 1].next_ip();
            plan.stand_for(next, 0);
            refer(plan, &[JUMP], next);
        }
    }

    /// If `site` is in [`Plan::cancellable`], sends that function's callers to its stand-in.
    fn divert_cancellable(&self, plan: &mut Plan, site: usize) -> Option<()> {
        let [test, leave, first_move] = self.instructions.get(site.checked_sub(11)?..site - 8)? else {
            return None;
        };
        let is = |at: &Instruction, bytes| self.image.bytes_at(at.ip()).starts_with(bytes);
        if !is(test, &TEST_CANCELLED) || leave.mnemonic() != Mnemonic::Jne || !is(first_move, CANCELLABLE_BODY) {
            return None;
        }
        // It may begin with an `endbr64`, and with a load that nothing uses.
        let is_idle = |each: &&Instruction| matches!(each.code(), Code::Endbr64 | Code::Mov_r32_rm32);
        let start = self.instructions[..site - 11].iter().rev().take_while(is_idle).last().unwrap_or(test);
        let is_entry = |each: &&Instruction| (start.ip()..=test.ip()).contains(&each.near_branch_target());
        let callers: Vec<_> = self.instructions.iter().filter(is_entry).collect();
        if callers.is_empty() || !callers.iter().all(|each| each.is_call_near() || each.is_jmp_near()) {
            return None;
        }
        callers.iter().for_each(|caller| plan.patches.push(self.image.patch(caller.ip(), plan)));
        plan.cancellable = Some((start.ip() as u32).try_into().ok()?);
        plan.stand_for(start.ip(), 0);
        plan.code.extend(JUMP_THROUGH);
        plan.code.extend((STAND_IN_AT as i32 - (plan.code.len() as i32 + 4)).to_le_bytes());
        Some(())
    }

    /// Adds an instruction that [`can_move`].
    fn copy(&self, plan: &mut Plan, instruction: &Instruction) {
        let bytes = &self.image.bytes_at(instruction.ip())[..instruction.len()];
        plan.stand_for(instruction.ip(), 0);
        if instruction.is_jmp_short_or_near() {
            refer(plan, &[JUMP], instruction.near_branch64());
        } else if instruction.is_jcc_short_or_near() {
            // The condition is in the opcode, just before the displacement.
            let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
            refer(plan, &[0x0f, 0x80 | opcode & 0xf], instruction.near_branch64());
        } else {
            if instruction.is_ip_rel_memory_operand() {
                let at = constant_offsets(bytes).displacement_offset();
                let target = instruction.ip_rel_memory_address() - (bytes.len() - at - 4) as u64;
                plan.links.push(Link { at: (plan.code.len() + at) as u32, target: target as u32 });
            }
            plan.code.extend(bytes);
        }
    }
}

fn constant_offsets(bytes: &[u8]) -> ConstantOffsets {
    let mut decoder = Decoder::new(64, bytes, DecoderOptions::NONE);
    let instruction = decoder.decode();
    decoder.get_constant_offsets(&instruction)
}

/// Adds an instruction that ends with a displacement to `target` in the library.
fn refer(plan: &mut Plan, opcode: &[u8], target: u64) {
    plan.code.extend(opcode);
    plan.links.push(Link { at: plan.code.len() as u32, target: target as u32 });
    plan.code.extend([0; 4]);
}

/// A call would leave the stub's address for an unwinder, and `endbr64` marks its own place.
fn can_move(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next => instruction.code() != Code::Endbr64,
        FlowControl::Return => true,
        _ => instruction.is_jmp_short_or_near() || instruction.is_jcc_short_or_near(),
    }
}

#[cfg(test)]
mod tests {
    use std::string::{String, ToString};

    use super::*;
    use crate::protocol::plan::Tables;

    /// `mov eax, 1; syscall; ret`, which is a `write`.
    const WRITE: &[u8] = b"\xb8\x01\0\0\0\x0f\x05\xc3";

    fn plan_for(image: &Image<'_>) -> Result<Plan> {
        plan(image, &Survey::of(image), &|number| number <= 1)
    }

    /// Where the jumps go in a library whose first bytes are a function, or why there are none.
    fn outcome(role: Role, code: &[u8], function_len: usize) -> Result<Vec<u32>, String> {
        let plan = plan_for(&Image::of_code(role, code, function_len)).map_err(|why| why.to_string())?;
        Ok(plan.patches.iter().map(|patch| patch.at - 0x1000).collect())
    }

    fn patched(code: &[u8]) -> Result<Vec<u32>, String> {
        outcome(Role::Glibc, code, code.len())
    }

    #[test]
    fn constants_are_never_patched() {
        let doubt = |at| Err(std::format!("what is at {at:#x} may be a system call or a constant"));
        // ret, and then the bytes of a write: outside the function, and inside it
        let code = [b"\xc3", WRITE].concat();
        assert_eq!(outcome(Role::Any, &code, 1), doubt(0x1006));
        assert_eq!(outcome(Role::Any, &code, code.len()), doubt(0x1006));
        // A write, and then bytes that no code would have.
        let code = [WRITE, b"\x06\x17\x0f\x05\x27"].concat();
        assert_eq!(outcome(Role::Any, &code, WRITE.len()), Ok(vec![0]));
        assert_eq!(outcome(Role::Any, &code, code.len()), Ok(vec![0]));
        // mov eax, 0x50f; ret
        assert_eq!(outcome(Role::Any, b"\xb8\x0f\x05\0\0\xc3", 6), Ok(vec![]));
    }

    #[test]
    fn a_jump_from_another_function_never_lands_inside_a_jump() {
        // mov eax, 1; back: syscall; add rax, 1; ret; and elsewhere: jmp back
        let code = b"\xb8\x01\0\0\0\x0f\x05\x48\x83\xc0\x01\xc3\xe9\xf4\xff\xff\xff";
        assert_eq!(outcome(Role::Any, code, 12), Ok(vec![5]));
    }

    #[test]
    fn only_hooked_and_unknown_numbers_are_diverted() {
        // mov eax, N; syscall; ret
        assert_eq!(patched(b"\xb8\x01\0\0\0\x0f\x05\xc3").unwrap(), [0]);
        assert_eq!(patched(b"\xb8\xca\0\0\0\x0f\x05\xc3").unwrap(), [0; 0]);
        // mov edx, futex; mov eax, edx; syscall; ret
        assert_eq!(patched(b"\xba\xca\0\0\0\x89\xd0\x0f\x05\xc3").unwrap(), [0; 0]);
        // mov rax, rdi; mov rdi, rsi; syscall; ret
        assert_eq!(patched(b"\x48\x89\xf8\x48\x89\xf7\x0f\x05\xc3").unwrap(), [0]);
    }

    #[test]
    fn a_number_is_followed_along_every_branch() {
        // mov edx, futex; again: mov eax, edx; syscall; test eax, eax; STEP; jne again; ret
        let looping = |step: &[u8; 2]| [b"\xba\xca\0\0\0\x89\xd0\x0f\x05\x85\xc0", &step[..], b"\x75\xf6\xc3"].concat();
        let (idle, to_read, to_unknown, jump_anywhere) = (b"\x89\xc6", b"\x31\xd2", b"\x89\xf2", b"\xff\xe6");
        assert_eq!(patched(&looping(idle)).unwrap(), [0; 0]);
        assert_eq!(patched(&looping(to_read)).unwrap(), [5]);
        assert_eq!(patched(&looping(to_unknown)).unwrap(), [5]);
        // It may be to `again`.
        assert_eq!(patched(&[&looping(idle), &jump_anywhere[..]].concat()).unwrap(), [5]);
        // From another function: jmp again
        assert_eq!(outcome(Role::Glibc, &[&looping(idle), &b"\xeb\xf3"[..]].concat(), 16).unwrap(), [5]);
        // Its callers choose: start: mov eax, edx; syscall; mov edx, futex; jmp start
        assert_eq!(patched(b"\x90\x89\xd0\x0f\x05\xba\xca\0\0\0\xeb\xf4").unwrap().len(), 1);
    }

    #[test]
    fn a_branch_never_lands_inside_a_jump() {
        // mov eax, futex; again: syscall; cmp eax, -4; je again; ret
        assert_eq!(patched(b"\xb8\xca\0\0\0\x0f\x05\x83\xf8\xfc\x74\xf9\xc3").unwrap(), [5]);
    }

    #[test]
    fn the_cancellable_call_is_diverted_at_its_callers() {
        // call 1f; ret; 1: mov eax, [rdi]; test byte ptr [rdi], 8; jne …
        let head = b"\xe8\x01\0\0\0\xc3\x8b\x07\xf6\x07\x08\x0f\x85\0\x10\0\0";
        assert_eq!(patched(&[head, CANCELLABLE_BODY].concat()).unwrap(), [0]);
    }

    #[test]
    fn each_instruction_of_a_stub_has_its_origin() {
        // push rbx; mov rax, rdi; pop rbx; syscall; ret
        let bytes = plan_for(&Image::of_code(Role::Glibc, b"\x53\x48\x89\xf8\x5b\x0f\x05\xc3", 0)).unwrap().encode();
        let (tables, code) = bytes.split_at(Tables::code_at(&bytes).unwrap());
        let tables = Tables::of(tables);
        let stub = Decoder::with_ip(64, &code[ENTRY_LEN..], ENTRY_LEN as u64, DecoderOptions::NONE);
        let origins = stub.into_iter().map(|each| tables.origin_of(each.ip() as usize).unwrap());
        let found: Vec<_> = origins.map(|origin| (origin.at - 0x1000, origin.depth)).collect();
        assert_eq!(found, [(0, 0), (1, 0), (4, 0), (5, 0), (5, 128), (5, 128), (5, 128), (5, 0), (5, 0), (5, 0)]);
    }

    #[test]
    fn a_call_that_cannot_be_diverted_is_refused() {
        // ret; syscall; ret; push rbx
        let error = patched(b"\xc3\x0f\x05\xc3\x53\x53\x53").unwrap_err();
        assert_eq!(error, "the system call at 0x1001 leaves no room for a jump");
    }
}
