//! Reading a program's file through one small buffer, since that may lie on the program's stack.

use core::ops::Range;

use rustix::fd::OwnedFd;
use rustix::io::Errno;

/// Enough for the headers, the interpreter's name and the notes of most programs.
const BUFFER_LEN: usize = 1024;
const SEGMENT_HEADER_LEN: u64 = 56;
const SECTION_HEADER_LEN: u64 = 64;
/// No more of a segment or a section is looked at.
const LONGEST_PART: u64 = 4096;
const LONGEST_TEXT: usize = 32;
const MOST_SEGMENTS: u64 = 128;

pub struct Reader {
    pub file: OwnedFd,
    buffer: [u8; BUFFER_LEN],
    buffered: Range<u64>,
}

impl Reader {
    #[inline]
    pub fn new(file: OwnedFd) -> Self {
        Self { file, buffer: [0; _], buffered: 0..0 }
    }

    /// At least `len` bytes from `at` on, unless the file ends first.
    pub fn bytes(&mut self, at: u64, len: usize) -> Result<&[u8], Errno> {
        if at < self.buffered.start || at.saturating_add(len as u64) > self.buffered.end {
            self.buffered = at..at + rustix::io::pread(&self.file, &mut self.buffer, at)? as u64;
        }
        Ok(&self.buffer[(at - self.buffered.start) as usize..(self.buffered.end - self.buffered.start) as usize])
    }

    /// A little-endian number of `len` bytes, or 0 beyond the file's end.
    pub fn number(&mut self, at: u64, len: usize) -> u64 {
        let bytes = self.bytes(at, len).ok().and_then(|bytes| bytes.get(..len)).unwrap_or_default();
        bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    /// Whether `is_it` holds for the place in the file of any segment of this `kind`.
    pub fn any_segment(&mut self, kind: u32, mut is_it: impl FnMut(&mut Self, Range<u64>) -> bool) -> bool {
        let (first, count) = (self.number(32, 8), self.number(56, 2).min(MOST_SEGMENTS));
        (0..count).map(|index| first.saturating_add(index * SEGMENT_HEADER_LEN)).any(|header| {
            self.number(header, 4) == u64::from(kind) && {
                let part = self.part(header + 8, header + 32);
                is_it(self, part)
            }
        })
    }

    pub fn section_names(&mut self) -> Range<u64> {
        let header = self.number(40, 8).min(i64::MAX as u64) + self.number(62, 2) * SECTION_HEADER_LEN;
        self.part(header + 24, header + 32)
    }

    fn part(&mut self, start_at: u64, len_at: u64) -> Range<u64> {
        let start = self.number(start_at, 8);
        start..start.saturating_add(self.number(len_at, 8).min(LONGEST_PART))
    }

    /// Each of the `texts` has from 2 to `LONGEST_TEXT` bytes.
    #[inline(always)]
    pub fn holds_any(&mut self, part: Range<u64>, texts: &[&[u8]]) -> bool {
        part.clone().step_by(BUFFER_LEN - LONGEST_TEXT).any(|at| {
            let len = BUFFER_LEN.min((part.end - at) as usize);
            let bytes = self.bytes(at, len).map_or(&[][..], |bytes| &bytes[..len.min(bytes.len())]);
            texts.iter().any(|text| bytes.windows(text.len()).any(|each| each[..2] == text[..2] && each == *text))
        })
    }
}
