//! Keeps idle workers from costing memory.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::serving::desk::BUFFER_SIZE;

/// An allocator that takes the workers' buffers straight from the kernel, and the rest from `A`.
///
/// Each worker has a zeroed buffer of 2 MiB, of which most requests use a page or two. Once glibc
/// has seen one such block freed it serves the next from its heaps and clears them by hand, which
/// would make an idle mount hold hundreds of megabytes. A program opts in:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: shunt_fuse::LazyBuffers<std::alloc::System> = shunt_fuse::LazyBuffers(std::alloc::System);
/// ```
pub struct LazyBuffers<A>(pub A);

fn is_mapped(size: usize, align: usize) -> bool {
    size == BUFFER_SIZE && align <= 4096
}

fn map(size: usize) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
    unsafe { mm::mmap_anonymous(null_mut(), size, access, MapFlags::PRIVATE) }.map_or(null_mut(), |block| block.cast())
}

// SAFETY: a block's layout alone decides who owns it, so each goes back to where it came from;
// mappings are zeroed, page-aligned and as long as asked.
unsafe impl<A: GlobalAlloc> GlobalAlloc for LazyBuffers<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_mapped(layout.size(), layout.align()) {
            return map(layout.size());
        }
        // SAFETY: the caller's promise, passed on.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !is_mapped(layout.size(), layout.align()) {
            // SAFETY: the caller's promise, passed on.
            return unsafe { self.0.alloc_zeroed(layout) };
        }
        let block = map(layout.size());
        if !block.is_null() {
            // SAFETY: advice on our own mapping; without it the first byte would cost 2 MiB.
            let _ = unsafe { mm::madvise(block.cast(), layout.size(), Advice::LinuxNoHugepage) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block that was obtained with this layout.
        unsafe {
            if is_mapped(layout.size(), layout.align()) {
                let _ = mm::munmap(block.cast(), layout.size());
            } else {
                self.0.dealloc(block, layout);
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of `layout` and a valid new size; the copy stays
        // within both blocks.
        unsafe {
            if !is_mapped(layout.size(), layout.align()) && !is_mapped(size, layout.align()) {
                return self.0.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
