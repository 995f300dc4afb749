//! Sites on aarch64.
//!
//! One instruction becomes a branch to a stub. Where possible that is the one before the `svc`,
//! which stays: a call that is left to the kernel then blocks where libc's unwinding expects it to.
//! Instructions have one length and fixed fields, so masks do the decoding.

use std::collections::{BTreeMap, HashSet};
use std::vec;
use std::vec::Vec;

use anyhow::{Result, ensure};

use super::functions::Survey;
use super::image::{Image, Span};
use crate::protocol::jump::BRANCH;
use crate::protocol::plan::{CANCELLED, ENTRY_LEN, Link, Plan, Role, STAND_IN_AT};

/// How far before a system call its number is looked for, where no function is known.
const LOOK_BACK: u64 = 32;

const SVC: u32 = 0xd400_0001;
const NOP: u32 = 0xd503_201f;
const RETURN: u32 = 0xd65f_03c0;
/// The register that holds a call's number.
const NUMBER: u32 = 8;
/// `stp x15, x30, [sp, -32]!` and `stp x16, x17, [sp, 16]`: `x30` is saved as the stack moves.
const PUSH: [u32; 2] = [0xa9be_7bef, 0xa901_47f0];
const POP: [u32; 2] = [0xa941_47f0, 0xa8c2_7bef];
const PUSHED_LEN: u32 = 32;
const JUMP_X16: u32 = 0xd61f_0200;
const CALL_X16: u32 = 0xd63f_0200;

/// The body of `__syscall_cancel_arch`, from glibc 2.41, between its test of the word at `x0` and
/// its `svc`: each pair is a destination and a source.
const CANCELLABLE_MOVES: [(u32, u32); 7] = [(8, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 7)];
/// `ldr w0, [x0]`.
const LOAD_CANCELLATION: u32 = 0xb940_0000;
/// `tbnz w0`, without its target.
const TEST_CANCELLED: u32 = 0x3700_0000 | CANCELLED.trailing_zeros() << 19;

struct Listing<'a> {
    image: &'a Image<'a>,
    instructions: BTreeMap<u64, u32>,
    /// Where control may arrive other than from the instruction before.
    entries: HashSet<u64>,
}

pub fn plan(image: &Image<'_>, survey: &Survey<'_>, is_hooked: &dyn Fn(u32) -> bool) -> Result<Plan> {
    let strays = survey.candidates.iter().filter(|&&at| at % 4 == 0 && survey.function_at(at).is_none());
    let around_strays = strays
        .filter_map(|&at| (0..=LOOK_BACK).rev().step_by(4).find_map(|back| image.span(at.checked_sub(back)?..at + 4)));
    let listing = Listing::decode(
        image,
        &survey.functions.iter().map(|function| function.span).chain(around_strays).collect::<Vec<_>>(),
    );
    let mut plan = Plan { code: vec![0; ENTRY_LEN], ..Plan::default() };
    for (&site, _) in listing.instructions.iter().filter(|&(_, &each)| each == SVC) {
        if listing.number_at(site).is_some_and(|number| !is_hooked(number)) {
            continue;
        }
        let is_code = survey
            .function_at(site)
            .is_some_and(|function| function.is_all_code || listing.is_reached(function.span, site));
        ensure!(is_code, "what is at {site:#x} may be a system call or a constant");
        if image.role != Role::Glibc || listing.divert_cancellable(&mut plan, site).is_none() {
            listing.divert(&mut plan, site);
        }
    }
    Ok(plan)
}

