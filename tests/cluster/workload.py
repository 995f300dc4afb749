"""One process's random appends, overwrites and reads, with a history of them for the checker.

workload.py HISTORY HOST WRITER works in the current directory until its input ends.
workload.py HISTORY HOST only reads both files once.

Each call is noted before it begins and after it ends, so a killed process leaves at most one in doubt.
"""

import json
import os
import random
import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOG, TABLE = "log", "table"
# The last of each is too large for a ring.
RECORD_SIZES = [40] * 20 + [300, 1000, 5000] * 5 + [70_000]
CELL_SIZES = [40, 300, 1000, 5000, 70_000]
TORN = ["torn", 0]


def encode(writer: str, number: int, size: int) -> bytes:
    word = f"{writer} {number} {size} ".encode()
    return (word * (size // len(word) + 1))[: size - 1] + b"\n"


def decode(data: bytes) -> list[object]:
    try:
        writer, number, size = data.decode().split(" ", 3)[:3]
        return (
            [writer, int(number)] if int(size) == len(data) and data == encode(writer, int(number), len(data)) else TORN
        )
    except ValueError:
        return TORN


def place_of(cell: int) -> int:
    return sum(CELL_SIZES[:cell])


class Process:
    def __init__(self, history: str, host: str, writer: str = "") -> None:
        self.history = os.open(history, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.host, self.writer, self.random = host, writer, random.Random(writer)
        self.counts = {LOG: 0, TABLE: 0}

    @contextmanager
    def noted(self, call: str, file: str, **details: object) -> Iterator[dict[str, object]]:
        event = dict(details, call=call, file=file, host=self.host, writer=self.writer, start=time.monotonic_ns())
        os.write(self.history, f"{json.dumps(event)}\n".encode())
        yield event
        os.write(self.history, f"{json.dumps(event | {'end': time.monotonic_ns()})}\n".encode())

    def write(self, file: str, descriptor: int) -> None:
        number = self.counts[file]
        self.counts[file] += 1
        cell = self.random.randrange(len(CELL_SIZES)) if file == TABLE else 0
        data = encode(self.writer, number, CELL_SIZES[cell] if file == TABLE else self.random.choice(RECORD_SIZES))
        with self.noted("write", file, number=number, cell=cell):
            count = os.pwrite(descriptor, data, place_of(cell)) if file == TABLE else os.write(descriptor, data)
            assert count == len(data)

    def read(self, file: str, descriptor: int) -> None:
        with self.noted("read", file) as event:
            if file == LOG:
                data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
                event["seen"] = [decode(line) for line in data.splitlines(keepends=True)]
            else:
                cells = [os.pread(descriptor, size, place_of(cell)) for cell, size in enumerate(CELL_SIZES)]
                event["seen"] = [decode(cell) if any(cell) else None for cell in cells]

    def visit(self, file: str) -> None:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT | (os.O_APPEND if file == LOG else 0), 0o644)
        for call in self.random.choices(["write", "read", "fsync"], [20, 3, 1], k=self.random.randrange(1, 40)):
            if call == "fsync":
                with self.noted("sync", file):
                    os.fsync(descriptor)
            else:
                (self.write if call == "write" else self.read)(file, descriptor)
            time.sleep(0.0005)
        with self.noted("sync", file):
            os.close(descriptor)


if __name__ == "__main__":
    process = Process(*sys.argv[1:])
    while process.writer and not select.select([sys.stdin], [], [], 0)[0]:
        process.visit(process.random.choice([LOG, TABLE]))
    for name in [LOG, TABLE]:
        process.read(name, os.open(name, os.O_RDONLY | os.O_CREAT, 0o644))
