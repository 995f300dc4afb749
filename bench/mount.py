#!/usr/bin/env python3
"""Measure `shunt mount` beside the bare directory, bindfs and mergerfs, interleaved in one run.

bench/mount.py [--quick] [--json FILE] [--peer NAME=DIRECTORY] [--only WORKLOAD,...]

Run it as root, or there is no passthrough. Prints a Markdown table: the bare directory's
operations per second, and each mount's median as a ratio to that, with half its range.
"""

import argparse
import io
import json
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
PER_DIRECTORY = 200
BARE = "bare"


@dataclass(frozen=True)
class Workload:
    title: str
    step: str
    warm: bool = True
    writes: bool = False
    threads: int = 1
    # Steps that make the files which it needs.
    after: tuple[str, ...] = ()


WORKLOADS = {
    "random-read": Workload("4 KiB random read", "random-read"),
    "random-write": Workload("4 KiB random write", "random-write", writes=True),
    "stream-read": Workload("1 MiB sequential read", "stream-read"),
    "stream-write": Workload("1 MiB sequential write", "stream-write", writes=True),
    "read": Workload("warm open, read, close", "read"),
    "read-8": Workload("the same, 8 threads", "read", threads=8),
    "stat": Workload("warm stat", "stat"),
    "missing": Workload("stat of a missing name", "missing"),
    "list": Workload("warm listing", "list"),
    "first-read": Workload("first open, read, close", "read", warm=False),
    "first-stat": Workload("first stat", "stat", warm=False),
    "first-list": Workload("first listing", "list", warm=False),
    "first-list-long": Workload("first `ls -l`", "list-long", warm=False),
    "create": Workload("create 4 KiB", "create", warm=False, writes=True),
    "create-8": Workload("the same, 8 threads", "create", warm=False, writes=True, threads=8),
    "rename": Workload("rename", "rename", warm=False, writes=True, after=("create",)),
    "delete": Workload("delete", "delete", warm=False, writes=True, after=("create", "rename")),
    "tar": Workload("`tar -xf`", "tar", warm=False, writes=True),
}


@dataclass(frozen=True)
class Target:
    name: str
    # With {source}, {other} and {mountpoint}; empty for a directory that is there already.
    command: tuple[str, ...] = ()
    directory: Path | None = None
    read_only: bool = False


def targets(shunt: Path, peers: list[str]) -> list[Target]:
    def ours(kind: str, options: str, source: str = "{source}") -> tuple[str, ...]:
        return (str(shunt), "mount", "-f", kind, source, "{mountpoint}", "-o", options)

    view, pool = "perms=a+rD", "category.create=ff,minfreespace=1M"
    private = () if os.geteuid() == 0 else ("--no-allow-other",)
    shared = ",allow_other" if os.geteuid() == 0 else ""
    known = [
        Target(BARE),
        Target("mirror", ours("mirror", "cache=auto")),
        Target("ro,exclusive", ours("mirror", "ro,cache=exclusive"), read_only=True),
        Target("bind", ours("bind", view + shared)),
        Target("bindfs", ("bindfs", "-f", *private, "-o", view, "{source}", "{mountpoint}")),
        Target("union", ours("union", pool, "{source}:{other}")),
        Target("mergerfs", ("mergerfs", "-f", "-o", pool, "{source}:{other}", "{mountpoint}")),
    ]
    for target in known:
        if target.command and not shutil.which(target.command[0]):
            sys.exit(f"{target.command[0]} is missing")
    for peer in peers:
        name, _, directory = peer.partition("=")
        if not Path(directory).is_dir() or not directory:
            sys.exit(f"--peer {peer}: expected NAME=DIRECTORY")
        known.append(Target(name, directory=Path(directory)))
    return known


