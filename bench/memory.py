"""Puts memory in the same state before each measurement."""

import mmap
from contextlib import suppress


def warm_memory(size: int) -> None:
    """A virtual machine may hand free memory back to its host, and then writes slowly until it has touched it again."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        # Huge pages come from the same free blocks as the page cache's large folios.
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1
