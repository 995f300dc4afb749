//! A library's instructions on x86-64, and the ways in which control reaches them.

use std::collections::{HashMap, HashSet};
use std::vec;
use std::vec::Vec;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use crate::decoder::functions::{Function, Survey};
use crate::decoder::image::{Image, Span};
use crate::protocol::plan::Role;

/// How far before a system call its number is looked for, where no function is known.
const LOOK_BACK: u64 = 48;
/// No kernel will have such a number for a long time.
const ABSURD_NUMBER: u32 = 1024;
/// With a `pop`, the shortest way to load a small number.
const PUSH_BYTE: u8 = 0x6a;

pub struct Listing<'a> {
    pub image: &'a Image<'a>,
    survey: &'a Survey<'a>,
    /// Those of the functions that make system calls.
    pub instructions: Vec<Instruction>,
    /// Functions' starts, and what jumps and tables name.
    pub targets: HashSet<u64>,
    /// Where control may arrive other than from the instruction before: the targets, and more.
    pub entries: HashSet<u64>,
    /// Those of them to which something may lead that is not listed.
    pub unseen_entries: HashSet<u64>,
    /// For each address, the listed instructions that branch there.
    pub branches: HashMap<u64, Vec<usize>>,
    /// The starts of the functions in which something is no instruction.
    with_constants: HashSet<u64>,
    /// For each instruction, whether control can be followed to it from a target.
    is_reached: Vec<bool>,
}

impl<'a> Listing<'a> {
    pub fn decode(image: &'a Image<'a>, survey: &'a Survey<'a>) -> Self {
        let (targets, entries, unseen_entries, branches, with_constants) = Default::default();
        let (instructions, is_reached) = Default::default();
        let mut listing = Self {
            image,
            survey,
            instructions,
            targets,
            entries,
            unseen_entries,
            branches,
            with_constants,
            is_reached,
        };
        for Function { span, is_all_code } in &survey.functions {
            let first = listing.instructions.len();
            listing.instructions.extend(decode(*span));
            let own = &listing.instructions[first..];
            if !is_all_code && own.iter().any(Instruction::is_invalid) {
                listing.with_constants.insert(span.address);
            }
            // glibc's functions are whole sections, and may jump into each other.
            if image.role == Role::Any && !own.iter().any(|each| each.code() == Code::Syscall) {
                listing.instructions.truncate(first);
            }
            listing.targets.insert(span.address);
        }
        listing.note_tables();
        if image.role == Role::Any && !listing.instructions.is_empty() {
            listing.note_ways_in_from_elsewhere();
            listing.follow_control();
        }
        listing.note_entries();
        listing
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// An address that is loaded may be a label's, or that of a switch's table of offsets.
    fn note_tables(&mut self) {
        let image = self.image;
        let is_code = |address: u64| image.code.iter().any(|span| span.range().contains(&address));
        for each in
            self.instructions.iter().filter(|each| each.mnemonic() == Mnemonic::Lea && each.is_ip_rel_memory_operand())
        {
            let table = each.ip_rel_memory_address();
            self.entries.insert(table);
            if !is_code(table) {
                let offsets = image.bytes_at(table).as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes));
                let cases = offsets.map(|offset| table.wrapping_add_signed(offset.into()));
                self.targets.extend(cases.take_while(|&case| is_code(case)));
            }
        }
    }

    /// A function's cold part jumps back into it, and a table may hold its labels' addresses.
    /// Neither is decoded, so whatever looks like one counts.
    fn note_ways_in_from_elsewhere(&mut self) {
        let (first, last) = (self.instructions[0].ip(), self.instructions[self.instructions.len() - 1].ip());
        let is_listed = |address: &u64| (first..=last).contains(address) && self.index_of(*address).is_some();
        let mut found = Vec::new();
        for span in &self.image.code {
            let jump = |at: usize| {
                let len = match span.bytes.get(at..at + 2)? {
                    [0xe8 | 0xe9, _] => 5,
                    [0x0f, 0x80..=0x8f] => 6,
                    _ => return None,
                };
                let distance = i32::from_le_bytes(*span.bytes.get(at..at + len)?.last_chunk()?);
                Some((span.address + (at + len) as u64).wrapping_add_signed(distance.into()))
            };
            found.extend(memchr::memchr3_iter(0xe8, 0xe9, 0x0f, span.bytes).filter_map(jump).filter(is_listed));
        }
        if self.instructions.iter().any(|each| each.flow_control() == FlowControl::IndirectBranch) {
            for span in &self.image.segments {
                let aligned = span.bytes.get(span.address.wrapping_neg() as usize % 8..).unwrap_or_default();
                found.extend(aligned.as_chunks().0.iter().copied().map(u64::from_le_bytes).filter(is_listed));
            }
        }
        self.targets.extend(found);
    }

    fn follow_control(&mut self) {
        self.is_reached = vec![false; self.instructions.len()];
        let mut waiting: Vec<u64> = self.targets.iter().copied().collect();
        while let Some(address) = waiting.pop() {
            let Some(index) = self.index_of(address).filter(|&index| !self.is_reached[index]) else { continue };
            let each = &self.instructions[index];
            self.is_reached[index] = true;
            waiting.extend(branch_target(each).into_iter().chain(falls_through(each).then(|| each.next_ip())));
        }
    }

    fn note_entries(&mut self) {
        self.unseen_entries = &self.targets | &self.entries;
        for (index, target) in (0..).zip(&self.instructions).filter_map(|(at, each)| Some((at, branch_target(each)?))) {
            self.branches.entry(target).or_default().push(index);
        }
        self.targets.extend(self.branches.keys());
        // Functions and landing pads begin after these, with no branch that names them.
        let is_end =
            |each: &&Instruction| !falls_through(each) || matches!(each.mnemonic(), Mnemonic::Nop | Mnemonic::Call);
        self.entries.extend(
            self.instructions.iter().filter(is_end).map(Instruction::next_ip).chain(self.targets.iter().copied()),
        );
    }

    /// Whether the listing can be trusted at `address`: all of its function decodes, or an
    /// instruction starts there that control reaches.
    pub fn explains(&self, address: u64) -> bool {
        self.survey.function_at(address).is_some_and(|function| !self.with_constants.contains(&function.span.address))
            || self.index_of(address).is_some_and(|index| self.is_certainly_code(index))
    }

    pub fn is_certainly_code(&self, index: usize) -> bool {
        let function = self.survey.function_at(self.instructions[index].ip());
        function.is_some_and(|function| function.is_all_code) || self.is_reached[index]
    }
}

