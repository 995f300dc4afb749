//! Landing what all lanes have in one range of their file, from their rings straight into one mapping.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Release;

use rustix::io::Errno;

use super::landing::{Landing, Queue};
use super::outlet::Outlet;
use super::overlap;
use crate::Result;
use crate::format::board::{BLOCK, LARGE_RING, fill, is_append};
use crate::format::record::Record;
use crate::sys::Time;

/// One lane's pending writes, of which the first `count` are to land.
struct Share {
    queue: Queue,
    count: usize,
}

impl Share {
    fn records(&self) -> &[Record] {
        &self.queue.records[..self.count]
    }
}

/// Lands those of each lane's first writes that lie in `range`, unless their order matters. Returns how many lanes had any.
pub fn land(landing: &Landing<'_>, outlet: &Outlet<'_>, range: Range<u64>) -> Result<u64> {
    let shares = find(landing, &range)?;
    let start = shares.iter().flat_map(Share::records).map(|record| record.offset).min().ok_or(Errno::AGAIN)?;
    // The file may grow only as far as a write has made it.
    let reached = shares.iter().flat_map(|share| &share.queue.records).map(Record::end).max();
    let span = start..range.end.min(reached.unwrap_or(start));
    let are_blocks = shares.iter().flat_map(Share::records).all(|it| (it.offset | it.end()).is_multiple_of(BLOCK));

    let progress = || landing.entry.busy_at.store(Time::now().0, Release);
    progress();
    let put = outlet.window(span.clone(), span.end, are_blocks).and_then(|window| {
        shares.iter().try_for_each(|share @ Share { queue, count }| {
            progress();
            let parts: Vec<_> = share.records().iter().map(|record| (record.offset, record.len as usize)).collect();
            let at = LARGE_RING.data_at() + queue.records[0].at as usize;
            window.fill_from(&*landing.board.open_ring(queue.lane)?, at as u64, &parts)?;
            landing.board.slots[queue.lane].landed.store(queue.fill + *count as u64, Release);
            Ok(())
        })
    });
    landing.note_state(outlet).and(put).map(|()| shares.len() as u64)
}

fn find(landing: &Landing<'_>, range: &Range<u64>) -> Result<Vec<Share>> {
    let board = landing.board;
    // Only writes from before this look land. The next look sees all that were earlier than any of them.
    let fills: Vec<_> = board.lanes_of(landing.inode).map(|lane| (lane, board.slots[lane].fill())).collect();
    let are_tracked = fills.iter().all(|(_, fill)| fill & (fill::TRACKED | fill::TIMED) == fill::TRACKED);
    let is_inside = |record: &&Record| !is_append(record) && range.start <= record.offset && record.end() <= range.end;
    let mut shares = Vec::new();
    for lane in board.lanes_of(landing.inode).filter(|&lane| board.slots[lane].may_touch(range)) {
        let slot = &board.slots[lane];
        let earlier =
            fills.iter().find(|(each, _)| *each == lane).map_or(0, |&(_, fill)| slot.pending_up_to(fill).len());
        if let Some(queue) = board.queue(lane, slot.fill())? {
            shares.push(Share { count: queue.records.iter().take(earlier).take_while(is_inside).count(), queue });
        }
    }
    let are_apart = || {
        let places = overlap::places(shares.iter().flat_map(|share| share.queue.records.iter().copied()));
        let near = places.iter().filter(|place| place.start < range.end && range.start < place.end);
        near.is_sorted_by(|left, right| left.end <= right.start)
    };
    if !are_tracked && !are_apart() {
        return Err(Errno::AGAIN.into());
    }
    shares.retain(|share| share.count > 0);
    Ok(shares)
}
