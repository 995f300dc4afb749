"""The end-to-end experiment: a set of small images in Alluxio, through Shunt and through its own daemon."""

import itertools
import os
import random
import shutil
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import servers
from results import Table, in_turn
from servers import Command, Plan, files_per_second, mounted

CLUSTER = servers.ROOT / "java/clusters/alluxio"
SIDE = 80  # 19 KB an image, the mean of the paper's SVHN set

# Both clients keep Alluxio's metadata, as in the paper.
SETTINGS = {
    "alluxio.user.metadata.cache.enabled": "true",
    "alluxio.user.metadata.cache.expiration.time": "1d",
    "alluxio.user.update.file.accesstime.disabled": "true",
    "alluxio.user.hostname": "localhost",
}


def image(seed: int) -> bytes:
    """A PNG of noise, not compressed, so that all have one size."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(SIDE * 3) for _ in range(SIDE))
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


@contextmanager
def cluster(work: Path) -> Iterator[tuple[Command, str]]:
    """Yields the command that enters the cluster's network namespace, and its master's port."""
    with subprocess.Popen(
        [CLUSTER / "start", work], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        uri = process.stdout.readline().strip()
        if not uri:
            sys.exit(f"Alluxio did not start:\n{(work / 'cluster.log').read_text()[-4000:]}")
        yield ["nsenter", f"--net=/proc/{process.pid}/ns/net"], uri.rstrip("/").rpartition(":")[2]


def clients(work: Path, inside: Command, port: str) -> dict[str, Command]:
    """Each mounts on the directory of its name in `work`."""
    # Alluxio 2.9's daemon does not run on a newer JDK, so all get the system's.
    settings = {**SETTINGS, "alluxio.master.hostname": "localhost", "alluxio.master.rpc.port": port}
    java: Command = [*inside, "java", "-Xms1g", "-Xmx4g", *(f"-D{key}={value}" for key, value in settings.items())]
    shunt: Command = [*java, "-jar", servers.SHUNT_JAR, "mount", f"alluxio://localhost:{port}/"]
    return {
        "writer": [*shunt, work / "writer", "-o", "cache=none,alluxio.user.file.writetype.default=MUST_CACHE"],
        "Shunt": [*shunt, work / "Shunt", "-o", "ro,cache=exclusive"],
        "Alluxio-FUSE": [
            *java,
            f"@{CLUSTER}/jvm.options",
            f"-Dalluxio.logs.dir={work}",
            "-Dalluxio.fuse.jnifuse.libfuse.version=2",
            *("-cp", (CLUSTER / "target/classpath").read_text(), "alluxio.fuse.AlluxioFuse"),
            *("-m", work / "Alluxio-FUSE", "-a", "/", "--update-check", "false"),
            *("-o", f"ro,kernel_cache,{servers.PEER_CACHE}"),
        ],
    }


def upload(directory: Path, files: int) -> None:
    directory.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda index: (directory / f"{index}.png").write_bytes(image(index)), range(files)))


def torch_python() -> str | None:
    check = "import importlib.util as u; exit(not all(map(u.find_spec, ['torch', 'numpy', 'PIL'])))"
    for python in (os.environ.get("TORCH_PYTHON"), sys.executable, "/usr/bin/python3"):
        if python and shutil.which(python) and subprocess.run([python, "-c", check], check=False).returncode == 0:
            return python
    return None


@contextmanager
def readers(files: int) -> Iterator[dict[str, Callable[[Path], float]]]:
    """The programs that read a directory of images. Each gives its files a second."""
    size = len(image(0))

    def scan(path: Path) -> float:
        return files_per_second("scan", path, 8, files, size)

    if not (python := torch_python()):
        print("SKIPPED: the DataLoader needs torch, numpy and pillow; see --help", file=sys.stderr)
        yield {"8 threads": scan}
        return
    command: Command = [python, servers.HERE / "dataloader.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:

        def load(path: Path) -> float:
            assert loader.stdin
            assert loader.stdout
            print(path, file=loader.stdin, flush=True)
            return float(loader.stdout.readline())

        yield {"8 threads": scan, "DataLoader": load}


def epochs(plan: Plan) -> Table:
    """Renaming the directory makes it one that no client has seen."""
    table = Table("Alluxio: list and read 19 KB images", ["Shunt", "Alluxio-FUSE"])
    warm_ups, rounds, files = (1, 2, 500) if plan.quick else (4, 6, 1500)
    with cluster(plan.work / "cluster") as (inside, port), ExitStack() as stack:
        commands = clients(plan.work, inside, port)
        roots = {name: stack.enter_context(mounted(plan.work / name, it)).path for name, it in commands.items()}
        programs = stack.enter_context(readers(files))
        directory = roots["writer"] / "images"
        upload(directory, files)
        for turn, (program, read) in itertools.product(range(-warm_ups, rounds), programs.items()):
            directory = directory.rename(directory.with_name(f"{program} {turn}"))
            for epoch in ("first", "later"):
                for system in in_turn(table.systems, turn):
                    rate = read(roots[system] / directory.name)
                    if turn >= 0:
                        table.add(f"{program}: {epoch} epoch", system, rate)
    return table
