//! Read-ahead: guesses a reader's next ranges, sequential or strided, and holds their bytes.

use alloc::vec::Vec;

use super::Pattern;
use crate::format::head::Head;
use crate::layout::BlobReader;

const FIRST_WINDOW: u64 = 16 << 10;
const MAX_WINDOW: u64 = 8 << 20;

#[derive(Default)]
pub struct Cursor {
    pub reader: BlobReader,
    pub window: Vec<u8>,
    /// What `window` holds, for as long as the file's head stays the same.
    filled: Option<(Head, Pattern)>,
    last: (u64, u64),
    last_step: u64,
    /// How many logs the last read drew on.
    breadth: u64,
}

impl Cursor {
    /// Fills `buffer` from `offset` if the window holds all of it.
    #[inline]
    pub fn serve(&mut self, head: Head, offset: u64, buffer: &mut [u8]) -> bool {
        let Some((_, filled)) = self.filled.as_ref().filter(|(of, _)| *of == head) else { return false };
        let (into, len) = (offset.wrapping_sub(filled.offset), buffer.len() as u64);
        let (index, within) = if filled.count == 1 { (0, into) } else { (into / filled.stride, into % filled.stride) };
        if index >= filled.count || within >= filled.len || len > filled.len - within {
            return false;
        }
        buffer.copy_from_slice(&self.window[(index * filled.len + within) as usize..][..buffer.len()]);
        self.note(offset, len);
        true
    }

    #[inline]
    pub fn note(&mut self, offset: u64, len: u64) {
        self.last_step = offset.wrapping_sub(self.last.0);
        self.last = (offset, len);
    }

    /// What to read in place of `offset` and `len`, if more would probably be used.
    /// `per_log` is the most that is worth taking from one log at a time.
    pub fn guess(&self, head: Head, offset: u64, len: u64, per_log: u64) -> Option<Pattern> {
        let (last_offset, last_len) = self.last;
        let step = offset.checked_sub(last_offset).filter(|_| last_len > 0)?;
        let most = (per_log * self.breadth.max(1)).min(MAX_WINDOW);
        // The window grows only while it is used up, so a file that keeps changing wastes little.
        let bytes = match self.filled {
            Some((of, filled)) if of == head && (filled.offset..=filled.end() + step).contains(&offset) => {
                4 * filled.bytes()
            }
            _ => FIRST_WINDOW,
        };
        let bytes = bytes.max(2 * len).min(most);
        if 4 * len > most {
            None
        } else if step == last_len {
            Some(Pattern::range(offset, bytes.min(head.size - offset)))
        } else if step == self.last_step && len == last_len && step > len {
            Some(Pattern { offset, stride: step, len, count: (bytes / len).min((head.size - offset - len) / step + 1) })
        } else {
            None
        }
    }

    pub fn set_window(&mut self, filled: Option<(Head, Pattern)>) {
        self.filled = filled;
    }

    pub fn set_breadth(&mut self, logs: usize) {
        self.breadth = logs as u64;
    }
}
