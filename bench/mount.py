#!/usr/bin/env python3
"""Measure `shunt mount` beside the bare directory, bindfs, mergerfs and loggedfs, interleaved in one run.

Run it as root, or there is no passthrough. Prints Markdown tables: the bare directory's median, and
each mount's as a ratio to that, with half the range of its samples. docs/performance-mount.md has the method.
"""

import argparse
import io
import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from memory import warm_memory
from mount_report import BARE, PLOTTED, Samples, plot, summary, tables
from mount_targets import Target, known_targets, mounted
from mount_workloads import GROUPS, LINUX, WORKLOADS, Workload
from pages import record, rewrite
from turns import in_turn

REPOSITORY = Path(__file__).resolve().parent.parent
PAGE = REPOSITORY / "docs/performance-mount.md"
PER_DIRECTORY = 200
NOBODY = 65534


def run(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


class Bench:
    def __init__(self, work: Path, files: int, seconds: float, linux: Path | None) -> None:
        self.work, self.files, self.seconds, self.linux = work, files, seconds, linux
        self.program, self.source, self.unpacked = work / "workload", work / "source", work / "linux"
        work.chmod(0o755)
        run("cc", "-O2", "-pthread", "-o", self.program, REPOSITORY / "bench/mount.c")
        for name in ("source", "other", "mountpoint"):
            (work / name).mkdir()
        self.populate(self.source)
        self.make_archive()

    def populate(self, directory: Path) -> None:
        """The files that mount.c expects."""
        sizes = {"large": 128 << 20} | {f"parts/{thread}": 4 << 20 for thread in range(32)}
        for index in range(self.files):
            name = f"{index // PER_DIRECTORY}/{index % PER_DIRECTORY}"
            sizes |= {f"small/{name}": 4 << 10, f"pages/{name}": 16 << 10}
        for name, size in sizes.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            # Large writes would make large folios, whose cost to ext4 in each small write hides a mount's.
            with (directory / name).open("wb", buffering=0) as file:
                for _ in range(size >> 12):
                    file.write(b"x" * 4096)
        run("sync", "-f", directory)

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
    def directory_of(self, target: Target) -> Iterator[Path]:
        if not target.command:
            yield target.directory or self.source
            return
        with mounted(target, self.work) as (mountpoint, _):
            yield mountpoint

    def perform(self, workload: Workload, directory: Path) -> float:
        """Returns operations per second."""
        start, new = time.perf_counter(), directory / "new"
        if workload.step == "tar":
            run("tar", "-xf", self.work / "tree.tar", "-C", new)
            return self.files / (time.perf_counter() - start)
        if workload.step == "unpack":
            run("tar", "-xf", self.linux, "-C", new, "--strip-components=1")
        elif workload.step == "build":
            run("make", "-s", "-C", new, "tinyconfig")
            run("make", "-s", "-C", new, f"-j{os.cpu_count()}")
        else:
            steps, seconds = round(self.files * workload.scale), self.seconds if workload.warm else 0
            user = (
                ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
                if workload.caller == "user"
                else ()
            )
            return float(run(*user, self.program, workload.step, directory, steps, seconds, workload.threads))
        return 1 / (time.perf_counter() - start)

    def copy_linux(self, directory: Path) -> None:
        if not self.unpacked.exists():
            self.unpacked.mkdir()
            run("tar", "-xf", self.linux, "-C", self.unpacked, "--strip-components=1")
        same_disk = directory.stat().st_dev == self.unpacked.stat().st_dev
        run("cp", "-alT" if same_disk else "-aT", self.unpacked, directory)

    def measure(self, target: Target, workload: Workload) -> float:
        lower = target.directory or self.source
        for index in range(self.files // PER_DIRECTORY):
            (lower / "new" / str(index)).mkdir(parents=True)
        if workload.after_create:
            self.perform(WORKLOADS["create"], lower)
        if workload.caller == "user":
            run("chown", "-R", f"{NOBODY}:{NOBODY}", lower / "new")
        if workload.step == "build":
            self.copy_linux(lower / "new")
        with self.directory_of(target) as directory:
            if workload.writes and not workload.warm:
                warm_memory(192 << 20)
            rate = self.perform(workload, directory)
        run("rm", "-rf", lower / "new")
        return rate

    def compare(self, workload: Workload, targets: list[Target], rounds: int) -> dict[str, list[float]]:
        able = [target for target in targets if not (workload.writes and target.read_only)]
        able = [target for target in able if workload.caller in target.callers]
        able = [target for target in able if workload.step in target.linux_steps or workload.step not in LINUX]
        rates: dict[str, list[float]] = {target.name: [] for target in able}
        for turn in range(rounds):
            for target in in_turn(able, turn):
                rates[target.name].append(self.measure(target, workload))
        return rates


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--quick", action="store_true", help="fewer files and rounds, and no Linux source")
    add("--peer", type=Path, action="append", default=[], metavar="DIR", help="a mounted directory to measure too")
    add("--write", action="store_true", help=f"rewrite the tables and the plot of docs/{PAGE.name}")
    add("--only", metavar="NAME,...", help="of these groups and workloads: " + ", ".join([*GROUPS, *WORKLOADS]))
    add("--targets", metavar="NAME:...", help="the columns to measure beside the bare directory and each --peer")
    add("--rounds", type=int, help="default: 3; 1 for the Linux workloads, and with --quick")
    add("--linux", type=Path, metavar="FILE", help="an archive of Linux's source; default: Debian's linux-source")
    add("--directory", type=Path, metavar="DIR", help="where the source goes; default: the temporary directory")
    add("--shunt", type=Path, metavar="FILE", default=REPOSITORY / "target/release/shunt")
    add("--mergerfs", metavar="FILE", default=shutil.which("mergerfs") or "mergerfs", help="another build of it")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    arguments = parser.parse_args()

    names = (
        arguments.only.split(",") if arguments.only else [g for g in GROUPS if not (arguments.quick and g == "linux")]
    )
    arguments.keys = [key for name in names for key in GROUPS.get(name, [name])]
    arguments.linux = arguments.linux or max(Path("/usr/src").glob("linux-source-*.tar.xz"), default=None)
    if unknown := set(arguments.keys) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if set(arguments.keys) & set(LINUX) and not (arguments.linux and shutil.which("flex") and shutil.which("bison")):
        parser.error("the Linux workloads need the packages linux-source, flex, bison and bc; --quick leaves them out")
    if arguments.write and (arguments.quick or arguments.targets):
        parser.error("--write needs every target and the full size")
    for directory in filter(None, [*arguments.peer, arguments.directory]):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory")
    return arguments


def choose_targets(shunt: Path, mergerfs: str, names: str | None) -> list[Target]:
    targets = known_targets(shunt.resolve(), mergerfs)
    if names is not None:
        wanted = {BARE, *filter(None, names.split(":"))}
        if unknown := wanted - {target.name for target in targets}:
            sys.exit(f"no such target: {', '.join(sorted(unknown))}")
        targets = [replace(target, linux_steps=tuple(LINUX)) for target in targets if target.name in wanted]
    for target in targets:
        if target.command and not shutil.which(target.command[0]):
            sys.exit(f"{target.command[0]} is missing; install or build it, or leave it out with --targets")
    return targets


def main() -> None:
    arguments = parse_arguments()
    targets = choose_targets(arguments.shunt, arguments.mergerfs, arguments.targets)
    files, seconds, rounds = (400, 0.05, 1) if arguments.quick else (1600, 0.1, 3)
    samples: Samples = {}
    with ExitStack() as stack:

        def scratch(parent: Path | None) -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))).resolve()

        bench = Bench(scratch(arguments.directory), files, seconds, arguments.linux)
        for peer in arguments.peer:
            bench.populate(directory := scratch(peer))
            targets.append(Target(str(peer), directory=directory, linux_steps=tuple(LINUX)))
        for key in arguments.keys:
            print(f"measuring {WORKLOADS[key].title}", file=sys.stderr)
            usual = 1 if key in LINUX else rounds
            samples[key] = bench.compare(WORKLOADS[key], targets, arguments.rounds or usual)

    print(*tables(samples).values(), sep="\n\n")
    machine = f"Linux {platform.release().split('-')[0]} on {platform.machine()}, {os.cpu_count()} processors."
    if arguments.json:
        report = {"machine": machine, "files": files, "unit": "operations per second", "samples": samples}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    if arguments.write:
        for name, block in tables(samples).items():
            record(f"mount-{name}", block)
        rewrite(PAGE.name, "summary", summary())
        if samples.keys() >= set(PLOTTED):
            PAGE.with_suffix(".svg").write_text(plot(samples))


if __name__ == "__main__":
    main()
