//! The memory in which one thread takes a request and builds its reply.
//!
//! The kernel pins and copies it page by page, which costs more than the bytes do. So the data of a
//! read or write starts on a page. The memory is a mapping of its own: an idle thread holds only the
//! pages that it has used, whatever the allocator. One of the few threads that do most of the work
//! trades them for a huge page, which is quicker to pin, once it has moved much data.

use std::alloc::{Layout, handle_alloc_error};

use memmap2::{Advice, MmapMut};

use crate::kernel::reply::HEADER_SIZE;

pub(crate) const MAX_TRANSFER: usize = 1 << 20;
/// A request or its reply may be large, never both.
const SIZE: usize = 2 * MAX_TRANSFER;
const PAGE: usize = 4096;
/// What comes before the data of a write.
const WRITE_HEADERS: usize = 80;
const REQUEST_AT: usize = PAGE - WRITE_HEADERS;
const LONGEST_REQUEST: usize = MAX_TRANSFER + 2 * PAGE;
/// Pinning so many bytes costs about as much as clearing a huge page.
const WORTH_A_HUGE_PAGE: usize = 16 << 20;

pub(super) struct Buffer {
    memory: MmapMut,
    received: usize,
    /// The bytes that it has yet to move before it becomes a huge page, if it ever is to.
    until_huge: Option<usize>,
}

fn map(advice: Advice) -> MmapMut {
    let memory = MmapMut::map_anon(SIZE).unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; SIZE]>()));
    // A kernel without huge pages refuses advice on them.
    let _ = memory.advise(advice);
    memory
}

impl Buffer {
    pub(super) fn new() -> Self {
        Self { memory: map(Advice::NoHugePage), received: 0, until_huge: None }
    }

    pub(super) fn for_a_busy_thread() -> Self {
        Self { until_huge: Some(WORTH_A_HUGE_PAGE), ..Self::new() }
    }

    /// After a reply of `length` bytes has gone.
    pub(super) fn finish(&mut self, length: usize) {
        if let Some(left) = self.until_huge.filter(|_| self.received + length >= PAGE) {
            self.until_huge = left.checked_sub(self.received + length);
            if self.until_huge.is_none() {
                self.memory = map(Advice::HugePage);
            }
        }
    }

    /// Lets `read` put a request here, and returns it.
    pub(super) fn receive<E>(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<&[u8], E> {
        let room = &mut self.memory[REQUEST_AT..][..LONGEST_REQUEST];
        self.received = read(room)?;
        Ok(&room[..self.received])
    }

    /// The request, and room for its reply.
    pub(super) fn split(&mut self, is_read: bool) -> (&[u8], &mut [u8]) {
        let next_page = (REQUEST_AT + self.received + HEADER_SIZE).next_multiple_of(PAGE);
        // Any other reply is short, and best kept within one page.
        let (request, reply) = self.memory.split_at_mut(if is_read { next_page - HEADER_SIZE } else { next_page });
        (&request[REQUEST_AT..][..self.received], reply)
    }
}
