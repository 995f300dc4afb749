"""The experiments that measure the bridge alone."""

import itertools
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import servers
from results import Table
from servers import Command, Plan, Server, files_per_second, mounted, scratch_directories
from turns import in_turn

KIB = 1024


class Cell(NamedTuple):
    size: int
    threads: int
    files: int


def write_then_read(parent: Path, cell: Cell) -> dict[str, float]:
    directory = parent / str(time.monotonic_ns())
    directory.mkdir()
    return {mode: files_per_second(mode, directory, cell.threads, cell.files, cell.size) for mode in ("write", "read")}


def threads_started(server: Server) -> int:
    """How many new threads show up while 64 callers write and read. It is not timed."""
    tasks = f"/proc/{server.pid}/task"
    before = set(os.listdir(tasks))
    seen = set(before)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(write_then_read, server.path, Cell(32 * KIB, 64, 4096))
        while not load.done():
            seen.update(os.listdir(tasks))
            time.sleep(0.001)
        load.result()
    return len(seen - before)


def compare(
    title: str,
    work: Path,
    commands: Mapping[str, Command],
    cells: Sequence[Cell],
    rounds: int,
    peers: Sequence[Path] = (),
) -> Table:
    """Each command mounts on the directory of its name in `work`."""
    table = Table(title, [*commands, *map(str, peers)])
    with ExitStack() as stack:
        running = {name: stack.enter_context(mounted(work / name, command)) for name, command in commands.items()}
        others = stack.enter_context(scratch_directories(peers))
        directories = {name: server.path for name, server in running.items()} | others
        for server, _ in itertools.product(running.values(), range(10)):  # for the JIT compiler
            write_then_read(server.path, Cell(4 * KIB, 2, cells[0].files))
        for turn, cell in itertools.product(range(rounds), cells):
            for name in in_turn(table.systems, turn):
                for mode, rate in write_then_read(directories[name], cell).items():
                    table.add(f"{mode}, {cell.size // KIB} KiB × {cell.threads}", name, rate)
                if name in others:  # they keep the bytes
                    shutil.rmtree(next(others[name].iterdir()))
        table.notes["threads started under load"] = {name: threads_started(it) for name, it in running.items()}
    return table


def matrix(plan: Plan) -> Table:
    """The paper's MemFS matrix."""
    work = plan.work
    commands = {
        "Shunt": servers.shunt("null:", work / "Shunt", "direct_io"),
        "jfuse": servers.peer("JfuseServer", work / "jfuse", servers.PEER_CACHE, servers.LIBFUSE3, "direct"),
        "JNI-FUSE": servers.peer("JniFuseServer", work / "JNI-FUSE", servers.LIBFUSE2_DIRECT),
        "jnr-fuse": servers.peer("JnrFuseServer", work / "jnr-fuse", servers.LIBFUSE2_DIRECT),
    }
    files = {4 * KIB: 1536, 32 * KIB: 1536, 128 * KIB: 1024, 1024 * KIB: 256}
    sizes = (4 * KIB, 1024 * KIB) if plan.quick else files
    counts = (1, 32) if plan.quick else (1, 8, 32, 128)
    cells = [Cell(size, threads, files[size]) for size in sizes for threads in counts]
    rounds = 3 if plan.quick else 8
    return compare("MemFS under direct_io: file size × threads", work, commands, cells, rounds, plan.peers)


def small_files(title: str, plan: Plan, commands: Mapping[str, Command]) -> Table:
    cells = [Cell(4 * KIB, threads, 1024) for threads in ((8,) if plan.quick else (1, 8, 32))]
    return compare(title, plan.work, commands, cells, 3 if plan.quick else 5)


def ablation(plan: Plan) -> Table:
    """Shunt as it is, and with the paper's two optimisations taken out."""
    library = f"-Dshunt.library={servers.ABLATED_LIBRARY}"
    variants = {"Shunt": "", "look-up": "lookup", "attach": "attach", "both": "attach,lookup"}
    commands: dict[str, Command] = {
        name: ["env", f"SHUNT_ABLATE={cost}", *servers.shunt("null:", plan.work / name, "direct_io", library)]
        for name, cost in variants.items()
    }
    return small_files("Ablation: what is added to each call", plan, commands)


def jnr_classes(plan: Plan) -> Table:
    """One compiled class, with and without Shunt's jars ahead of jnr-fuse's."""
    commands = {
        name: servers.peer("JnrFuseServer", plan.work / name, servers.LIBFUSE2_DIRECT, ahead=jars)
        for name, jars in {"Shunt": servers.jnr_jars(), "jnr-fuse": []}.items()
    }
    return small_files("One jnr-fuse file system, on Shunt's classes and on jnr-fuse", plan, commands)


def warm(plan: Plan) -> Table:
    """Small files that the kernel has cached."""
    files, size, counts = 8192, 4 * KIB, (1, 8)
    work, plain = plan.work, plan.work / "plain"
    plain.mkdir()
    jfuse = servers.peer(
        "JfuseServer", work / "jfuse", f"kernel_cache,{servers.PEER_CACHE}", servers.LIBFUSE3, "cached"
    )
    with (
        mounted(work / "Shunt", servers.shunt(f"file:{plain}", work / "Shunt", "ro,cache=exclusive")) as ours,
        mounted(work / "jfuse", jfuse) as theirs,
        scratch_directories(plan.peers) as peers,
    ):
        writable = {"jfuse": theirs.path, "plain directory": plain, **peers}
        for directory, threads in itertools.product(writable.values(), counts):
            (directory / str(threads)).mkdir()
            files_per_second("write", directory / str(threads), threads, files, size)
        directories = {"Shunt": ours.path, **writable}
        table = Table("Warm 4 KiB files: open, read, close", list(directories))
        for turn, threads in itertools.product(range(-3, 3 if plan.quick else 9), counts):
            for name in in_turn(table.systems, turn):
                rate = files_per_second("read", directories[name] / str(threads), threads, files, size)
                if turn >= 0:
                    table.add(f"read, {threads} at once", name, rate)
    return table
