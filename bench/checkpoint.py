#!/usr/bin/env python3
"""The experiments of the libplfs and SHC papers on logged files, with every way of writing interleaved in one run.

bench/checkpoint.py [--quick] [--peer DIRECTORY]... [--only SECTION,...] [--write]

Prints Markdown tables: medians, with half the range. The mounts need /dev/fuse, `calls` needs
strace, and `cephfs` needs what scripts/cephfs.sh needs. TMPDIR is the local file system.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pages import record, table
from turns import in_turn_both_ways

REPOSITORY = Path(__file__).resolve().parent.parent
SHUNT = os.environ.get("SHUNT", str(REPOSITORY / "target/release/shunt"))
KIB, MIB = 1 << 10, 1 << 20
BARE, CACHED, DIRECT, PRELOAD = "bare", "mount, cached", "mount, direct", "`--keep-logs`"
MOUNT_OPTIONS = {CACHED: "cache=exclusive", DIRECT: "direct_io"}
# A mount takes a request for each write, so its files are cut to this many.
MOUNT_WRITES = 1 << 16

# One entry of `shunt bench checkpoint --json`.
Run = dict[str, Any]
Runs = dict[str, list[Run]]

COSTS: dict[str, Callable[[Run], float]] = {
    "writing, MiB/s": lambda run: run["write"]["mib_per_second"],
    "reading, MiB/s": lambda run: run["read"]["mib_per_second"],
    "a writer's open, ms": lambda run: run["write"]["open_seconds"] * 1000,
    "a writer's close, ms": lambda run: run["write"]["close_seconds"] * 1000,
    "the largest writer, MiB": lambda run: run["write"]["memory_bytes"] / MIB,
    "a reader's open and first read, ms": lambda run: (run["read"]["open_seconds"] + run["first_read_seconds"]) * 1000,
    "of that, on a processor, ms": lambda run: run["open_and_first_read_cpu_seconds"] * 1000,
    "the largest reader, MiB": lambda run: run["read"]["memory_bytes"] / MIB,
    "space beyond the data, %": lambda run: (run["space_ratio"] - 1) * 100,
    "files, links and directories": lambda run: run["backing_files"],
}


@dataclass(frozen=True)
class Job:
    size: int
    total: int
    processes: int = 4
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    repeats: int
    # Files are this many times smaller.
    shrink: int
    peers: list[Path]


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(job: Job, ways: dict[str, list[Path]], settings: Settings) -> Runs:
    runs: Runs = defaultdict(list)
    for repeat in range(settings.repeats):
        for way in in_turn_both_ways(list(ways), repeat):
            side = "logs" if way == PRELOAD else "bare"
            total = job.total if way in (BARE, PRELOAD) else min(job.total, MOUNT_WRITES * job.size)
            options = f"--json --repeats 1 --only {side} --sizes {job.size} -n {job.processes}".split()
            options += ["--bytes", str(total // settings.shrink), *job.options]
            [run] = json.loads(output_of(SHUNT, "bench", "checkpoint", *options, *ways[way]))["rows"][0][side]
            if run["wrong_records"]:
                sys.exit(f"{way} returned wrong bytes")
            runs[way].append(run)
    return {way: runs[way] for way in ways}


def number(value: float) -> str:
    digits = 0 if value == round(value) else (value < 100) + (value < 10)
    return f"{value:,.{digits}f}"


def spread(values: Iterable[float]) -> str:
    ordered = sorted(values)
    middle = statistics.median(ordered)
    if ordered[0] == ordered[-1]:
        return number(middle)
    return f"{number(middle)} ±{(ordered[-1] - ordered[0]) / 2 / (middle or 1):.0%}"


def size_text(size: int) -> str:
    shift, unit = next(each for each in [(30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "B")] if size % (1 << each[0]) == 0)
    return f"{size >> shift} {unit}"


def speeds(runs: list[Run], phase: str) -> list[float]:
    return [run[phase]["mib_per_second"] for run in runs]


def ratio(runs: Runs, phase: str, peer: str = BARE) -> float:
    return statistics.median(speeds(runs[PRELOAD], phase)) / statistics.median(speeds(runs[peer], phase))


def speed_table(title: str, results: dict[str, Runs]) -> str:
    rows = [
        [f"{phase}, {label}", *(spread(speeds(each, phase)) for each in runs.values()), number(ratio(runs, phase))]
        for phase in ["write", "read"]
        for label, runs in results.items()
    ]
    return table([title, *next(iter(results.values())), f"{PRELOAD} ÷ bare"], rows)


def latency_table(title: str, results: dict[str, Runs]) -> str:
    rows = [
        [
            f"{call}, {label}",
            *(spread(run["write"][f"{call}_seconds"] * 1000 for run in each) for each in runs.values()),
        ]
        for call in ["open", "close"]
        for label, runs in results.items()
    ]
    return table([title, *next(iter(results.values()))], rows)


def paper_table(by_size: dict[str, Runs]) -> str:
    small, large = by_size["1 KiB"], by_size["1 MiB"]
    return table(
        ["preload ÷ FUSE", "libplfs paper", "Shunt"],
        [
            ["small writes (1 KiB), against the cached mount", "up to 5.7", number(ratio(small, "write", CACHED))],
            ["1 KiB writes, against direct I/O", "3.5", number(ratio(small, "write", DIRECT))],
            ["1 MiB reads, against direct I/O", "2.31", number(ratio(large, "read", DIRECT))],
        ],
    )


@contextmanager
def all_ways(directory: Path) -> Iterator[dict[str, list[Path]]]:
    """The bare directory, a `log` mount of each kind on it, and `shunt run --keep-logs`."""
    with ExitStack() as stack:
        ways = {BARE: [directory]}
        for way, options in MOUNT_OPTIONS.items():
            store = stack.enter_context(tempfile.TemporaryDirectory(dir=directory))
            mountpoint = stack.enter_context(tempfile.TemporaryDirectory())
            output_of(SHUNT, "mount", "log", store, mountpoint, "-o", options)
            stack.callback(output_of, SHUNT, "unmount", mountpoint)
            ways[way] = [Path(mountpoint)]
        yield ways | {PRELOAD: [directory]}


@contextmanager
def cephfs(clients: int) -> Iterator[list[Path]]:
    script = REPOSITORY / "scripts/cephfs.sh"
    with tempfile.TemporaryDirectory() as directory:
        mounts = output_of(script, "up", directory, clients).split()
        try:
            yield list(map(Path, mounts))
        finally:
            output_of(script, "down", directory)


def sweeps(
    ways: dict[str, list[Path]], settings: Settings, sizes: dict[int, int], totals: list[int], counts: list[int]
) -> str:
    """Vary the size of a write, of the file, and of the job. `sizes` gives each write size's file size."""
    by_size = {size_text(size): measure(Job(size, total), ways, settings) for size, total in sizes.items()}
    by_total = {size_text(total): measure(Job(64 * KIB, total), ways, settings) for total in totals}
    by_count = {str(count): measure(Job(64 * KIB, totals[1], count), ways, settings) for count in counts}
    tables = [
        speed_table("MiB/s, by write size", by_size),
        paper_table(by_size),
        speed_table("MiB/s, by file size", by_total),
        speed_table("MiB/s, by processes", by_count),
        latency_table("a writer's ms, by processes", by_count),
    ]
    return "\n\n".join(tables)


