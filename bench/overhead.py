#!/usr/bin/env python3
"""What `shunt run` costs single calls on files in the store, and an exec.

bench/overhead.py [--quick] [--write]

Prints a Markdown table: medians, with half the range. TMPDIR is the file system under test.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from checkpoint import REPOSITORY, SHUNT, output_of, spread
from memory import warm_memory
from pages import record, table
from turns import in_turn_both_ways, median_ratio

BARE, DEFAULT, LOGGED = "bare", "`shunt run`", "`--keep-logs`"
WAYS = [BARE, DEFAULT, LOGGED]
# Each has its name in overhead.c and its count. The small files are created, used and deleted in this order.
WORKLOADS = {
    "write 128 B": ("write-small", 200_000),
    "read 128 B": ("read-small", 200_000),
    "write 4 KiB": ("write-block", 50_000),
    "read 4 KiB": ("read-block", 100_000),
    "read 128 B at random": ("read-anywhere", 50_000),
    "write 128 B, then read at random": ("alternate", 20_000),
    "create a file of 4 KiB": ("create", 10_000),
    "stat it": ("stat", 10_000),
    "open, read and close it": ("read-whole", 10_000),
    "delete it": ("delete", 10_000),
    "open, read, rewrite and close a counter": ("counter", 10_000),
    "start /bin/true": ("exec", 300),
}


def measure(work: Path, repeats: int, shrink: int) -> dict[tuple[str, str], list[float]]:
    program = work / "overhead"
    output_of("cc", "-O2", "-o", program, REPOSITORY / "bench/overhead.c")
    times = defaultdict(list)
    # Deleting comes last: without a journal, ext4 is slow to create among inodes that it has just freed.
    for labels in [[label for label in WORKLOADS if label != "delete it"], ["delete it"]]:
        for repeat in range(repeats):
            for label in labels:
                name, count = WORKLOADS[label]
                for way in in_turn_both_ways(WAYS, repeat):
                    store = work / f"store-{WAYS.index(way)}"
                    directory = store / str(repeat)
                    directory.mkdir(parents=True, exist_ok=True)
                    wrap = [] if way == BARE else [SHUNT, "run", str(store), *["--keep-logs"] * (way == LOGGED), "--"]
                    warm_memory(256 << 20)
                    times[label, way].append(float(output_of(*wrap, program, name, directory, count // shrink)))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one run of each, a fifth as long")
    parser.add_argument("--write", action="store_true", help="put the table in docs/data")
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--quiet", "--release", "--package", "shuntfs"], cwd=REPOSITORY, check=True)
    with tempfile.TemporaryDirectory() as work:
        times = measure(Path(work), *((1, 5) if arguments.quick else (9, 1)))

    def row(label: str) -> list[str]:
        bare, default, logged = (times[label, way] for way in WAYS)
        ratios = (f"{median_ratio(each, bare):.2f}" for each in [default, logged])
        return [label, spread(bare), spread(default), spread(logged), *ratios]

    text = table(["µs", *WAYS, f"{DEFAULT} ÷ bare", f"{LOGGED} ÷ bare"], map(row, WORKLOADS))
    print(text)
    if arguments.write:
        record("overhead", text)


if __name__ == "__main__":
    main()