impl<'a> Listing<'a> {
    fn decode(image: &'a Image<'a>, spans: &[Span<'a>]) -> Self {
        let words = |span: &Span<'a>| {
            (span.address..).step_by(4).zip(span.bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes))
        };
        let instructions: BTreeMap<_, _> = spans.iter().flat_map(words).collect();
        let mut entries: HashSet<_> = spans.iter().map(|span| span.address).collect();
        for (&at, &each) in &instructions {
            entries.extend(target(at, each));
            // Functions and landing pads begin after these, with no branch that names them.
            if is_branch_or_system(each) && !is_conditional(each) && each != SVC {
                entries.insert(at + 4);
            }
        }
        Self { image, instructions, entries }
    }

    /// Whether straight code leads to `site` from its function's start or from a branch. A switch
    /// may lead anywhere, and is a compiler's work.
    fn is_reached(&self, function: Span<'_>, site: u64) -> bool {
        let own = || self.instructions.range(function.range()).map(|(&at, &each)| (at, each));
        let is_end = |each: u32| each == RETURN || each & 0xfc00_0000 == BRANCH;
        let Some((end, _)) = own().rfind(|&(at, each)| at < site && is_end(each)) else { return true };
        let leads_here =
            |at, each| is_branch_or_system(each) && target(at, each).is_some_and(|to| end < to && to <= site);
        own().any(|(at, each)| each & 0xffff_fc1f == JUMP_X16 & 0xffff_fc1f || leads_here(at, each))
    }

    /// The instructions that certainly run before `site`, from the nearest back.
    fn before(&self, site: u64) -> impl Iterator<Item = u32> {
        let earlier = self.instructions.range(..site).rev();
        earlier.take_while(|&(at, _)| !self.entries.contains(&(at + 4))).map(|(_, &each)| each)
    }

    /// The number of the call at `site`, if the straight code before it fixes that.
    fn number_at(&self, site: u64) -> Option<u32> {
        let setter = self.before(site).find(|&each| may_write(each, NUMBER))?;
        // `movz`, of either width, without a shift.
        (setter & 0x7fe0_0000 == 0x5280_0000).then_some(setter >> 5 & 0xffff)
    }

    fn divert(&self, plan: &mut Plan, site: u64) {
        // Only glibc is decoded whole, so only there is every way to the `svc` known.
        let moved = self.before(site).next().filter(|&each| self.image.role == Role::Glibc && can_move(each));
        plan.patches.push(self.image.patch(if moved.is_some() { site - 4 } else { site }, plan));
        plan.stand_for(site - 4, 0);
        emit(plan, moved);
        call_hook(plan, site);
        if moved.is_none() {
            plan.stand_for(site, 0);
            emit(plan, [SVC]);
        }
        branch(plan, if moved.is_some() { site } else { site + 4 });
    }

    /// If `site` is in [`Plan::cancellable`], sends that function's callers to its stand-in.
    fn divert_cancellable(&self, plan: &mut Plan, site: u64) -> Option<()> {
        let (moves, start) = (CANCELLABLE_MOVES.map(|(to, from)| copy(to, from)), site.checked_sub(36)?);
        let body: Vec<u32> = self.instructions.range(start..=site + 4).map(|(_, &each)| each).collect();
        let [LOAD_CANCELLATION, test, ref between @ .., SVC, RETURN] = body[..] else { return None };
        // It may begin with a `bti`.
        let is_hint = |address| self.instructions.get(&address).is_some_and(|each| each & !0xfe0 == NOP);
        let entry = start.checked_sub(4).filter(|&address| is_hint(address)).unwrap_or(start);
        let is_entry = |address| (entry..=start).contains(&address);
        let callers =
            self.instructions.iter().filter(|&(&at, &each)| is_direct(each) && target(at, each).is_some_and(is_entry));
        let callers: Vec<u64> = callers.map(|(&at, _)| at).collect();
        if between != moves || test & 0xfff8_001f != TEST_CANCELLED || callers.is_empty() {
            return None;
        }
        callers.iter().for_each(|&caller| plan.patches.push(self.image.patch(caller, plan)));
        plan.cancellable = Some((entry as u32).try_into().ok()?);
        plan.stand_for(entry, 0);
        emit(plan, [load(16, STAND_IN_AT as i32 - plan.code.len() as i32), JUMP_X16]);
        Some(())
    }
}

/// Adds code that goes on after `site` if the hook makes the call, and falls through otherwise.
fn call_hook(plan: &mut Plan, site: u64) {
    plan.stand_for(site, 0);
    emit(plan, [PUSH[0]]);
    plan.stand_for(site, PUSHED_LEN);
    emit(plan, [PUSH[1]]);
    emit(plan, [load(16, -(plan.code.len() as i32)), load(17, 6 * 4), CALL_X16]);
    // `cbz x16`, over the way back and the site's address.
    emit(plan, [0xb400_0000 | 6 << 5 | 16].into_iter().chain(POP));
    branch(plan, site + 4);
    plan.links.push(Link { at: plan.code.len() as u32, target: site as u32 + 4 });
    plan.stand_for(site, PUSHED_LEN);
    emit(plan, [0, 0].into_iter().chain(POP));
}

fn emit(plan: &mut Plan, instructions: impl IntoIterator<Item = u32>) {
    plan.code.extend(instructions.into_iter().flat_map(u32::to_le_bytes));
}

/// Adds a branch to `target` in the library.
fn branch(plan: &mut Plan, target: u64) {
    plan.stand_for(target, 0);
    plan.links.push(Link { at: plan.code.len() as u32, target: target as u32 });
    emit(plan, [BRANCH]);
}

/// `ldr` of the address that lies `distance` bytes on.
fn load(register: u32, distance: i32) -> u32 {
    0x5800_0000 | (distance as u32 >> 2 & 0x7ffff) << 5 | register
}

/// `mov` between two 64-bit registers.
fn copy(to: u32, from: u32) -> u32 {
    0xaa00_03e0 | from << 16 | to
}

fn is_branch_or_system(instruction: u32) -> bool {
    instruction & 0x1c00_0000 == 0x1400_0000
}

/// `b` or `bl`.
fn is_direct(instruction: u32) -> bool {
    instruction & 0x7c00_0000 == BRANCH
}