def on_local(settings: Settings) -> str:
    with tempfile.TemporaryDirectory() as directory, all_ways(Path(directory)) as ways:
        sizes = {128: 64 * MIB, KIB: 256 * MIB, 4 * KIB: 256 * MIB, 47001: 256 * MIB, MIB: 256 * MIB}
        ways |= {str(peer): [peer] for peer in settings.peers}
        return sweeps(ways, settings, sizes, [16 * MIB, 128 * MIB, 1024 * MIB], [1, 4, 16, 64])


def on_cephfs(settings: Settings) -> str:
    with cephfs(1) as [mount], all_ways(mount) as ways:
        sizes = {KIB: 16 * MIB, 47001: 32 * MIB, MIB: 32 * MIB}
        return sweeps(ways, settings, sizes, [4 * MIB, 16 * MIB, 64 * MIB], [1, 4, 16])


def system_calls(_: Settings) -> str:
    def count(way: str, size: int, writes: int) -> int:
        with tempfile.TemporaryDirectory() as directory:
            write = f"{SHUNT} bench worker write m/f 0 1 {size} {writes} strided false <<<$'\\n'"
            script = {BARE: write, PRELOAD: f"{SHUNT} run m --keep-logs -- {write}"}.get(way)
            script = script or f"{SHUNT} mount log s m -o {MOUNT_OPTIONS[way]}; {write}; {SHUNT} unmount m"
            counts = Path(directory, "counts")
            output_of("strace", "-fco", counts, "bash", "-c", f"cd {directory}; mkdir s m; {script}")
            return int(counts.read_text().splitlines()[-1].split()[3])

    ways = [BARE, *MOUNT_OPTIONS, PRELOAD]
    # The difference between a long job and a short one leaves out the start and the end.
    rows = [
        [size_text(size), *(f"{(count(way, size, 5 * few) - count(way, size, few)) / (4 * few):.3f}" for way in ways)]
        for size, few in [(KIB, 2048), (47001, 256), (MIB, 32)]
    ]
    return table(["system calls for each write", *ways], rows)


