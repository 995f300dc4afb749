"""A data set of small images, and the epochs that read it."""

import itertools
import os
import random
import shutil
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import servers
from results import Table
from servers import Plan
from turns import in_turn

SIDE = 80  # 19 KB an image, the mean of the paper's SVHN set


def image(seed: int) -> bytes:
    """A PNG of noise, not compressed, so that all have one size."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(SIDE * 3) for _ in range(SIDE))
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def save(directory: Path, plan: Plan) -> int:
    """Returns how many."""
    count = 500 if plan.quick else 1500
    directory.mkdir()
    for index in range(count):
        (directory / f"{index}.png").write_bytes(image(index))
    return count


def directories(plan: Plan) -> dict[str, int]:
    """The name under which each round finds the images. The rounds below zero warm up."""
    return {f"round{turn}": turn for turn in (range(-2, 2) if plan.quick else range(-12, 7))}


def read_all(directory: Path) -> None:
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(Path.read_bytes, list(directory.iterdir())))


def torch_python() -> str:
    check = "import importlib.util as u; exit(not all(map(u.find_spec, ['torch', 'numpy', 'PIL'])))"
    for python in (os.environ.get("TORCH_PYTHON"), sys.executable, "/usr/bin/python3"):
        if python and shutil.which(python) and subprocess.run([python, "-c", check], check=False).returncode == 0:
            return python
    sys.exit("the DataLoader needs torch, numpy and pillow; see --help")


def epochs(
    table: Table, plan: Plan, roots: Mapping[str, Path], on_jvm: Sequence[str], provide: Callable[[str], None]
) -> Table:
    """`provide` puts the images in a directory of the given name, which no mount has seen."""
    command: servers.Command = [torch_python(), "-W", "ignore", servers.HERE / "dataloader.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as loader:

        def load(directory: Path) -> float:
            assert loader.stdin
            assert loader.stdout
            print(directory, file=loader.stdin, flush=True)
            return float(loader.stdout.readline())

        load(plan.work / "images")  # starts the workers
        for index, (name, turn) in enumerate(directories(plan).items()):
            provide(name)
            if index == 0:
                for system in table.systems:
                    table.add("just mounted", system, load(roots[system] / name))
            elif turn < 0:
                for system in on_jvm:
                    read_all(roots[system] / name)
            else:
                for epoch, system in itertools.product(("first", "later"), in_turn(table.systems, turn)):
                    table.add(f"{epoch} epoch", system, load(roots[system] / name))
    return table
