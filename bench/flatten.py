#!/usr/bin/env python3
"""`shunt flatten` beside `cp` of the same bytes, in turns.

bench/flatten.py [--quick] [--write]

Prints a Markdown table of medians; --write puts it in docs/tools.md. TMPDIR is the file system.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from memory import warm_memory
from pages import rewrite

REPOSITORY = Path(__file__).resolve().parent.parent
SHUNT = str(REPOSITORY / "target/release/shunt")
RANKS, LARGE = 4, 512 << 20
# The number of files, their size, and the size of a write.
CASES = {
    "512 MiB in strides of 128 B": (1, LARGE, 128),
    "512 MiB in strides of 47001 B": (1, LARGE, 47001),
    "512 MiB in strides of 1 MiB": (1, LARGE, 1 << 20),
    "500 files of 1 MiB": (500, 1 << 20, 64 << 10),
    "10,000 files of 4 KiB": (10_000, 4096, 4096),
}


def write_rank(directory: Path, case: str, rank: int) -> None:
    files, size, write = CASES[case]
    block = os.urandom(write)
    for name in range(files if rank * write < size else 0):
        fd = os.open(directory / str(name), os.O_WRONLY | os.O_CREAT, 0o644)
        for offset in range(rank * write, size, RANKS * write):
            os.pwrite(fd, block, offset)
        os.close(fd)


def write_files(directory: Path, case: str) -> None:
    for rank in range(RANKS):
        if os.fork() == 0:
            write_rank(directory, case, rank)
            os._exit(0)
    if any(os.wait()[1] for _ in range(RANKS)):
        sys.exit("a writer failed")


def seconds(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def measure(case: str, rounds: int) -> str:
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        store, plain, copy = (Path(scratch, name) for name in ("store", "plain", "copy"))
        for _ in range(rounds):
            seconds(SHUNT, "run", store, "--keep-logs", "--", sys.executable, __file__, "--writer", store, case)
            seconds("sync", "-f", scratch)
            warm_memory(LARGE * 5 // 4)
            times["flatten"].append(seconds(SHUNT, "flatten", store))
            shutil.rmtree(store / ".shunt")
            if plain.exists():
                shutil.rmtree(store)
            else:
                store.rename(plain)
            # Like the logs, the source of the copy is on the disk and in the page cache.
            for path in plain.iterdir():
                path.read_bytes()
            seconds("sync", "-f", scratch)
            warm_memory(LARGE * 5 // 4)
            times["cp"].append(seconds("cp", "-r", "--reflink=never", plain, copy))
            times["sync"].append(seconds("sync", "-f", scratch))
            times["rm"].append(seconds("rm", "-r", copy))
    flatten, cp, sync, rm = (statistics.median(times[way]) for way in ("flatten", "cp", "sync", "rm"))
    figures = [flatten, cp, sync, rm, cp / flatten, (cp + sync + rm) / flatten]
    return f"| {case} | {' | '.join(f'{figure:.2f}' for figure in figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round in place of three")
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--writer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.writer:
        write_files(Path(arguments.writer[0]), arguments.writer[1])
        return
    heading = "| files | `shunt flatten`, s | `cp -r`, s | `sync`, s | `rm -r`, s | speed ÷ `cp` | ÷ all three |"
    table = "\n".join([heading, "|---|" + "--:|" * 6, *(measure(case, 1 if arguments.quick else 3) for case in CASES)])
    print(table)
    if arguments.write:
        rewrite("tools.md", "flatten", table)


if __name__ == "__main__":
    main()