def cost_table(title: str, results: dict[str, list[Run]], names: Iterable[str]) -> str:
    rows = [[name, *(spread(map(COSTS[name], runs)) for runs in results.values())] for name in names]
    return table([title, *results], rows)


def at_scale(settings: Settings) -> str:
    total, once = 8_000_000 * 128, replace(settings, repeats=1)
    jobs = {
        "8 million": (Job(128, total), settings),
        "0.8 million": (Job(128, total // 10), once),
        "80 million of 16 B": (Job(16, 80_000_000 * 16), once),
        "8 million, random": (Job(128, total, options=("--pattern", "random")), once),
        "8 million, 256 writers": (Job(128, total, 256), once),
    }
    with tempfile.TemporaryDirectory() as directory:
        ways = {PRELOAD: [Path(directory)]}
        results = {label: measure(job, ways, how)[PRELOAD] for label, (job, how) in jobs.items()}
    return cost_table("writes of 128 B", results, [name for name in COSTS if "writer's" not in name])


def many_ranks(settings: Settings) -> str:
    with tempfile.TemporaryDirectory() as directory:
        results = {
            f"{ranks:,} on {ranks // 16} hosts": measure(
                Job(4 * KIB, ranks * MIB, ranks), {PRELOAD: [Path(directory)] * (ranks // 16)}, settings
            )[PRELOAD]
            for ranks in [64, 256, 1024]
        }
    return cost_table("ranks", results, [name for name in COSTS if "MiB/s" not in name])


# Each has its experiment, and its usual number of runs.
SECTIONS = {
    "local": (on_local, 5),
    "scale": (at_scale, 3),
    "calls": (system_calls, 1),
    "cephfs": (on_cephfs, 3),
    "ranks": (many_ranks, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="one run of each, on smaller files")
    parser.add_argument("--repeats", type=int, metavar="N", help="runs of each, in place of the usual 3 or 5")
    parser.add_argument("--peer", type=Path, action="append", default=[], help="one more column in `local`")
    parser.add_argument("--only", default=",".join(SECTIONS), help=f"some of {', '.join(SECTIONS)}")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/")
    arguments = parser.parse_args()
    sections = arguments.only.split(",")
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    if arguments.repeats is not None and arguments.repeats < 1 or not all(peer.is_dir() for peer in arguments.peer):
        parser.error("--repeats must be at least 1, and each --peer a directory")
    subprocess.run(["cargo", "build", "--quiet", "--release", "--package", "shuntfs"], cwd=REPOSITORY, check=True)
    for section in sections:
        experiment, usual = SECTIONS[section]
        repeats, shrink = (1, 8) if arguments.quick else (arguments.repeats or usual, 1)
        tables = experiment(Settings(repeats, shrink, arguments.peer))
        print(f"## {section}\n\n{tables}\n", flush=True)
        if arguments.write:
            record(f"logs-{section}", tables)


if __name__ == "__main__":
    main()
