"""The end-to-end experiments: a set of small images in Alluxio, through Shunt and through its own daemon."""

import os
import random
import shutil
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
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


def compare(title: str, plan: Plan, epoch: Callable[[Path, int], float]) -> Table:
    """Each round has a set of images that no client has seen; the first two rounds are not counted."""
    table = Table(title, ["Shunt", "Alluxio FUSE"])
    work = plan.work
    rounds, files = (2, 500) if plan.quick else (6, 1000)
    sets = [f"set{turn}" for turn in range(rounds + 2)]
    with cluster(work / "cluster") as (inside, port):
        uri = f"alluxio://localhost:{port}/"
        upload = "alluxio.user.file.writetype.default=MUST_CACHE,alluxio.user.hostname=localhost"
        with mounted(work / "upload", [*inside, *servers.shunt(uri, work / "upload", upload)]) as writer:

            def fill(name: str) -> None:
                (writer.path / name).mkdir()
                for index in range(files):
                    (writer.path / name / f"{index}.png").write_bytes(image(index))

            with ThreadPoolExecutor() as pool:
                list(pool.map(fill, sets))

        # Alluxio 2.9's daemon does not run on a newer JDK, so both get the system's.
        settings = {**SETTINGS, "alluxio.master.hostname": "localhost", "alluxio.master.rpc.port": port}
        java: Command = [*inside, "java", "-Xms1g", "-Xmx4g", *(f"-D{key}={value}" for key, value in settings.items())]
        ours: Command = [*java, "-jar", servers.SHUNT_JAR, "mount", uri, work / "ours", "-o", "ro,cache=exclusive"]
        theirs: Command = [
            *java,
            f"@{CLUSTER}/jvm.options",
            f"-Dalluxio.logs.dir={work}",
            "-Dalluxio.fuse.jnifuse.libfuse.version=2",
            *("-cp", (CLUSTER / "target/classpath").read_text(), "alluxio.fuse.AlluxioFuse"),
            *("-m", work / "theirs", "-a", "/", "--update-check", "false"),
            *("-o", f"ro,kernel_cache,{servers.PEER_CACHE}"),
        ]
        with mounted(work / "ours", ours) as shunt, mounted(work / "theirs", theirs) as peer:
            roots = {"Shunt": shunt.path, "Alluxio FUSE": peer.path}
            for turn, name in enumerate(sets):
                for label in ("first epoch", "later epoch"):
                    # Whoever is second finds the cluster's own caches warmer.
                    for system in in_turn(table.systems, turn):
                        rate = epoch(roots[system] / name, files)
                        if turn >= 2:
                            table.add(label, system, rate)
    return table


def reading(plan: Plan) -> Table:
    size = len(image(0))
    title = "Alluxio: list and read 19 KB images with 8 threads"
    return compare(title, plan, lambda path, files: files_per_second("scan", path, 8, files, size))


@cache
def torch_python() -> str | None:
    check = "import importlib.util as u; exit(not all(map(u.find_spec, ['torch', 'numpy', 'PIL'])))"
    for python in (os.environ.get("TORCH_PYTHON"), sys.executable, "/usr/bin/python3"):
        if python and shutil.which(python) and subprocess.run([python, "-c", check], check=False).returncode == 0:
            return python
    return None


def loading(plan: Plan) -> Table:
    command = [str(torch_python()), str(servers.HERE / "dataloader.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:

        def epoch(path: Path, _files: int) -> float:
            assert loader.stdin
            assert loader.stdout
            print(path, file=loader.stdin, flush=True)
            return float(loader.stdout.readline())

        title = "Alluxio: a PyTorch DataLoader with 8 workers decodes the images"
        return compare(title, plan, epoch)
