//! Which calls a site can make. One that cannot make a hooked call stays as it is, and so does its page.

use std::collections::HashSet;
use std::vec;
use std::vec::Vec;

use iced_x86::{Code, FlowControl, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::listing::{Listing, falls_through, writes};
use crate::decoder::functions::Function;

impl Listing<'_> {
    /// The numbers of the call at `site`, if each way to it fixes one.
    pub fn numbers_at(&self, site: usize) -> Option<Vec<u32>> {
        let (mut numbers, mut seen, mut factory) = (Vec::new(), HashSet::new(), InstructionInfoFactory::new());
        let mut waiting = vec![(site, Register::RAX)];
        while let Some((index, register)) = waiting.pop() {
            for before in self.ways_to(index)?.into_iter().filter(|&before| seen.insert((before, register))) {
                let each = &self.instructions[before];
                match (each.mnemonic(), each.op1_kind()) {
                    (Mnemonic::Call, _) => return None,
                    _ if each.code() == Code::Syscall && register == Register::RAX => return None,
                    _ if !writes(&mut factory, each, register) => waiting.push((before, register)),
                    _ if each.op0_register().size() < 4 => return None,
                    (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
                        numbers.push(each.immediate(1) as u32)
                    }
                    (Mnemonic::Mov, OpKind::Register) => waiting.push((before, each.op1_register().full_register())),
                    (Mnemonic::Xor, OpKind::Register) if each.op0_register() == each.op1_register() => numbers.push(0),
                    _ => return None,
                }
            }
        }
        (!numbers.is_empty()).then_some(numbers)
    }

    /// The instructions that can run just before this one, if all of them are known.
    fn ways_to(&self, index: usize) -> Option<Vec<usize>> {
        let (own, address) = (&self.instructions[index], self.instructions[index].ip());
        if !self.entries.contains(&address) {
            return Some(vec![index.checked_sub(1)?]);
        }
        let span = Function::around(self.image, address)?.span.range();
        let first = self.instructions.partition_point(|each| each.ip() < span.start);
        let mut body = self.instructions[first..].iter().take_while(|each| each.ip() < span.end);
        if address == span.start
            || self.unseen_entries.contains(&address)
            || body.any(|each| each.flow_control() == FlowControl::IndirectBranch)
        {
            return None;
        }
        let above = index.checked_sub(1).filter(|&above| falls_through(&self.instructions[above]));
        let ways: Vec<_> = self.branches.get(&address).into_iter().flatten().copied().chain(above).collect();
        // Nothing leads to padding. Nothing seems to lead to an exception's handler either.
        let is_explained = !ways.is_empty() || own.mnemonic() == Mnemonic::Nop;
        (is_explained && ways.iter().all(|&way| span.contains(&self.instructions[way].ip()))).then_some(ways)
    }
}