class Bench:
    def __init__(self, work: Path, files: int, seconds: float) -> None:
        self.work, self.files, self.seconds = work, files, seconds
        self.program = work / "workload"
        subprocess.run(["cc", "-O2", "-pthread", "-o", self.program, REPOSITORY / "bench/mount.c"], check=True)
        for name in ("source", "other", "mountpoint"):
            (work / name).mkdir()
        self.populate(work / "source")
        self.make_archive()

    def populate(self, directory: Path) -> None:
        with (directory / "large").open("wb") as large:
            for _ in range(64):
                large.write(b"x" * (1 << 20))
        for index in range(self.files):
            path = directory / "small" / str(index // PER_DIRECTORY) / str(index % PER_DIRECTORY)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"x" * 4096)

    def make_archive(self) -> None:
        """Shaped like source code: 15 files to a directory, with a median of 5 KiB."""
        sizes = random.Random(1)
        with tarfile.open(self.work / "tree.tar", "w") as archive:
            for index in range(self.files):
                directory = f"tree/{index // 15}"
                if index % 15 == 0:
                    member = tarfile.TarInfo(directory)
                    member.type, member.mode = tarfile.DIRTYPE, 0o755
                    archive.addfile(member)
                member = tarfile.TarInfo(f"{directory}/{index}.c")
                member.size = min(int(sizes.lognormvariate(8.5, 1.4)), 1 << 20)
                archive.addfile(member, io.BytesIO(b"x" * member.size))

    @contextmanager
    def mounted(self, target: Target) -> Iterator[Path]:
        """A fresh mount each time, so that the kernel has nothing cached about it."""
        if not target.command:
            yield target.directory or self.work / "source"
            return
        places = {name: self.work / name for name in ("source", "other", "mountpoint")}
        # In the foreground, every daemon has our priority and our scheduling group.
        daemon = subprocess.Popen([word.format(**places) for word in target.command])
        while not places["mountpoint"].is_mount():
            if daemon.poll() is not None:
                sys.exit(f"{target.name} did not mount")
            time.sleep(0.002)
        try:
            # Let the daemon finish starting its threads.
            time.sleep(0.03)
            yield places["mountpoint"]
        finally:
            subprocess.run(["fusermount3", "-uz", places["mountpoint"]], check=True)
            daemon.wait()

    def step(self, step: str, directory: Path, seconds: float = 0, threads: int = 1) -> float:
        if step == "tar":
            start = time.perf_counter()
            subprocess.run(["tar", "-xf", self.work / "tree.tar", "-C", directory], check=True)
            return self.files / (time.perf_counter() - start)
        arguments = [self.program, step, directory, self.files, seconds, threads]
        return float(subprocess.check_output([str(argument) for argument in arguments]))

    def measure(self, target: Target, workload: Workload) -> float:
        lower = target.directory or self.work / "source"
        for step in workload.after:
            self.step(step, lower)
        with self.mounted(target) as directory:
            rate = self.step(workload.step, directory, self.seconds if workload.warm else 0, workload.threads)
        if workload.writes and not workload.warm:
            shutil.rmtree(lower / "tree", ignore_errors=True)
            for leftover in lower.glob("small/*/*.*"):
                leftover.unlink()
        return rate


Samples = dict[str, dict[str, list[float]]]


def table(samples: Samples, names: list[str]) -> str:
    lines = ["| workload | " + " | ".join(names) + " |", "|---" * (len(names) + 1) + "|"]
    for key, rates in samples.items():
        bare = statistics.median(rates[BARE])
        cells = [WORKLOADS[key].title]
        for name in names:
            if name not in rates:
                cells.append("")
                continue
            median = statistics.median(rates[name])
            figure = f"{median:,.0f}/s" if name == BARE else f"{median / bare:.3f}"
            cells.append(f"{figure} ±{(max(rates[name]) - min(rates[name])) / 2 / median:.0%}")
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="fewer files and rounds")
    parser.add_argument("--rounds", type=int, help="default: 5, or 3 with --quick")
    parser.add_argument("--only", default=",".join(WORKLOADS), help="of: " + ", ".join(WORKLOADS))
    parser.add_argument("--targets", help="the columns to measure beside the bare directory")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=DIRECTORY", help="a further column")
    parser.add_argument("--directory", type=Path, help="where the source goes; default: the temporary directory")
    parser.add_argument("--shunt", type=Path, default=REPOSITORY / "target/release/shunt")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    arguments = parser.parse_args()
    if unknown := set(arguments.only.split(",")) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    chosen = targets(arguments.shunt, arguments.peer)
    if arguments.targets:
        chosen = [t for t in chosen if t.directory or t.name in [BARE, *arguments.targets.split(",")]]
    files, seconds, rounds = (800, 0.05, 3) if arguments.quick else (2400, 0.2, 5)
    samples: Samples = {}
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.directory))), files, seconds)
        for index, target in enumerate(chosen):
            if target.directory:
                own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=target.directory)))
                bench.populate(own)
                chosen[index] = Target(target.name, directory=own)
        for key in arguments.only.split(","):
            workload = WORKLOADS[key]
            able = [target for target in chosen if not (workload.writes and target.read_only)]
            for turn in range(arguments.rounds or rounds):
                for target in able[turn % len(able) :] + able[: turn % len(able)]:
                    samples.setdefault(key, {}).setdefault(target.name, []).append(bench.measure(target, workload))
    print(table(samples, [target.name for target in chosen]))
    if arguments.json:
        machine = {"kernel": platform.release(), "processors": os.cpu_count()}
        report = {"machine": machine, "files": files, "unit": "operations per second", "samples": samples}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
