"""The experiments that measure the bridge alone."""

import itertools
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import servers
from results import Table
from servers import Command, Server, files_per_second, mounted

KIB = 1024


def write_then_read(server: Server, threads: int, files: int, size: int) -> tuple[float, float]:
    directory = server.path / str(time.monotonic_ns())
    directory.mkdir()
    written = files_per_second("write", directory, threads, files, size)
    return written, files_per_second("read", directory, threads, files, size)


def threads_started(server: Server) -> int:
    """How many new threads show up while 64 callers write and read. It is not timed."""
    tasks = f"/proc/{server.pid}/task"
    before = set(os.listdir(tasks))
    seen = set(before)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(write_then_read, server, 64, 4096, 32 * KIB)
        while not load.done():
            seen.update(os.listdir(tasks))
            time.sleep(0.001)
        load.result()
    return len(seen - before)


def compare(
    table: Table, work: Path, commands: Mapping[str, Command], cells: Sequence[tuple[int, int, int]], rounds: int
) -> Table:
    """Each cell is a size, a number of threads and a number of files."""
    with ExitStack() as stack:
        running = {name: stack.enter_context(mounted(work / name, command)) for name, command in commands.items()}
        for server in running.values():  # for the JIT compiler
            for _ in range(10):
                write_then_read(server, 2, cells[0][2], 4 * KIB)
        for _, (size, threads, files) in itertools.product(range(rounds), cells):
            for name, server in running.items():
                rates = write_then_read(server, threads, files, size)
                for mode, rate in zip(("write", "read"), rates, strict=True):
                    table.add(f"{mode}, {size // KIB} KiB × {threads}", name, rate)
        table.notes["threads started under load"] = {name: threads_started(it) for name, it in running.items()}
    table.samples = dict(sorted(table.samples.items(), key=lambda row: row[0].split(",")[0]))
    return table


def matrix(work: Path, quick: bool) -> Table:
    """The paper's MemFS matrix."""
    commands = {
        "Shunt": servers.shunt("null:", work / "Shunt", "direct_io"),
        "jfuse": servers.peer("JfuseServer", work / "jfuse", servers.PEER_CACHE, servers.LIBFUSE3, "direct"),
        "JNI-FUSE": servers.peer("JniFuseServer", work / "JNI-FUSE", servers.LIBFUSE2_DIRECT),
        "jnr-fuse": servers.peer("JnrFuseServer", work / "jnr-fuse", servers.LIBFUSE2_DIRECT),
    }
    files = {4 * KIB: 1536, 32 * KIB: 1536, 128 * KIB: 1024, 1024 * KIB: 256}
    sizes = (4 * KIB, 1024 * KIB) if quick else files
    cells = [(size, threads, files[size]) for size in sizes for threads in ((1, 32) if quick else (1, 8, 32, 128))]
    return compare(Table("MemFS under direct_io: file size × threads"), work, commands, cells, 3)


def ablation(work: Path, quick: bool) -> Table:
    """Shunt as it is, and with the paper's two optimisations taken out."""
    library = f"-Dshunt.library={servers.ABLATED_LIBRARY}"
    variants = {"Shunt": "", "look-up": "lookup", "attach": "attach", "both": "attach,lookup"}
    commands: dict[str, Command] = {
        name: ["env", f"SHUNT_ABLATE={cost}", *servers.shunt("null:", work / name, "direct_io", library)]
        for name, cost in variants.items()
    }
    cells = [(4 * KIB, threads, 1024) for threads in ((8,) if quick else (1, 8, 32))]
    return compare(Table("Ablation: what is added to each call"), work, commands, cells, 3 if quick else 5)


def warm(work: Path, quick: bool) -> Table:
    """Small files that the kernel has cached."""
    table = Table("Warm 4 KiB files: open, read, close")
    files, size = 8192, 4 * KIB
    plain = work / "plain"
    plain.mkdir()
    cached = f"kernel_cache,{servers.PEER_CACHE}"
    with (
        mounted(work / "Shunt", servers.shunt(f"file:{plain}", work / "Shunt", "ro,cache=exclusive")) as ours,
        mounted(
            work / "jfuse", servers.peer("JfuseServer", work / "jfuse", cached, servers.LIBFUSE3, "cached")
        ) as peer,
    ):
        counts = (1, 8)
        for directory, threads in itertools.product((plain, peer.path), counts):
            (directory / str(threads)).mkdir()
            files_per_second("write", directory / str(threads), threads, files, size)
        systems = {"Shunt": ours.path, "jfuse": peer.path, "plain directory": plain}
        for turn, threads in itertools.product(range(-3, 3 if quick else 9), counts):
            for name, directory in systems.items():
                rate = files_per_second("read", directory / str(threads), threads, files, size)
                if turn >= 0:
                    table.add(f"read, {threads} at once", name, rate)
    return table