/// `b.cond`, `cbz`, `cbnz`, `tbz` or `tbnz`.
fn is_conditional(instruction: u32) -> bool {
    instruction >> 24 == 0x54 || instruction & 0x7c00_0000 == 0x3400_0000
}

/// The code that a branch or an `adr` names.
fn target(at: u64, instruction: u32) -> Option<u64> {
    let (lowest, width) = match instruction {
        _ if is_direct(instruction) => (0, 26),
        _ if instruction & 0x7e00_0000 == 0x3600_0000 => (5, 14),
        _ if is_conditional(instruction) || instruction & 0x9f00_0000 == 0x1000_0000 => (5, 19),
        _ => return None,
    };
    Some(at.wrapping_add_signed(i64::from((instruction << (32 - lowest - width)) as i32 >> (32 - width)) * 4))
}

/// Errs towards yes: a load or a store is taken to write every register that it could name.
fn may_write(instruction: u32, register: u32) -> bool {
    let is_load_or_store = instruction & 0x0a00_0000 == 0x0800_0000;
    let fields: &[u32] = if is_load_or_store { &[0, 5, 10, 16] } else { &[0] };
    fields.iter().any(|lowest| instruction >> lowest & 31 == register)
}

/// All but `adr`, `adrp`, loads of a literal, branches, and hints such as `bti` and `paciasp`.
fn can_move(instruction: u32) -> bool {
    let is_relative = instruction & 0x1f00_0000 == 0x1000_0000 || instruction & 0x3b00_0000 == 0x1800_0000;
    !is_relative && !is_branch_or_system(instruction)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NUMBER_IS_WRITE: u32 = 0xd280_0808;
    const NUMBER_IS_FUTEX: u32 = 0xd280_0c48;

    /// Which of `code`'s instructions become branches, if its first ones are a function.
    fn outcome(role: Role, code: &[u32], function_len: usize) -> Option<Vec<u32>> {
        let bytes: Vec<u8> = code.iter().flat_map(|each| each.to_le_bytes()).collect();
        let image = Image::of_code(role, &bytes, function_len * 4);
        let plan = plan(&image, &Survey::of(&image), &|number| number == 64).ok()?;
        Some(plan.patches.iter().map(|patch| (patch.at - 0x1000) / 4).collect())
    }

    fn patched(code: &[u32]) -> Vec<u32> {
        outcome(Role::Glibc, code, code.len()).unwrap()
    }

    #[test]
    fn constants_are_never_patched() {
        assert_eq!(outcome(Role::Any, &[NUMBER_IS_WRITE, SVC, RETURN], 3), Some(vec![1]));
        assert_eq!(outcome(Role::Any, &[RETURN, NUMBER_IS_WRITE, SVC], 3), None);
        assert_eq!(outcome(Role::Any, &[RETURN, NUMBER_IS_WRITE, SVC], 1), None);
        assert_eq!(outcome(Role::Any, &[RETURN, NUMBER_IS_FUTEX, SVC], 1), Some(vec![]));
    }

    #[test]
    fn only_hooked_and_unknown_numbers_are_diverted() {
        assert_eq!(patched(&[NUMBER_IS_WRITE, SVC, RETURN]), [0]);
        assert_eq!(patched(&[NUMBER_IS_FUTEX, copy(0, 1), SVC, RETURN]), [0; 0]);
        assert_eq!(patched(&[NUMBER_IS_FUTEX, copy(8, 1), SVC, RETURN]), [1]);
        // ldp x0, x8, [sp]
        assert_eq!(patched(&[NUMBER_IS_FUTEX, 0xa940_23e0, SVC, RETURN]), [1]);
    }

    #[test]
    fn no_branch_gets_past_the_hook() {
        // b.ne, cbz and tbnz, each back to the svc
        for again in [0x54ff_ffe1, 0xb4ff_ffe0, 0x3707_ffe0] {
            assert_eq!(patched(&[NUMBER_IS_FUTEX, SVC, again, RETURN]), [1]);
        }
    }

    #[test]
    fn what_depends_on_its_address_stays() {
        // adrp x1; ldr x1, literal; bti c; paciasp
        for fixed in [0x9000_0001, 0x5800_0041, 0xd503_245f, 0xd503_233f] {
            assert_eq!(patched(&[NUMBER_IS_WRITE, fixed, SVC, RETURN]), [2]);
        }
    }

    #[test]
    fn the_cancellable_call_is_diverted_at_its_callers() {
        // bl 1f; ret; 1: bti c; ldr w0, [x0]; tbnz w0, 3, …
        let head = [0x9400_0002, RETURN, 0xd503_245f, LOAD_CANCELLATION, 0x3718_0140];
        let moves = CANCELLABLE_MOVES.map(|(to, from)| copy(to, from));
        assert_eq!(patched(&[&head[..], &moves, &[SVC, RETURN]].concat()), [0]);
    }
}
