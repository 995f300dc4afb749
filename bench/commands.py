#!/usr/bin/env python3
"""Whole commands, from their start to their end: bare, under `shunt run`, and with `--keep-logs`, in turns.

bench/commands.py [--quick] [--only TEXT] [--write]

Prints a Markdown table: medians, with half the range. TMPDIR is the file system under test.
It needs cc, gfortran, sqlite3 and tar.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from checkpoint import KIB, MIB, REPOSITORY, SHUNT, number, output_of, size_text, spread
from checkpoint_plot import draw_speedups
from memory import warm_memory
from pages import record, table
from turns import are_close, in_turn_both_ways, median_ratio

BARE, DEFAULT, LOGGED = "bare", "`shunt run`", "`--keep-logs`"
WRAPS = {BARE: [], DEFAULT: [SHUNT, "run", ".", "--"], LOGGED: [SHUNT, "run", ".", "--keep-logs", "--"]}
FORTRAN = """
open(10, file='f', form='unformatted')
do n = 1, 2000000
  write(10) n, real(n), dble(n)
end do
end
"""
INSERTS = "with recursive n(i) as (select 1 union all select i + 1 from n limit 4000) insert into t select random(), i from n;"


@dataclass(frozen=True)
class Work:
    command: str
    # What is there before the clock starts. It is made in the same way.
    before: str = ""
    # Whether the file `f` must come out the same in each way.
    is_compared: bool = True


def strides(size: int, mib: int, processes: int = 4) -> str:
    return f"../commands strided f {size} {mib} {processes}"


# The write sizes of the plot, each with its file's MiB.
CHECKPOINTS = {128: 256, KIB: 512, 4 * KIB: 1024, 47001: 1024, MIB: 1024}
LARGE_FILE = f"../commands sequential f {MIB} 1024 1"
WORKS = {
    **{f"four writers in strides, {size_text(size)}": Work(strides(size, mib)) for size, mib in CHECKPOINTS.items()},
    "four that start 10 ms apart, 4 KiB": Work(f"../commands staggered f {4 * KIB} 1024 4"),
    "16 that start 10 ms apart, 1 KiB": Work(f"../commands staggered f {KIB} 512 16"),
    "four over an existing file, 1 KiB": Work(strides(KIB, 256), strides(MIB, 256)),
    "four writers of a 3-D array, rows of 1 KiB": Work(f"../commands cube f {KIB} 512 4"),
    "one process appends, 100 B": Work("../commands append f 100 64 1"),
    "four processes append, 100 B": Work("../commands append f 100 64 4", is_compared=False),
    "unbuffered Fortran records": Work("../fortran"),
    "64 writers in strides, 128 B": Work(strides(128, 128, 64)),
    "64 writers in strides, 1 KiB": Work(strides(KIB, 512, 64)),
    "64 writers in strides, 4 KiB": Work(strides(4 * KIB, 512, 64)),
    "a file of 16 MiB in strides, 4 KiB": Work(strides(4 * KIB, 16)),
    "one writer, 1 MiB": Work(LARGE_FILE),
    "overwriting in place, 64 KiB": Work(f"../commands sequential f {64 * KIB} 1024 1", LARGE_FILE),
    "four readers of one file, 1 MiB": Work(f"../commands read f {MIB} 4096 4", LARGE_FILE),
    "random reads, 4 KiB": Work(f"../commands random-read f {4 * KIB} 1024 1", LARGE_FILE),
    "small files: write, `stat`, read, remove": Work(f"../commands small-files f {4 * KIB} 64 1", is_compared=False),
    "unpacking /usr/include": Work("tar xf ../tree.tar", is_compared=False),
    "`stat` of its files, ten times": Work(f"du -s --count-links{' include' * 10}", "tar xf ../tree.tar", False),
    "packing them, ten times": Work(f"tar cf /dev/zero{' include' * 10}", "tar xf ../tree.tar", False),
    "nothing: the start and the end": Work("true", is_compared=False),
    "SQLite, 100 transactions": Work("sqlite3 -init ../script.sql f .quit", is_compared=False),
}


def prepare(work: Path) -> None:
    output_of("cc", "-O2", "-o", work / "commands", REPOSITORY / "bench/commands.c")
    (work / "records.f90").write_text(FORTRAN)
    output_of("gfortran", "-O2", "-o", work / "fortran", work / "records.f90")
    output_of("tar", "cf", work / "tree.tar", "-C", "/usr", "include")
    (work / "script.sql").write_text(
        "pragma synchronous = off; create table t(a primary key, b);\n" + f"{INSERTS}\n" * 100
    )
    os.environ["GFORTRAN_UNBUFFERED_ALL"] = "y"


def run(work: Path, what: Work, way: str, is_checked: bool) -> tuple[float, str]:
    """The milliseconds, and a checksum of the file if it `is_checked`."""
    store = Path(tempfile.mkdtemp(dir=work))
    for command in filter(None, ["true", what.before]):
        subprocess.run([*WRAPS[way], *command.split(" ")], cwd=store, check=True)
    warm_memory(1280 << 20)
    start = time.perf_counter()
    subprocess.run([*WRAPS[way], *what.command.split(" ")], cwd=store, check=True, stdout=subprocess.DEVNULL)
    elapsed = (time.perf_counter() - start) * 1000
    reader = WRAPS[way] if way == LOGGED else []
    checksum = subprocess.check_output([*reader, "cksum", "f"], cwd=store, text=True) if is_checked else ""
    shutil.rmtree(store)
    return elapsed, checksum


def measure(work: Path, what: Work, is_quick: bool) -> dict[str, list[float]]:
    times, checksums = defaultdict(list), set()
    for turn in range(1 if is_quick else 6):
        for way in in_turn_both_ways(list(WRAPS), turn):
            elapsed, checksum = run(work, what, way, what.is_compared and turn == 0)
            times[way].append(elapsed)
            checksums.add(checksum)
    if len(checksums - {""}) > 1:
        raise SystemExit(f"`{what.command}` left different files")
    if not is_quick and are_close(times[BARE], times[DEFAULT]):
        for way in [BARE, DEFAULT, DEFAULT, BARE] * 18:
            times[way].append(run(work, what, way, False)[0])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one run of each")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose label has this")
    parser.add_argument("--write", action="store_true", help="put the table and the plot in docs/")
    arguments = parser.parse_args()
    if arguments.only and arguments.write:
        parser.error("--write needs all rows")
    subprocess.run(["cargo", "build", "--quiet", "--release", "--package", "shuntfs"], cwd=REPOSITORY, check=True)
    with tempfile.TemporaryDirectory() as work:
        prepare(Path(work))
        chosen = {label: what for label, what in WORKS.items() if arguments.only in label}
        times = {label: measure(Path(work), what, arguments.quick) for label, what in chosen.items()}

    def speedup(label: str, way: str) -> float:
        return median_ratio(times[label][BARE], times[label][way])

    rows = [
        [label, *(spread(each[way]) for way in WRAPS), *(number(speedup(label, way)) for way in [DEFAULT, LOGGED])]
        for label, each in times.items()
    ]
    text = table(["ms", *WRAPS, f"{DEFAULT}, times as fast", f"{LOGGED}, times as fast"], rows)
    print(text)
    if arguments.write:
        record("commands", text)
        speedups = {size_text(size): speedup(label, DEFAULT) for size, label in zip(CHECKPOINTS, WORKS, strict=False)}
        (REPOSITORY / "docs/checkpoint.svg").write_text(draw_speedups(speedups))


if __name__ == "__main__":
    main()