/// Whether straight code leads to `candidate` from an instruction that could give it a hooked number.
/// Few constants look like that.
pub fn looks_like_call(image: &Image<'_>, candidate: u64, is_hooked: &dyn Fn(u32) -> bool) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let sets_number = |each: &Instruction| match (each.mnemonic(), each.op1_kind()) {
        _ if !matches!(each.op0_register(), Register::EAX | Register::RAX) => false,
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            u32::try_from(each.immediate(1)).is_ok_and(|number| number < ABSURD_NUMBER && is_hooked(number))
        }
        (Mnemonic::Xor, OpKind::Register) => each.op0_register() == each.op1_register(),
        (Mnemonic::Mov | Mnemonic::Movsxd, OpKind::Register) => true,
        (Mnemonic::Mov, OpKind::Memory) => matches!(each.memory_base(), Register::RSP | Register::RBP),
        (mnemonic, _) => {
            mnemonic == Mnemonic::Pop && image.bytes_at(each.ip().wrapping_sub(2)).starts_with(&[PUSH_BYTE])
        }
    };
    (candidate.saturating_sub(LOOK_BACK)..candidate).filter_map(|start| image.span(start..candidate)).any(|span| {
        let mut lead_in = decode(span).into_iter();
        lead_in.next().is_some_and(|first| sets_number(&first))
            && lead_in.all(|each| {
                falls_through(&each) && !each.is_privileged() && !writes(&mut factory, &each, Register::RAX)
            })
    })
}

fn decode(span: Span<'_>) -> Decoder<'_> {
    Decoder::with_ip(64, span.bytes, span.address, DecoderOptions::NONE)
}

fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub fn writes(factory: &mut InstructionInfoFactory, instruction: &Instruction, register: Register) -> bool {
    let is_read_only = |access| matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::None);
    let mut used = factory.info(instruction).used_registers().iter();
    used.any(|used| used.register().full_register() == register && !is_read_only(used.access()))
}

pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}
