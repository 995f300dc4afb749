//! What claims say: the one that comes next, the indexes of those before, and merging those.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::Result;
use crate::file::write::{Contents, Lanes, Logs};
use crate::format::claim::{Claim, Group, Placement};
use crate::format::item::{Blob, Change, Item, size_after};
use crate::order::{Chain, Control};

/// Reading a claim's index costs about as much as reading this many bytes of a merged one.
pub const CLAIM_COST: u64 = 4096;
const CLAIMS_WORTH_MERGING: u64 = 8;
/// The same while hosts are writing, which a merge holds up.
const CLAIMS_WORTH_A_PAUSE: u64 = 32;
/// A merge starts over if another host's claim comes first.
const MERGE_ATTEMPTS: usize = 3;

/// The epoch of claim `number`. Even epochs lie between claims.
pub fn epoch_of(number: u64) -> u64 {
    2 * number + 1
}

/// `own`, completed with what follows from coming after `last`, as claim `number`.
///
/// Its writes rank just after the claims that were `known` when they were made. So a host that
/// publishes late, having been paused or killed, covers nothing that others wrote meanwhile.
pub fn after(last: &Claim, own: &Claim, (known, number): (u64, u64), groups: &[Group; 2], added: u64) -> Claim {
    let [writes, appends] = groups;
    let truncates = writes.items.iter().any(|item| matches!(item.change, Change::Truncate { .. }));
    let epoch = if truncates { epoch_of(number) } else { 2 * known };
    let end = if epoch >= last.cut { size_after(last.size, writes.items.iter()) } else { last.size };
    let start = appends.items.iter().filter_map(Item::start).min().unwrap_or(0);
    Claim {
        epoch,
        shift: end.wrapping_sub(start),
        size: (end + (size_after(start, appends.items.iter()) - start)).min(crate::MAX_SIZE),
        cut: if truncates { epoch } else { last.cut },
        base: last.base,
        base_len: last.base_len,
        compacted: last.compacted,
        logged: last.logged + added,
        ..own.clone()
    }
}

/// Hands over the groups of the claims in `range`, each with its final epoch and shift.
pub fn each_group(
    control: &Control,
    chain: &Chain,
    range: Range<u64>,
    mut take: impl FnMut(Group, u32, u64) -> Result<()>,
) -> Result<()> {
    for number in range {
        let claim = chain.existing_claim(number)?;
        for group in chain.groups(&control.area, &claim)? {
            let (epoch, shift) = match group.placement {
                Placement::Writes => (claim.epoch as u32, 0),
                Placement::Appends => (epoch_of(number) as u32, claim.shift),
                Placement::Fixed { epoch, shift } => (epoch, shift),
            };
            take(group, epoch, shift)?;
        }
    }
    Ok(())
}

/// Whether a host that leaves should merge `count` claims, of which this is the `last`.
pub fn is_merge_due((count, last): &(u64, Claim)) -> bool {
    count - last.base >= CLAIMS_WORTH_MERGING.max(last.base_len / CLAIM_COST)
}

/// The same for the maker of the last. That is one host at a time, and while merges fail, ever more rarely.
pub fn is_merge_due_from_writer((count, last): &(u64, Claim)) -> bool {
    let unmerged = count - last.base;
    unmerged.is_power_of_two() && unmerged >= CLAIMS_WORTH_A_PAUSE.max(last.base_len / CLAIM_COST)
}

/// Writes `groups` to a log, and makes all logs durable: data precedes its claim.
pub fn store_index(lanes: &Lanes, logs: &Logs, groups: &[Group]) -> Result<Blob> {
    let mut bytes = Vec::new();
    groups.iter().filter(|group| !group.items.is_empty()).for_each(|group| group.encode(&mut bytes));
    let blob = lanes.with(|lane| lanes.append(lane, Contents::Bytes(&[&bytes])))?;
    logs.sync().map(|()| blob)
}

/// An index is no news, so its frame need not be looked at again.
pub fn skip_index(control: &Control, index: &Blob) {
    for (row, _) in control.logs().filter(|(_, log)| log.number == index.log) {
        control.row(row).log.published.fetch_max(index.end(), Release);
    }
}

/// Merges the indexes of all claims into one. This host must have nothing unpublished, and stay so.
pub fn merge(control: &Control, chain: &Chain, lanes: &Lanes, logs: &Logs) -> Result<()> {
    let (mut count, mut last) = chain.tip(control.words().claims.load(Acquire))?;
    let (base, mut merged, mut groups) = (last.base, last.base, Vec::new());
    for _ in 0..MERGE_ATTEMPTS {
        each_group(control, chain, merged..count, |group, epoch, shift| {
            groups.push(Group { placement: Placement::Fixed { epoch, shift }, ..group });
            Ok(())
        })?;
        let index = store_index(lanes, logs, &groups)?;
        skip_index(control, &index);
        let (host, logged) = (control.host.name.to_string(), last.logged + index.len());
        let claim = Claim { host, session: 0, index, base: count, base_len: index.len(), logged, ..last };
        if chain.add(count, &claim)? {
            break;
        }
        (merged, (count, last)) = (count, chain.tip(count + 1)?);
        if last.base != base {
            break;
        }
    }
    Ok(())
}
