//! Finding out how much of a killed lander's append has reached the file.
//!
//! The kernel cuts an append short only at the end of a page. Plain writers may have appended before and
//! after it, and the lander that went on may have been killed too.

use memchr::memmem;

use crate::format::board::BLOCK;

/// Where in `data` to go on. Its writes have these `ends`, and `found` is the file from its size before them, `from`.
/// A write that others' bytes have cut in two is made again, so that it stands whole.
pub fn resume_at(data: &[u8], ends: &[usize], mut found: &[u8], mut from: u64) -> usize {
    let mut done = 0;
    while let Some(&end) = ends.get(ends.partition_point(|&end| end <= done)) {
        let rest = &data[done..];
        if rest.starts_with(found) {
            return done + found.len();
        }
        let stop_of = |start: usize| start + rest.iter().zip(&found[start..]).take_while(|(a, b)| a == b).count();
        let page = |at: usize| (from + at as u64) / BLOCK;
        let is_piece = |&(start, stop): &(usize, usize)| {
            stop == found.len() || stop - start == rest.len() || page(start) != page(stop)
        };
        let mut matches = memmem::find_iter(found, &data[done..end]).map(|start| (start, stop_of(start)));
        let Some((start, stop)) = matches.find(is_piece) else { break };
        done += stop - start;
        if stop == found.len() {
            break;
        }
        done = ends[ends.partition_point(|&end| end <= done) - 1];
        (found, from) = (&found[stop..], from + stop as u64);
    }
    done
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use alloc::vec::Vec;

    use super::*;

    const OTHER: &[u8] = b"not ours\n";

    /// For 1,000 lines of ten bytes, and the parts of the file that `found` makes of them.
    fn resumed(from: u64, found: impl Fn(&[u8]) -> Vec<&[u8]>) -> usize {
        let data: Vec<_> = (0..1000).flat_map(|line| format!("{line:9}\n").into_bytes()).collect();
        let ends: Vec<_> = (1..=1000).map(|line| line * 10).collect();
        resume_at(&data, &ends, &found(&data).concat(), from)
    }

    #[test]
    fn an_append_at_the_end_of_the_file_goes_on_at_its_next_byte() {
        assert_eq!(resumed(0, |_| [].into()), 0);
        assert_eq!(resumed(4093, |data| [&data[..3]].into()), 3);
        assert_eq!(resumed(0, |data| [OTHER, &data[..4087]].into()), 4087);
    }

    #[test]
    fn whole_writes_are_not_made_again_whatever_others_have_appended() {
        assert_eq!(resumed(0, |data| [OTHER, data, OTHER].into()), 10_000);
        assert_eq!(resumed(0, |data| [&data[..4096], OTHER].into()), 4090);
        assert_eq!(resumed(0, |data| [&data[..4096], OTHER, &data[4090..8177], OTHER].into()), 8170);
    }

    #[test]
    fn the_same_line_from_another_writer_is_not_taken_for_ours() {
        assert_eq!(resumed(0, |data| [OTHER, &data[..10], OTHER].into()), 0);
    }
}
