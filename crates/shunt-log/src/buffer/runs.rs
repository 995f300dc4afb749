//! Turning writes into the fewest stretches of their file.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;

use crate::format::record::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub offset: u64,
    pub len: usize,
}

impl Run {
    pub fn end(self) -> u64 {
        self.offset + self.len as u64
    }
}

/// What `records` leave in the file, as ascending runs with gaps between. The bytes of either lie one after another.
pub fn join(records: impl ExactSizeIterator<Item = Record>, data: &[u8]) -> (Vec<Run>, Cow<'_, [u8]>) {
    let (runs, data) = join_neighbours(records, data);
    if runs.is_sorted_by(|left, right| left.end() < right.offset) {
        return (runs, data);
    }
    let (runs, data) = overlay(&runs, &data);
    (runs, Cow::Owned(data))
}

/// Joins writes that follow each other, and those that go back into the last run, as Fortran's record markers do.
fn join_neighbours(records: impl ExactSizeIterator<Item = Record>, data: &[u8]) -> (Vec<Run>, Cow<'_, [u8]>) {
    let (mut runs, mut copy, mut done) = (Vec::<Run>::with_capacity(records.len()), None::<Vec<u8>>, 0);
    for record in records {
        let run = Run { offset: record.offset, len: record.len as usize };
        let bytes = &data[done..done + run.len];
        done += run.len;
        match runs.last_mut() {
            Some(last) if last.end() == run.offset => last.len += run.len,
            Some(last) if last.offset <= run.offset && run.end() <= last.end() => {
                let copy = copy.get_or_insert_with(|| Vec::from(&data[..done - run.len]));
                let at = copy.len() - (last.end() - run.offset) as usize;
                copy[at..at + run.len].copy_from_slice(bytes);
                continue;
            }
            _ => runs.push(run),
        }
        copy.iter_mut().for_each(|copy| copy.extend_from_slice(bytes));
    }
    (runs, copy.map_or(Cow::Borrowed(data), Cow::Owned))
}

/// Lays each of `writes` over those before it.
fn overlay(writes: &[Run], mut data: &[u8]) -> (Vec<Run>, Vec<u8>) {
    let mut order: Vec<_> = (0..writes.len()).collect();
    order.sort_by_key(|&index| writes[index].offset);
    let (mut runs, mut places, mut passed) = (Vec::<Run>::new(), vec![0; writes.len()], 0);
    for index in order {
        let write = writes[index];
        if runs.last().is_none_or(|last| last.end() < write.offset) {
            passed += runs.last().map_or(0, |last| last.len);
            runs.push(write);
        }
        let last = runs.last_mut().expect("it has the write's start");
        last.len = last.len.max((write.end() - last.offset) as usize);
        places[index] = passed + (write.offset - last.offset) as usize;
    }
    let mut bytes = vec![0; passed + runs.last().map_or(0, |last| last.len)];
    for (write, place) in writes.iter().zip(places) {
        bytes[place..place + write.len].copy_from_slice(data.split_off(..write.len).expect("each write has its bytes"));
    }
    (runs, bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(file: &mut [Option<u8>], runs: impl Iterator<Item = Run>, data: &[u8]) {
        let places = runs.flat_map(|run| run.offset as usize..run.end() as usize);
        places.zip(data).for_each(|(place, &byte)| file[place] = Some(byte));
    }

    #[test]
    fn runs_leave_the_same_bytes_as_their_writes_and_touch_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..3000).map(|round| round % 12) {
            let writes: Vec<_> =
                (0..count).map(|_| Run { offset: random.u64(..40), len: random.usize(1..9) }).collect();
            let data: Vec<_> = writes.iter().flat_map(|run| 0..run.len).map(|_| random.u8(..)).collect();
            let record = |run: &Run| Record { seq: 0, offset: run.offset, len: run.len as u32, at: 0, era: 0 };
            let (runs, joined) = join(writes.iter().map(record), &data);
            let (mut expected, mut found) = ([None; 50], [None; 50]);
            apply(&mut expected, writes.into_iter(), &data);
            apply(&mut found, runs.iter().copied(), &joined);
            assert_eq!((found, joined.len()), (expected, expected.iter().flatten().count()));
            assert!(runs.is_sorted_by(|left, right| left.end() < right.offset));
        }
    }
}
