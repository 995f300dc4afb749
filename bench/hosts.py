#!/usr/bin/env python3
"""Four processes on two CephFS clients: bare, by default and with --keep-logs, as whole commands.

bench/hosts.py [--quick] [--only WORD] [--write]

It needs what scripts/cephfs.sh needs. The rows with a delay need /dev/net/tun.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from checkpoint import KIB, MIB, SHUNT, cephfs, number, spread
from pages import rewrite, table
from turns import are_close, in_turn_both_ways, median_ratio
from wire import networks

RANKS = 4
WAYS = {"bare": None, "Shunt": [], "`--keep-logs`": ["--keep-logs"]}
Command = Callable[[Path, int, int], list[str]]

# Each waits for a line before it starts, as the checkpoint's workers do.
PRELUDE = "import os, sys; d, rank, n = sys.argv[1], sys.argv[2], int(sys.argv[3]); print(flush=True); input()\n"
OWN_FILE = """f = os.open(f"{d}/{rank}", os.O_WRONLY | os.O_CREAT); block = os.urandom(1 << 20)
for _ in range(n): os.write(f, block)
os.fsync(f)"""
CUBE = """f = os.open(f"{d}/f", os.O_WRONLY | os.O_CREAT); row, (y, x) = os.urandom(1024), divmod(int(rank), 2)
for i in range(n): os.pwrite(f, row, (((i // 256 * 2 + y) * 256 + i % 256) * 2 + x) * 1024)
os.fsync(f)"""
CACHED_READS = """f = os.open(f"{d}/{rank}", os.O_RDWR | os.O_CREAT); os.write(f, bytes(1 << 20))
for at in range(n): os.pread(f, 1 << 16, at % 16 << 16)"""
METADATA = """os.mkdir(f"{d}/{rank}"); names = [f"{d}/{rank}/{name}" for name in range(n)]
for name in names: os.close(os.open(name, os.O_WRONLY | os.O_CREAT))
for name in names: os.stat(name)
for name in names: os.unlink(name)"""
OPEN_AND_CLOSE = """for _ in range(n): os.close(os.open(f"{d}/shared", os.O_RDWR | os.O_CREAT))"""


@dataclass(frozen=True)
class Work:
    label: str
    command: Command
    # What each rank does: under Shunt, and bare.
    count: int
    bare_count: int
    # One of those, in the row's unit.
    unit: float = 1
    milliseconds_apart: float = 0
    # Fewer, where `--keep-logs` would take minutes.
    logged_count: int | None = None

    def count_with(self, options: list[str] | None) -> int:
        return self.bare_count if options is None else (options and self.logged_count) or self.count


def checkpoint(label: str, size: int, total: int, bare_total: int, pattern: str = "strided", apart: float = 0) -> Work:
    def command(directory: Path, rank: int, count: int) -> list[str]:
        return [
            SHUNT,
            "bench",
            "worker",
            "write",
            f"{directory}/f",
            *f"{rank} {RANKS} {size} {count} {pattern} true".split(),
        ]

    return Work(f"{label}, MiB/s", command, total // size // RANKS, bare_total // size // RANKS, size / MIB, apart)


def script(label: str, text: str, count: int, logged_count: int | None = None) -> Work:
    def command(directory: Path, rank: int, count: int) -> list[str]:
        return [sys.executable, "-S", "-c", PRELUDE + text, str(directory), str(rank), str(count)]

    return Work(label, command, count, count, logged_count=logged_count)


WORKS = [
    checkpoint("1 KiB strides", KIB, 128 * MIB, 2 * MIB),
    checkpoint("1 KiB strides, hosts 0.2 ms apart", KIB, 128 * MIB, 2 * MIB, apart=0.2),
    checkpoint("1 KiB strides, hosts 2 ms apart", KIB, 128 * MIB, 2 * MIB, apart=2),
    checkpoint("1 KiB appends", KIB, 128 * MIB, 2 * MIB, "append"),
    replace(script("1 KiB rows of a 3-D array, MiB/s", CUBE, 32 * KIB), bare_count=512, unit=KIB / MIB),
    checkpoint("47001 B strides", 47001, 128 * MIB, 32 * MIB),
    checkpoint("1 MiB strides", MIB, 128 * MIB, 128 * MIB),
    script("a file for each rank, MiB/s", OWN_FILE, 128),
    script("cached reads of 64 KiB, a second", CACHED_READS, 200_000),
    script("files created, examined and removed, a second", METADATA, 800, 50),
    script("opens and closes of one file, a second", OPEN_AND_CLOSE, 20),
    # It counts whole jobs; --quick takes a quarter of each count.
    replace(script("jobs that do nothing, a second", "pass", 4), unit=1 / 4 / RANKS),
]


def speed(work: Work, options: list[str] | None, mounts: list[Path], prefixes: list[list[str]], shrink: int) -> float:
    count = work.count_with(options) // shrink
    with tempfile.TemporaryDirectory(dir=mounts[0]) as made:
        started, ranks = time.monotonic(), []
        for rank in range(RANKS):
            store = mounts[rank % 2] / Path(made).name
            wrap = [] if options is None else [SHUNT, "run", str(store), *options, "--"]
            command, variables = (
                [*prefixes[rank % 2], *wrap, *work.command(store, rank, count)],
                {"SHUNT_HOST": f"h{rank % 2}"},
            )
            ranks.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables)
            )
        for process in ranks:
            assert process.stdout
            process.stdout.readline()
        for process in ranks:
            assert process.stdin
            os.write(process.stdin.fileno(), b"\n\n")
        if any(process.wait() for process in ranks):
            sys.exit(f"{work.label} failed")
        return RANKS * count * work.unit / (time.monotonic() - started)


def row(work: Work, mounts: list[Path], repeats: int, shrink: int) -> list[str]:
    speeds: dict[str, list[float]] = {way: [] for way in WAYS}
    with networks(work.milliseconds_apart) as prefixes:
        for repeat in range(repeats):
            for way in in_turn_both_ways(list(WAYS), repeat):
                speeds[way].append(speed(work, WAYS[way], mounts, prefixes, shrink))
        if repeats > 1 and are_close(speeds["bare"], speeds["Shunt"]):
            for way in ["Shunt", "bare", "bare", "Shunt"] * 3:
                speeds[way].append(speed(work, WAYS[way], mounts, prefixes, shrink))
    bare, *others = speeds.values()
    return [work.label, *map(spread, speeds.values()), *(number(median_ratio(each, bare)) for each in others)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one run of each, on smaller files")
    parser.add_argument("--only", default="", metavar="WORD", help="only the rows that have it")
    parser.add_argument("--mounts", type=Path, nargs=2, help="two mounts of one directory, in place of a new CephFS")
    parser.add_argument("--write", action="store_true", help="put the table in docs/")
    arguments = parser.parse_args()
    rows = []
    for work in (work for work in WORKS if arguments.only in work.label):
        # A cluster that is still purging one row's files would slow the next.
        with nullcontext(arguments.mounts) if arguments.mounts else cephfs(2) as mounts:
            rows.append(row(work, mounts, *((1, 4) if arguments.quick else (3, 1))))
        print(*rows[-1], sep=" | ", file=sys.stderr)
    text = table(["work", *WAYS, *(f"{way} ÷ bare" for way in list(WAYS)[1:])], rows)
    print(text)
    if arguments.write:
        rewrite("cluster.md", "hosts", text)


if __name__ == "__main__":
    main()
