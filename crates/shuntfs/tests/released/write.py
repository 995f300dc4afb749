"""The writers of an archived store: write.py DIRECTORY PART [ARGUMENT...]."""

import os
import random
import signal
import sys
from pathlib import Path


def open_file(name: str, flags: int = 0) -> int:
    return os.open(Path(sys.argv[1], name), os.O_WRONLY | os.O_CREAT | flags, 0o644)


def record(label: str, number: int, length: int) -> bytes:
    """Bytes that tell where they belong, and compress well."""
    return f"{label} {number} ".encode().ljust(length - 1, b".") + b"\n"


def stride(fd: int, rank: int, ranks: int, length: int, count: int) -> None:
    for index in range(rank, count * ranks, ranks):
        os.pwrite(fd, record(f"rank {rank}", index, length), index * length)


def alone() -> None:
    os.write(open_file("small"), b"This fits in the control file.\n")
    open_file("empty")

    scattered, choice = open_file("scattered"), random.Random(1)
    for index in range(300):
        os.pwrite(scattered, record("scattered", index, choice.randrange(20, 900)), choice.randrange(100_000))

    holes = open_file("holes")
    os.pwrite(holes, record("first", 0, 200_000), 4096)
    os.pwrite(holes, record("second", 1, 5000), 2 << 20)
    os.ftruncate(holes, 3 << 20)

    truncated = open_file("truncated")
    stride(truncated, 0, 1, 1000, 100)
    os.ftruncate(truncated, 30_500)
    os.pwrite(truncated, record("after the cut", 0, 100), 50_000)


def together(name: str, rank: int) -> None:
    stride(open_file(f"{name}-strides"), rank, 2, 1001, 100)
    # Ranks take turns, so the later of these overlapping writes is known.
    os.pwrite(open_file(f"{name}-overlap"), record("rank", rank, 3000), 1000 * rank)
    appends = open_file(f"{name}-appends", os.O_APPEND)
    for index in range(50):
        os.write(appends, record(f"rank {rank}", index, 40))


def unfinished(name: str, rank: int, ranks: int) -> None:
    """Eight writes go straight to the log, 512 fill the ring and are drained, and 511 fill it again."""
    stride(open_file(f"{name}-killed"), rank, ranks, 1024, 8 + 512 + 511)
    if ready := os.environ.get("READY"):
        Path(ready).write_text("\n")
        signal.pause()


match sys.argv[2:]:
    case ["alone"]:
        alone()
    case ["together", name, rank]:
        together(name, int(rank))
    case ["unfinished", name, rank, ranks]:
        unfinished(name, int(rank), int(ranks))
    case _:
        sys.exit(__doc__)
